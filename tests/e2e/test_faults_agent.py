"""A broken or hostile agent can fail its own node, and nothing else."""
import stat
import struct

import pytest

from flows import read_run_json, write_phases
from harness import requires_programs
from leftovers import LeakDetector
from standins.agent import ACK, DATA, FAILURE, HEADER, HELLO, ITEM, REPLY, MockAgent, encode

pytestmark = requires_programs("prlimit")


@pytest.fixture
def outside(lab):
    """Two kept nodes, and a directory that nothing may touch."""
    watch = LeakDetector(lab)
    write_phases(lab, 2, launch=["true"])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    directory = lab.directory / "outside"
    directory.mkdir()
    (directory / "precious").write_text("intact")
    yield directory
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"precious": "intact"}
    watch.destroy()


def run_task(lab, task, status, **handlers):
    lab.write(workflow=[{"hosts": "node0", "finalize": [task]}])
    with MockAgent(lab, **handlers):
        return lab.run("workflow", lab.scenario, "finalize", status=status).stderr


def encode_nested_list(depth):
    return (b"l" + struct.pack(">I", 1)) * depth + b"n"


BAD_FRAMES = [
    (lambda call: call.send(HEADER.pack(0xFFFFFFFF, REPLY, 0, 0, call.id)), "an oversized frame"),
    (lambda call: call.send(HEADER.pack(2**24 + 1, DATA, 1, 0, call.id)), "an oversized frame"),
    (lambda call: call.send(b"Segmentation fault\n"), "an oversized frame"),
    (lambda call: call.frame(99), "a malformed frame"),
    (lambda call: call.frame(HELLO), "a HELLO in the middle of a session"),
    (lambda call: call.frame(ACK, b"x"), "a malformed acknowledgement"),
    (lambda call: call.frame(ACK, b"\x7f" * 8), "an acknowledgement of bytes that were not sent"),
    (lambda call: call.reply(["no", "map"]), "malformed exec_reply: expected"),
    (lambda call: call.frame(REPLY, encode({"rc": 0})[:-3]), "a malformed message"),
    (lambda call: call.frame(REPLY, b"m\xff\xff\xff\xff"), "a malformed message"),
    (lambda call: call.reply({"start": 1, "end": 2}), "malformed exec_reply: missing field 'rc'"),
    (lambda call: call.reply({"rc": "0", "start": 1, "end": 2}), "malformed exec_reply: rc: "),
    (lambda call: call.frame(FAILURE, encode_nested_list(100_000)), "a malformed message"),
]


def test_a_bad_frame_loses_that_node_alone(lab, outside):
    write_phases(lab, 2, launch=["echo fine"])
    for misbehave, error_message in BAD_FRAMES:
        with MockAgent(lab, exec=misbehave):
            output = lab.run("workflow", lab.scenario, "launch", status=3).stderr
        assert f"node0: its agent broke the protocol: {error_message}" in output
        assert {event["node"]: event["status"] for event in lab.read_events("task_result")} == {
            "node0": "unreachable", "node1": "changed"}
        assert read_run_json(lab.result)["status"] == "failed"


def test_invalid_payloads_in_valid_frames_fail(lab, outside):
    def hang_up_in_a_frame(call):
        call.send(HEADER.pack(100, REPLY, 0, 0, call.id) + b"m")
        raise EOFError

    task = {"command": "true"}
    assert "its agent was restarted" in run_task(lab, task, 3, exec=hang_up_in_a_frame)
    assert "a malformed message" in run_task(lab, task, 3, exec=lambda call: call.frame(ITEM, b"?"))
    output = run_task(lab, task, 1, exec=lambda call: call.frame(
        FAILURE, encode({"message": "\x1b]0;title\x07", "hint": "\x1b[2J", "kind": 0, "code": 0})))
    assert r"\x1b]0;title" in output and "\x1b" not in output


def create_entry(name, kind=stat.S_IFREG, target=None):
    return [name, kind | 0o755, 4, 0, 0, 0, 0, target]


def create_link(name, target):
    return create_entry(name, stat.S_IFLNK, str(target))


def create_tree_sender(*entries):
    """Lists these entries, and sends every file that is then requested."""
    def send(call):
        call.item({"tree": [create_entry(".", stat.S_IFDIR), *entries]})
        call.item({"tree": {}})
        while isinstance(expected := call.receive(ITEM)["tree"], list):
            call.item({"tree": [[index, "evil", True] for index in expected]})
        call.item({"tree": {}})
        call.receive(ITEM)
        call.reply({})
    return send


def create_pull_task(dest):
    return {"synchronize": {"mode": "pull", "src": "/data/", "dest": dest}}


def test_no_name_in_a_tree_leaves_its_destination(lab, outside):
    task = create_pull_task("{{ working_dir }}/data")
    run_task(lab, task, 0, tree_send=create_tree_sender(create_entry("honest")))
    assert (lab.result / "data/honest").read_text() == "evil"
    for name in ("../../../outside/precious", f"{outside}/precious", "a/../../run.json", "..", ""):
        output = run_task(lab, task, 1, tree_send=create_tree_sender(create_entry(name)))
        assert f"listed '{name}', which is no name in the tree" in output
    output = run_task(lab, task, 1, tree_send=create_tree_sender(create_link("out", outside),
                                                                 create_entry("out/precious")))
    assert "cannot write" in output and "data/out/precious" in output

    run_task(lab, task, 0, tree_send=create_tree_sender(create_link("two", outside / "precious"),
                                                        create_entry("two")))
    run_task(lab, task, 0, tree_send=create_tree_sender(create_entry("out", stat.S_IFDIR),
                                                        create_entry("out/precious")))
    assert not (lab.result / "data/out").is_symlink()


def test_no_link_leads_the_controllers_own_writes_outside_the_destination(lab, outside):
    output = run_task(lab, create_pull_task("{{ working_dir }}"), 0, tree_send=create_tree_sender(
        create_link("run.json.tmp", outside / "precious"), create_link("tasks", "../../outside"),
        create_entry("a", stat.S_IFDIR), create_link("a/top", "../"),
        create_link("a/near", "../run.json"), create_link("services", "a/near/../../../outside"),
        create_entry("stub-calls.log", stat.S_IFIFO)))
    for name in ("run.json.tmp", "tasks", "services", "stub-calls.log"):
        assert f"warning: fetched-{name}" in output and not (lab.result / name).is_symlink()
    assert (lab.result / "a/near").is_symlink() and (lab.result / "a/top").is_symlink()
    write_phases(lab, 2, launch=["echo printed"])
    lab.run("workflow", lab.scenario, "launch")


def test_no_name_from_a_node_leads_a_fetch_outside_the_destination(lab, outside):
    def fetch(status, path, **more):
        task = {"fetch": {"src": "~/file", "dest": "{{ working_dir }}/got/", **more}}
        return run_task(lab, task, status,
                        get=lambda call: call.reply({"path": path, "content": "evil", "size": 4}))

    fetch(0, "../../../../outside/precious")
    assert (lab.result / "got/node0/outside/precious").read_text() == "evil"
    fetch(0, f"{outside}/precious", flat=True)
    assert (lab.result / "got/precious").read_text() == "evil"
    assert "cannot write" in fetch(1, "..", flat=True)
    (lab.result / "got/node0/out").symlink_to(outside)
    assert "without following a link" in fetch(1, "/out/precious")


def test_no_label_of_a_job_leads_its_output_outside_the_destination(lab, outside):
    def create_job(result_directory, task_directory):
        origin = {"task": 1, "name": "job", "node": "node0", "position": 0, "phase": "launch"}
        label = {"result_directory": str(result_directory), "task_directory": task_directory,
                 "origin": origin, "limit_s": 0, "is_secret": False, "is_shell_job": False}
        return {"id": "j1", "label": label, "start": 0, "age_s": 0, "end": 0, "rc": 0,
                "is_finished": True, "is_noticed": False, "has_timed_out": False,
                "is_stopped": False, "has_lost_output": False}

    jobs = [create_job(outside, "x"), create_job(lab.result, "../../../outside")]

    def list_jobs(call):
        call.reply({"jobs": jobs, "needs_completion_review": False})

    def report_status(call):
        call.frame(DATA, b"evil")
        call.reply(jobs[1])

    with MockAgent(lab, jobs=list_jobs, job_status=report_status):
        lab.run("workflow", lab.scenario, "finalize")
    assert [path.read_text() for path in lab.result.glob("tasks/*/*")] == ["evil"]
