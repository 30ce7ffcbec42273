"""Builds result directories, as docs/ describes them, for runs too large or long for a test."""
import csv
import json
import random

import yaml

START = 1_800_000_000
METRICS = {
    "cpu.busy": ("CPU busy", "percent"), "core.busy": ("Core busy", "percent"),
    "memory.used": ("Memory used", "bytes"), "network.sent": ("Network sent", "bytes/s"),
    "disk.read": ("Disk read", "bytes/s"), "gpu.busy": ("GPU busy", "percent"),
}


def write_monitoring(directory, nodes, seconds, period, sample, metrics=METRICS, **description):
    """sample(node, second) returns a map from (metric, instance) to value."""
    data = directory / "monitoring-data"
    data.mkdir(parents=True)
    for index, node in enumerate(nodes):
        with open(data / f"{index}.csv", "w", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["time", "node", "metric", "instance", "value"])
            for second in range(period, seconds + 1, period):
                table.writerows([START + second, node, *key, value]
                                for key, value in sample(node, second).items())
    (data / "monitoring.json").write_text(json.dumps({
        "format": 1, "period_s": period,
        "metrics": {name: {"label": label, "unit": unit, "module": name.split(".")[0]}
                    for name, (label, unit) in metrics.items()},
        "nodes": {node: {"file": f"{index}.csv", "absent": {"gpu": "no nvidia-smi"}}
                  for index, node in enumerate(nodes)},
        **description}))


def write_command(directory, seconds, **summary):
    directory.mkdir(exist_ok=True)
    (directory / "summary.json").write_text(json.dumps({
        "format": 1, "status": "ok", "command": ["./solver"], "exit_status": 0, "started": START,
        "ended": START + seconds, "elapsed_s": seconds, **summary}))


class Run:
    """Steps and tasks are added in order, with the given durations."""

    def __init__(self, directory, services):
        """`services` maps LAYER.SERVICE to the names of its nodes."""
        self.directory = directory
        self.now = START
        self.events = []
        self.document = {
            "format": 1, "status": "ok", "finalized": True, "e2c_version": "0.1.0",
            "started": START, "scenario": "/home/me/constructed", "commands": [], "steps": [],
            "nodes": [{"name": name, "ids": [f"{service}.1.{index + 1}"], "testbed": "g5k"}
                      for service, names in services.items() for index, name in enumerate(names)]}
        self.nodes = [node["name"] for node in self.document["nodes"]]
        directory.mkdir(exist_ok=True)

    def emit(self, kind, after=0, **fields):
        self.events.append({"event": kind, "time": self.now + after, **fields})

    def step(self, name, seconds=0, status="ok"):
        self.document["steps"].append(
            {"step": name, "status": status, "started": self.now, "seconds": seconds})
        self.emit("step_started", step=name)
        self.now += seconds

    def task(self, name, seconds, failures=()):
        """`seconds` maps nodes to their time, and `failures` to their fields of task_result."""
        number = len(self.events)
        self.emit("task_started", task=number, name=name, place="workflow.yaml:1:1",
                  nodes=list(seconds))
        for node, elapsed in seconds.items():
            suffix = {"status": "failed", **failures[node]} if node in failures else {}
            self.emit("task_result", elapsed, task=number, node=node, seconds=elapsed,
                      **{"status": "ok", **suffix})
        self.now += max(seconds.values())
        self.document["steps"][-1]["seconds"] += max(seconds.values())
        self.emit("task_ended", task=number)

    def links(self, *links):
        verdicts = [link["verdict"] for link in links]
        (self.directory / "network-validate.yaml").write_text(yaml.safe_dump(
            {"format": 1, "verdict": "mismatch" if "mismatch" in verdicts else "ok",
             "counts": {each: verdicts.count(each) for each in verdicts}, "links": list(links)},
            sort_keys=False))

    def write(self, **document):
        (self.directory / "run.json").write_text(
            json.dumps({**self.document, "ended": self.now, **document}))
        (self.directory / "events.jsonl").write_text(
            "".join(json.dumps(event) + "\n" for event in self.events))
        return self.directory


def create_link(src, dst, asked_ms, measured_ms, verdict="ok"):
    return {"src": src, "dst": dst, "asked": f"{asked_ms} ms", "verdict": verdict,
            "delay": {"asked": asked_ms, "measured": measured_ms, "uncertainty": 0.1, "unit": "ms",
                      "verdict": verdict}}


def write_large_run(directory, count=500):
    """A 10-minute run in which edge-77 uses excess memory, edge-123 is slow with an idle CPU and
    edge-9 fails."""
    chance = random.Random(1)
    run = Run(directory, {"cloud.kafka": [f"cloud-{n}" for n in range(4)],
                          "fog.flink": [f"fog-{n}" for n in range(16)],
                          "edge.sensor": [f"edge-{n}" for n in range(count - 20)]})
    run.step("nodes", 40)
    run.step("network", 20)
    run.links(create_link("edge-1", "fog-1", 20, 20.04), create_link("edge-2", "fog-2", 20, 20.11),
              create_link("fog-1", "cloud-1", 5, 9.3, "mismatch"),
              create_link("edge-1", "edge-2", 1, 1.02))
    run.step("prepare")
    run.task("Install the sensors", {node: chance.uniform(50, 60) for node in run.nodes})
    run.step("launch", status="failed")
    run.emit("link_changed", 130, text="edge -> fog cut, at 130.001 s",
             description="edge -> fog cut")
    run.emit("link_changed", 190, text="edge -> fog healed, at 190.001 s",
             description="edge -> fog healed")
    seconds = {node: chance.uniform(300, 330) for node in run.nodes}
    run.task("Stream the readings", {**seconds, "edge-123": 450, "edge-9": 200},
             {"edge-9": {"rc": 137, "msg": "non-zero return code", "stderr": "Killed\n"}})
    run.step("finalize")
    run.task("Fetch the logs", {node: chance.uniform(20, 30) for node in run.nodes})

    def sample(node, second):
        busy = 120 < second < 440
        return {("cpu.busy", ""): round(chance.gauss(60 if busy and node != "edge-123" else 8, 2)),
                ("memory.used", ""): int(2e9 + chance.gauss(busy * 1e9, 1e8)
                                         + (node == "edge-77") * second * 1e7),
                ("network.sent", "eth0"): int(chance.gauss(1e7, 1e6))
                if busy and not 250 < second < 310 else 0}

    write_monitoring(directory, run.nodes, 600, 10, sample)
    return run.write(status="failed", error="launch failed on edge-9")


def write_sweep(directory, points, measure, repeats=3, **description):
    """measure(values, repeat) returns a map of results, or an error message."""
    directory.mkdir(exist_ok=True)
    runs = []
    with open(directory / "results.csv", "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["point", *points[0], "node", "id", "configuration", "repeat", "task",
                        "sample", "status", "name", "value"])
        for number, values in enumerate(points, 1):
            for repeat in range(1, repeats + 1):
                results = measure(values, repeat)
                runs.append({"point": number, "repeat": repeat, "status": "ok",
                             "folder": f"runs/{number:03}-{repeat}"})
                if isinstance(results, str):
                    runs[-1].update(status="failed", error=results)
                    continue
                table.writerows([number, *values.values(), "node0", "", "", repeat, "task", 1,
                                 "ok", *result] for result in results.items())
    (directory / "sweep.json").write_text(json.dumps({
        "format": 1, "status": "failed" if any("error" in run for run in runs) else "ok",
        "e2c_version": "0.1.0", "scenario": "/home/me/constructed", "started": START,
        "ended": START + 100, "parameters": [{"name": name} for name in points[0]],
        "points": [{"point": n, "values": values} for n, values in enumerate(points, 1)],
        "repeats": repeats, "runs": runs, **description}))
    return directory
