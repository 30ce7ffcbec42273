"""Tasks and keywords on local nodes. Expected values are those that Ansible 2.14 gives."""
import hashlib
import json

from harness import create_layers, requires_root


def get_statuses(lab, node):
    return [event["status"] for event in lab.read_events("task_result") if event["node"] == node]


def test_command_forms_and_results(lab):
    (lab.artifacts / "tell.sh").write_text('#!/bin/sh\necho "$# $1 $PWD"; cat; exit 5\n')
    lab.launch(r"""
        - shell: |
            # it's fine to have one quote here
            printf 'a\r\nb\n\n'
          register: lines
        - action: command printf %s| "two words" \
            a=$WHO chdir=/tmp
          environment: {WHO: me}
          register: words
        - command: /no/such/program
          register: missing
          ignore_errors: true
        - script: tell.sh 'one word' chdir=/tmp
          register: script
          failed_when: script.rc != 5
        - shell: cat
          args: "{{ {'stdin': 'in', 'stdin_add_newline': false, 'strip_empty_ends': false} }}"
          register: fed
        - command: false creates=/tmp
          register: guarded
        - debug:
            msg: ["{{ lines.stdout_lines }}", "{{ missing.rc }}", "{{ script.stdout }}",
                  "{{ fed.stdout }}", "{{ guarded.stdout }}", "{{ guarded.changed }}",
                  "{{ words.stdout }}"]
    """)
    assert lab.get_debug_output() == [[["a", "b"], "2", "1 one word /tmp\n", "in",
                                       "skipped, since /tmp exists", False, "two words|a=me|"]]


def test_variable_precedence(lab):
    (lab.artifacts / "file.yaml").write_text("b: file\nc: file\n")
    (lab.artifacts / "included.yaml").write_text("d: included\ne: included\n")
    (lab.artifacts / "show.yaml").write_text(
        '- debug: {msg: "{{ [a, b, c, d, e, f, current_repeat] }}"}\n  vars: {c: task, d: task}\n')
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud
          vars: {a: entry, b: entry, current_repeat: entry}
          vars_files: [[absent.yaml, file.yaml]]
          launch:
            - set_fact: {e: fact, f: fact}
            - include_vars: included.yaml
            - include_tasks: show.yaml
              vars: {f: parameter}
          finalize:
            - debug: {msg: "{{ e | default('gone') }}"}
    """)
    lab.deploy()
    assert lab.get_debug_output() == [["entry", "file", "task", "included", "fact", "parameter", 1],
                                      "gone"]


def test_depends_on_groupings(lab):
    lab.write(create_layers(cloud=2, edge=3), workflow="""
        - hosts: edge.*
          depends_on:
            - {service_selector: cloud.*, prefix: one}
            - {service_selector: cloud.*, prefix: ids, grouping: asarray}
            - {service_selector: cloud.*, prefix: each, grouping: aggregate}
          launch:
            - debug: {msg: "{{ _self._id }} {{ one._id }} {{ ids }} {{ each1_2._id }}"}
        - hosts: cloud.*, edge.*
          depends_on: {service_selector: cloud.default.1.2, prefix: me, grouping: address_match}
          launch:
            - debug: {msg: "{{ play_hosts }} {{ me.url == _self.url }}"}
    """)
    lab.deploy()
    assert [lab.get_debug_output(f"node{i}") for i in range(5)] == [
        [], ["['node1'] True"], ["2_1_1 1_1_1 ['111', '112'] 1_1_2"],
        ["2_1_2 1_1_2 ['111', '112'] 1_1_2"], ["2_1_3 1_1_1 ['111', '112'] 1_1_2"]]


def test_nested_blocks_rescue_and_always(lab):
    lab.launch("""
        - block:
            - block:
                - fail: {msg: inner}
                  when: inventory_hostname == 'node1'
                - debug: {msg: body}
              always:
                - debug: {msg: inner always}
            - debug: {msg: after inner}
          rescue:
            - debug: {msg: "rescued {{ ansible_failed_result.msg }} {{ play_hosts | length }}"}
            - fail:
          always:
            - debug: {msg: outer always}
        - debug: {msg: "left {{ play_hosts }}"}
    """, nodes=2, status=1)
    assert lab.get_debug_output("node0") == ["body", "inner always", "after inner", "outer always",
                                             "left ['node0']"]
    assert lab.get_debug_output("node1") == ["inner always", "rescued inner 2", "outer always"]
    assert get_statuses(lab, "node1") == ["rescued", "ok", "ok", "failed", "ok"]


def test_includes_differ_by_node_and_recurse(lab):
    (lab.artifacts / "node0.yaml").write_text("- debug: {msg: 'first {{ item }}'}\n")
    (lab.artifacts / "node1.yaml").write_text("- debug: {msg: 'second {{ item }}'}\n")
    (lab.artifacts / "count.yaml").write_text(
        "- set_fact: {n: '{{ n | default(0) | int + 1 }}'}\n"
        "- include_tasks: count.yaml\n  when: n | int < 3\n")
    completed = lab.launch("""
        - include_tasks: "{{ inventory_hostname }}.yaml"
          loop: [a, "{{ inventory_hostname }}"]
        - import_tasks: count.yaml
        - debug: {var: n}
    """, nodes=2)
    assert lab.get_debug_output("node0") == ["first a", "first node0", {"n": "3"}]
    assert lab.get_debug_output("node1") == ["second a", "second node1", {"n": "3"}]
    assert "warning" not in completed.stderr


def test_endless_include_fails(lab):
    (lab.artifacts / "again.yaml").write_text("- include_tasks: again.yaml\n")
    assert "64 deep" in lab.launch("- include_tasks: again.yaml", status=1).stderr


def test_until_gives_up_and_timeout_kills(lab):
    lab.launch("""
        - shell: echo >> /tmp/tries
          register: tries
          until: false
          retries: 2
          delay: 0
          ignore_errors: true
        - shell: setsid sh -c "sleep 777; true" & wait
          timeout: 0.2
          register: slow
          ignore_errors: true
        - shell: "! grep -lasz '^77[7]$' /proc/[0-9]*/cmdline && wc -l < /tmp/tries"
          register: after
          until: after.rc == 0
          retries: 100
          delay: 0.1
        - debug: {msg: "{{ tries.attempts }} {{ tries.failed }} {{ after.stdout }} {{ slow.msg }}"}
    """)
    assert lab.get_debug_output()[0].startswith(
        "2 True 3 The shell action failed to execute in the expected")


def test_handlers_serial_and_meta(lab):
    lab.write(create_layers(cloud=3), workflow="""
        - hosts: cloud
          serial: 2
          handlers:
            - name: restart
              debug: {msg: "restart {{ play_hosts }}"}
          launch:
            - command: "true"
              changed_when: inventory_hostname != 'node0'
              notify: restart
            - meta: flush_handlers
            - meta: end_host
              when: inventory_hostname == 'node1'
            - debug: {msg: end}
    """)
    lab.deploy()
    assert [lab.get_debug_output(f"node{i}") for i in range(3)] == [
        ["end"], ["restart ['node0', 'node1']"], ["restart ['node2']", "end"]]


def test_facts_of_this_and_other_nodes(lab):
    lab.launch("""
        - shell: echo $(uname -r) $(nproc) $HOME
          register: real
        - assert:
            that:
              - real.stdout.split() == [ansible_kernel, ansible_processor_nproc | string,
                                        ansible_env.HOME]
              - ansible_facts.hostname == inventory_hostname
              - "'cloud' in groups and 'cloud' in group_names and 'fog' not in groups.keys()"
              - groups.get('fog', []) == [] and (groups | to_json | from_json).all == play_hosts
              - ansible_memtotal_mb > 0 and ansible_date_time.epoch | int > 1e9
              - ansible_default_ipv4.address == _self.url
              - ansible_facts[ansible_default_ipv4.interface].ipv4.address == _self.url
        - debug:
            msg: "{{ groups.cloud | map('extract', hostvars, 'ansible_hostname') | list }}"
    """, nodes=3)
    assert lab.get_debug_output("node2") == [["node0", "node1", "node2"]]


def test_delegation(lab):
    lab.launch("""
        - local_action: shell echo {{ inventory_hostname }} >> here.txt
          throttle: 1
        - command: hostname
          delegate_to: "{{ hostvars.node1._self.url }}"
          run_once: true
          register: there
        - debug: {msg: "{{ there.stdout }}"}
    """, nodes=2)
    assert (lab.directory / "here.txt").read_text() == "node0\nnode1\n"
    assert lab.get_debug_output("node0") == lab.get_debug_output("node1") == ["node1"]


@requires_root
def test_become(lab):
    completed = lab.launch("""
        - become: true
          block:
            - {command: id -un, become_user: nobody, register: other}
            - {command: id -un, register: root}
            - debug: {msg: "{{ other.stdout }} {{ root.stdout }}"}
            - {command: id, become_user: no-such-account}
    """, status=1)
    assert lab.get_debug_output() == ["nobody root"]
    assert "no-such-account" in completed.stderr


def test_no_log_hides_everything(lab):
    completed = lab.launch("""
        - no_log: true
          vars: {secret: "{{ 'hunter' ~ 2 }}"}
          block:
            - shell: echo {{ item }}; echo {{ item }} >&2
              loop: ["{{ secret }}"]
              register: said
            - debug: {var: said}
            - {shell: "echo {{ secret }}; exit 1", async: 60, poll: 0}
            - assert: {that: "said.results[0].stdout == secret"}
            - name: about {{ secret }}
              fail: {msg: "{{ secret }}"}
    """, flags=["-v", "--wait"], status=1)
    assert get_statuses(lab, "node0")[-2:] == ["ok", "failed"]
    assert "hunter2" not in completed.stdout + completed.stderr
    for path in lab.result.rglob("*"):
        assert "hunter2" not in str(path)
        assert path.is_dir() or b"hunter2" not in path.read_bytes(), path


def test_long_output_is_saved_whole_and_never_given_in_part(lab):
    completed = lab.launch("""
        - {command: seq 5000, register: many}
        - {name: Flood, shell: head -c 40000000 /dev/zero, register: flood}
        - {name: Silent, command: "true"}
        - debug:
            msg: "{{ many.stdout_lines[-1] }} {{ many is changed }} {{ flood.rc }}
                  {{ flood is failed }}"
        - debug: {msg: "{{ flood.stdout | default('') | length }}"}
    """, status=1)
    assert lab.get_debug_output() == ["5000 True 0 False"]
    assert "too long to keep" in completed.stderr
    assert [path.stat().st_size for path in lab.result.glob("tasks/*-flood/*")] == [40000000]
    assert not list(lab.result.glob("tasks/*-silent"))


def test_node_output_is_never_evaluated(lab):
    trap = json.dumps("lookup('pipe', 'touch evaluated')")
    lab.launch(f"""
        - command: {{argv: [echo, {trap}]}}
          register: said
        - debug: {{var: "{{{{ said.stdout }}}}"}}
    """)
    assert list(lab.get_debug_output()[0].values()) == [json.loads(trap)]
    assert not (lab.directory / "evaluated").exists()


def test_relative_paths_on_the_controller_all_start_at_the_current_directory(lab):
    lab.launch("""
        - {file: {path: out, state: directory}, delegate_to: localhost}
        - shell: echo 7 > /tmp/made
        - fetch: {src: /tmp/made, dest: out/fetched, flat: true}
        - synchronize: {src: /tmp/made, dest: out/pulled, mode: pull}
        - {command: cat out/fetched, delegate_to: localhost, register: read}
        - debug: {msg: "{{ read.stdout }} {{ lookup('pipe', 'cat out/pulled') }}"}
    """)
    assert lab.get_debug_output() == ["7 7"]
    assert sorted(path.name for path in (lab.directory / "out").iterdir()) == ["fetched", "pulled"]


def test_exit_codes_of_what_could_not_start(lab):
    lab.launch("""
        - {shell: "true", args: {chdir: /absent}, register: a, failed_when: "a.rc not in [0, 2]",
           ignore_errors: true}
        - {synchronize: {src: /absent, dest: /tmp/x}, register: b, failed_when: b.rc != 23}
        - synchronize: {src: /absent/*.csv, dest: "{{ scenario_dir }}/x", mode: pull}
          register: c
          failed_when: c.rc != 23
        - debug: {msg: "{{ [a.rc, a.failed] }}"}
    """)
    assert lab.get_debug_output() == [[None, True]]


def test_lookups_of_nodes_and_lookups_that_may_fail(lab):
    completed = lab.launch("""
        - shell: echo [{{ lookup('file', 'absent', errors='warn') }}]
        - debug: {msg: "{{ query('inventory_hostnames', 'cloud.*:!node0') }}"}
    """, nodes=3)
    assert lab.get_debug_output() == [["node1", "node2"]]
    assert "the lookup 'file' failed" in completed.stderr
    rehearsed = lab.run("plan", lab.scenario, "--tasks")
    assert "echo []" not in rehearsed.stdout and "failed" not in rehearsed.stderr


def test_arguments_of_older_playbooks(lab):
    (lab.artifacts / "t.j2").write_text("{{ kept }} [[ 1 + 1 ]]")
    lab.launch("""
        - template: {src: t.j2, dest: /tmp/t,
                     variable_start_string: "[[", variable_end_string: "]]"}
        - {stat: {path: /tmp/t, get_md5: true, get_checksum: false}, register: t}
        - pause: {seconds: 0, echo: false}
        - debug: {msg: "{{ [t.stat.md5, t.stat.checksum is defined] }}"}
    """)
    assert lab.get_debug_output() == [[hashlib.md5(b"{{ kept }} 2").hexdigest(), False]]
