"""Timed events are applied by the agents, whatever happens to the controller."""
import json
import signal
import time

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from netlab import get_violations, create_link, skip_without_cgroups
from sshlab import SshLab

pytestmark = requires_programs("ping", "pgrep")
alone = pytest.mark.alone

TIMELINE_PID = "$(pgrep -x e2c-timeline)"
PING = "ping -c 1 -W 0.5 node1"


def create_delay_events(count, period_ms, src="node0", dst="node1"):
    return [create_link(src, dst, at=f"{index * period_ms}ms", delay=f"{index + 1}us")
            for index in range(count)]


def write_scenario(lab, events, **scripts):
    """Each keyword names a phase, and gives the shell script that node0 runs in it."""
    phases = {phase: [{"shell": script}] for phase, script in scripts.items()}
    lab.write(create_layers(cloud=2), {"events": events}, [{"hosts": "node0", **phases}])


def start_deploy(lab, *flags):
    """Returns once the first event is recorded."""
    log = (lab.directory / "deploy.log").open("w")
    with log:
        process = lab.start("deploy", lab.scenario, lab.artifacts, "--validate", "none", *flags,
                            stderr=log)
    wait_until(lambda: lab.results and lab.read_events("link_changed")
               and lab.read_events("task_started"), "the first event")
    return process


def get_delays_us(lab):
    return [each["shape"]["delay_us"] for each in lab.read_events("link_changed")]


def get_node_state(lab):
    return json.loads(lab.run("network", lab.scenario, "--show", "--json").stdout)["nodes"][0]


@alone
def test_a_stopped_controller_delays_no_event(lab):
    write_scenario(lab, [create_link(at="0s", delay="1ms"), create_link(at="1500ms", cut=True)],
                   launch=f"while {PING}; do sleep 0.1; done; touch /tmp/cut")
    controller = start_deploy(lab)
    controller.send_signal(signal.SIGSTOP)
    lab.run("exec", lab.scenario, "node0", "--", "until [ -e /tmp/cut ]; do sleep 0.05; done")
    continue_time = time.time()
    controller.send_signal(signal.SIGCONT)
    assert controller.wait(60) == 0
    cut = lab.read_events("link_changed")[1]
    assert cut["time"] == pytest.approx(cut["launch_time"] + cut["applied_s"], abs=1e-5)
    assert cut["launch_time"] + 1.5 <= cut["time"] < continue_time


@alone
def test_resume_records_every_event_of_a_killed_launch_once(lab):
    write_scenario(lab, create_delay_events(100, 20), launch="sleep 2.2")
    controller = start_deploy(lab, "--keep")
    controller.kill()
    controller.wait()
    assert len(get_delays_us(lab)) < 100
    wait_until(lambda: get_node_state(lab)["events_applied"] == 100, "the last event")
    lab.run("resume", lab.scenario)
    assert get_delays_us(lab) == list(range(1, 101))
    assert len({each["launch_time"] for each in lab.read_events("link_changed")}) == 1
    assert get_node_state(lab)["events_applied"] == 0


def test_a_signal_ends_the_timeline_and_resume_repeats_the_launch(lab):
    write_scenario(lab, [create_link(at="0s", cut=True)],
                   launch=f"! {PING} && if mkdir /tmp/first; then sleep 600; fi")
    controller = start_deploy(lab, "--keep")
    lab.run("exec", lab.scenario, "node0", "--", "until [ -e /tmp/first ]; do sleep 0.05; done")
    controller.terminate()
    assert controller.wait(60) == 128 + signal.SIGTERM
    assert get_node_state(lab)["links"][0]["loss_percent"] == 0
    lab.run("resume", lab.scenario)
    assert len({each["launch_time"] for each in lab.read_events("link_changed")}) == 2


def test_a_signal_does_not_wait_for_a_stopped_timeline_or_emulator(lab):
    write_scenario(lab, create_delay_events(3000, 1), launch="sleep 600")
    controller = start_deploy(lab, "--keep")
    processes = f"{TIMELINE_PID} $(pgrep -x e2c-shaping)"
    lab.run("exec", lab.scenario, "node0", "--", f"kill -STOP {processes}")
    controller.terminate()
    assert controller.wait(18) == 128 + signal.SIGTERM  # the emulator's own timeout is 20 s


def test_finalize_ends_the_timeline_of_a_killed_launch(lab):
    write_scenario(lab, [create_link(at="0s", cut=True), create_link(at="1h", heal=True)],
                   launch="sleep 600", finalize="ping -c 1 -w 20 node1 && ! pgrep -x e2c-timeline")
    controller = start_deploy(lab, "--keep")
    controller.kill()
    controller.wait()
    lab.run("finalize", lab.scenario, status=None)
    assert [each["status"] for each in lab.read_events("step_ended")
            if each["step"] == "finalize"] == ["ok"]


@alone
def test_an_event_that_a_stalled_node_applies_late_fails_the_run(lab):
    write_scenario(lab, [create_link(at="1s", cut=True)],
                   launch=f"kill -STOP {TIMELINE_PID}; sleep 1.5; kill -CONT {TIMELINE_PID}")
    lab.deploy("--validate", "none", status=1)
    assert len(get_violations(lab, "event_missed")) == 1
    assert lab.read_events("link_changed")[0]["applied_s"] >= 1.5


def test_a_killed_timeline_fails_the_run_and_the_links_are_restored(lab):
    write_scenario(lab, [create_link(at="0s", cut=True), create_link(at="1h", heal=True)],
                   launch=f"kill -KILL {TIMELINE_PID}", finalize="ping -c 1 -w 20 node1")
    lab.deploy("--validate", "none", status=3)
    assert len(get_violations(lab, "event_missed")) == 1
    assert lab.read_events("task_result")[-1]["status"] == "changed"


@alone
def test_a_cpus_limit_does_not_apply_to_the_timeline(lab):
    write_scenario(lab, create_delay_events(50, 20),
                   launch=f"cmp /proc/{TIMELINE_PID}/cgroup /proc/$(pgrep -x e2c-shaping)/cgroup &&"
                          f" ! cmp /proc/{TIMELINE_PID}/cgroup /proc/self/cgroup && sleep 1")
    services = create_layers(cloud=2)
    services["layers"][0]["services"][0]["cpus"] = 0.2
    lab.write(services)
    skip_without_cgroups(lab)
    lab.deploy("--validate", "none")
    assert get_delays_us(lab) == list(range(1, 51))


@alone
@requires_root
def test_events_survive_a_lost_connection(lab):
    with SshLab(lab.directory, 2) as ssh:
        ssh.attach(lab)
        lab.write(create_layers({"hosts": {"machines": ssh.names}}, cloud=2),
                  {"events": create_delay_events(100, 20, "n1", "n2")},
                  [{"hosts": "n2", "launch": [{"command": "sleep 2"}]}])
        controller = start_deploy(lab, "--destroy")
        ssh.hosts[0].signal_connections(signal.SIGSTOP)
        time.sleep(0.7)
        ssh.hosts[0].signal_connections(signal.SIGKILL)
        assert controller.wait(60) == 0
        assert get_delays_us(lab) == list(range(1, 101))


def test_the_display_folds_dense_events(lab):
    write_scenario(lab, create_delay_events(200, 0), launch="true")
    lines = [line for line in lab.deploy("--validate", "none").stderr.splitlines()
             if "node0 -> node1" in line]
    assert len(lines) == 11 and "189 events" in lines[-1]
    assert get_delays_us(lab) == list(range(1, 201))
