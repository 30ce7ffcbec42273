"""Measures how late timed events take effect under a busy controller, and what they cost.

Each of 20 local nodes has one link, whose rate changes in turn: one event each millisecond. The
floor is 20 processes that only sleep until the same times, beside one busy process.
"""
import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from targets import Targets

E2C = Path(__file__).resolve().parents[2] / "build/e2c"
NODE_COUNT = 20
PERIOD_S = 0.001
TOLERANCE_S = 0.002
TICKS_PER_S = os.sysconf("SC_CLK_TCK")

RENDERING = "{% for index in range(20000) %}{% set _ = index | string | hash('sha1') %}{% endfor %}"


class Run(NamedTuple):
    lateness_s: list[float]
    busy_share: float   # of one processor, that the controller used while the events ran
    processor_s: float  # of the whole machine


def get_event_time_s(index: int) -> float:
    return (index + 1) * PERIOD_S


def write_scenario(directory: Path, event_count: int, is_busy: bool) -> Path:
    scenario = Path(tempfile.mkdtemp(dir=directory))
    duration_s = get_event_time_s(event_count)
    events = [f"- {{at: {round(get_event_time_s(index) * 1e6)}us, src: node{index % NODE_COUNT}, "
              f"dst: node{(index + 1) % NODE_COUNT}, rate: {1000 + index}kbit}}\n"
              for index in range(event_count)]
    end = "{{ now().timestamp() + %f }}" % duration_s
    tasks = [{"set_fact": {"end_time": end}},
             {"set_fact": {"text": RENDERING}, "retries": 1000000, "delay": 0,
              "until": "now().timestamp() > end_time | float"}]
    services = [{"name": "Default", "quantity": NODE_COUNT}]
    (scenario / "layers_services.yaml").write_text(
        json.dumps({"layers": [{"name": "edge", "services": services}]}))
    (scenario / "network.yaml").write_text("events:\n" + "".join(events))
    (scenario / "workflow.yaml").write_text(json.dumps(
        [{"hosts": "node0", "launch": tasks if is_busy else [{"command": f"sleep {duration_s}"}]}]))
    return scenario


def read_machine_busy_s() -> float:
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:8]))
    return (sum(ticks) - ticks[3] - ticks[4]) / TICKS_PER_S


def read_process_busy_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_S


def deploy(program: Path, directory: Path, event_count: int, is_busy: bool) -> Run:
    scenario = write_scenario(directory, event_count, is_busy)
    samples = []
    start_busy_s = read_machine_busy_s()
    with tempfile.TemporaryFile("w+") as log:
        controller = subprocess.Popen([program, "deploy", scenario, scenario, "--validate", "none"],
                                      stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while controller.poll() is None:
            samples.append((time.time(), read_process_busy_s(controller.pid)))
            time.sleep(0.1)
        if controller.returncode != 0:
            log.seek(0)
            sys.exit(f"deploy failed:\n{log.read()[-4000:]}")
    processor_s = read_machine_busy_s() - start_busy_s

    (path,) = scenario.glob("[0-9]*/events.jsonl")
    changes = [event for event in map(json.loads, path.read_text().splitlines())
               if event["event"] == "link_changed"]
    if [change["shape"]["rate_bps"] for change in changes] != [
            (1000 + index) * 1000 for index in range(event_count)]:
        sys.exit("not every event was recorded once and in order")
    during = [each for each in samples if changes[0]["time"] <= each[0] <= changes[-1]["time"]]
    busy_share = (during[-1][1] - during[0][1]) / (during[-1][0] - during[0][0])
    return Run([change["applied_s"] - change["asked_s"] for change in changes], busy_share,
               processor_s)


def sleep_until_each(due_times: list[float]) -> list[float]:
    lateness_s = []
    for due_time in due_times:
        time.sleep(max(due_time - time.monotonic(), 0))
        lateness_s.append(time.monotonic() - due_time)
    return lateness_s


def measure_floor(event_count: int) -> list[float]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            with multiprocessing.Pool(NODE_COUNT) as pool:
                start = time.monotonic() + 0.5
                due_times = [start + get_event_time_s(index) for index in range(event_count)]
                results = pool.map(sleep_until_each,
                                   [due_times[node::NODE_COUNT] for node in range(NODE_COUNT)], 1)
        finally:
            load.kill()
    return [lateness_s for result in results for lateness_s in result]


def print_lateness(name: str, lateness_s: list[float], load: str) -> float:
    """Returns the percentage within the tolerance."""
    ascending = sorted(lateness_s)
    percent = 100 * sum(each <= TOLERANCE_S for each in ascending) / len(ascending)
    quantiles = " | ".join(f"{ascending[math.ceil(fraction * len(ascending)) - 1] * 1e3:.2f}"
                           for fraction in (0.5, 0.99, 1))
    print(f"| {name} | {len(ascending):,} | {load} | {quantiles} | {percent:.2f} % |", flush=True)
    return percent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=E2C)
    program = parser.parse_args().program
    targets = Targets()
    print("| | Events | Controller's load | Median, ms | 99 %, ms | Maximum, ms | Within 2 ms |")
    print("|---|---|---|---|---|---|---|")
    print_lateness("timer loop", measure_floor(10000), "")
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as name:
        for count in (1000, 10000):
            run = deploy(program, Path(name), count, is_busy=True)
            percent = print_lateness("e2c", run.lateness_s, f"{run.busy_share:.0%}")
        targets.at_least("10,000 events: within 2 ms, %", percent, 99)
        targets.at_least("10,000 events: the controller's load, %", 100 * run.busy_share, 80)
        small, large = (deploy(program, Path(name), count, is_busy=False).processor_s
                        for count in (1000, 10000))
    targets.at_most(f"processor time of 10,000 events ({large:.2f} s) over 1,000 ({small:.2f} s)",
                    large / small, 10)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
