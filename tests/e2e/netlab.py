"""Shapes a live deployment and measures its links with ping, iperf3 and numbered packets."""
import json
import math
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any, Callable, Optional

import pytest
import yaml

Runner = Callable[..., "subprocess.CompletedProcess[str]"]
Data = dict[str, Any]

# iperf3 counts payload, and a rate counts Ethernet, IPv4 and TCP or UDP headers too.
TCP_WIRE_FACTOR = 1514 / 1448
UDP_HEADERS = 42


def create_link(src: str = "node0", dst: str = "node1", **fields: Any) -> Data:
    return {"src": src, "dst": dst, **fields}


def get_violations(lab: Any, check: str) -> list[str]:
    """The messages of the latest run's violations, which must all be of `check`."""
    violations = json.loads((lab.result / "run.json").read_text())["violations"]
    assert all(each["check"] == check for each in violations), violations
    return [each["message"] for each in violations]


def skip_without_cgroups(lab: Any) -> None:
    if "limit cannot be enforced" in lab.run("plan", lab.scenario).stderr:
        pytest.skip("this machine lets nobody make cgroups")


def compute_proportion_bounds(fraction: float, trials: int, z: float) -> tuple[float, float]:
    """Returns the bounds of a measured proportion, within `z` standard deviations."""
    endpoint = z * math.sqrt(fraction * (1 - fraction) / trials)
    return fraction - endpoint, fraction + endpoint


class Net:
    """`run` runs e2c with the given arguments, and checks that it ends with `status`."""

    def __init__(self, run: Runner, scenario: Path, artifacts: Path) -> None:
        self.run = run
        self.scenario = scenario
        self.artifacts = artifacts
        self.tool = Path(shutil.copy(Path(__file__).with_name("packets.py"), artifacts))
        self.port = 5200

    def start(self, count: int, environment: Optional[Data] = None) -> "Net":
        services = [{"name": "Default", "quantity": count}]
        self.write("layers_services", {"environment": environment or {"local": {}},
                                       "layers": [{"name": "cloud", "services": services}]})
        self.run("layers-services", self.scenario, self.artifacts, timeout=400)
        return self

    def write(self, name: str, content: Any) -> None:
        (self.scenario / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))

    def shape(self, *rules: Data, events: Optional[list[Data]] = None, validate: str = "none",
              status: int = 0) -> "subprocess.CompletedProcess[str]":
        self.write("network", {"networks": list(rules), "events": events})
        return self.run("network", self.scenario, "--validate", validate, status=status)

    def check(self, *flags: str, status: int = 0) -> Data:
        self.run("network", self.scenario, "--check", *flags, status=status)
        return self.report()

    def unshape(self) -> None:
        self.run("destroy", self.scenario, "--network")

    def launch(self, node: str, script: str, *flags: str,
               status: int = 0) -> "subprocess.CompletedProcess[str]":
        self.write("workflow", [{"hosts": node, "launch": [{"shell": script}]}])
        return self.run("workflow", self.scenario, "launch", *flags, status=status)

    @property
    def result(self) -> Path:
        return max(self.scenario.glob("[0-9]*-[0-9]*"))

    def report(self) -> Data:
        report: Data = yaml.safe_load((self.result / "network-validate.yaml").read_text())
        return report

    def get_node_status(self, node: str = "node0") -> Data:
        nodes = json.loads(self.run("network", self.scenario, "--show", "--json").stdout)["nodes"]
        return next(each for each in nodes if each["name"] == node)

    def fallback_pid(self, node: str = "node0") -> int:
        """Returns the emulator's pid in the node's PID namespace."""
        return int(self.get_node_status(node)["fallback"]["pid"])

    def sh(self, node: str, script: str) -> str:
        return self.run("exec", self.scenario, node, "--", script).stdout

    def ping(self, src: str = "node0", dst: str = "node1", count: int = 10,
             interval: float = 0.02, wait: float = 1) -> list[float]:
        """Returns the round-trip times of the answered pings, in milliseconds."""
        output = self.sh(src, f"ping -n -c {count} -i {interval} -W {wait} {dst} || true")
        return [float(time) for time in re.findall(r"time=([\d.]+)", output)]

    def start_iperf(self, node: str) -> int:
        """Starts a server for one test, and returns its port."""
        self.port += 1
        self.sh(node, f"iperf3 -s -1 -D -p {self.port}; "
                      f"until ss -Hltn sport = :{self.port} | grep -q .; do sleep 0.02; done")
        return self.port

    def iperf(self, options: str, src: str = "node0", dst: str = "node1") -> Data:
        """Returns the `end` section of iperf3's report."""
        port = self.start_iperf(dst)
        end: Data = json.loads(self.sh(src, f"iperf3 -J -c {dst} -p {port} {options}"))["end"]
        return end

    def tcp_rate(self, seconds: int = 2, dst: str = "node1") -> float:
        """Returns bits per second on the wire, after a warm-up of one second."""
        end = self.iperf(f"-t {seconds} -O 1", dst=dst)
        return float(end["sum_received"]["bits_per_second"]) * TCP_WIRE_FACTOR

    def capture(self, receiver: str, script: str, dst: str = "node1") -> Any:
        """Returns what a receiver of packets.py on `dst` recorded while `script` ran on node0."""
        self.sh(dst, f"rm -f /tmp/seen*; python3 {self.tool} {receiver} /tmp/seen")
        self.sh("node0", script)
        suffix = "touch /tmp/seen.stop; until [ -e /tmp/seen ]; do sleep 0.02; done; cat /tmp/seen"
        return json.loads(self.sh(dst, suffix))

    def numbers(self, count: int, per_second: int, wait: float = 0.2, size: int = 100) -> list[int]:
        """Sends numbered UDP packets from node0, and returns the numbers as node1 got them."""
        sending = f"python3 {self.tool} send node1 {count} {per_second} {size}; sleep {wait}"
        return list(self.capture("numbers", sending))
