"""Writes scenarios and runs the real program on them."""
import json
import os
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
import yaml

import schemas

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "build/e2c"
E2C = Path(os.environ.get("E2C_UNDER_TEST", ROOT / "build/sanitized/e2c-checked"))
SHARED = ROOT.parent / "shared"
SANITIZER_STATUS = 99

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to set up its namespaces")
requires_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside inputs are not here")


def requires_programs(*programs):
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    missing = [name for name in programs if not shutil.which(name, path=path)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {' '.join(missing)}")


def wait_until(condition, description, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {description}"
        time.sleep(0.02)
    return value


def format_yaml(content):
    if isinstance(content, str):
        return textwrap.dedent(content).lstrip("\n")
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def create_layers(environment=None, **quantities):
    """Returns a layers_services.yaml with one Default service per layer, as in
    create_layers(edge=2, cloud=1)."""
    return {
        "environment": environment or {"local": {}},
        "layers": [{"name": name, "services": [{"name": "Default", "quantity": quantity}]}
                   for name, quantity in quantities.items()],
    }


class Lab:
    """A scenario directory, an artifacts directory and a home, in one temporary directory."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.scenario = self.directory / "scenario"
        self.artifacts = self.directory / "artifacts"
        self.home = self.directory / "home"
        for each in (self.scenario, self.artifacts, self.home):
            each.mkdir()
        self.program = E2C
        self.prefix = []  # a command that wraps e2c, to change its user or namespaces
        self.env = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "E2C_CACHE_DIR": os.environ.get("E2C_CACHE_DIR", str(ROOT / "build/cache")),
            "ASAN_OPTIONS": f"exitcode={SANITIZER_STATUS}",
            "UBSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:print_stacktrace=1",
        }
        self.started = []

    def write(self, layers_services=None, network=None, workflow=None, **others):
        """Each file is text or data; those not passed are unchanged."""
        files = {"layers_services": layers_services, "network": network, "workflow": workflow}
        for name, content in {**files, **others}.items():
            if content is not None:
                (self.scenario / f"{name}.yaml").write_text(format_yaml(content))

    def command(self, *args):
        return [*map(str, self.prefix), str(self.program), *map(str, args)]

    def run(self, *args, status=0, timeout=120, **options):
        """Runs e2c and checks its exit status, unless `status` is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        completed = subprocess.run(self.command(*args), env=self.env, cwd=self.directory,
                                   timeout=timeout,
                                   capture_output=True, text=True, errors="replace", **options)
        output = f"e2c exited with {completed.returncode}\n{completed.stdout}\n{completed.stderr}"
        assert completed.returncode != SANITIZER_STATUS, output
        assert status is None or completed.returncode == status, output
        return completed

    def start(self, *args, **options):
        """Starts e2c in the background. It is killed when the test ends."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(self.command(*args), env=self.env, cwd=self.directory, text=True,
                                   errors="replace", **{**pipes, **options})
        self.started.append(process)
        return process

    def deploy(self, *flags, **options):
        completed = self.run("deploy", self.scenario, self.artifacts, *flags, **options)
        if completed.returncode == 0:
            assert schemas.find_errors(self.scenario) == [], "docs/schemas refuses a valid scenario"
        return completed

    def plan(self, *flags):
        return json.loads(self.run("plan", self.scenario, "--json", *flags).stdout)

    def launch(self, tasks, nodes=1, flags=(), **options):
        """Deploys `tasks`, text or data, as the launch phase on `nodes` local nodes."""
        tasks = textwrap.indent(format_yaml(tasks), "    ")
        self.write(create_layers(cloud=nodes), workflow=f"- hosts: cloud.*\n  launch:\n{tasks}")
        return self.deploy(*flags, **options)

    @property
    def results(self):
        """The result directories, oldest first."""
        return sorted(self.scenario.glob("[0-9]*-[0-9]*"))

    @property
    def result(self):
        return self.results[-1]

    def read_events(self, kind=None):
        path = self.result / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def get_debug_output(self, node="node0"):
        """Returns what the debug tasks printed on `node`."""
        return [event["show"] for event in self.read_events("task_result")
                if event["node"] == node and "show" in event]

    def close(self):
        for process in self.started:
            process.kill()
            process.communicate()
        if (self.scenario / ".e2c").exists():
            self.run("destroy", self.scenario, status=None)
