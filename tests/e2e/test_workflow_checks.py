"""What `plan` finds in a workflow, and what it must not find."""
import json
import re

import pytest

from harness import create_layers


def run_plan(lab, workflow, *flags, status=0):
    lab.write(create_layers(cloud=2, edge=1), workflow=workflow)
    return lab.run("plan", lab.scenario, lab.artifacts, *flags, status=status)


def list_diagnostics(completed, level):
    """Returns the file and line of each diagnostic of `level`."""
    return re.findall(rf"(\w+)\.yaml:(\d+):\d+: {level}:", completed.stderr)


def test_all_errors_come_at_once_with_their_fixes(lab):
    (lab.artifacts / "inner.yaml").write_text("- shell: echo {{ 1 + }}\n")
    completed = run_plan(lab, """
        - hosts: cloud.defalt.*
          lanch: []
          launch:
            - shel: date
            - shell: date
              regster: now
            - copy: {src: a, dets: b}
            - shell: date
              chdir: /tmp
            - shell: date
              command: date
            - file: path=/tmp state=folder
            - debug: {msg: "{{ lookup('pip', 'date') }}"}
              ignore_errors: maybe
            - block: []
              loop: [1]
            - import_tasks: inner.yaml
            - import_tasks: absent.yaml
            - name: nothing to do
            - {command: date, when: "1 +"}
    """, status=2)
    lines = (1, 2, 4, 6, 7, 9, 11, 12, 13, 14, 16, 18, 19, 20)
    assert list_diagnostics(completed,
                            "error") == [("inner", "1")] + [("workflow", str(n)) for n in lines]
    for fix in ("launch", "shell", "register", "dest", "pipe"):
        assert f"did you mean '{fix}'?" in completed.stderr


@pytest.mark.parametrize("workflow", [
    "hosts: cloud", "- cloud", "- launch: []", "- {hosts: cloud, launch: {shell: date}}",
    "- {hosts: cloud, launch: [date]}", "- {hosts: cloud, depends_on: [{prefix: x}]}",
    "- {hosts: cloud, depends_on: x}", "- {hosts: cloud, vars: [a]}",
    "- {hosts: cloud, launch: [{1: 2}]}", "- {hosts: cloud, launch: [{shell: [a]}]}",
    "- {hosts: cloud, launch: [{include_tasks: }]}", "- {hosts: cloud, launch: [{action: }]}",
    "- {hosts: cloud, launch: [{ping: , delegate_to: nowhere}]}",
    "- {hosts: cloud, launch: [{ping: , notify: nobody}]}",
    "- {hosts: cloud, depends_on: {service_selector: edge.*, prefix: x, grouping: address_match}}",
])
def test_a_wrong_shape_is_an_error_with_a_location(lab, workflow):
    assert list_diagnostics(run_plan(lab, workflow, status=2), "error")


def test_what_nothing_defines_is_a_warning(lab):
    completed = run_plan(lab, """
        - hosts: cloud
          vars: {port: 1, line: "--to {{ adress }}"}
          depends_on: {service_selector: edge.*, prefix: peer}
          prepare:
            - {shell: "echo {{ app_conf }}", register: early}
          launch:
            - shell: run {{ prot }}
            - shell: run {{ line }}
            - shell: run {{ _self.workers }}
            - shell: run {{ peer.ulr }}
            - shell: run {{ early.rc }}
            - shell: run {{ item }}
            - copy: {src: absent.txt, dest: /tmp}
    """)
    assert [int(line)
            for _, line in list_diagnostics(completed, "warning")] == [2, 5, 7, 9, 10, 11, 12, 13]
    assert "did you mean 'port'?" in completed.stderr and "own entry and phase" in completed.stderr


def test_no_false_alarms(lab):
    (lab.artifacts / "vars.yaml").write_text("rate: 5\nlater: '{{ first.rc }}'\n")
    (lab.artifacts / "inner.yaml").write_text("- shell: echo {{ size }} {{ given }} {{ i }}\n")
    completed = run_plan(lab, """
        - hosts: fog.*
          optional: true
          launch: [{shell: "{{ anything }}"}]
        - hosts: cloud
          vars: {unused: "{{ nowhere }}", lazy: "{{ item }}", gpu: false}
          launch:
            - include_vars: "{{ working_dir }}/vars.yaml"
            - {shell: "echo {{ rate }}", register: first, until: first.rc == 0}
            - set_fact: {total: "{{ total | default(0) + lazy }}"}
              loop: [1]
            - shell: echo {{ later }} {{ total }} {{ maybe }} {{ _self.extra }}
              when: [maybe is defined, _self.extra is defined]
            - shell: "{% if x is defined %}{{ x }}{% endif %}
                    {% for n in range(2) %}{{ n }}{% endfor %}"
            - {shell: "echo {{ gpu_model }}", when: gpu}
            - shell: echo {{ ansible_hostname }} {{ hostvars.node0.y }} {{ _self.get('z', omit) }}
            - include_tasks: inner.yaml
              vars: {given: 1}
              loop: [1]
              loop_control: {loop_var: size, index_var: i}
            - block: [{fail: }]
              rescue: [{debug: {var: ansible_failed_result}}]
            - include_vars: "{{ first.stdout }}.yaml"
            - shell: echo {{ from_that_file }}
    """)
    assert "warning" not in completed.stderr


def test_rehearsal_renders_commands_and_runs_no_lookup(lab):
    completed = run_plan(lab, """
        - hosts: cloud
          launch:
            - set_fact: {rank: "{{ play_hosts.index(inventory_hostname) }}"}
            - shell: run {{ rank }} {{ lookup('pipe', 'touch ran') }}
              register: out
            - shell: echo {{ item }} {{ out.rc | default(9) }}
              with_items: [a, b]
              when: rank == '1'
    """, "--tasks", "--json")
    _, lookup, loop = (task["commands"] for task in json.loads(completed.stdout)["tasks"])
    assert lookup["node1"] == "run 1 {{ lookup('pipe', 'touch ran') }}"
    assert loop == {"node0": "[skipped]",
                    "node1": "echo a {{ out.rc | default(9) }}\necho b {{ out.rc | default(9) }}"}
    assert not (lab.directory / "ran").exists()


def test_the_files_that_tasks_send_are_checked(lab):
    (lab.artifacts / "run.sh").write_text("true\n")
    (lab.artifacts / "broken.j2").write_text("fine\n{% if x %}\n{{ 1 + }}\n")
    (lab.artifacts / "typo.j2").write_text("{{ port }}\n{{ prot }}\n{{ _self.ulr }}\n")
    (lab.artifacts / "sound.j2").write_text(
        "{% from 'other.j2' import m %}{% import 'other.j2' as o %}{{ m(o) }} {{ item }}\n"
        "{% with a = 1 %}{{ a }}{% endwith %} {{ template_path }} {{ ansible_managed }}\n")
    (lab.artifacts / "other.j2").write_text("{{ not jinja }} [[ port ]]\n")
    completed = run_plan(lab, """
        - hosts: cloud
          vars: {port: 1}
          launch:
            - script: absent.sh {{ ansible_hostname }}
            - synchronize: {src: "{{ working_dir }}/absent/", dest: /tmp}
            - template: {src: broken.j2, dest: /tmp}
            - template: {src: typo.j2, dest: /tmp}
            - script: "'run.sh' absent"
            - synchronize: {src: "{{ working_dir }}/*.sh", dest: /tmp}
            - {template: {src: sound.j2, dest: /tmp}, loop: [1]}
            - template: {src: other.j2, dest: /tmp,
                         variable_start_string: "[[", variable_end_string: "]]"}
            - {synchronize: {src: /absent, dest: /tmp}, delegate_to: "{{ inventory_hostname }}"}
    """)
    assert sorted(re.findall(r"(\w+)\.\w+:(\d+):\d+: warning:", completed.stderr)) == [
        ("broken", "3"), ("typo", "2"), ("typo", "3"), ("workflow", "4"), ("workflow", "5")]


def test_plan_masks_a_secret_argument(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud
          launch:
            - get_url: {url: "http://127.0.0.1/a", dest: /tmp/a, password: "{{ 'hunter' ~ 2 }}"}
    """)
    output = lab.run("plan", lab.scenario, "--tasks").stdout
    assert "dest=/tmp/a url_password=" in output and "hunter" not in output
