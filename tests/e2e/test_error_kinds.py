"""Failures are identified by `error_kind`, and their wording changes no behaviour."""
import json
import re
from pathlib import Path

import pytest

from harness import create_layers


def test_each_failed_task_has_the_kind_of_its_cause(lab):
    completed = lab.launch("""
        - {shell: exit 3, ignore_errors: true}
        - {fail: {msg: interrupted}, ignore_errors: true}
        - {copy: {src: absent, dest: /tmp/a}, ignore_errors: true}
        - {shell: sleep 30, timeout: 0.1, ignore_errors: true}
        - debug: {msg: "{{ hostvars[inventory_hostname].absent }}"}
    """, flags=["--json"], status=1)
    assert [event["error_kind"] for event in lab.read_events("task_result")] == [
        "exit_status", "task_failed", "missing_source", "timeout", "undefined_variable"]
    outcome = json.loads(completed.stdout)
    assert outcome["error_kinds"] == ["task_failed"] == [outcome["runs"][0]["error_kind"]]
    assert json.loads((lab.result / "run.json").read_text())["error_kind"] == "task_failed"


def test_a_setting_that_has_no_effect_is_a_usage_error(lab):
    lab.write(create_layers(cloud=1))
    completed = lab.deploy("--json", "--set", "environment.walltme=00:10:00", status=2)
    assert json.loads(completed.stdout)["error_kinds"][0] == "unknown_key"


@pytest.mark.parametrize("next_task, second_status", [
    ("fetch: {src: /etc/hosts, dest: '{{ working_dir }}/', flat: true}", "ok"),
    ("shell: echo this might have saved the output", "pending"),
])
def test_a_sweep_stops_for_unfetched_output_and_not_for_a_message(lab, next_task, second_status):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: all
          finalize:
          - {fail: {msg: "cannot write {{ working_dir }}/x: No space left"}, when: a == 1}
          - """ + next_task, **{"e2c-sweep": "grid: {a: [1, 2]}"})
    directory = Path(lab.run("sweep", lab.scenario, lab.artifacts, status=1).stdout.strip())
    runs = json.loads((directory / "sweep.json").read_text())["runs"]
    assert [(run["status"], run.get("error_kind")) for run in runs] == [
        ("failed", "task_failed"), (second_status, None)]


def test_a_missing_source_is_reported_when_defaults_are_explicit(lab):
    (lab.artifacts / "present").write_text("")
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: all
          vars: {on_node: false}
          launch:
          - meta: end_play
          - {synchronize: {src: present, dest: /tmp, mode: push}, connection: ssh}
          - copy: {src: absent1, dest: /tmp, remote_src: false}
          - copy: {src: absent2, dest: /tmp, remote_src: "{{ on_node }}"}
          - unarchive: {src: absent3, dest: /tmp, copy: true}
          - {copy: {src: absent4, dest: /tmp}, ignore_errors: false}
          - synchronize: {src: absent5, dest: /tmp, rsync_opts: []}
          - copy: {src: absent6, dest: /tmp, remote_src: "{{ not on_node }}"}
          - {copy: {src: absent7, dest: /tmp}, ignore_errors: true}
          - synchronize: {src: /etc/hosts, dest: pulled, mode: pull}
          - copy: {src: pulled, dest: /tmp}
    """)
    lab.deploy()
    [warning] = [event for event in lab.read_events("message") if event["level"] == "warning"]
    assert (warning["error_kind"], warning["place"].split(":")[1]) == ("missing_source", "6")
    assert re.findall(r"\d+", warning["text"].split("\n")[1]) == ["4", "7", "8", "9", "10"]
