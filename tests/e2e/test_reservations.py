"""resume, --detach, extend and the walltime's margin, on local nodes and real SSH servers."""
import json
import shutil
import signal
import time

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from sshlab import PROGRAMS, SshLab

AWAIT_GO = "touch $HOME/waiting; until [ -e $HOME/go ]; do sleep 0.05; done"


@pytest.fixture
def host(lab):
    with SshLab(lab.directory, 1) as ssh:
        ssh.attach(lab)
        lab.write(create_layers({"hosts": {"machines": ["n1"], "walltime": "1:00"}}, cloud=1))
        yield ssh.hosts[0]
    lab.prefix = ["unshare", "--net"]


def read_run_json(lab):
    return json.loads((lab.result / "run.json").read_text())


@requires_root
@requires_programs(*PROGRAMS)
@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_resume_runs_nothing_twice(lab, host, ends_meanwhile):
    item = f"echo {{{{ item }}}} | tee -a ~/log; [ {{{{ item }}}} != b ] || {{ {AWAIT_GO}; }}"
    lab.write(workflow=[{"hosts": "cloud.*", "prepare": [{"shell": "echo p >> ~/log"}], "launch": [
        {"shell": "echo first >> ~/log; seq 300", "register": "first"},
        {"shell": item, "loop": ["a", "b", "c"], "register": "each"},
        {"debug": {"msg": "{{ first.stdout_lines[-1] }} "
                          "{{ each.results | map(attribute='stdout') | join }}"}}]}])
    deploy = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(host.path("/root/waiting").exists, "the second item")
    deploy.kill()
    deploy.wait()
    if ends_meanwhile:
        host.path("/root/go").touch()
    resume = lab.start("resume", lab.scenario)
    wait_until(lambda: len(lab.read_events("task_started")) >= 4, "the task to be taken up")
    host.path("/root/go").touch()
    assert resume.wait(60) == 0, resume.stderr.read()
    assert host.path("/root/log").read_text().split() == ["p", "first", "a", "b", "c"]
    assert "300 abc" in str(lab.get_debug_output("n1"))
    assert len(lab.results) == 1 and read_run_json(lab)["status"] == "ok"
    assert "no run to resume" in lab.run("resume", lab.scenario, status=2).stderr


def start_blocked_run(lab, host):
    """Returns a deploy that is in the second of three tasks, which waits for /root/go."""
    lab.write(workflow=[{"hosts": "cloud.*", "launch": [
        {"shell": "echo a >> ~/log"},
        {"shell": f"echo b >> ~/log; {AWAIT_GO}; echo held", "register": "held"},
        {"shell": "echo {{ held.stdout }} >> ~/log"}]}])
    deploy = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(host.path("/root/waiting").exists, "the held task")
    return deploy


def read_log(host):
    return host.path("/root/log").read_text().split()


@requires_root
@requires_programs(*PROGRAMS)
def test_a_controller_that_sleeps_loses_nothing(lab, host):
    lab.env["E2C_NODE_TIMEOUT"] = "3"
    deploy = start_blocked_run(lab, host)
    deploy.send_signal(signal.SIGSTOP)
    host.signal_connections()
    host.path("/root/go").touch()
    time.sleep(3.5)
    deploy.send_signal(signal.SIGCONT)
    _, output = deploy.communicate(timeout=60)
    assert deploy.returncode == 0 and "connected again" in output, output
    assert read_log(host) == ["a", "b", "held"]


@requires_root
@requires_programs(*PROGRAMS)
def test_resume_after_a_node_was_out_of_reach(lab, host):
    lab.env["E2C_NODE_TIMEOUT"] = "2"
    deploy = start_blocked_run(lab, host)
    host.run(f"ip address del {host.address}/16 dev eth0")
    _, output = deploy.communicate(timeout=60)
    assert deploy.returncode == 3 and "e2c resume" in output, output
    host.path("/root/go").touch()
    host.run(f"ip address add {host.address}/16 dev eth0")
    del lab.env["E2C_NODE_TIMEOUT"]
    lab.run("resume", lab.scenario)
    assert read_log(host) == ["a", "b", "held"] and read_run_json(lab)["status"] == "ok"


@requires_root
@requires_programs(*PROGRAMS)
def test_resume_after_ctrl_c_starts_the_stopped_task_again(lab, host):
    deploy = start_blocked_run(lab, host)
    deploy.send_signal(signal.SIGINT)
    _, output = deploy.communicate(timeout=60)
    assert deploy.returncode == 130 and "e2c resume" in output, output
    host.path("/root/go").touch()
    assert "again" in lab.run("resume", lab.scenario).stderr
    assert read_log(host) == ["a", "b", "b", "held"] and read_run_json(lab)["status"] == "ok"


@requires_root
@requires_programs(*PROGRAMS)
def test_no_phase_starts_silently_beside_a_killed_one(lab, host):
    def is_held():
        return any("/waiting" in line for line in host.processes().values())

    deploy = start_blocked_run(lab, host)
    deploy.kill()
    deploy.wait()
    lab.write(workflow=[{"hosts": "cloud.*", "launch": [{"command": "true"}]}])
    output = lab.run("workflow", lab.scenario, "prepare").stderr
    assert "may still be running" in output and "e2c resume" in output and is_held()
    assert "left running is ended" in lab.run("workflow", lab.scenario, "launch").stderr
    assert not is_held()
    assert "was interrupted" not in lab.run("workflow", lab.scenario, "launch").stderr


@requires_root
@requires_programs(*PROGRAMS)
def test_kept_agents_are_restarted_when_root_is_needed(lab, host):
    lab.write(create_layers({"hosts": {"machines": ["alice@n1"]}}, cloud=1))
    for become, user, restarts in [(False, "alice", False), (True, "root", True),
                                   (False, "alice", False)]:
        task = {"command": "id -un", **({"become": True} if become else {})}
        lab.write(workflow=[{"hosts": "cloud.*", "launch": [task]}])
        completed = lab.deploy()
        assert ("now needs root" in completed.stdout + completed.stderr) == restarts
        assert lab.read_events("task_result")[-1]["stdout"] == f"{user}\n"


@requires_root
@requires_programs(*PROGRAMS)
def test_detached_run_is_extended_and_freed_without_its_directory(lab, host):
    lab.write(workflow=[{"hosts": "nowhere.*", "launch": [{"shell": AWAIT_GO}]}])
    assert "nowhere" in lab.deploy("--detach", status=2).stderr
    lab.write(workflow=[{"hosts": "cloud.*", "launch": [{"shell": AWAIT_GO}]}])
    assert "e2c logs" in lab.deploy("--detach").stderr
    wait_until(host.path("/root/waiting").exists, "the task")
    lab.run("extend", lab.scenario, "2h")
    wait_until(lambda: "extended" in str(lab.read_events("message")), "the run to see the new end")
    host.path("/root/go").touch()
    lab.run("logs", lab.scenario, "-f")
    assert read_run_json(lab)["status"] == "ok"

    shutil.rmtree(lab.scenario)
    listed, = json.loads(lab.run("status", "--json").stdout)["deployments"]
    assert listed["deleted"] and listed["leases"][0]["seconds_left"] > 2 * 3600
    lab.run("destroy", lab.scenario)
    assert "holds no nodes" in lab.run("status").stdout


@pytest.mark.parametrize("phase", ["launch", "finalize"])
def test_margin_leaves_time_for_finalize(lab, phase):
    entry = {"hosts": "cloud.*", "launch": [], "finalize": [{"shell": "echo saved"}]}
    entry[phase].insert(0, {"shell": "sleep 600"})
    lab.write(create_layers({"local": {"walltime": "300s", "finalize_margin": "296s"}}, cloud=1),
              workflow=[entry])
    assert "results are partial" in lab.deploy(status=1).stderr
    assert lab.read_events("task_result")[-1]["stdout"] == "saved\n"
    assert read_run_json(lab)["stopped_by"] == "walltime"


def test_a_launch_is_warned_that_its_duration_outlasts_the_time_left(lab):
    lab.write(create_layers({"local": {"walltime": "1:00"}}, cloud=1),
              workflow=[{"hosts": "cloud.*", "launch": [{"command": "false"}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    output = lab.run("workflow", lab.scenario, "launch", "--duration=3300", status=1).stderr
    assert "needs 55 min 00 s in all, but the walltime on local stops the run in 5" in output
    output = lab.run("workflow", lab.scenario, "launch", "--duration=3000", status=1).stderr
    assert "--duration" not in output


def test_link_from_local_nodes_to_a_testbed_is_rejected(lab):
    mixed = create_layers({"local": {}, "hosts": {"machines": ["n1"]}}, edge=1, cloud=1)
    mixed["layers"][1]["services"][0]["environment"] = "hosts"
    lab.write(mixed, {"networks": [{"src": "edge", "dst": "cloud", "delay": "5ms"}]})
    assert "no link to shape" in lab.run("plan", lab.scenario, status=2).stderr
