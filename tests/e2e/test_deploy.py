"""The flow of deploy, and the result directory it leaves."""
import csv
import json
import re
import shutil
import signal
import statistics
import subprocess

import pytest
import yaml

from flows import (create_fetch_task, read_run_json, get_status, read_steps, wait_for_output,
                   write_phases)
from harness import ROOT, create_layers, requires_programs, requires_root, wait_until
from leftovers import LeakDetector
from users import as_ordinary_user


@requires_programs("python3")
def test_hello_shows_the_delay(lab):
    shutil.copytree(ROOT / "scenarios/hello", lab.scenario, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("2*", ".e2c"))
    completed = lab.run("deploy", lab.scenario, ROOT / "artifacts/hello")
    with open(lab.result / "round-trips.csv") as file:
        round_trips = [float(row["round_trip_ms"]) for row in csv.DictReader(file)]
    assert min(round_trips) >= 40
    displayed = float(re.search(r"median round trip ([\d.]+) ms", completed.stderr)[1])
    assert displayed == pytest.approx(statistics.median(round_trips), abs=0.1)


def test_the_result_directory(lab):
    write_phases(lab, 2, prepare=["echo made > /tmp/f"], launch=["echo said"],
                 finalize=[create_fetch_task("/tmp/f")])
    completed = lab.deploy()
    result = lab.result
    assert completed.stdout == f"{result}\n"
    assert re.fullmatch(r"\d{8}-\d{6}", result.name)
    assert (result / "f").read_text() == "made\n"

    run = read_run_json(result)
    assert (run["format"], run["status"]) == (1, "ok")
    assert run["finalized"] and not run["stubbed"]
    assert [command["exit_status"] for command in run["commands"]] == [0]
    assert [node["ids"] for node in run["nodes"]] == [["cloud.default.1.1"], ["cloud.default.1.2"]]
    assert yaml.safe_load((result / "layers_services-validate.yaml").read_text()) == {
        "cloud": [{node["ids"][0]: [node["address"]]} for node in run["nodes"]]}
    for name in ("workflow.yaml", "layers_services.yaml"):
        assert (result / "inputs" / name).read_bytes() == (lab.scenario / name).read_bytes()

    lines = (result / "workflow-validate.out").read_text().splitlines()
    tasks = [json.loads(line) for line in lines if not line.startswith("#")]
    assert {task["host"] for task in tasks if task.get("stdout", "").startswith("said")} == {
        "node0", "node1"}
    events = lab.read_events()
    assert (events[0]["event"], events[-1]["event"]) == ("run_started", "run_ended")
    assert "launch ok" in (result / "e2clab.log").read_text()
    assert (result / "e2clab.err").read_text() == ""
    assert get_status(lab)["leases"] == []
    assert lab.run("status").stdout == "e2c holds no nodes\n"


@pytest.mark.parametrize("phase", ["prepare", "launch"])
def test_finalize_saves_results_after_a_failure(lab, phase):
    phases = {"prepare": ["true"], "launch": ["true"], "finalize": [create_fetch_task("/tmp/f")]}
    write_phases(lab, **{**phases, phase: ["echo partial > /tmp/f; exit 7"]})
    assert lab.deploy("--repeat", "1", status=1).stdout == f"{lab.result}\n"
    assert (lab.result / "f").read_text() == "partial\n"
    assert read_run_json(lab.result)["status"] == "failed"
    assert {(phase, "failed"), ("finalize", "ok")} <= set(read_steps(lab.result))
    assert ("launch" in dict(read_steps(lab.result))) == (phase == "launch")
    assert "failed" in (lab.result / "e2clab.err").read_text()


def test_configurations_and_repeats(lab):
    write_phases(
        lab, prepare=["echo prepare >> /tmp/log"],
        launch=["echo {{ app_conf }} {{ env_size }} $(pgrep -cx sleep) >> /tmp/log",
                "sleep 600 > /dev/null 2>&1 & until pgrep -x sleep; do :; done"],
        finalize=[create_fetch_task("/tmp/log")])
    lab.write(workflow_env={"small": {"size": 1}, "big": {"size": 9}})
    completed = lab.deploy("--app_conf", "small,big", "--repeat", "1")
    assert completed.stdout.split() == list(map(str, lab.results)) and len(lab.results) == 2
    assert (lab.results[0] / "small/log").read_text() == "prepare\nsmall 1 0\n"
    assert (lab.results[1] / "big/log").read_text() == "prepare\nsmall 1 0\nbig 9 0\n" * 2
    assert "# launch" in (lab.results[1] / "big/workflow-validate.out").read_text()
    assert [read_run_json(directory)["repeat"] for directory in lab.results] == [0, 1]


def test_a_failed_configuration_names_those_left_out(lab):
    write_phases(lab, launch=["test {{ app_conf }} != b"])
    completed = lab.deploy("--app_conf", "a,b,c", status=1)
    assert "configurations not run: c" in completed.stderr
    assert not (lab.result / "c").exists()


def test_duration_and_pause(lab):
    write_phases(lab, prepare=["true"], launch=["true"])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--pause", "--duration", "0.5",
                        stdin=subprocess.PIPE)
    assert any("press Enter" in line for line in process.stderr)
    assert read_steps(lab.result)[-1][0] == "prepare"
    process.communicate("\n")
    assert process.returncode == 0
    [launch] = [step for step in read_run_json(lab.result)["steps"] if step["step"] == "launch"]
    assert launch["seconds"] >= 0.5


def test_several_scenarios_are_all_checked_before_the_first_runs(lab):
    write_phases(lab, launch=["true"])
    for name in ("one", "two", "bad"):
        shutil.copytree(lab.scenario, lab.directory / name)
    (lab.directory / "bad/workflow.yaml").write_text(
        "- hosts: nothing.*\n  launch: [shell: 'true']\n")
    lab.run("deploy", lab.directory, lab.artifacts, "--scenarios_name", "one,bad", status=2)
    assert not list(lab.directory.glob("one/2*"))
    completed = lab.run("deploy", lab.directory, lab.artifacts, "--scenarios_name", "two,one")
    assert [line.split("/")[-2] for line in completed.stdout.split()] == ["two", "one"]


def test_a_failed_job_fails_the_run_which_still_finalizes(lab):
    write_phases(lab, launch=[{"shell": "echo late > /tmp/f; exit 3", "async": 60, "poll": 0}],
                 finalize=[create_fetch_task("/tmp/f")])
    assert "exit code 3" in lab.deploy("--wait", status=1).stderr
    assert [each["check"] for each in read_run_json(lab.result)["violations"]] == ["job_failed"]
    assert (lab.result / "f").read_text() == "late\n"


def test_a_testbed_that_e2c_lacks_is_rejected_but_can_be_rehearsed(lab):
    write_phases(lab, environment={"chameleoncloud": {"cluster": "x"}}, launch=["true"])
    completed = lab.deploy(status=2)
    assert "cannot get nodes from chameleoncloud" in completed.stderr
    assert "--on local" in completed.stderr
    assert "does not implement" not in completed.stderr
    assert lab.results == []
    lab.deploy("--on", "local")


def test_stubs_log_their_calls_and_mark_the_run(lab):
    as_ordinary_user(lab)
    write_phases(lab, 2, launch=["cd /tmp && no-such-compiler -o 'a b' '' && /opt/new/run it",
                                 "test -z \"$(uname)\""])
    completed = lab.deploy("--stub", "no-such-compiler", "--stub=/opt/new/run", "--stub", "uname")
    assert "with stubbed programs" in completed.stderr
    assert read_run_json(lab.result)["stubbed"] is True
    calls = (lab.result / "stub-calls.log").read_text().splitlines()
    assert [call for call in calls if call.startswith("node1")] == [
        "node1: no-such-compiler -o 'a b' ''", "node1: /opt/new/run it", "node1: uname"]
    assert lab.read_events("stub_called")[0]["cwd"] == "/tmp"
    assert subprocess.check_output("uname", text=True) == "Linux\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_work(lab, number):
    write_phases(lab, launch=["echo begun; sleep 600"], finalize=["touch /tmp/finalized"])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--keep")
    wait_for_output(lab, "begun")
    process.send_signal(number)
    out, output = process.communicate()
    assert process.returncode == 128 + number, output
    assert out == f"{lab.result}\n" and "still held" in output
    assert "node0 interrupted" in output and "error" not in output
    assert read_run_json(lab.result)["status"] == "interrupted"
    assert read_steps(lab.result)[-1] == ("launch", "interrupted")
    write_phases(lab, launch=["! pgrep -x sleep && test ! -e /tmp/finalized"])
    lab.run("workflow", lab.scenario, "launch")


def test_a_killed_run_is_detected_and_cleared(lab):
    write_phases(lab, launch=["echo begun; sleep 600"])
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_for_output(lab, "begun")
    running = get_status(lab)
    assert running["command"]["pid"] == process.pid
    assert (running["run"]["status"], running["run"]["step"]) == ("running", "launch")
    assert f"process {process.pid}" in lab.deploy(status=2).stderr
    lab.run("destroy", lab.scenario, status=2)

    process.kill()
    process.wait()
    killed = lab.result
    assert get_status(lab)["run"]["status"] == "interrupted"
    assert get_status(lab)["leases"][0]["state"] == "ended"
    assert "begun" in lab.run("logs", lab.scenario, "-f").stdout
    write_phases(lab, launch=["true"])
    lab.deploy()
    assert read_run_json(killed)["status"] == "interrupted"
    assert read_steps(killed)[-1] == ("launch", "interrupted")


@requires_root
def test_a_full_disk_fails_the_run_and_the_record_reports_it(lab):
    write_phases(lab, launch=[{"debug": {"msg": "{{ 'x' * 20000 }}"}, "loop": list(range(20))}])
    lab.prefix = ["unshare", "--mount", "sh", "-c",
                  'mkdir small && mount -t tmpfs -o size=128k none small && cp scenario/* small; '
                  '"$@"; status=$?; cp -r small/2* scenario; exit $status', "sh"]
    watch = LeakDetector(lab)
    completed = lab.run("deploy", "small", lab.artifacts, status=1)
    assert "No space left on device" in completed.stderr
    run = read_run_json(lab.result)
    assert (run["status"], run["error_kind"]) == ("failed", "storage")
    assert lab.read_events("step_started")
    lab.prefix = []
    watch.assert_nothing_is_left()


def test_logs_follow_a_run_and_show_it_again(lab):
    barrier = lab.scenario / "gate"
    lab.write(create_layers(cloud=2), workflow=[{"hosts": "cloud.*", "launch": [
        {"name": "talk", "shell": "echo early from $(hostname)"},
        {"wait_for": {"path": str(barrier), "sleep": 1}, "delegate_to": "localhost",
         "run_once": True}, {"shell": "echo late >&2"}]}])
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: lab.results and (lab.result / "events.jsonl").exists(), "the run")
    follower = lab.start("logs", lab.scenario, "-f")
    assert any("node1 | early from node1" in line for line in follower.stdout)
    barrier.touch()
    remainder = follower.stdout.read()
    assert (follower.wait(), process.wait()) == (0, 0)
    assert "node0 ! late" in remainder and "done in" in remainder
    quiet = lab.run("logs", lab.result, "--no-output").stdout
    assert re.search(r"node\[0-1\] ok +talk", quiet) and "early from node" not in quiet
