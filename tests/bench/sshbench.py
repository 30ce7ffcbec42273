"""What the SSH benchmarks share: real OpenSSH hosts, with the same settings for every client."""
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

from sshlab import PATH, SshLab  # type: ignore[import]  # noqa: E402

# OpenSSH's default key exchange is several times slower than libssh's.
CLIENT_SETTINGS = """\
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
IdentitiesOnly yes
BatchMode yes
"""


class Bench:
    def __init__(self, directory: Path, lab: Any, settings: str) -> None:
        self.directory = directory
        self.lab = lab
        self.config = directory / "ssh_config"
        self.config.write_text(CLIENT_SETTINGS + settings + lab.config.read_text())
        self.scenario = directory / "scenario"
        self.scenario.mkdir()
        self.sharing_options = ["-F", str(self.config), "-oControlMaster=auto",
                                "-oControlPersist=600", f"-oControlPath={directory}/master-%n"]
        self.search_path = PATH
        self.select_hosts(lab.names)

    def select_hosts(self, names: list[str]) -> None:
        """Sets the hosts of later deployments."""
        hosts = {"machines": names, "ssh_config": str(self.config)}
        (self.scenario / "layers_services.yaml").write_text(json.dumps({
            "environment": {"hosts": hosts},
            "layers": [{"name": "cloud",
                        "services": [{"name": "Default", "quantity": len(names)}]}]}))

    def time(self, *command: object, **environment: str) -> float:
        """Returns the seconds that a command takes on the controller. It must succeed."""
        with tempfile.TemporaryFile("w+") as log:
            start = time.monotonic()
            status = subprocess.call(
                [*self.lab.prefix, *map(str, command)], cwd=self.directory,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env={"PATH": self.search_path, "HOME": str(self.directory), "LANG": "C.UTF-8",
                     **environment})
            seconds = time.monotonic() - start
            if status != 0:
                log.seek(0)
                sys.exit(f"{command[0]} exited with {status}:\n{log.read()}")
        return seconds

    def deploy(self, tasks: list[dict[str, Any]], phase: str = "launch") -> float:
        """Times all of `e2c deploy`, from the first login until the agents have ended."""
        workflow = [{"hosts": "cloud.*", phase: tasks}]
        (self.scenario / "workflow.yaml").write_text(json.dumps(workflow))
        return self.time(ROOT / "build/e2c", "deploy", self.scenario, self.scenario, "--destroy")

    def time_tasks(self, tasks: list[dict[str, Any]], phase: str = "launch") -> list[float]:
        """Deploys, and gives the seconds from the start of each task to that of what follows."""
        self.deploy(tasks, phase)
        latest = max(self.scenario.glob("*/events.jsonl"), key=lambda path: path.stat().st_mtime)
        events = [json.loads(line) for line in latest.read_text().splitlines()]
        times = [event["time"] for event in events if event["event"] == "task_started"]
        times += [event["time"] for event in events if event["event"] == "task_ended"][-1:]
        return [end - start for start, end in zip(times, times[1:])]

    @contextlib.contextmanager
    def sharing_connections(self) -> Iterator[None]:
        """Closes the connections that `sharing_options` left open."""
        try:
            yield
        finally:
            for master in self.directory.glob("master-*"):
                subprocess.run(["ssh", "-F", "none", "-S", master, "-O", "exit", "host"],
                               capture_output=True)


@contextlib.contextmanager
def open_bench(hosts: int, settings: str = "") -> Iterator[Bench]:
    if os.geteuid() != 0:
        sys.exit("this benchmark starts OpenSSH servers in namespaces, which needs root")
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as directory, \
            SshLab(directory, hosts) as lab:
        yield Bench(Path(directory), lab, settings)
