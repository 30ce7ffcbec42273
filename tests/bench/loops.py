"""Times loops of 1,000 items on an SSH host, with no delay and behind a round trip of 50 ms.

Both links go through the same relay process, so that they differ only in the delay.
"""
import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

from sshbench import Bench, open_bench
from targets import Targets

ROUND_TRIP_S = 0.05
ITEM_COUNT = 1000
LOOPS: dict[str, Any] = {
    "shell": "echo item {{ item }} >>/tmp/loop/shell",
    "copy": {"content": "item {{ item }}\n", "dest": "/tmp/loop/copy-{{ item }}"},
    "lineinfile": {"path": "/tmp/loop/lineinfile", "line": "item {{ item }}", "create": True},
}


def check_files(directory: Path) -> None:
    expected = "".join(f"item {index}\n" for index in range(ITEM_COUNT))
    copies = "".join((directory / f"copy-{index}").read_text() for index in range(ITEM_COUNT))
    if {copies, (directory / "shell").read_text(),
            (directory / "lineinfile").read_text()} != {expected}:
        sys.exit("the items did not run once each and in order")


def time_loops(bench: Bench) -> list[float]:
    """Returns the seconds of each task in LOOPS."""
    items = f"{{{{ range({ITEM_COUNT}) | list }}}}"
    tasks = [{module: args, "loop": items} for module, args in LOOPS.items()]
    seconds = bench.time_tasks([{"shell": "rm -rf /tmp/loop; mkdir /tmp/loop"}, *tasks])
    check_files(bench.lab.hosts[0].path("/tmp/loop"))
    return seconds[1:]


def measure_medians(round_trip_s: float, run_count: int) -> list[float]:
    relay = f"{sys.executable} {Path(__file__).resolve().with_name('slow_link.py')}"
    with open_bench(1, f"ProxyCommand {relay} {round_trip_s / 2} %h\n") as bench:
        runs = [time_loops(bench) for _ in range(run_count)]
    return [statistics.median(seconds) for seconds in zip(*runs)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="on each link")
    options = parser.parse_args()
    targets = Targets()
    near, far = (measure_medians(delay, options.runs) for delay in (0, ROUND_TRIP_S))
    print("| Module | No delay, s | 50 ms, s | Ratio |\n" + "|---" * 4 + "|")
    for module, near_s, far_s in zip(LOOPS, near, far):
        print(f"| {module} | {near_s:.2f} | {far_s:.2f} | {far_s / near_s:.2f} |")
        targets.at_most(f"{module}: times the loop with no delay", far_s / near_s, 2)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
