"""Times tasks and transfers to an SSH host, next door and 50 ms away, beside scp and rsync.

Logins are left out on both sides: e2c's time is the task's, and its peers use an open connection.
"""
import argparse
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sshbench import Bench, open_bench
from targets import Targets

ROUND_TRIP_S = 0.05
FILE_MB = 500
FETCHED_MB = 50
FILES = 10_000
THERE = "/tmp/there"


@dataclass
class TransferCase:
    title: str
    task: dict[str, Any]
    peers: dict[str, list[object]]
    source: Path
    copy: Path
    starts_empty: bool = True
    limit: float = 1


def make_inputs(directory: Path) -> None:
    for index in range(FILES):
        path = directory / f"tree/{index % 100}/{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1024))
    with open(directory / "file", "wb") as file:
        for _ in range(FILE_MB):
            file.write(os.urandom(10**6))


def create_cases(bench: Bench, is_far: bool) -> list[TransferCase]:
    host = bench.lab.hosts[0]
    file, tree, back = (bench.directory / name for name in ("file", "tree", "back"))
    there, remote = host.path(THERE), host.path("/tmp/remote")
    remote.write_bytes(os.urandom(FETCHED_MB * 10**6))
    scp: list[object] = ["scp", *bench.sharing_options]
    rsync: list[object] = ["rsync", "-a", "-e", " ".join(["ssh", *bench.sharing_options])]
    push = {"synchronize": {"src": f"{tree}/", "dest": THERE}}
    rsync_tree = {"rsync": [*rsync, f"{tree}/", f"n1:{THERE}"]}
    # scp takes several round trips a file, and so would need half an hour from afar.
    scp_tree = {} if is_far else {"scp": [*scp, "-r", tree, f"n1:{THERE}"]}
    return [
        TransferCase(f"a file of {FILE_MB} MB", {"copy": {"src": str(file), "dest": THERE}},
                     {"scp": [*scp, file, f"n1:{THERE}"], "rsync": [*rsync, file, f"n1:{THERE}"]},
                     file, there),
        TransferCase(f"{FILES:,} files of 1 KiB", push, {**scp_tree, **rsync_tree}, tree, there),
        TransferCase("those files, unchanged", push, rsync_tree, tree, there, starts_empty=False),
        TransferCase(f"{FETCHED_MB} MB back from the host",
                     {"fetch": {"src": "/tmp/remote", "dest": str(back), "flat": True}},
                     {"scp": [*scp, "n1:/tmp/remote", back]}, remote, back, limit=2),
    ]


def run_tool(bench: Bench, transfer_case: TransferCase, tool: str) -> float:
    if transfer_case.starts_empty and transfer_case.copy.is_dir():
        shutil.rmtree(transfer_case.copy)
    elif transfer_case.starts_empty:
        transfer_case.copy.unlink(missing_ok=True)
    seconds = (bench.time_tasks([transfer_case.task])[0] if tool == "e2c"
               else bench.time(*transfer_case.peers[tool]))
    if subprocess.call(["diff", "-rq", transfer_case.source, transfer_case.copy]) != 0:
        sys.exit(f"{tool} did not copy {transfer_case.title}")
    return seconds


def compare_tools(bench: Bench, transfer_case: TransferCase, where: str, runs: int,
                  targets: Targets) -> None:
    times: dict[str, list[float]] = {}
    for tool in [*transfer_case.peers, "e2c"] * runs:
        times.setdefault(tool, []).append(run_tool(bench, transfer_case, tool))
    median = {tool: statistics.median(seconds) for tool, seconds in times.items()}
    ratio = median["e2c"] / min(median[peer] for peer in transfer_case.peers)
    cells = [f"{median[tool]:.2f}" if tool in median else "" for tool in ("scp", "rsync", "e2c")]
    print(f"| {where} | {transfer_case.title} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
    targets.at_most(f"{where}: {transfer_case.title}, times the faster peer", ratio,
                    transfer_case.limit)


def measure_link(is_far: bool, runs: int, targets: Targets) -> None:
    relay = f"{sys.executable} {Path(__file__).resolve().with_name('slow_link.py')}"
    settings = f"ProxyCommand {relay} {ROUND_TRIP_S / 2} %h\n" if is_far else ""
    with open_bench(1, settings) as bench, bench.sharing_connections():
        make_inputs(bench.directory)
        bench.time("ssh", *bench.sharing_options, "n1", "true")
        if is_far:
            seconds = statistics.mean(bench.time_tasks([{"shell": "true"}] * 20))
            targets.at_most("round trips for a task", seconds / ROUND_TRIP_S, 1.2)
        for transfer_case in create_cases(bench, is_far):
            compare_tools(bench, transfer_case, "50 ms" if is_far else "direct", runs, targets)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each tool, in turn")
    parser.add_argument("--only", choices=["direct", "far"])
    options = parser.parse_args()
    targets = Targets()
    print("| Link | What | scp, s | rsync, s | e2c, s | Times the faster peer |")
    print("|---" * 6 + "|")
    for link in [options.only] if options.only else ["direct", "far"]:
        measure_link(link == "far", options.runs, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
