"""Templates and lookups, through deploy. Real Ansible provides the expected values."""
import json
import shutil
import subprocess
from pathlib import Path

from harness import requires_programs

CASES = Path(__file__).with_name("templates")

# Prints each template's result as JSON, or "failed". JSON keeps strings apart from other types.
ORACLE = """
import json, sys
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar

def result(template):
    loader = DataLoader()
    loader.set_basedir(sys.argv[1])
    variables = loader.load(open(sys.argv[1] + "/vars.yaml").read())
    variables["ansible_search_path"] = [sys.argv[1]]
    try:
        return json.dumps([Templar(loader=loader, variables=variables).template(template)])
    except Exception:
        return "failed"

json.dump([result(template) for template in json.load(sys.stdin)], open(sys.argv[2], "w"))
"""

# These are refused when the scenario is read, before any task runs.
MALFORMED = ("{{ 010 }}", "{{ 1 +}}", "{{ (1 }}", "{{ 'a }}", "{% endif %}", "${#list[@]}",
             "{% for x in nums %}{% endif %}", "{{ lookup('nope', 1) }}")


@requires_programs("ansible")
def test_results_equal_ansibles(lab):
    shutil.copytree(CASES, lab.scenario, dirs_exist_ok=True)
    lines = (CASES / "cases.txt").read_text().splitlines()
    cases = [line.replace("⏎", "\n") for line in lines if line not in MALFORMED]
    answers = lab.directory / "answers.json"
    subprocess.run(["/usr/bin/python3", "-c", ORACLE, lab.scenario, answers], env=lab.env,
                   input=json.dumps(cases), text=True, capture_output=True, check=True)
    tasks = [{"include_vars": str(lab.scenario / "vars.yaml")}]
    for case in cases:
        steps = [{"set_fact": {"got": [case]}}, {"debug": {"msg": "={{ got | to_json }}"}}]
        tasks.append({"block": steps, "rescue": [{"debug": {"msg": "=failed"}}]})
    lab.launch(tasks)
    actual = [text[1:] for text in lab.get_debug_output()]
    assert dict(zip(cases, actual)) == dict(zip(cases, json.loads(answers.read_text())))
    assert len(actual) == len(cases)


def test_malformed_templates_are_all_rejected_before_anything_runs(lab):
    completed = lab.launch([{"debug": {"msg": case}} for case in MALFORMED[:-1]], status=2)
    assert completed.stderr.count("error: bad template") == len(MALFORMED) - 1
    assert not lab.results


def test_commands_run_on_the_controller_and_their_output_is_never_rendered(lab):
    (lab.scenario / "note.txt").write_text("{{ 1 + 1 }}\nsecond\n")
    lab.launch("""
        - set_fact: {note: "{{ lookup('pipe', 'cat ' ~ scenario_dir ~ '/note.txt') }}"}
        - debug: {msg: "<{{ note }}>"}
        - debug: {msg: "<{{ query('lines', 'cat ' ~ scenario_dir ~ '/note.txt') | last }}>"}
    """)
    assert lab.get_debug_output() == ["<{{ 1 + 1 }}\nsecond>", "<second>"]


def test_a_failed_command_shows_its_status_and_words(lab):
    completed = lab.launch("""- debug: {msg: "{{ lookup('pipe', 'echo no >&2; exit 3') }}"}""",
                           status=1)
    assert "exited with status 3 on the controller: no" in completed.stderr


def test_endless_recursion_fails_the_task_and_not_the_program(lab):
    (lab.scenario / "again.j2").write_text("{{ lookup('template', 'again.j2', errors='ignore') }}")
    (lab.scenario / "self.j2").write_text("{% include 'self.j2' %}")
    cases = ("{{ lookup('template', 'again.j2') }}", "{{ lookup('template', 'self.j2') }}",
             "{{ through }}", "{% macro f() %}{{ [1] | map('d', f()) }}{% endmacro %}{{ f() }}")
    variables = {"through": "{{ lookup('vars', 'through') }}"}
    lab.launch([{"block": [{"set_fact": {"got": case}, "vars": variables}],
                 "rescue": [{"debug": {"msg": "{{ ansible_failed_result.msg }}"}}]}
                for case in cases])
    assert ["recurses more than 1000 levels" in text
            for text in lab.get_debug_output()] == [True] * len(cases)
