"""Loops whose items are sent ahead must behave as loops whose items are sent one at a time."""
import signal
import time

import pytest

from flows import read_table, wait_for_output, write_phases
from harness import requires_programs, requires_root, wait_until
from sshlab import PROGRAMS, SshLab

SEQUENTIAL = {"timeout": 600}  # a loop with a timeout is not pipelined
VARYING_KEYS = {"time", "seconds", "task", "place", "stdout_file", "stderr_file", "key"}


def get_task_events(lab):
    return [{key: value for key, value in event.items() if key not in VARYING_KEYS}
            for event in lab.read_events()
            if event["event"] in ("task_call", "task_result", "task_values")]


def read_output(lab):
    return {path.relative_to(lab.result): path.read_text()
            for path in lab.result.glob("tasks/*/*")}


def run_on_node(lab, command):
    return lab.run("exec", lab.scenario, "all", "--", "sh", "-c", command).stdout


def create_mixed_tasks(keywords):
    def loop(task, items, *fields):
        displayed = ", ".join(f"result.results | map(attribute='{field}', default='-') | list"
                              for field in ("item", "changed", "failed", *fields))
        return [{**task, "loop": items, "register": "result", "ignore_errors": True, **keywords},
                {"debug": {"msg": "{{ [" + displayed + "] }}"}}]

    return [
        *loop({"shell": "echo {{ 12 // item }} | tee -a /tmp/log; echo E2C_RESULT n={{ item }}; "
                        "echo {{ item }} >&2; [ {{ item }} != 2 ]",
               "when": "item != 3", "changed_when": "result.stderr == '4'",
               "no_log": "{{ item == 6 }}"}, [1, 2, 3, 4, 0, 6, 12], "rc", "stderr"),
        *loop({"command": "{{ item }}"}, ["cat /tmp/log", "/absent", "", "true"], "rc", "stdout"),
        *loop({"shell": "echo {{ (result.stdout | default(1) | int) * item }}"}, [2, 3, 7],
              "stdout"),
        *loop({"file": {"path": "/tmp/tree", "state": "{{ item }}"}},
              ["file", "directory", "directory", "absent", "directory"]),
        *loop({"lineinfile": {"path": "/tmp/tree/lines", "line": "{{ item }}", "create": True}},
              ["a", "b", "a", "c"]),
        *loop({"copy": {"src": "{{ artifacts_dir }}/{{ item }}", "dest": "/tmp/tree/copy"}},
              ["small", "small", "large", "small", "absent", "large", "large"], "size"),
        *loop({"template": {"src": "{{ artifacts_dir }}/small", "dest": "/tmp/tree/rendered"}},
              [1, 1, 2], "checksum"),
        *loop({"command": "cat /tmp/tree/{{ item }}"}, ["lines", "rendered"], "stdout"),
    ]


def test_results_records_and_output_match_sequential_execution(lab):
    (lab.artifacts / "small").write_text("{{ item }}")
    (lab.artifacts / "large").write_bytes(bytes(600_000))
    outcomes = []
    for keywords in (SEQUENTIAL, {}):
        lab.launch(create_mixed_tasks(keywords))
        outcomes.append((get_task_events(lab), read_output(lab),
                         [row["value"] for row in read_table(lab.result)]))
    assert outcomes[1] == outcomes[0]
    assert lab.get_debug_output()[1][-1] == ["12\n6\n3\n2\n1", "", "", ""]
    assert lab.get_debug_output()[2][-1] == ["2", "6", "42"]
    assert lab.get_debug_output()[5][1] == [True, False, True, True, False, True, False]
    assert lab.get_debug_output()[7][-1] == ["a\nb\nc", "2"]


def test_a_loop_longer_than_the_window_runs_in_order(lab):
    lab.launch([{"raw": "echo {{ item }} >>/tmp/log", "loop": "{{ range(600) | list }}"},
                {"shell": "seq 0 599 | cmp - /tmp/log"}])
    assert [event.get("index") for event in lab.read_events("task_call")] == [*range(600), None]


@pytest.mark.parametrize("now", ["now().timestamp()", "lookup('pipe', 'date +%s.%N')"])
def test_an_item_that_reads_the_clock_is_rendered_after_the_earlier_ones_ran(lab, now):
    lab.launch([{"shell": "echo {{ rendered_at }}; sleep 0.05; date +%s.%N", "loop": [1, 2, 3],
                 "vars": {"rendered_at": "{{ " + now + " }}"}}])
    (output,) = read_output(lab).values()
    times = [float(line) for line in output.split()]
    assert len(times) == 6 and times == sorted(times)


def test_a_lookup_behind_a_variable_in_a_condition_precedes_the_next_item(lab):
    """Item 1 does not reach the lookup."""
    clock_log = lab.directory / "clock"
    lab.launch([{"shell": "date +%s.%N", "loop": [1, 2, 3], "failed_when": "item == 2 and outer",
                 "vars": {"outer": "{{ inner }}",
                          "inner": "{{ lookup('pipe', 'sleep 0.2; date +%s.%N >" + str(clock_log)
                                   + "') }}"}}])
    (output,) = read_output(lab).values()
    _, second, third = map(float, output.split())
    assert second < float(clock_log.read_text()) < third


def start_blocked_loop(lab, environment=None):
    """Item 2 of 5 runs until /tmp/go exists, and item 4 until /tmp/finish does."""
    write_phases(lab, environment=environment, launch=[{
        "shell": "echo {{ item }} >>/tmp/log; echo E2C_RESULT item={{ item }}\n"
                 "until [ -e {{ {2: '/tmp/go', 4: '/tmp/finish'}.get(item, '/') }} ]; "
                 "do sleep 0.02; done",
        "loop": [1, 2, 3, 4, 5]}])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--keep")
    wait_for_output(lab, "item=2")
    run_on_node(lab, "true")  # meanwhile the controller sends the remaining items
    return process


def run_ahead_of_stopped_controller(lab, process):
    process.send_signal(signal.SIGSTOP)
    run_on_node(lab, "touch /tmp/go")
    wait_until(lambda: "4" in run_on_node(lab, "cat /tmp/log"), "item 4 to start")


def resume_and_read_log(lab):
    run_on_node(lab, "touch /tmp/go /tmp/finish")
    lab.run("resume", lab.scenario)
    assert [row["value"] for row in read_table(lab.result)] == list("12345")
    return "".join(run_on_node(lab, "cat /tmp/log").split())


def test_items_that_ran_ahead_of_a_killed_controller_do_not_run_again(lab):
    process = start_blocked_loop(lab)
    run_ahead_of_stopped_controller(lab, process)
    process.kill()
    process.communicate()
    run_on_node(lab, "touch /tmp/finish")
    time.sleep(0.2)
    assert run_on_node(lab, "cat /tmp/log").split() == list("1234")
    assert resume_and_read_log(lab) == "12345"


def test_an_interrupt_records_the_completed_items_and_starts_no_more(lab):
    process = start_blocked_loop(lab)
    run_ahead_of_stopped_controller(lab, process)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert process.returncode == 130
    (result,) = lab.read_events("task_result")
    assert [item["status"] for item in result["items"]] == ["changed"] * 3 + ["failed"]
    assert run_on_node(lab, "cat /tmp/log").split() == list("1234")
    assert resume_and_read_log(lab) == "123445"


@requires_root
@requires_programs(*PROGRAMS)
def test_a_path_test_in_a_condition_does_not_see_the_effects_of_later_items(lab):
    with SshLab(lab.directory) as ssh:
        ssh.attach(lab)
        (host,) = ssh.hosts
        marker = host.path("/tmp/item3")
        write_phases(lab, environment={"hosts": {"machines": ssh.names}}, launch=[{
            "shell": "touch /tmp/item{{ item }}", "loop": [1, 2, 3], "register": "result",
            "changed_when": "item > 1 and range(100000) | map('hash') | list and "
                            f"'{marker}' is exists"},
            {"debug": {"msg": "{{ result.results | map(attribute='changed') | list }}"}}])
        lab.deploy()
        (shown,) = [event["show"] for event in lab.read_events("task_result") if "show" in event]
        assert shown == [False, False, True]


@requires_root
@requires_programs(*PROGRAMS)
def test_a_loop_continues_after_a_dropped_connection(lab):
    with SshLab(lab.directory) as ssh:
        ssh.attach(lab)
        process = start_blocked_loop(lab, {"hosts": {"machines": ssh.names}})
        (host,) = ssh.hosts
        host.signal_connections()
        host.run("touch /tmp/go /tmp/finish")
        process.communicate()
        assert process.returncode == 0
        assert host.path("/tmp/log").read_text().split() == list("12345")
        assert [row["value"] for row in read_table(lab.result)] == list("12345")
        lab.run("destroy", lab.scenario)


@requires_root
@requires_programs(*PROGRAMS)
def test_a_new_deployment_stops_the_loop_of_a_dead_controller_that_seems_connected(lab):
    with SshLab(lab.directory) as ssh:
        ssh.attach(lab)
        environment = {"hosts": {"machines": ssh.names}}
        process = start_blocked_loop(lab, environment)
        (host,) = ssh.hosts
        host.signal_connections(signal.SIGSTOP)
        process.kill()
        process.communicate()
        write_phases(lab, environment=environment, launch=["sleep 0.2"])
        lab.deploy("--keep")
        assert host.path("/tmp/log").read_text().split() == list("12")
        lab.run("destroy", lab.scenario)
