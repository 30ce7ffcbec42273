"""SSH hosts that die, freeze, restart or fill their disks in the middle of a shaped run."""
import os
import signal

import pytest

from flows import read_run_json
from harness import create_layers, requires_programs, requires_root, wait_until
from leftovers import LeakDetector, list_foreign_processes
from sshlab import PROGRAMS, SshLab

pytestmark = [requires_root, requires_programs(*PROGRAMS, "tc", "prlimit")]

AWAIT_GO = "until [ -e ~/go ]; do sleep 0.05; done"
HELD = f"echo ran >>~/runs; echo before; {AWAIT_GO}; echo after"
SAVE = {"fetch": {"src": "~/runs", "dest": "{{ working_dir }}/{{ inventory_hostname }}",
                  "flat": True}}


class Run:
    """Two hosts with a shaped link. Faults are injected on n2."""

    def __init__(self, lab, ssh):
        self.lab = lab
        self.healthy_host, self.faulty_host = ssh.hosts
        ssh.attach(lab, "Host n2\nConnectTimeout 2")
        self.watch = LeakDetector(lab, ssh)
        lab.write(create_layers({"hosts": {"machines": ssh.names}}, cloud=2),
                  {"networks": [{"src": "cloud", "dst": "cloud", "delay": "1ms"}]})

    def write(self, *launch):
        self.lab.write(workflow=[{"hosts": "all", "launch": list(launch), "finalize": [SAVE]}])

    def start(self):
        """Returns once both hosts are in a task that waits for ~/go."""
        self.write({"shell": "ps -o ppid= -p $PPID >~/daemon; setsid sleep 600 &"}, {"shell": HELD})
        self.process = self.lab.start("deploy", self.lab.scenario, self.lab.artifacts,
                                      "--validate=none")
        for host in (self.healthy_host, self.faulty_host):
            wait_until(host.path("/root/runs").exists, "the task")
        self.healthy_host.path("/root/go").touch()

    def finish(self, status):
        _, output = self.process.communicate(timeout=90)
        assert self.process.returncode == status, output
        return output

    def assert_host_lost(self):
        """Checks that the other host's results are saved, and that the record names the lost
        host."""
        output = self.finish(3)
        assert "n2 cannot be reached" in output
        assert (self.lab.result / "n1").read_text() == "ran\n"
        run = read_run_json(self.lab.result)
        assert (run["status"], run["finalized"]) == ("failed", False)
        return output

    def signal(self, number, expected=lambda line: True):
        host = self.faulty_host
        target_pids = [str(pid) for pid, line in host.processes().items()
                       if line in list_foreign_processes(host) and expected(line)]
        host.run(f"kill -{int(number)} {' '.join(target_pids)}", check=False)

    def deploy_again(self):
        self.faulty_host.path("/root/go").touch()
        output = self.lab.deploy("--validate=none", "--destroy").stderr
        self.watch.assert_nothing_is_left()
        return output


@pytest.fixture
def run(lab):
    with SshLab(lab.directory, 2) as ssh:
        yield Run(lab, ssh)
    lab.prefix = ["unshare", "--net"]


def test_a_node_that_dies(lab, run):
    lab.env["E2C_NODE_TIMEOUT"] = "3"
    run.start()
    run.faulty_host.run(f"ip address del {run.faulty_host.address}/16 dev eth0")
    assert "n2: no answer" in run.assert_host_lost()
    output = lab.run("destroy", lab.scenario, status=3).stderr
    assert "an agent may still be running: n2" in output and "destroy --force" in output
    wait_until(lambda: not list_foreign_processes(run.healthy_host), "the other host to be freed")

    run.faulty_host.run(f"ip address add {run.faulty_host.address}/16 dev eth0")
    run.watch.destroy()


def test_a_node_that_freezes_for_a_while_loses_nothing(lab, run):
    lab.env["E2C_NODE_TIMEOUT"] = "6"
    run.start()
    run.signal(signal.SIGSTOP)
    wait_until(lambda: run.faulty_host.log().count("Accepted") > 1, "e2c to connect again")
    run.signal(signal.SIGCONT)
    run.faulty_host.path("/root/go").touch()
    assert "n2: no answer for 3 s; connected again, with nothing lost" in run.finish(0)
    assert (lab.result / "n2").read_text() == "ran\n"
    assert next(lab.result.glob("tasks/*/n2.stdout")).read_text() == "before\nafter\n"
    run.watch.destroy()


@pytest.mark.parametrize("keeps_tmp", [False, True], ids=["tmpfs", "disk"])
def test_a_node_that_restarts(lab, run, keeps_tmp):
    run.start()
    run.signal(signal.SIGSTOP)
    if not keeps_tmp:
        run.faulty_host.run("rm -rf /tmp/.e2c-*")
    run.faulty_host.run("tc qdisc del dev eth0 root || tc qdisc del dev eth0 clsact")
    run.signal(signal.SIGKILL)
    output = run.assert_host_lost()
    assert "n2: its agent is gone" in output and "the machine has restarted" in output
    assert "so the agents are restarted" in run.deploy_again()
    assert run.faulty_host.path("/root/runs").read_text() == "ran\nran\n"


def test_an_agent_that_is_killed_takes_its_work_and_shaping_along(lab, run):
    run.start()
    run.faulty_host.run("kill -KILL $(cat /root/daemon)")
    assert "n2: its agent is gone" in run.assert_host_lost()
    wait_until(lambda: not list_foreign_processes(run.faulty_host), "its tasks to end")
    run.watch.destroy()


FILL = "cat /dev/zero >/tmp/filler"


def test_a_node_that_fills_its_disk(lab, run):
    run.faulty_host.run("mount -o remount,size=2m /tmp")
    (lab.artifacts / "input").write_bytes(os.urandom(600_000))
    run.write({"shell": f"echo ran >~/runs; echo old >/tmp/input; {FILL}; seq 100000",
               "when": "inventory_hostname == 'n2'"}, {"shell": "echo ran >~/runs"},
              {"copy": {"src": "{{ artifacts_dir }}/input", "dest": "/tmp/input"}})
    output = lab.deploy("--validate=none", status=1).stderr
    assert "failed on n2" in output and "/tmp/input: No space left on device" in output
    assert "storage" not in {event.get("error_kind") for event in lab.read_events()}
    assert run.faulty_host.path("/tmp/input").read_text() == "old\n"
    assert next(lab.result.glob("tasks/*/n2.stdout")).read_text().endswith("\n99999\n100000\n")
    assert (lab.result / "n2").read_text() == "ran\n"
    run.watch.destroy()

    output = lab.deploy("--validate=none", status=3).stderr
    assert "n2" in output and "No space left on device" in output
    run.watch.destroy()


def test_a_job_on_a_full_disk_is_not_misreported(lab, run):
    run.faulty_host.run("mount -o remount,size=2m /tmp")
    lab.write(workflow=[{"hosts": "n2", "launch": [
        {"name": "Late", "shell": f"{AWAIT_GO}; {FILL}; seq 9999; exit 7",
         "async": 60, "poll": 0}, {"shell": "touch ~/go"}]}])
    output = lab.deploy("--validate=none", "--wait", status=1).stderr
    assert "'Late' (workflow.yaml:3:5) failed with exit code 7" in output
    assert "n2: the output of the async job 'Late' is truncated" in output
    run.watch.destroy()


def test_banners_and_noexec_directories(lab):
    with SshLab(lab.directory, 2, shell="/bin/bash", sshd_config="Banner /root/banner") as ssh:
        run = Run(lab, ssh)
        for host in ssh.hosts:
            host.path("/root/banner").write_text("Authorized \x1b[31musers\x1b[0m only\n" * 200)
            host.path("/root/.bashrc").write_text("cat /root/banner; printf 'quota: \\377' >&2\n")
        run.healthy_host.run("mount -o remount,noexec /root")
        run.faulty_host.run("mount -o remount,noexec /tmp")
        (lab.artifacts / "script").write_text("#!/bin/sh\necho ran | tee ~/runs\n")
        run.write({"script": "{{ artifacts_dir }}/script"})
        assert "Authorized" not in lab.deploy("--validate=none", "--destroy").stderr
        assert [path.read_text() for path in lab.result.glob("tasks/*/*")] == ["ran\n"] * 2
        run.watch.assert_nothing_is_left()
