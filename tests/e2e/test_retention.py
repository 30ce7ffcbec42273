"""Local nodes keep their files after a failed finalize or a signal."""
import json
import signal

import pytest

from harness import create_layers, wait_until

COUNT_SLEEPERS = "pgrep -cf 'sleep 10[0-9][0-9]$' || true"


def write_scenario(lab, source="/tmp/output.txt", **phases):
    fetch = {"fetch": {"src": source, "dest": "{{ working_dir }}/", "flat": True}}
    lab.write(create_layers(edge=1), workflow=[{"hosts": "all", **phases, "finalize": [fetch]}])


def run_on_node(lab, command, **options):
    return lab.run("exec", lab.scenario, "node0", "--", "sh", "-c", command, **options)


def count_leases(lab):
    [deployment] = json.loads(lab.run("status", lab.scenario, "--json").stdout)["deployments"]
    return len(deployment["leases"])


def interrupt_deploy(lab, signal_number):
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: lab.results and any(lab.result.glob("tasks/*block/node0.stdout")), "launch")
    process.send_signal(signal_number)
    stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal_number, stderr
    return stderr


BLOCK_ONCE = {"name": "block",
              "shell": "test -e /tmp/blocked || { touch /tmp/blocked; echo now; sleep 1003; }"}


def test_finalize_recovers_the_output_and_deploy_does_not_discard_it(lab):
    launch = [{"shell": "echo 4711 >> /tmp/output.txt"},
              {"command": "sleep 1001", "async": 2000, "poll": 0}]
    write_scenario(lab, source="/tmp/outptu.txt", launch=launch)
    stderr = lab.deploy(status=1).stderr
    assert "still held: node0 on local" in stderr
    assert "`e2c finalize " in stderr and "`e2c destroy " in stderr
    assert run_on_node(lab, COUNT_SLEEPERS).stdout == "0\n"
    assert "was not fetched" in lab.deploy(status=2).stderr
    assert "discards the files" in lab.deploy("--fresh", status=1).stderr

    write_scenario(lab, launch=launch)
    lab.run("finalize", lab.scenario)
    assert (lab.result / "output.txt").read_text() == "4711\n"
    assert json.loads((lab.result / "run.json").read_text())["status"] == "ok"
    assert count_leases(lab) == 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_resume_continues_after_a_signal(lab, signal_number):
    write_scenario(lab, launch=[{"shell": "echo first >> /tmp/output.txt"}, BLOCK_ONCE,
                                {"shell": "echo last >> /tmp/output.txt"}])
    assert "`e2c resume " in interrupt_deploy(lab, signal_number)
    assert run_on_node(lab, COUNT_SLEEPERS).stdout == "0\n"
    lab.run("resume", lab.scenario)
    assert (lab.result / "output.txt").read_text() == "first\nlast\n"
    assert len(lab.results) == 1 and count_leases(lab) == 0


@pytest.mark.parametrize("phase", ["prepare", "launch"])
def test_resume_restarts_the_background_work_that_was_stopped(lab, phase):
    phases = {"prepare": [], "launch": [BLOCK_ONCE,
                                        {"shell": f"({COUNT_SLEEPERS}) > /tmp/output.txt"}]}
    phases[phase].insert(0, {"command": "sleep 1001", "async": 2000, "poll": 0})
    write_scenario(lab, **phases)
    interrupt_deploy(lab, signal.SIGINT)
    assert run_on_node(lab, COUNT_SLEEPERS).stdout == "0\n"
    if phase == "prepare":
        assert "prepare again" in lab.run("workflow", lab.scenario, "launch", status=2).stderr
    assert f"{phase} starts again" in lab.run("resume", lab.scenario).stderr
    assert (lab.result / "output.txt").read_text() == "1\n"


def test_deploy_after_an_interrupted_launch_gets_new_nodes(lab):
    write_scenario(lab, launch=[{"shell": "echo old >> /tmp/output.txt"}, BLOCK_ONCE])
    interrupt_deploy(lab, signal.SIGINT)
    write_scenario(lab, launch=[{"shell": "echo new >> /tmp/output.txt"}])
    assert f"the unfinished run {lab.result.name}" in lab.deploy().stderr
    assert (lab.result / "output.txt").read_text() == "new\n"
    assert count_leases(lab) == 0


def test_deploy_keeps_the_output_of_a_launch_whose_finalize_was_interrupted(lab):
    fetch = {"fetch": {"src": "/tmp/output.txt", "dest": "{{ working_dir }}/", "flat": True}}
    lab.write(create_layers(edge=1),
              workflow=[{"hosts": "all", "finalize": [BLOCK_ONCE, fetch],
                         "launch": [{"shell": "echo 1 >> /tmp/output.txt"}]}])
    interrupt_deploy(lab, signal.SIGTERM)
    assert "was not fetched" in lab.deploy(status=2).stderr
    lab.run("resume", lab.scenario)
    assert (lab.result / "output.txt").read_text() == "1\n"


def write_sweep(lab):
    """Finalize fails for the first point only."""
    write_scenario(lab, source="{{ '/tmp/absent' if size == 1 else '/tmp/output.txt' }}",
                   launch=[{"shell": "echo {{ size }} > /tmp/output.txt"}])
    lab.write(**{"e2c-sweep": {"grid": {"size": [1, 2]}}})


def read_run_statuses(lab):
    [path] = lab.scenario.glob("sweep-*/sweep.json")
    return [run["status"] for run in json.loads(path.read_text())["runs"]]


def test_a_sweep_stops_before_it_overwrites_unfetched_output(lab):
    write_sweep(lab)
    arguments = ["sweep", lab.scenario, lab.artifacts]
    assert "the sweep stops" in lab.run(*arguments, status=1).stderr
    assert read_run_statuses(lab) == ["failed", "pending"]
    assert "was not fetched" in lab.run(*arguments, status=2).stderr
    run_on_node(lab, "cp /tmp/output.txt /tmp/absent")
    lab.run("finalize", lab.scenario)
    lab.run(*arguments, status=1)
    assert [path.read_text() for name in ("absent", "output.txt")
            for path in lab.scenario.glob(f"sweep-*/runs/*/{name}")] == ["1\n", "2\n"]


def test_a_sweep_with_keep_going_continues_after_a_failed_finalize(lab):
    write_sweep(lab)
    lab.run("sweep", lab.scenario, lab.artifacts, "--keep-going", status=1)
    assert read_run_statuses(lab) == ["failed", "ok"]
    assert count_leases(lab) == 0
