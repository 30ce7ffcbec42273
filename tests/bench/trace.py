"""The size and cost of MPI traces beside EZTrace's, and how well replays predict run times.

Parts may be named: size, cost, replay, predict. All run under Open MPI.
"""
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from targets import Targets

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

from tracelab import MPI_ENVIRONMENT, create_logger_prefix  # type: ignore[import]  # noqa: E402
from tracelab import create_mpirun_command, get_program_path  # noqa: E402

E2C = ROOT / "build/e2c"
MPI = "openmpi"
STENCIL = get_program_path(MPI, "stencil2d")
PAIRED = get_program_path(MPI, "paired")
TRACERS = ("none", "e2c", "EZTrace")
RUNS = 9
PAIRED_RUNS = 3
DEPLOYMENTS = 3
COMPUTING, CHATTY = 300, 30  # the sides of tiles, each with three calls a step


class Bench:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.trace = directory / "trace"
        self.eztrace = directory / "eztrace"
        self.targets = Targets()

    def run(self, *command: object) -> str:
        completed = subprocess.run(list(map(str, command)), cwd=self.directory, text=True,
                                   env={**os.environ, **MPI_ENVIRONMENT}, stdin=subprocess.DEVNULL,
                                   stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if completed.returncode != 0:
            sys.exit(f"{' '.join(map(str, command))} exited with {completed.returncode}:\n"
                     f"{completed.stdout}")
        return completed.stdout

    def run_with_tracer(self, tracer: str, ranks: int, *command: object) -> str:
        # The scheduler may leave two ranks on one core for a while.
        bound = ("--bind-to", "hwthread") if command[0] == PAIRED else ()
        if tracer == "e2c":
            return self.run(E2C, "trace", "record", "-o", self.trace, "--",
                            *create_mpirun_command(MPI, ranks, *bound, *command))
        if tracer == "EZTrace":
            shutil.rmtree(self.eztrace, ignore_errors=True)
            command = ("eztrace", "-t", MPI, "-o", self.eztrace, *command)
        return self.run(*create_mpirun_command(MPI, ranks, *bound, *command))


def parse_number(pattern: str, output: str) -> float:
    matches = re.search(pattern.replace("#", r"([\d.]+)"), output)
    if not matches:
        sys.exit(f"no '{pattern}' in:\n{output}")
    return float(matches[1])


def measure_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def measure_size(bench: Bench) -> None:
    print("\n| 2D stencil | e2c, bytes | Uncompressed log, bytes | EZTrace, bytes |")
    print("|---|---|---|---|")
    e2c_values, logs = {}, {}
    for case in (16, 100), (64, 100), (16, 10_000):
        ranks, steps = case
        bench.run_with_tracer("e2c", ranks, STENCIL, steps)
        e2c_values[case] = bench.trace.stat().st_size
        bench.run_with_tracer("none", ranks, *create_logger_prefix(MPI, bench.directory / "log"),
                              STENCIL, steps)
        logs[case] = measure_directory_bytes(bench.directory / "log")
        shutil.rmtree(bench.directory / "log")
        bench.run_with_tracer("EZTrace", ranks, STENCIL, steps)
        print(f"| {ranks} ranks, {steps:,} iterations | {e2c_values[case]:,} | {logs[case]:,} "
              f"| {measure_directory_bytes(bench.eztrace):,} |", flush=True)
    bench.targets.at_most("growth from 16 to 64 ranks, %",
                          100 * (e2c_values[64, 100] / e2c_values[16, 100] - 1), 10)
    bench.targets.at_most("growth from 100 to 10,000 iterations, %",
                          100 * (e2c_values[16, 10_000] / e2c_values[16, 100] - 1), 10)
    bench.targets.at_least("log / trace, at 10,000 iterations",
                           logs[16, 10_000] / e2c_values[16, 10_000], 1000)


def measure_minimum_times(bench: Bench, pattern: str, ranks: int,
                          *command: object) -> dict[str, float]:
    """Alternates the tracers and returns each one's minimum time, since noise only adds time."""
    rounds = [{tracer: parse_number(pattern, bench.run_with_tracer(tracer, ranks, *command))
               for tracer in TRACERS} for _ in range(RUNS)]
    return {tracer: min(each[tracer] for each in rounds) for tracer in TRACERS}


def measure_slowdowns(bench: Bench, side: int) -> dict[str, float]:
    """Prints a row and returns percentages. Without a tracer the value is the method's noise."""
    output = {tracer: [bench.run_with_tracer(tracer, 2, PAIRED, side)
                       for _ in range(PAIRED_RUNS)] for tracer in TRACERS}
    slowed = {tracer: 100 * (median(parse_number("ratio #", each) for each in output[tracer]) - 1)
              for tracer in TRACERS}
    gap = median(parse_number("microseconds #", each) for each in output["none"])
    print(f"| a call for each {gap:.1f} µs |",
          *(f"{slowed[tracer]:+.1f} % |" for tracer in TRACERS), flush=True)
    return slowed


def measure_cost(bench: Bench) -> None:
    call = measure_minimum_times(bench, "nanoseconds #", 1, get_program_path(MPI, "calls"), 10_000)
    added = {tracer: call[tracer] - call["none"] for tracer in TRACERS}
    print(f"\n| Fastest of {RUNS} | Not traced | e2c adds | EZTrace adds |\n|---|---|---|---|")
    print(f"| a call | {call['none']:.0f} ns | {added['e2c']:.0f} ns | {added['EZTrace']:.0f} ns |")
    print("\n| A stencil on 2 ranks | No tracer | e2c | EZTrace |\n|---|---|---|---|")
    computing, chatty = measure_slowdowns(bench, COMPUTING), measure_slowdowns(bench, CHATTY)
    bench.targets.at_most("recording, microseconds a call", added["e2c"] / 1000, 1)
    bench.targets.at_most("recording, % of a program that computes", computing["e2c"], 3)
    bench.targets.at_most("control: the same with no tracer, %", abs(computing["none"]), 0.5)
    bench.targets.at_least("control: recording, % of one that hardly computes", chatty["e2c"], 3)


def measure_replay(bench: Bench) -> None:
    print(f"\n| 2 ranks, median of {RUNS} | Recorded run, s | Replay, s | Error, % |")
    print("|---|---|---|---|")
    for steps, side in (150, 1000), (3000, 300), (30_000, 80):
        pairs = []
        for _ in range(RUNS):
            original = parse_number("seconds #",
                                    bench.run_with_tracer("e2c", 2, STENCIL, steps, side))
            output = bench.run_with_tracer("none", 2, E2C, "trace", "replay", bench.trace)
            pairs.append((original, parse_number("ranks in # s", output)))
        original, replayed = sorted(pairs, key=lambda pair: pair[1] / pair[0])[RUNS // 2]
        error = 100 * (replayed / original - 1)
        step = f"{1e6 * original / steps:,.0f} µs"
        print(f"| stencil, {step} a step | {original:.3f} | {replayed:.3f} | {error:+.1f} |",
              flush=True)
        bench.targets.at_most(f"replay error at {step} a step, %", abs(error), 10)


def deploy_scenario(bench: Bench, directory: Path) -> dict[tuple[str, str], float]:
    """Returns its seconds, by layer and name."""
    for kind in "scenarios", "artifacts":
        shutil.copytree(ROOT / kind / "trace", directory / kind,
                        ignore=shutil.ignore_patterns("20*", ".e2c", "build"))
    bench.run(E2C, "deploy", directory / "scenarios", directory / "artifacts")
    with next(directory.glob("scenarios/20*/results.csv")).open() as file:
        return {(row["id"].split(".")[0], row["name"]): float(row["value"])
                for row in csv.DictReader(file)}


def measure_prediction(bench: Bench) -> None:
    """The program's run time varies, so one pair of runs is not significant."""
    runs = [deploy_scenario(bench, bench.directory / str(number)) for number in range(DEPLOYMENTS)]
    print(f"\n| One-way delay, median of {DEPLOYMENTS} | Predicted, s | Real, s | Error, % "
          "| All errors, % |\n|---|---|---|---|---|")
    recorded = median(run["recording", "solver_s"] for run in runs)
    print(f"| none: the recorded run | | {recorded:.3f} | | |")
    network = (ROOT / "scenarios/trace/network.yaml").read_text()
    for layer, delay in re.findall(r"src: (\w+).*delay: (\d+)ms", network):
        pairs = [(run[layer, "replay_s"], run[layer, "solver_s"]) for run in runs]
        rows = sorted((100 * (predicted / real - 1), predicted, real) for predicted, real in pairs)
        error, predicted, real = rows[DEPLOYMENTS // 2]
        print(f"| {delay} ms | {predicted:.3f} | {real:.3f} | {error:+.1f} "
              f"| {rows[0][0]:+.1f} to {rows[-1][0]:+.1f} |")
        bench.targets.at_most(f"prediction error at {delay} ms, %", abs(error), 15)


PARTS = {"size": measure_size, "cost": measure_cost, "replay": measure_replay,
         "predict": measure_prediction}


def main() -> int:
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as directory:
        bench = Bench(Path(directory))
        for name in sys.argv[1:] or PARTS:
            PARTS[name](bench)
    return bench.targets.report()


if __name__ == "__main__":
    sys.exit(main())
