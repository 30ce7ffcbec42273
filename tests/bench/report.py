"""Times `e2c report` on constructed directories, beside sha256sum reading the same files."""
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

E2C = Path(__file__).resolve().parents[2] / "build/e2c"
START = 1_800_000_000
METRICS = {f"sensor.{n}": {"label": f"Sensor {n}", "unit": "watts", "module": "sensor"}
           for n in range(40)}


def write_run(directory: Path, nodes: list[str], seconds: int, tasks: int) -> None:
    events: list[dict[str, object]] = []
    for task in range(tasks):
        start_time = START + task * seconds / tasks
        events.append({"event": "task_started", "time": start_time, "task": task, "nodes": nodes,
                       "name": f"Task {task}"})
        events += [{"event": "task_result", "time": start_time + seconds / tasks, "task": task,
                    "node": node, "status": "changed", "rc": 0, "seconds": seconds / tasks}
                   for node in nodes]
        events.append({"event": "task_ended", "time": start_time + seconds / tasks, "task": task})
    (directory / "events.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    (directory / "run.json").write_text(json.dumps({
        "format": 1, "status": "ok", "started": START, "ended": START + seconds, "commands": [],
        "steps": [{"step": "launch", "status": "ok", "started": START, "seconds": seconds}],
        "nodes": [{"name": node, "ids": ["cloud.default.1.1"]} for node in nodes]}))


def write_samples(directory: Path, nodes: list[str], seconds: int) -> None:
    chance = random.Random(1)
    samples = ["".join(f"TIME,NODE,{name},,{chance.uniform(0, 500):.1f}\n" for name in METRICS)
               for _ in range(1000)]
    data = directory / "monitoring-data"
    data.mkdir()
    for node in nodes:
        with open(data / f"{node}.csv", "w") as file:
            file.write("time,node,metric,instance,value\n")
            for second in range(1, seconds + 1):
                file.write(chance.choice(samples).replace("TIME,NODE", f"{START + second},{node}"))
    (data / "monitoring.json").write_text(json.dumps({
        "format": 1, "period_s": 1, "metrics": METRICS,
        "nodes": {node: {"file": f"{node}.csv"} for node in nodes}}))


def measure_seconds(command: list[str]) -> float:
    """Returns the minimum of five runs."""
    times = []
    for _ in range(5):
        start_time = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start_time)
    return min(times)


def measure_peak_megabytes(command: list[str]) -> float:
    completed = subprocess.run(["/usr/bin/time", "-f", "%M", *command], check=True,
                               capture_output=True)
    return int(completed.stderr) * 1024 / 1e6


def main() -> int:
    targets = Targets()
    print("| Run | Input | `e2c report` | `sha256sum` of the input | Peak memory | Page |")
    print("|---|---|---|---|---|---|")
    for name, node_count, seconds, is_monitored in [
            ("2 nodes, 10 s", 2, 10, True), ("1,000 nodes, not monitored", 1000, 10, False),
            ("500 nodes, 2 min", 500, 120, True), ("4 nodes, a day", 4, 86400, True)]:
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary)
            nodes = [f"node{n}" for n in range(node_count)]
            write_run(directory, nodes, seconds, tasks=20)
            if is_monitored:
                write_samples(directory, nodes, seconds)
            files = [str(path) for path in directory.rglob("*.*")]
            report = [str(E2C), "report", temporary]
            local, peer = measure_seconds(report), measure_seconds(["sha256sum", *files])
            page = os.path.getsize(directory / "report.html") / 1e6
            print(f"| {name} | {sum(map(os.path.getsize, files)) / 1e6:.3g} MB "
                  f"| {local * 1e3:.0f} ms | {peer * 1e3:.0f} ms "
                  f"| {measure_peak_megabytes(report):.0f} MB | {page:.2f} MB |", flush=True)
            if seconds == 86400:
                targets.at_most("A day's page, in MB", page, 10)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
