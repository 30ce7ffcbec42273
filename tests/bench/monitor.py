"""What `e2c monitor` costs at a period of 1 s, beside sysstat's sar collecting the same.

usage: monitor.py [SECONDS]

CPU time and memory are summed over all of a tool's processes but the command. Private memory is
what no file on disk backs: Pss_Anon and Pss_Shmem.
"""
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from targets import Targets

E2C = str(Path(__file__).resolve().parents[2] / "build/e2c")
ROUNDS = 40
SETTLING_S = 3


def create_e2c_command(output: str, *command: str) -> list[str]:
    return [E2C, "monitor", "-o", output, "--", *command]


def create_sar_command(output: str, *command: str) -> list[str]:
    """sar does not cover the process tree; pidstat does."""
    script = ('sar -u ALL -P ALL -r ALL -S -n DEV,EDEV -d -m TEMP -o "$0" 1 >/dev/null & sar=$!; '
              '"$@"; kill $sar; wait')
    return ["sh", "-c", script, output, *command]


def list_process_tree(root: int) -> list[int]:
    listing = subprocess.check_output(["ps", "-e", "-o", "pid=,ppid=,comm="], text=True)
    rows = [line.split(None, 2) for line in listing.splitlines()]
    pids = [root]
    for parent in pids:
        pids += [int(pid) for pid, ppid, name in rows if int(ppid) == parent and name != "sleep"]
    return pids


def read_cpu_s(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def read_private_mb(pids: list[int]) -> float:
    return sum(int(line.split()[1]) for pid in pids
               for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
               if line.startswith(("Pss_Anon:", "Pss_Shmem:"))) * 1024 / 1e6


def measure_steady_costs(commands: list[list[str]], seconds: float) -> list[tuple[float, float]]:
    """Returns each command's percent of a core and private MB, with all running concurrently."""
    processes = [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]
    time.sleep(SETTLING_S)
    families = [list_process_tree(process.pid) for process in processes]
    before = [read_cpu_s(pids) for pids in families]
    time.sleep(seconds)
    # e2c has one more worker after its first half minute.
    families = [list_process_tree(process.pid) for process in processes]
    costs = [(100 * (read_cpu_s(pids) - spent) / seconds, read_private_mb(pids))
             for pids, spent in zip(families, before)]
    assert all(process.wait() == 0 for process in processes)
    return costs


def measure_median_ms(command: Callable[[int], list[str]]) -> float:
    times = []
    for number in range(ROUNDS):
        start = time.perf_counter()
        subprocess.run(command(number), check=True, stderr=subprocess.DEVNULL)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> int:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 35
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        sleep_command = ["sleep", str(seconds + 2 * SETTLING_S)]
        costs = measure_steady_costs([create_e2c_command("e2c", *sleep_command),
                                      create_sar_command("sar", *sleep_command)], seconds)
        sleep_command = ["sleep", "0.05"]
        bare = measure_median_ms(lambda _: sleep_command)
        added = [measure_median_ms(lambda n: create_e2c_command(f"e2c-{n}", *sleep_command)) - bare,
                 measure_median_ms(lambda n: create_sar_command(f"sar-{n}", *sleep_command)) - bare]
    print("| | CPU, % of a core | Private memory, MB | Added to a command, ms |\n|---|---|---|---|")
    for name, (cpu, memory), delay in zip(("`e2c monitor`", "`sar`"), costs, added):
        print(f"| {name} | {cpu:.3f} | {memory:.1f} | {delay:.0f} |")
    targets = Targets()
    targets.at_most("CPU, % of a core", costs[0][0], 0.2)
    targets.at_most("private memory, MB", costs[0][1], 5)
    targets.at_most("added to a command, with the report, ms", added[0], 50)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
