"""The check that ends every fault test: no process, namespace, qdisc, file or reservation is left.

    watch = Watch(lab, ssh)     # before e2c first runs; `ssh` and `api` where there are any
    ...
    watch.assert_nothing_is_left()
"""
import json
import random
import re
from pathlib import Path

from harness import wait_until
from nodes import set_nodes_directory, list_processes

# What a host keeps on purpose is the agent's cached copy. Tests give their own files other names.
HOST_STATE = ("tc qdisc; ip -o link | cut -d' ' -f2; "
              "find /tmp /var/tmp /dev/shm /root /home -name '.e2c-*' -o -name '.upload-*'")
TEMPORARY_FILE = re.compile(r"\.e2c-[0-9a-f]{12}|.*\.tmp")


def read_limits(pid):
    try:
        return Path(f"/proc/{pid}/limits").read_text()
    except OSError:
        return ""


def list_foreign_processes(host):
    return [line for pid, line in host.processes().items()
            if pid != 1 and line != "cat" and "[listener]" not in line]


class LeakDetector:
    def __init__(self, lab, ssh=None, api=None):
        self.lab, self.api = lab, api
        self.hosts = {host: host.run(HOST_STATE) for host in (ssh.hosts if ssh else [])}
        self.directories = [set_nodes_directory(lab), lab.directory / "tmp"]
        self.directories[1].mkdir()
        lab.env["TMPDIR"] = str(self.directories[1])
        # A limit that nothing uses marks every descendant, whatever namespaces it enters.
        self.mark = str(random.SystemRandom().randrange(10**14, 10**15))
        lab.prefix = [*lab.prefix, "prlimit", f"--rttime={self.mark}"]

    def processes(self):
        return [line for pid, (_, line) in list_processes().items()
                if self.mark in read_limits(pid)]

    def mounts(self):
        """Without a process, only a mount can keep a namespace alive."""
        lines = Path("/proc/self/mountinfo").read_text().splitlines()
        return [line for line in lines if str(self.lab.directory) in line]

    def files(self):
        lab = self.lab
        matches = [path for directory in self.directories for path in directory.iterdir()]
        for state in (lab.home / ".local/state/e2c", lab.scenario / ".e2c"):
            matches += [path for path in state.rglob("*")
                        if path.name != "lock" and (path.is_symlink() or not path.is_dir())]
        return matches + [path for path in lab.scenario.rglob("*")
                          if TEMPORARY_FILE.fullmatch(path.name)]

    def on_hosts(self):
        matches = []
        for host, before in self.hosts.items():
            matches += [f"{host.name}: {line}" for line in list_foreign_processes(host)]
            if not matches and (now := host.run(HOST_STATE)) != before:
                matches.append(f"{host.name} had\n{before}and has\n{now}")
        return matches

    def jobs(self):
        return self.api.live_jobs() if self.api else []

    def leftovers(self):
        return self.processes() + self.mounts() + self.files() + self.on_hosts() + self.jobs()

    def assert_nothing_is_left(self):
        try:
            wait_until(lambda: not self.leftovers(), "everything to go", seconds=20)
        except AssertionError:
            raise AssertionError(f"left over: {self.leftovers()}") from None
        assert json.loads(self.lab.run("status", "--json").stdout)["deployments"] == []

    def destroy(self):
        self.lab.run("destroy", self.lab.scenario)
        self.assert_nothing_is_left()
