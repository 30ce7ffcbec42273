"""Runs each shipped example repeatedly with default settings, and archives every run."""
import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from targets import Targets

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Example:
    artifacts: str
    command: str = "deploy"
    expected_status: int = 0


EXAMPLES = {
    "hello": Example("hello"),
    "compss": Example("compss"),
    "mpi": Example("mpi"),
    "mpi-missing-library": Example("mpi", expected_status=1),
    "delay-sweep": Example("delay-sweep", command="sweep"),
    "trace": Example("trace"),
    "remus": Example("remote-memory"),
}


def run_e2c(directory: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(ROOT / "build/e2c"), *arguments], cwd=directory, text=True,
                          stdin=subprocess.DEVNULL, capture_output=True)


def run_example(name: str, example: Example) -> tuple[bool, bool, float]:
    """Returns whether the status was the expected one, whether archiving raised no alarm, and the
    run's duration in seconds."""
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as temporary:
        directory = Path(temporary)
        shutil.copytree(ROOT / "scenarios" / name, directory / "scenario",
                        ignore=shutil.ignore_patterns("20*", "sweep-20*", ".e2c"))
        shutil.copytree(ROOT / "artifacts" / example.artifacts, directory / "artifacts")
        start = time.monotonic()
        run = run_e2c(directory, example.command, "scenario", "artifacts")
        duration = time.monotonic() - start
        archive = run_e2c(directory, "archive", "scenario", "-o", "run.tar.zst")
        run_e2c(directory, "destroy", "scenario")
    is_expected = run.returncode == example.expected_status
    # Archiving a failed run warns that it failed, and must say nothing else.
    diagnostics = [line for line in archive.stderr.splitlines() if not line.startswith("packing ")]
    is_silent = archive.returncode == 0 and len(diagnostics) == (1 if run.returncode else 0)
    if not is_expected or not is_silent:
        print(f"{name}:\n{run.stderr}{archive.stderr}", file=sys.stderr, flush=True)
    return is_expected, is_silent, duration


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    options = parser.parse_args()
    targets = Targets()
    print("| Example | Runs | Expected status | Archived without alarm | Median, s |")
    print("|---|---|---|---|---|")
    for name in options.only:
        runs = [run_example(name, EXAMPLES[name]) for _ in range(options.runs)]
        expected_count = sum(run[0] for run in runs)
        silent_count = sum(run[1] for run in runs)
        median = statistics.median(run[2] for run in runs)
        print(f"| {name} | {len(runs)} | {expected_count} | {silent_count} | {median:.1f} |",
              flush=True)
        targets.at_least(f"{name}: runs with the expected status", expected_count, len(runs))
        targets.at_least(f"{name}: archives without an alarm", silent_count, len(runs))
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
