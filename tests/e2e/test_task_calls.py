"""Each task's rendered command is in workflow-validate.out, `e2c logs` and the report."""
import hashlib
import json
import signal

from harness import create_layers, wait_until

LONG_OPTION = "--project /etc/runtime/" + "x" * 200


def read_validation_lines(lab):
    lines = (lab.result / "workflow-validate.out").read_text().splitlines()
    return [json.loads(line) for line in lines if not line.startswith("#")]


def test_commands_are_complete_for_each_node_and_item(lab):
    lab.launch([
        {"name": "start", "shell": f"true {LONG_OPTION} {{{{ inventory_hostname }}}}\ntrue '<b>'",
         "args": {"chdir": "/tmp"}, "environment": {"THREADS": "{{ 2 + 2 }}"}},
        {"command": "echo {{ item * 2 }}", "loop": [1, 2, 3], "when": "item != 2"},
        {"file": {"path": "/tmp/{{ 6 * 7 }}", "state": "touch"}},
    ], nodes=2)
    start, loop, touch = (line for line in read_validation_lines(lab) if line["host"] == "node1")
    assert start["cmd"] == f"true {LONG_OPTION} node1\ntrue '<b>'"
    assert (start["args"], start["environment"]) == ({"chdir": "/tmp"}, {"THREADS": "4"})
    assert [item.get("cmd") for item in loop["items"]] == ["echo 2", None, "echo 6"]
    assert (touch["module"], touch["args"]) == ("file", {"path": "/tmp/42", "state": "touch"})

    logs = lab.run("logs", lab.scenario).stdout
    assert f"node1 > shell: true {LONG_OPTION} node1\n" in logs
    assert logs.index("node[0-1] > [2] command: echo 6\n") < logs.index("node0 | 2\n")
    report = (lab.result / "report.html").read_text()
    assert f"true {LONG_OPTION} node0" in report and "true &#39;&lt;b&gt;" in report
    assert "file: path=&quot;/tmp/42&quot;" in report


def test_no_log_and_secrets_of_any_length_are_hidden(lab):
    lab.launch([
        {"shell": "true {{ 'Confi' ~ 'dential' }}", "no_log": True},
        {"shell": "true {{ item }}", "loop": "{{ ['Item' ~ 'Text'] }}", "no_log": True},
        {"shell": "true -p{{ db_password }} {{ api_token }} xyz"},
    ], flags=["--set", "db_password=xy", "--set", "api_token=Zq7vR2mX9tLp"])
    hidden, loop, masked = read_validation_lines(lab)
    assert hidden["no_log"] and loop["items"][0]["no_log"]
    assert masked["cmd"] == "true -p(hidden) (hidden) xyz"
    outputs = [path.read_text() for path in lab.result.iterdir() if path.is_file()]
    text = "".join([*outputs, lab.run("logs", lab.scenario).stdout])
    assert not any(word in text for word in ("Confidential", "ItemText", "Zq7vR2mX9tLp", "-pxy"))


def test_a_large_argument_is_recorded_by_digest(lab):
    lab.launch([{"copy": {"content": "{{ 'a' * 70000 }}", "dest": "/tmp/large"}}])
    assert read_validation_lines(lab)[0]["args"]["content"] == {
        "sha256": hashlib.sha256(b"a" * 70000).hexdigest(), "size": 70000}


def test_a_killed_run_shows_the_command_that_was_running(lab):
    lab.write(create_layers(cloud=1), workflow=[
        {"hosts": "cloud", "launch": [{"name": "wait", "command": "sleep {{ 60 * 2 }}"}]}])
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: lab.results and lab.read_events("task_call"), "the task to start")
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert "node0 > command: sleep 120" in lab.run("logs", lab.scenario).stdout
