"""SIGINT, SIGTERM and SIGKILL at 100 seeded points of a deployment.

A first run lists the controller's system calls. Each point is one of them, drawn from its own
stretch of that list, so the points reach from start-up to release on any machine. strace sends the
signal there; a controller that survives it is held for a seeded moment while the nodes go on.

E2C_FAULT_SEED draws other points.
"""
import json
import os
import random
import re
import shutil
import signal
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from flows import read_run_json, get_status
from harness import RELEASE, create_layers, requires_programs, requires_root
from leftovers import LeakDetector
from sshlab import PROGRAMS, SshLab
from standins.g5k import Grid5000

pytestmark = requires_programs("strace", "prlimit")
over_ssh = [requires_root, requires_programs(*PROGRAMS, "openssl", "tc")]

SEED = os.environ.get("E2C_FAULT_SEED", "1")
SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGTERM]
CALLS = "write,sendto,connect,clone,clone3,mkdir,rename,renameat,unlink,symlink,fsync"
LARGE_BYTES = 600_000  # more than one message carries
PHASES = {"prepare": ["made"], "launch": ["daemon", "job", "worked"], "finalize": ["closed"]}


class Point(NamedTuple):
    call: str
    ordinal: int
    delay_us: int
    signal: int
    recovery: str


def create_logging_task(name, command, **keywords):
    """Returns a task that also logs on its node that it ran."""
    return {"name": name, "shell": f"{command}\necho {name} >>/var/tmp/did", **keywords}


def write_scenario(lab, environment):
    here = {"dest": "{{ working_dir }}/{{ inventory_hostname }}/"}
    lab.write(
        {**create_layers(environment, edge=1, cloud=1), "monitoring": {"period": 0.1}},
        {"networks": [{"src": "edge", "dst": "cloud", "delay": "1ms", "symmetric": True}]},
        [{"hosts": "all",
          "prepare": [create_logging_task("made", "hostname >/var/tmp/did; mkdir -p /tmp/out; "
                                          f"head -c {LARGE_BYTES} /dev/zero >/tmp/out/large")],
          "launch": [create_logging_task("daemon", "setsid sleep 600 >/dev/null 2>&1 &"),
                     {"shell": "sleep 601", "async": 700, "poll": 0},
                     create_logging_task("job", ":"),
                     create_logging_task("worked", "seq 1000 | tee /tmp/out/small")],
          "finalize": [create_logging_task("closed", ":"),
                       {"name": "large", "fetch": {"src": "/tmp/out/large", "flat": True, **here}},
                       {"name": "out", "synchronize": {"mode": "pull", "src": "/tmp/out", **here}},
                       {"name": "did", "fetch": {"src": "/var/tmp/did", "flat": True, **here}}]}])


class InterruptionTest:
    """One kind of nodes, on which deployments are interrupted."""

    def __init__(self, lab, kind, stack):
        self.lab, self.kind = lab, kind
        lab.program = RELEASE
        self.ssh = api = None
        self.flags = ["--validate=none", "--keep" if kind == "kept" else "--destroy"]
        environment = {"local": {}}
        if kind == "hosts":
            self.ssh = stack.enter_context(SshLab(lab.directory, 2))
            self.ssh.attach(lab)
            environment = {"hosts": {"machines": self.ssh.names}}
        elif kind == "g5k":
            grid = stack.enter_context(Grid5000(lab, {"nancy": {"gros": 2}}))
            grid.write_credentials(timeout=15)
            self.ssh, api = grid.ssh, grid.api
            environment = {"g5k": {"cluster": "gros", "env_name": "debian11-min"}}
        self.watch = LeakDetector(lab, self.ssh, api)
        stack.callback(setattr, lab, "prefix", ["unshare", "--net"] if self.ssh else [])
        write_scenario(lab, environment)

    def deploy_traced(self, *options):
        lab, plain, listing = self.lab, self.lab.prefix, self.lab.directory / "calls"
        lab.prefix = [*plain, "env", "--default-signal", "strace", "-o", listing, *options]
        try:
            return lab.deploy(*self.flags, status=None), listing.read_text()
        finally:
            lab.prefix = plain

    def read_node_logs(self):
        """Reads the nodes' own logs directly, without e2c. Removed nodes have none."""
        if self.ssh:
            return [path for host in self.ssh.hosts if (path := host.path("/var/tmp/did")).exists()]
        return list(self.watch.directories[0].rglob("did")) if self.kind == "kept" else []

    def reset(self):
        self.watch.destroy()
        for path in self.read_node_logs():
            path.unlink()
        for directory in self.lab.results:
            shutil.rmtree(directory)

    def sample_points(self, count, generator):
        if self.ssh:  # so that the listed run is like the later ones, which find the agent cached
            self.lab.deploy(*self.flags)
            self.reset()
        completed, listing = self.deploy_traced(f"--trace={CALLS}")
        assert completed.returncode == 0, completed.stderr
        self.check_record(completed.returncode, None)
        self.reset()
        seen, calls = Counter(), []
        for call in re.findall(r"^(\w+)\(", listing, re.MULTILINE):
            seen[call] += 1
            calls.append((call, seen[call]))
        first = generator.randrange(len(SIGNALS))
        edges = [n * len(calls) // count for n in range(count + 1)]
        # The number of calls varies between runs, so a wide first stratum may miss the reservation.
        strata = [calls[edges[n]:edges[n + 1]] for n in range(count)]
        strata[0] = strata[0][:len(calls) // 40]
        return [Point(*generator.choice(strata[n]),
                      generator.choice([1, 1, 2000, 20000]), SIGNALS[(first + n) % len(SIGNALS)],
                      generator.choice(["destroy", "deploy"])) for n in range(count)]

    def interrupt_deploy(self, point):
        """Returns the exit status. A run may make slightly fewer calls than the traced one."""
        for ordinal in range(point.ordinal, 0, -max(1, point.ordinal // 20)):
            completed, listing = self.deploy_traced(
                f"--trace={point.call}", f"--inject={point.call}:signal={int(point.signal)}"
                f":delay_exit={point.delay_us}:when={ordinal}")
            if point.signal.name in listing:
                assert "error" not in completed.stderr, completed.stderr
                return completed.returncode
            assert completed.returncode == 0, completed.stderr
            self.reset()
        raise AssertionError("the signal was never sent")

    def check_record(self, exit_status, number):
        """Returns the last step that the run began."""
        lab = self.lab
        if not lab.results or not (lab.result / "run.json").exists():
            assert exit_status == -number and not self.read_node_logs()
            return "start-up"
        run = read_run_json(lab.result)
        events = lab.read_events() if (lab.result / "events.jsonl").exists() else []
        check_outcome(run, exit_status, number)
        check_steps(run, events)
        displayed = "interrupted" if run["status"] == "running" else run["status"]
        assert get_status(lab)["run"]["status"] == displayed
        lab.run("logs", lab.result)
        check_report(lab.run("report", lab.result, "-o", "-").stdout, run)

        texts = [path.read_text().split() for path in self.read_node_logs()]
        notes = {lines[0]: lines[1:] for lines in texts if lines}
        for node in run.get("nodes", []):
            name = node["name"]
            completed = list_completed_tasks(events, name)
            check_fetched(lab.result / name, completed)
            for step in run["steps"]:
                assert step["status"] != "ok" or set(PHASES.get(step["step"], [])) <= set(completed)
            assert not run["finalized"] or {"large", "out", "did"} <= set(completed)
            if self.kind != "local":
                hostname = name.replace("gros-", "n").split(".")[0]
                check_against_node(events, completed, notes.get(hostname, []))
        return run["steps"][-1]["step"] if run["steps"] else "start-up"

    def recover(self, point):
        lab = self.lab
        cut = [directory for directory in lab.results if (directory / "run.json").exists()]
        if point.recovery == "deploy":
            completed = lab.deploy(*self.flags, status=None)
            if completed.returncode != 0:
                assert completed.returncode == 2 and "was not fetched" in completed.stderr, \
                    completed.stderr
                assert ("launch", "ok") in [(step["step"], step["status"])
                                            for step in read_run_json(lab.result)["steps"]]
                lab.deploy(*self.flags, "--fresh")
            self.check_record(0, None)
        elif (completed := lab.run("destroy", lab.scenario, status=None)).returncode != 0:
            # Killed between noting a request and sending it, e2c cannot know that it never went.
            assert "may still make a job" in completed.stderr and point.signal == signal.SIGKILL
            lab.run("destroy", lab.scenario, "--force")
        for directory in lab.results:
            run = read_run_json(directory)
            assert "running" not in [run["status"], *(step["status"] for step in run["steps"])]
            check_report((directory / "report.html").read_text(), run)
        assert set(cut) <= set(lab.results)
        self.reset()


def check_outcome(run, exit_status, number):
    """A signal that arrives after all work is done may have nothing to stop."""
    if exit_status == 0:
        assert (run["status"], run["finalized"]) == ("ok", True) and number != signal.SIGKILL
    elif number == signal.SIGKILL:
        assert exit_status == -number
        assert run["status"] == "running" or (run["status"], run["finalized"]) == ("ok", True)
    else:
        assert exit_status == 128 + number == run["commands"][-1]["exit_status"]
        assert run["status"] == "interrupted"


def check_report(page, run):
    verdict = ("Succeeded" if run["status"] == "ok"
               else "Interrupted" if "ended" in run else "Killed")
    assert [word for word in ("Succeeded", "Interrupted", "Killed", "Unfinished")
            if f">{word}" in page] == [verdict]


def check_steps(run, events):
    """After a kill, run.json may be one step behind the events, and never ahead."""
    ended = [(event["step"], event["status"]) for event in events if event["event"] == "step_ended"]
    begun = [event["step"] for event in events if event["event"] == "step_started"]
    listed = [step["step"] for step in run["steps"]]
    assert listed == begun or (run["status"] == "running" and listed == begun[:-1])
    closed = [(step["step"], step["status"]) for step in run["steps"]
              if step["status"] != "running"]
    assert closed == (ended[:len(closed)] if run["status"] == "running" else ended)
    assert "failed" not in dict(ended).values()


def list_completed_tasks(events, node):
    names = {event["task"]: event["name"] for event in events if event["event"] == "task_started"}
    return [names[event["task"]] for event in events if event["event"] == "task_result"
            and event["node"] == node and event["status"] in ("ok", "changed")]


def check_fetched(directory, completed):
    """A fetched file is complete or absent, and present if its task is recorded."""
    whole = {"large": "\0" * LARGE_BYTES, "out/large": "\0" * LARGE_BYTES,
             "out/small": "".join(f"{n}\n" for n in range(1, 1001)),
             "did": "".join(f"{name}\n" for names in PHASES.values() for name in names)}
    for name, content in whole.items():
        if name.split("/")[0] in completed or (directory / name).exists():
            text = (directory / name).read_text()
            assert (text.partition("\n")[2] if name == "did" else text) == content


def check_against_node(events, completed, really_done):
    """Each task recorded as done ran once, and each task that ran is recorded as started."""
    order = [name for names in PHASES.values() for name in names]
    begun = [event["name"] for event in events if event["event"] == "task_started"]
    assert really_done == order[:len(really_done)]
    assert set(completed) & set(order) <= set(really_done) <= set(begun)


@requires_root
@requires_programs(*PROGRAMS, "openssl", "tc")
def test_ctrl_c_just_before_a_reservation_is_sent_leaves_a_known_state(lab):
    with ExitStack() as stack:
        trial = InterruptionTest(lab, "g5k", stack)
        assert trial.interrupt_deploy(Point("symlink", 1, 1, signal.SIGINT, "destroy")) == 130
        assert trial.watch.api.find_requests("POST", "/jobs") == []
        trial.watch.destroy()


@pytest.mark.parametrize("kind, count", [
    ("local", 42), ("kept", 40), pytest.param("hosts", 12, marks=over_ssh),
    pytest.param("g5k", 6, marks=over_ssh)])
def test_a_signal_at_any_point_leaves_an_accurate_and_recoverable_record(lab, kind, count):
    reached = []
    with ExitStack() as stack:
        trial = InterruptionTest(lab, kind, stack)
        for point in trial.sample_points(count, random.Random(f"{SEED} {kind}")):
            print(point)
            reached.append(trial.check_record(trial.interrupt_deploy(point), point.signal))
            trial.recover(point)
    print(json.dumps(Counter(reached)))
    assert len(set(reached)) >= min(count // 3, 6)
    assert {"start-up", "nodes"} & set(reached) and {"finalize", "release"} & set(reached)
