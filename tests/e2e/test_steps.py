"""The step commands, and the state that carries a deployment between them."""
import json
import shutil

import pytest

from flows import (create_fetch_task, get_lease_ids, get_status, read_run_json, read_steps,
                   write_phases)
from harness import ROOT, create_layers, requires_programs, requires_root
from sshlab import SshLab
from users import as_ordinary_user

LINK = {"networks": [{"src": "cloud", "dst": "cloud", "delay": "5ms"}]}


def start_nodes(lab, *flags):
    return lab.run("layers-services", lab.scenario, lab.artifacts, *flags)


def test_the_steps_add_up_to_one_run(lab):
    write_phases(lab, 2, prepare=["echo p > /tmp/f"], launch=["echo l >> /tmp/f"],
                 finalize=[create_fetch_task("/tmp/f")])
    lab.write(network=LINK)
    completed = start_nodes(lab)
    assert completed.stdout == f"{lab.result}\n"
    assert f"e2c destroy {lab.scenario}" in completed.stderr
    assert "node1" in lab.run("status", lab.scenario).stdout
    assert str(lab.scenario) in lab.run("status").stdout

    lab.run("network", lab.scenario, "--validate", "none")
    assert "5 ms" in lab.run("network", lab.scenario, "--show").stdout
    assert json.loads(lab.run("network", lab.scenario, "--show", "--json").stdout)
    lab.run("workflow", lab.scenario, "prepare")
    assert "warning" not in lab.run("workflow", lab.scenario, "launch").stderr
    assert read_run_json(lab.result)["finalized"] is False
    lab.run("destroy", lab.scenario, "--network")
    assert "5 ms" not in lab.run("network", lab.scenario, "--show").stdout
    unshaped = lab.run("workflow", lab.scenario, "launch", "--allow", "link_mismatch")
    assert "the node is not shaped" in unshaped.stderr
    lab.run("finalize", lab.scenario, "--destroy")

    assert len(lab.results) == 1 and (lab.result / "f").read_text() == "p\nl\nl\n"
    run = read_run_json(lab.result)
    assert (run["status"], run["finalized"], len(run["commands"])) == ("ok", True, 7)
    numbers = [event["task"] for event in lab.read_events("task_started")]
    assert numbers == sorted(set(numbers)) and len(numbers) == 4
    assert get_status(lab)["leases"] == []
    assert "holds no nodes" in lab.run("destroy", lab.scenario).stderr


def test_nodes_of_another_protocol_version_are_refused_before_their_run_changes(lab):
    write_phases(lab, 1, launch=["true"])
    start_nodes(lab)
    assert "incompatible" not in get_status(lab)["leases"][0]
    state_path = lab.scenario / ".e2c/state.json"
    state = json.loads(state_path.read_text())
    del state["leases"][0]["protocol"]
    state_path.write_text(json.dumps(state))
    run = read_run_json(lab.result)

    lab.run("finalize", lab.scenario, status=3)
    lab.deploy(status=3)
    [lease] = get_status(lab)["leases"]
    assert (lease["state"], lease["incompatible"]) == ("live", True)
    assert len(lab.results) == 1 and read_run_json(lab.result) == run
    lab.deploy("--fresh")
    assert get_status(lab)["leases"] == []


def test_a_check_fails_on_links_that_are_not_shaped(lab):
    write_phases(lab, 2, launch=["true"])
    lab.write(network={"networks": [{"src": "cloud", "dst": "cloud", "delay": "50ms"}]})
    start_nodes(lab)
    assert "not as network.yaml asks" in lab.run("network", lab.scenario, "--check",
                                                 status=1).stderr


def test_an_edited_workflow_is_used_and_recorded(lab):
    write_phases(lab, launch=["false"])
    start_nodes(lab)
    lab.run("workflow", lab.scenario, "launch", status=1)
    lab.run("workflow", lab.scenario, "finalize")
    assert read_run_json(lab.result)["status"] == "failed"
    write_phases(lab, launch=["echo mended"])
    lab.run("workflow", lab.scenario, "launch")
    assert read_run_json(lab.result)["status"] == "ok"
    assert "mended" in (lab.result / "inputs-4/workflow.yaml").read_text()
    assert "mended" not in (lab.result / "inputs/workflow.yaml").read_text()


def test_edits_that_no_longer_fit_the_nodes_are_rejected_and_destroy_still_works(lab):
    write_phases(lab, launch=["true"])
    start_nodes(lab)
    lab.write(create_layers(cloud=2))
    assert "other nodes" in lab.run("workflow", lab.scenario, "launch", status=2).stderr
    lab.write(create_layers(fog=1), workflow=[])
    assert "other ids" in lab.run("workflow", lab.scenario, "launch", status=2).stderr
    lab.write("layers: [")
    lab.run("workflow", lab.scenario, "launch", status=2)
    assert lab.run("exec", lab.scenario, "cloud.*", "--", "hostname").stdout.endswith("node0\n")
    assert "freed node0" in lab.run("destroy", lab.scenario).stderr


def test_configurations_across_commands(lab):
    as_ordinary_user(lab)
    write_phases(lab, launch=["echo {{ env_n }} $(pgrep -cx sleep) > /tmp/f",
                              "sleep 600 > /dev/null 2>&1 & until pgrep -x sleep; do :; done"],
                 finalize=[create_fetch_task("/tmp/f")])
    start_nodes(lab)
    assert "needs a workflow_env.yaml" in lab.run("workflow", lab.scenario, "launch",
                                                  "--app_conf", "a", status=2).stderr
    lab.write(workflow_env={"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}})
    lab.run("workflow", lab.scenario, "launch", "--app_conf", "a,b", "--finalize")
    lab.run("workflow", lab.scenario, "launch", "--app_conf", "c")
    lab.run("finalize", lab.scenario)
    assert [(lab.result / name / "f").read_text() for name in "abc"] == ["1 0\n", "2 0\n", "3 0\n"]


def test_nodes_are_kept_for_results_that_finalize_did_not_collect(lab):
    write_phases(lab, finalize=["test -e /tmp/mended"], launch=["touch /tmp/mended"])
    start_nodes(lab)
    lab.run("finalize", lab.scenario, "--destroy", status=1)
    assert [lease["state"] for lease in get_status(lab)["leases"]] == ["live"]
    lab.run("workflow", lab.scenario, "launch")
    lab.run("finalize", lab.scenario, "--destroy")
    assert get_status(lab)["leases"] == []


def test_a_second_deploy_reuses_the_nodes_that_fit(lab):
    write_phases(lab, launch=["echo $(pgrep -cx sleep) >> /tmp/f", "sleep 600 > /dev/null 2>&1 &"],
                 finalize=[create_fetch_task("/tmp/f")])
    lab.deploy("--keep")
    [first_id] = get_lease_ids(lab)
    lab.deploy("--keep")
    assert get_lease_ids(lab) == [first_id]
    assert (lab.result / "f").read_text() == "0\n0\n"
    lab.deploy("--keep", "--fresh")
    assert (lab.result / "f").read_text() == "0\n"
    [fresh_id] = get_lease_ids(lab)
    assert fresh_id != first_id
    lab.write(create_layers(cloud=2))
    lab.deploy()
    assert (lab.result / "f").read_text() == "0\n"
    assert get_status(lab)["leases"] == []


def test_a_copy_leaves_the_original_its_nodes_and_a_rename_keeps_them(lab):
    write_phases(lab, launch=["true"])
    start_nodes(lab)
    copy = lab.directory / "copy"
    shutil.copytree(lab.scenario, copy, symlinks=True)
    assert get_status(lab, copy)["leases"] == []
    assert "is a copy of" in lab.run("destroy", copy, "--force").stderr
    lab.run("deploy", copy, lab.artifacts)
    lab.run("workflow", lab.scenario, "launch")
    moved = lab.scenario.rename(lab.directory / "moved")
    assert "freed node0" in lab.run("destroy", moved).stderr


def test_a_deleted_result_directory_is_replaced(lab):
    write_phases(lab, launch=["true"])
    start_nodes(lab)
    shutil.rmtree(lab.result)
    assert "a new one is made" in lab.run("workflow", lab.scenario, "launch").stderr
    assert read_steps(lab.result) == [("launch", "ok")]


@pytest.mark.parametrize("content, output", [
    ("{", "state.json"), ('{"format": 1}', "lacks"), ('{"format": 99}', "newer e2c")])
def test_a_state_that_cannot_be_read_is_never_overwritten_implicitly(lab, content, output):
    write_phases(lab, launch=["true"])
    state = lab.scenario / ".e2c/state.json"
    state.parent.mkdir()
    state.write_text(content)
    assert output in lab.deploy(status=2).stderr
    lab.run("destroy", lab.scenario, status=2)
    assert state.read_text() == content
    lab.run("destroy", lab.scenario, "--force")
    assert not state.exists()


def test_the_samples_of_format_1_still_open(lab):
    samples = ROOT / "tests/samples"
    shutil.copytree(samples / "result-1", lab.scenario / "20260105-093000")
    state = lab.scenario / ".e2c/state.json"
    state.parent.mkdir()
    state.write_text((samples / "state-1.json").read_text().replace("/home/me/hello",
                                                                    str(lab.scenario)))
    matches = get_status(lab)
    assert (matches["run"]["status"], matches["run"]["finalized"]) == ("ok", True)
    [lease] = matches["leases"]
    assert (lease["provider"], lease["state"]) == ("local", "ended")
    assert [node["ids"] for node in lease["nodes"]] == [["cloud.default.1.1"], ["edge.default.1.1"]]
    assert "median round trip" in lab.run("logs", lab.scenario).stdout
    state.unlink()


@requires_root
@requires_programs("sshd")
def test_a_reservation_is_guarded_kept_and_reused(lab):
    with SshLab(lab.directory, 2) as hosts:
        hosts.attach(lab)
        environment = {"hosts": {"machines": hosts.names}}
        write_phases(lab, 1, environment, launch=["echo {{ undefined_thing | string }}"])
        assert "--force" in lab.deploy(status=2).stderr
        assert "--stub would overwrite" in lab.deploy("--stub", "x", "--force", status=2).stderr
        assert lab.results == []
        lab.deploy("--force", "--destroy-on-fail", status=1)
        assert get_status(lab)["leases"] == []

        write_phases(lab, 1, environment, finalize=["false"])
        lab.deploy("--destroy", status=1)
        [lease_id] = get_lease_ids(lab)
        write_phases(lab, 2, environment, launch=["true"])
        assert "--fresh" in lab.deploy(status=2).stderr
        write_phases(lab, 1, environment, launch=["true"])
        lab.deploy()
        assert get_lease_ids(lab) == [lease_id]
        lab.deploy("--destroy")
        assert get_status(lab)["leases"] == []


@requires_root
@requires_programs("sshd")
def test_finalize_collects_from_the_nodes_that_are_left(lab):
    with SshLab(lab.directory, 2) as hosts:
        hosts.attach(lab)
        write_phases(lab, 2, {"hosts": {"machines": hosts.names}},
                     finalize=["hostname > /tmp/f", create_fetch_task("/tmp/f")])
        start_nodes(lab)
        lost = hosts.hosts[1]
        [listener] = [pid for pid, line in lost.processes().items() if "[listener]" in line]
        lost.run(f"kill -KILL {listener}")
        lab.run("workflow", lab.scenario, "launch", status=3)
        assert "n2 unreachable" in lab.run("finalize", lab.scenario, "--destroy", status=3).stderr
        assert (lab.result / "f").read_text() == "n1\n"
        lab.run("destroy", lab.scenario, status=3)
        assert len(get_lease_ids(lab)) == 1
        lab.run("destroy", lab.scenario, "--force")
        assert get_status(lab)["leases"] == []
