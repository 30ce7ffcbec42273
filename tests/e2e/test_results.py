"""results.csv of a run, --set, and `deploy --json`."""
import json
import re
import subprocess
import sys

import pytest

from flows import read_table
from harness import ROOT, create_layers, wait_until


def read_columns(lab, *columns):
    columns = columns or ("name", "value")
    return [tuple(row[column] for column in columns) for row in read_table(lab.result)]


def test_rows_identify_their_source(lab):
    lab.write(create_layers(cloud=2, edge=1), workflow_env={"a": {"n": 1}, "b": {"n": 2}},
              workflow="""
        - hosts: cloud.*
          launch:
          - name: Measure
            shell: sleep 0.0{{ 5 if _self.machine_id == '1' else 0 }}; echo E2C_RESULT n={{ env_n }}
    """)
    lab.deploy("--app_conf", "a,b", "--repeat", "1")
    assert (lab.result / "results.csv").read_text() == (
        "node,id,configuration,repeat,task,sample,status,name,value\n"
        "node0,cloud.default.1.1,a,2,Measure,1,ok,n,1\n"
        "node1,cloud.default.1.2,a,2,Measure,1,ok,n,1\n"
        "node0,cloud.default.1.1,b,2,Measure,1,ok,n,2\n"
        "node1,cloud.default.1.2,b,2,Measure,1,ok,n,2\n")


def test_all_output_counts_once(lab):
    completed = lab.launch(r"""
        - shell: |
            echo E2C_RESULT first=1; seq 100000
            printf 'E2C_RES'; sleep 0.05; printf 'ULT split=2.5 also="a b"\r\n'
            printf '50%%\rE2C_RESULT unended=3'
          register: long
        - debug: {msg: "{{ long.stdout_lines[0] }}"}
        - debug: {msg: "E2C_RESULT computed={{ 6 * 7 }}"}
        - shell: echo E2C_RESULT item={{ item }} >&2
          loop: [1, 2]
        - shell: echo >> /tmp/tries; echo E2C_RESULT try=$(wc -l < /tmp/tries)
          register: tried
          until: "'try=3' in tried.stdout"
          delay: 0
        - shell: echo E2C_RESULT hidden=1
          no_log: true
        - {shell: echo E2C_RESULT hidden=2, no_log: true, async: 30, poll: 0}
        - shell: echo E2C_RESULT unasked=1; echo 7 ms
          results: '(?P<ms>\d+) ms'
          async: 30
          poll: 0
        - {shell: echo E2C_RESULT awaited=1, async: 30, poll: 0, register: job}
        - async_status: {jid: "{{ job.ansible_job_id }}"}
          register: state
          until: state.finished
          retries: 300
          delay: 0.05
        - async_status: {jid: "{{ job.ansible_job_id }}", mode: cleanup}
    """, flags=["--wait"])
    assert read_columns(lab) == [
        ("first", "1"), ("split", "2.5"), ("also", "a b"), ("unended", "3"), ("computed", "42"),
        ("item", "1"), ("item", "2"), ("try", "3"), ("unasked", "1"), ("ms", "7"), ("awaited", "1")]
    assert "warning" not in completed.stderr


def test_expressions_text_and_malformed_lines(lab):
    (lab.artifacts / "out").write_text(
        "E2C_RESULT a=-1.5e-3 b==SUM(A1) c=@x d=007 e=nan f='x,\"y\"' g=-x\n"
        "E2C_RESULT good=1 bad\nE2C_RESULT empty= b=2\nE2C_RESULT x=1 x=2\nE2C_RESULT q='\n"
        "progress E2C_RESULT late=1\nE2C_RESULT long=" + "9" * 70000 + "\n")
    completed = lab.launch(r"""
        - {name: '=Print', command: "cat {{ working_dir }}/out"}
        - shell: printf 'size 1 took 2.5 ms\nnothing\nsize 2 took 4 ms\n'
          results: 'size (?P<size>\d+) took (?P<ms>\S+) ms'
        - {name: Silent, shell: echo no, results: '(?P<n>\d+)'}
    """, flags=["--allow", "results_incomplete"])
    assert read_columns(lab, "sample", "name", "value") == [
        ("1", "a", "-1.5e-3"), ("1", "b", "'=SUM(A1)"), ("1", "c", "'@x"), ("1", "d", "007"),
        ("1", "e", "nan"), ("1", "f", 'x,"y"'), ("1", "g", "'-x"),
        ("2", "empty", ""), ("2", "b", "2"),
        ("1", "size", "1"), ("1", "ms", "2.5"), ("2", "size", "2"), ("2", "ms", "4")]
    assert read_table(lab.result)[0]["task"] == "'=Print"
    assert "5 lines of '=Print' gave no result; each word must be name=value" in completed.stderr
    assert "no line of 'Silent' matches its 'results' [results_incomplete, allowed]" \
        in completed.stderr
    for invalid, output in [(r"\d+", "no named group"), ("(?P<a>", "'results'")]:
        assert output in lab.launch([{"shell": "true", "results": invalid}], status=2).stderr


def test_failed_tasks_are_marked_and_left_out_of_means(lab):
    completed = lab.launch("""
        - {shell: echo E2C_RESULT x=1; exit 124, ignore_errors: true}
        - block: [shell: echo E2C_RESULT x=100; false]
          rescue: [shell: echo E2C_RESULT x=3]
    """, flags=["--json"])
    assert read_columns(lab, "status",
                        "value") == [("ignored", "1"), ("failed", "100"), ("ok", "3")]
    assert json.loads(completed.stdout)["results"]["x"]["mean"] == 2

    completed = lab.launch([{"shell": "echo E2C_RESULT x=1"}, {"shell": "false"}], flags=["--json"],
                           status=1)
    outcome = json.loads(completed.stdout)
    assert (outcome["status"], outcome["results"]) == ("failed", {})
    assert "launch failed" in outcome["errors"][0]


def test_a_fetched_results_csv_is_left_alone(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud.*
          launch: [shell: echo mine > /tmp/results.csv; echo E2C_RESULT x=1]
          finalize:
          - fetch: {src: /tmp/results.csv, dest: "{{ working_dir }}/", flat: true}
    """)
    assert json.loads(lab.deploy("--json").stdout)["results"]["x"]["mean"] == 1
    assert (lab.result / "results.csv").read_text() == "mine\n"
    assert read_table(lab.result, "e2c-results.csv")[0]["value"] == "1"


def test_resume_keeps_settings_and_each_row_once(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud.*
          launch:
          - shell: echo E2C_RESULT before={{ n }}
          - shell: |
              echo E2C_RESULT item={{ item }}; touch /tmp/at{{ item }}
              while [ {{ item }} = 2 -a ! -e /tmp/go ]; do sleep 0.02; done
            loop: [1, 2, 3]
          - shell: echo E2C_RESULT after={{ n }}
    """)
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--keep", "--set", "n=5")
    wait_until(lambda: any("item=2" in path.read_text()
                           for path in lab.scenario.glob("*/tasks/002*/*.stdout")), "the 2nd item")
    process.kill()
    process.communicate()
    lab.run("exec", lab.scenario, "all", "--", "touch", "/tmp/go")
    lab.run("resume", lab.scenario)
    assert read_columns(lab) == [("before", "5"), ("item", "1"), ("item", "2"), ("item", "3"),
                                 ("after", "5")]


def test_step_commands_keep_settings_and_replace_rows(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud.*
          prepare: [shell: "echo E2C_RESULT prepared={{ n }}"]
          launch:
          - shell: echo E2C_RESULT n={{ n }}
          - {shell: "echo E2C_RESULT job={{ n }}", async: 30, poll: 0, run_once: true}
    """)
    lab.run("layers-services", lab.scenario, lab.artifacts, "--set", "n=1",
            "--set", "layers.cloud.Default.quantity=2")
    lab.run("workflow", lab.scenario, "prepare")
    lab.run("workflow", lab.scenario, "launch")
    lab.run("workflow", lab.scenario, "launch", "--set", "typo=2", status=2)
    lab.run("workflow", lab.scenario, "launch", "--set", "n=2")
    lab.run("finalize", lab.scenario, "--wait")
    lab.run("finalize", lab.scenario)
    assert read_columns(lab) == [("prepared", "1")] * 2 + [("n", "2")] * 2 + [("job", "2")]


def test_a_set_variable_wins_and_is_data(lab):
    (lab.artifacts / "conf.j2").write_text("{{ only_in_a_file }}")
    provided = ["n=2", "text={{ 1 + 1 }} #no", "items=[1, '{{ n }}']", 'version="1.10"',
                "rate=1e-05", "flag=False", "only_in_a_file=x"]
    lab.launch("""
        - set_fact: {n: 100}
        - template: {src: conf.j2, dest: /tmp/conf}
        - debug: {msg: "{{ [n + 1, text, items, version, rate * 2] }}"}
          vars: {n: 50}
          when: not flag
    """, flags=[word for each in provided for word in ("--set", each)])
    assert lab.get_debug_output() == [[3, "{{ 1 + 1 }} #no", [1, "{{ n }}"], "1.10", 2e-05]]


@pytest.fixture
def linked(lab):
    lab.write("""
        environment: {local: {}}
        layers:
        - name: cloud
          services: &shared [{name: Default}]
        - {name: edge, services: *shared}
        - {name: fog, services: [{name: Default}, {name: Default, servers: [here]}]}
    """, {"networks": [{"src": "edge", "dst": "cloud", "delay": "1ms", "rate": "1gbit"},
                       {"src": "cloud.*", "dst": "edge.*", "delay": "2ms"}]},
        [{"hosts": "cloud", "vars": {"idle": 1}, "launch": [{"shell": "echo count={{ size }}"}]}])
    return lab


def test_paths_reach_services_and_links(linked):
    plan = linked.plan(
        "--set", "layers.cloud.default.quantity=2", "--set", "networks.*.loss=1%",
        "--set", "networks.edge.cloud.delay=7ms", "--set", "networks.1.rate=null",
        "--set", "networks.[cloud.*].[edge.*].delay=9ms", "--set", "layers.fog.services.2=null",
        "--set", "environment.*.reservation?=null")
    assert [node["layer"] for node in plan["nodes"]] == ["cloud", "cloud", "edge", "fog"]
    assert {(link["src"], link["delay_us"], link["rate_bps"], link["loss_percent"])
            for link in plan["links"]} == {("node2", 7000, 0, 1), ("node0", 9000, 0, 1),
                                           ("node1", 9000, 0, 1)}


@pytest.mark.parametrize("setting, output", [
    ("sise=1", "did you mean 'size'"),
    ("count=1", "nothing in the workflow uses the variable 'count'"),
    ("idle=1", "nothing in the workflow uses"),
    ("working_dir=/", "e2c itself defines"),
    ("size", "NAME=VALUE"),
    ("size=[1", "is not valid YAML"),
    ("netwrks.1.delay=1ms", "did you mean 'networks'"),
    ("networks.3.delay=1ms", "1 or [edge].[cloud]"),
    ("networks.1.dealy=1ms", "unknown key 'dealy'"),
    ("networks.1.delay=5", "--set networks.1.delay: error"),
    ("networks.2.rate=null", "has no 'rate'"),
    ("layers.fog.Default.quantity=2", "several items have that name"),
    ("layers.fog.2.quantity=2", "'quantity' is ignored"),
    ("layers.edge.1.colour=red", "reads a key 'colour'"),
    ("environment.cpus=2", "environment.local.cpus"),
    ("workflow.1.vars.other=2", "nothing in the workflow uses"),
    ("workflow_env.a.b=1", "has no workflow_env.yaml"),
])
def test_a_setting_without_effect_is_rejected(linked, setting, output):
    assert output in linked.deploy("--set", setting, status=2).stderr
    assert not linked.results


def test_the_documented_optimiser_finds_the_minimum(lab):
    task = {"shell": "echo E2C_RESULT seconds={{ (batch - 3) ** 2 }}"}
    lab.write(create_layers(cloud=1), workflow=[{"hosts": "cloud", "launch": [task]}])
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)[1]
    (lab.home / "e2c").symlink_to(lab.program)
    completed = subprocess.run([sys.executable, "-c", script], cwd=lab.directory,
                               capture_output=True,
                               text=True, env={**lab.env, "PATH": f"{lab.home}:{lab.env['PATH']}"})
    assert completed.stdout == "best batch: 3\n", completed.stderr
    assert not (lab.scenario / ".e2c/state.json").exists()


def test_colours_and_commas_do_not_turn_numbers_into_text(lab):
    (lab.artifacts / "out").write_text("\033[1;32mE2C_RESULT a=1\033[0m\nE2C_RESULT b=2, c=3\n")
    completed = lab.launch([{"command": "cat {{ working_dir }}/out"}], status=1)
    assert read_columns(lab, "name", "value") == [("a", "1")]
    assert "only spaces may separate the values" in completed.stderr


def test_settings_are_recorded_as_they_were_spelt(lab):
    """Recorded as a number, the release 1.10 would be reproduced as 1.1."""
    words = ["release=1.10", 'quoted="1.10"', "sizes=[1, 2]", "fast=true", "plain=a b"]
    lab.launch([{"debug": {"msg": "{{ [release, quoted, sizes, fast, plain] }}"}}],
               flags=[part for word in words for part in ("--set", word)])
    assert json.loads((lab.result / "provenance.json").read_text())["options"]["set"] == words


def test_values_are_rendered_and_recorded_as_typed(lab):
    typed = ["3.10", "010", "1e3", "0x10", "1_000", "12:30", "no", "on", "+5", ".5", "9" * 20]
    words = [f"v{index}={text}" for index, text in enumerate(typed)]
    structures = ["json_list=[3.10, 1e3]", "yaml_list=[no, 010, 0x10]"]
    pairs = " ".join("v%d={{ v%d }}" % (index, index) for index in range(len(typed)))
    completed = lab.launch([
        {"shell": f"echo E2C_RESULT {pairs}"},
        {"debug": {"msg": "{{ (json_list + yaml_list) | join(' ') }} {{ v0 * 2 }} {{ v2 | int }} "
                          "{{ v0 == '3.10' }} {{ 'python' ~ v0 }} {{ v0 | string }}"}},
    ], flags=["--json", *(f"--set={word}" for word in words + structures)])
    assert [value for _, value in read_columns(lab)] == typed
    assert lab.get_debug_output() == ["3.10 1e3 no 010 0x10 6.2 1000 True python3.10 3.10"]
    assert json.loads(completed.stdout)["results"]["v2"]["mean"] == 1000
    provenance = json.loads((lab.result / "provenance.json").read_text())
    assert provenance["options"]["set"] == words + structures


def test_spellings_survive_step_commands(lab):
    lab.write(create_layers(cloud=1), workflow=[
        {"hosts": "all", "launch": [{"shell": "echo E2C_RESULT version={{ version }}"}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts, "--set", "version=3.10")
    lab.run("workflow", lab.scenario, "launch")
    lab.run("finalize", lab.scenario)
    assert read_columns(lab) == [("version", "3.10")]


@pytest.mark.parametrize("line, message", [
    ("E2C_RESULT x=900 ms", "each word must be name=value"),
    ("E2C_INCOMPLETE 3 calls are missing", "3 calls are missing"),
])
def test_an_unrecorded_line_invalidates_the_run(lab, line, message):
    completed = lab.launch([{"shell": f"echo E2C_RESULT x=1; echo {line}"}], flags=["--json"],
                           status=1)
    outcome = json.loads(completed.stdout)
    (violation,) = outcome["runs"][0]["violations"]
    assert violation["check"] == "results_incomplete" and message in violation["message"]
    assert outcome["results"] == {}
    assert "This invalid run gave 1 value" in (lab.result / "report.html").read_text()


def test_an_infinite_sample_leaves_no_mean(lab):
    completed = lab.launch([{"shell": "echo E2C_RESULT x=1 y=1; echo E2C_RESULT x=inf y=3"}],
                           flags=["--json"])
    results = json.loads(completed.stdout)["results"]
    assert "mean" not in results["x"] and results["x"]["incomplete_runs"] == 1
    assert results["y"]["mean"] == 2


def test_masking_does_not_alter_results(lab):
    lab.launch([{"shell": "echo E2C_RESULT benchmark_seconds=12.5 stop_reason=end_of_turn",
                 "vars": {"db_password": "benchmark", "stop_token": "end_of_turn"}}])
    assert read_columns(lab) == [("benchmark_seconds", "12.5"), ("stop_reason", "end_of_turn")]


def test_a_plugin_gets_a_version_as_typed(lab):
    (lab.scenario / "Store.lua").write_text("""
        return { params = { version = { default = 1 } }, deploy = function(service)
          service:run(service.hosts, "echo " .. service.params.version .. " > /tmp/version")
        end }""")
    lab.write({"layers": [{"name": "cloud", "services": [{"name": "Store"}]}]}, workflow=[
        {"hosts": "all", "launch": [{"shell": "echo E2C_RESULT version=$(cat /tmp/version)"}]}])
    lab.deploy("--set", "layers.cloud.Store.version=3.10")
    assert read_columns(lab) == [("version", "3.10")]
