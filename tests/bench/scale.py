"""Times many local nodes beside Mininet, and takes the controller's and an agent's memory.

Each time is all of `e2c deploy` with one command on each node, under the kernel's default limit on
open files.
"""
import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

E2C = Path(__file__).resolve().parents[2] / "build/e2c"
DEFAULT_OPEN_FILES = (1024, 4096)
BESIDE_MININET = 250

# Its own start-up would raise the whole machine's limits, and 250 hosts do without that.
MININET = f"""
import mininet.net, mininet.nodelib, mininet.topo
mininet.net.fixLimits = lambda: None
net = mininet.net.Mininet(mininet.topo.SingleSwitchTopo({BESIDE_MININET}),
                          switch=mininet.nodelib.LinuxBridge, controller=None)
net.start()
for host in net.hosts:
    host.sendCmd("echo ran")
assert all("ran" in host.waitOutput() for host in net.hosts)
net.stop()
"""


def write_scenario(directory: Path, layers: list[int], is_shaped: bool = False) -> Path:
    scenario = Path(tempfile.mkdtemp(dir=directory))
    links = [{"src": f"l{n}", "dst": f"l{n + 1}", "delay": "10ms", "rate": "100mbit",
              "symmetric": True} for n in range(len(layers) - 1)]
    files = {
        "layers_services": {"layers": [
            {"name": f"l{n}", "services": [{"name": "Default", "quantity": quantity}]}
            for n, quantity in enumerate(layers)]},
        "network": {"networks": links if is_shaped else []},
        "workflow": [{"hosts": "all", "launch": [{"command": "echo ran"}]}],
    }
    for name, content in files.items():
        (scenario / f"{name}.yaml").write_text(json.dumps(content))
    return scenario


def measure_command(*command: object) -> tuple[float, float]:
    """Returns the seconds taken and the peak MB of the command's largest process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.monotonic()
        child = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL,
                                 stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        if status != 0:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-4000:]}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def measure_deploy(directory: Path, layers: list[int], runs: int,
                   is_shaped: bool = False) -> list[float]:
    """Returns the median seconds and the maximum MB."""
    measurements = []
    for _ in range(runs):
        scenario = write_scenario(directory, layers, is_shaped)
        measurements.append(measure_command(E2C, "deploy", scenario, scenario))
        outputs = [path.read_text() for path in scenario.glob("*/tasks/*/*.stdout")]
        if outputs != ["ran\n"] * sum(layers):
            sys.exit("not every node ran its command")
    seconds = statistics.median(each for each, _ in measurements)
    megabytes = max(each for _, each in measurements)
    pairs = 2 * sum(a * b for a, b in zip(layers, layers[1:])) if is_shaped else 0
    print(f"| {sum(layers):,} | {pairs:,} | {seconds:.2f} | {megabytes:.0f} |", flush=True)
    return [seconds, megabytes]


def measure_idle_agent_megabytes(directory: Path) -> float:
    """Measured after a task, so it includes the idle worker. The executable's pages are shared."""
    scenario = write_scenario(directory, [2])
    measure_command(E2C, "deploy", scenario, scenario, "--keep")
    script = 'for p in /proc/[0-9]*; do [ ! $p/exe -ef /proc/1/exe ] || cat $p/smaps_rollup; done'
    try:
        maps = subprocess.check_output([E2C, "exec", scenario, "node0", "--", "sh", "-c", script])
    finally:
        measure_command(E2C, "destroy", scenario)
    sizes = re.findall(rb"Anonymous: +(\d+)", maps)
    assert sizes
    return sum(map(int, sizes)) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each unshaped size")
    parser.add_argument("--without", action="append", default=[], choices=["mininet", "shaping"])
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, DEFAULT_OPEN_FILES)
    targets = Targets()
    print("| Nodes | Shaped pairs | Seconds | Controller, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as name:
        directory = Path(name)
        plain = {count: measure_deploy(directory, [count], options.runs)
                 for count in (100, 250, 500, 1000)}
        shaped = [] if "shaping" in options.without else [
            measure_deploy(directory, [count * 9 // 10, count * 9 // 100, count // 100], 1, True)
            for count in (100, 500, 1000)]
        if "mininet" not in options.without:
            mininet, _ = measure_command("unshare", "--net", "--pid", "--fork", "--mount-proc",
                                         sys.executable, "-c", MININET)
            targets.at_least(f"times faster than Mininet ({mininet:.1f} s) at {BESIDE_MININET}",
                             mininet / plain[BESIDE_MININET][0], 10)
        targets.at_most("time of 1,000 nodes over that of 100", plain[1000][0] / plain[100][0], 20)
        targets.at_most("controller, MB", max(mb for _, mb in [*plain.values(), *shaped]), 200)
        targets.at_most("an idle agent's private memory, MB",
                        measure_idle_agent_megabytes(directory), 2)
        seconds, _ = measure_command(E2C, "plan", write_scenario(directory, [9000, 900, 100], True))
        targets.at_most("`plan` of 10,000 nodes in three shaped layers, s", seconds, 1)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
