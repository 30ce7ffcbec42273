"""No false success, and no lost results."""
from harness import create_layers


def list_fetched_files(lab):
    return sorted(str(path.relative_to(lab.result)) for path in lab.result.glob("got/*/tmp/*"))


def test_others_finish_the_entry_then_the_phase_ends(lab):
    lab.write(create_layers(cloud=2), workflow="""
        - hosts: cloud
          launch:
            - command: test {{ inventory_hostname }} = node1
            - debug: {msg: same entry}
        - hosts: cloud
          launch:
            - debug: {msg: next entry}
          finalize:
            - debug: {msg: finalize}
    """)
    lab.deploy(status=1)
    assert lab.get_debug_output("node0") == ["finalize"]
    assert lab.get_debug_output("node1") == ["same entry", "finalize"]


def test_finalize_still_collects_after_a_failure(lab):
    (lab.artifacts / "collect.yaml").write_text(
        "- shell: rm /tmp/c\n- fetch: {src: '/tmp/{{ item }}', dest: '{{ to }}'}\n")
    lab.write(create_layers(cloud=2), workflow="""
        - hosts: cloud
          vars: &vars {to: "{{ working_dir }}/got"}
          launch:
            - shell: touch /tmp/a /tmp/b.csv /tmp/c /tmp/d
          finalize:
            - block:
                - command: test {{ inventory_hostname }} = node1
                - fetch: {src: /tmp/a, dest: "{{ to }}"}
              rescue:
                - fail:
            - {command: "true", register: packed}
            - {find: {paths: /tmp, patterns: "*.csv"}, register: found}
            - set_fact: {paths: "{{ found.files | map(attribute='path') | list }}"}
            - fetch: {src: "{{ item }}", dest: "{{ to }}"}
              loop: "{{ paths }}"
              when: packed.rc == 0
        - hosts: cloud
          vars: *vars
          finalize:
            - include_tasks: collect.yaml
              loop: [c, d]
    """)
    lab.deploy(status=1)
    assert list_fetched_files(lab) == [f"got/{node}/tmp/{name}" for node in ("node0", "node1")
                                       for name in ("a", "b.csv", "c", "d")]


def test_a_failed_run_once_task_stops_every_node(lab):
    lab.launch("""
        - {command: "false", run_once: true}
        - debug: {msg: after}
    """, nodes=2, status=1)
    assert lab.get_debug_output("node0") == lab.get_debug_output("node1") == []


JOBS = """
    - name: Crash
      shell: echo bad input >&2; exit 7
      async: 60
      poll: 0
    - name: Seen
      shell: exit 3
      async: 60
      poll: 0
      register: job
    - async_status: {jid: "{{ job.ansible_job_id }}"}
      register: seen
      until: seen.finished
      retries: 300
      delay: 0.1
      failed_when: false
    - debug: {var: seen.rc}
"""


def test_an_unnoticed_failed_job_is_named_and_its_output_saved(lab):
    completed = lab.launch(JOBS, flags=["--wait"], status=1)
    assert lab.get_debug_output() == [{"seen.rc": 3}]
    assert "'Crash'" in completed.stderr and "exit code 7" in completed.stderr
    assert "'Seen'" not in completed.stderr
    assert [path.read_text() for path in lab.result.glob("tasks/*-crash/*")] == ["bad input\n"]


def test_a_jobs_output_is_stored_once(lab):
    lab.launch("""
        - {name: Job, shell: "echo {{ item }}", async: 60, poll: 0, loop: [a, b], register: jobs}
        - async_status: {jid: "{{ item.ansible_job_id }}"}
          loop: "{{ jobs.results * 2 }}"
          register: seen
          until: seen.finished
          retries: 300
          delay: 0.1
        - name: Erase
          async_status: {jid: "{{ jobs.results[1].ansible_job_id }}", mode: cleanup}
        - debug: {msg: "{{ seen.results | map(attribute='stdout') | join }}"}
    """)
    assert lab.get_debug_output() == ["abab"]
    assert {path.parent.name: path.read_text() for path in lab.result.glob("tasks/*/*")} == {
        "001-launch-job": "a\n", "003-launch-erase": "b\n"}


def test_launched_work_ends_between_configurations(lab):
    lab.write(create_layers(cloud=1), workflow_env={"a": {"n": 1}, "b": {"n": 2}}, workflow="""
        - hosts: cloud
          prepare:
            - shell: sleep 900 & echo $! > /tmp/lasting
          launch:
            - shell: kill -0 $(cat /tmp/lasting) && ! kill -0 $(cat /tmp/server)
            - name: Server
              shell: echo up {{ env_n }}; echo $$ > /tmp/server; exec sleep 900
              async: 900
              poll: 0
            - wait_for: {path: /tmp/server, search_regex: '\\d'}
    """)
    completed = lab.deploy("--app_conf", "a,b", "--strict")
    assert completed.stderr.count("is still running") == 2
    assert [path.read_text() for path in lab.result.glob("a/tasks/*-server/*")] == ["up 1\n"]


def test_a_polled_task_is_killed_at_its_limit(lab):
    lab.launch("- {command: sleep 900, async: 0.2, poll: 5}", status=1)
    assert [event["error_kind"] for event in lab.read_events("task_result")] == ["timeout"]


def test_a_lost_node_is_a_testbed_failure_and_the_others_are_collected(lab):
    lab.write(create_layers(cloud=2), workflow="""
        - hosts: cloud
          launch:
            - shell: touch /tmp/a
            - shell: kill -TERM 1; sleep 60  # process 1 of a local node is its agent
              when: inventory_hostname == 'node0'
              ignore_errors: true
          finalize:
            - fetch: {src: /tmp/a, dest: "{{ working_dir }}/got"}
    """)
    lab.deploy(status=3)
    assert {event["node"] for event in lab.read_events("task_result")
            if event["status"] == "unreachable"} == {"node0"}
    assert lab.read_events("run_ended")[-1]["error_kind"] == "node_lost"
    assert list_fetched_files(lab) == ["got/node1/tmp/a"]


def test_a_module_with_poll_0_runs_beside_the_tasks_that_follow(lab):
    (lab.artifacts / "start.yaml").write_text(
        "- {wait_for: {path: /tmp/go, search_regex: 'n=(.)'}, async: 100, poll: 0, register: job}")
    lab.launch("""
        - include_tasks: start.yaml
        - {async_status: {jid: "{{ job.ansible_job_id }}"}, register: early}
        - shell: echo n=7 > /tmp/go
        - async_status: {jid: "{{ job.ansible_job_id }}"}
          register: late
          until: late.finished
          retries: 1000
          delay: 0.05
        - debug: {msg: "{{ [early.finished, late.match_groups] }}"}
    """, nodes=2)
    assert lab.get_debug_output() == [[0, ["7"]]]


def test_a_module_that_fails_in_the_background_is_named(lab):
    tasks = "- {name: lost, file: {path: /absent, mode: '0600'}, async: 100, poll: 0}"
    output = lab.launch(tasks, status=1).stderr
    assert "the async job 'lost'" in output and "/absent" in output


def test_a_failure_ends_a_wait_in_the_background(lab):
    lab.launch("""
        - {wait_for: {path: /tmp/never, timeout: 900}, async: 900, poll: 0}
        - fail:
    """, status=1)


def test_slow_searches_and_lookups_count_as_template_work(lab):
    lab.launch("""
        - debug: {msg: "{{ ('a' * 10**6) | regex_search('a*?b|c') }}"}
          register: search
          ignore_errors: true
        - debug: {msg: "{% for i in range(3) %}{{ q('sequence', 'count=900000')[0] }}{% endfor %}"}
          register: lookups
          ignore_errors: true
        - debug: {msg: "{{ ['too long' in search.msg, lookups is failed] }}"}
    """)
    assert lab.get_debug_output() == [[True, True]]
