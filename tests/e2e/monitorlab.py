"""Reads monitoring output, and generates known loads."""
import csv
import json
import subprocess
import sys

from harness import wait_until

MB = 1_000_000


def create_python_command(code):
    return [sys.executable, "-S", "-c", code]


def create_cpu_load(seconds):
    """Returns code that uses `seconds` of CPU time, regardless of machine load."""
    return f"import time\nwhile time.process_time() < {seconds}: sum(range(20000))\n"


def create_memory_load(size):
    return f"block = b'x' * {size}\n"


class MonitoringData:
    """A directory with monitoring-data/, which may still be growing."""

    def __init__(self, directory):
        self.directory = directory
        self.data = directory / "monitoring-data"

    @property
    def summary(self):
        return json.loads((self.directory / "summary.json").read_text())

    @property
    def index(self):
        return json.loads((self.data / "monitoring.json").read_text())

    def rows(self, node="*"):
        rows = []
        for path in sorted(self.data.glob(f"{node}.csv")):
            rows += csv.DictReader(path.read_text().split("\n")[:-1])
        return rows

    def times(self, node="*"):
        return sorted({float(row["time"]) for row in self.rows(node)})

    def values(self, metric, instance=None, node="*"):
        return [float(row["value"]) for row in self.rows(node)
                if row["metric"] == metric and instance in (None, row["instance"])]

    def integral(self, metric, instance="", node="*"):
        """Each rate applies to the interval since the previous sample."""
        times = self.times(node)
        before = dict(zip(times[1:], times))
        return sum(float(row["value"]) * (float(row["time"]) - before[float(row["time"])])
                   for row in self.rows(node)
                   if (row["metric"], row["instance"]) == (metric, instance))

    def wait_for_samples(self, count=2, node="*"):
        """With a `count` of 2, at least one sample is taken entirely after this call."""
        had = len(self.times(node))
        wait_until(lambda: len(self.times(node)) >= had + count, "more samples")


class MonitoredCommand(MonitoringData):
    """Runs `e2c monitor` on a command for the duration of the `with` block."""

    def __init__(self, lab, *flags, command=("cat",)):
        super().__init__(lab.directory / "out")
        self.process = lab.start("monitor", "-o", self.directory, "--period", "0.1", *flags, "--",
                                 *command, stdin=subprocess.PIPE)

    def __enter__(self):
        wait_until(lambda: (self.directory / "summary.json").exists(), "the command to start")
        return self

    def __exit__(self, kind, *_):
        self.stdout, self.stderr = self.process.communicate(timeout=60)
        self.process.stdin = None
        assert kind or self.process.returncode == 0, self.stderr
