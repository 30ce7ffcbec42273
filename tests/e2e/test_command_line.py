"""Options, variables, help and exit statuses."""
import json
import re
import subprocess

import pytest

from harness import ROOT, create_layers


def test_every_command_has_help_with_an_example_and_is_in_the_manual(lab):
    overview = lab.run("--help").stdout
    names = re.findall(r"^  ([a-z][a-z-]+) ", overview.split("Options:")[0], re.M)
    assert {"deploy", "status", "get-output-dir"} <= set(names)
    manual = (ROOT / "docs/commands.md").read_text()
    for name in names:
        text = lab.run(name, "--help").stdout
        assert text.startswith(f"Usage: e2c {name}") and "Example:\n" in text
        rows = "".join(re.findall(rf"^\| `{name}[ `].*", manual, re.M))
        assert rows, name
        pages = re.findall(r"\(([\w-]+\.md)", rows)
        linked = [(ROOT / "docs" / page).read_text() for page in pages]
        for flag in re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.M):
            assert any(flag in page for page in (manual, *linked)), f"{name} {flag}"


def test_version_and_no_command(lab):
    assert re.fullmatch(r"e2c \d+\.\d+\.\d+\n", lab.run("--version").stdout)
    completed = lab.run(status=2)
    assert "Usage: e2c" in completed.stderr and completed.stdout == ""
    assert lab.run("help", "deploy").stdout.startswith("Usage: e2c deploy")


@pytest.mark.parametrize("words, output", [
    ("deplyo", "did you mean 'deploy'?"),
    ("deploy a b --repaet 2", "did you mean --repeat?"),
    ("deploy a b -keep", "did you mean --keep?"),
    ("deploy a", "deploy needs ARTIFACTS"),
    ("deploy a b c", "does not expect 'c'"),
    ("deploy a b --repeat", "--repeat needs a value"),
    ("deploy a b --on --keep", "--on needs a value"),
    ("deploy a b --keep=no", "--keep takes no value"),
    ("deploy a b --repeat -1", "not '-1'"),
    ("deploy a b --duration 5min", "number of seconds"),
    ("deploy a b --duration nan", "number of seconds"),
    ("deploy a b --validate fast", "quick, full or none"),
    ("deploy a b --app_conf ../up", "cannot be called '../up'"),
    ("deploy a b --app_conf tasks", "cannot be called 'tasks'"),
    ("deploy a b --app-conf x,x", "names 'x' twice"),
    ("deploy a b --stub bin/x", "bare name or its absolute path"),
    ("workflow scenario lanch", "did you mean 'launch'?"),
    ("workflow scenario prepare --app_conf a", "takes no --app_conf"),
    ("workflow scenario launch", "has no live deployment"),
    ("network scenario --json", "--json goes with --show"),
    ("network scenario --show --strict", "--strict does not go with --show"),
    ("workflow scenario finalize --duration=5", "--duration does not go with finalize"),
    ("workflow scenario prepare --wait", "--wait does not go with prepare"),
    ("get-output-dir scenario", "has no result directory"),
    ("logs scenario", "has no result directory"),
    ("destroy nowhere", "cannot open the scenario directory"),
])
def test_bad_usage(lab, words, output):
    completed = lab.run(*words.split(), status=2)
    assert output in completed.stderr and completed.stdout == ""


def test_options_go_anywhere_in_either_spelling(lab):
    lab.write(create_layers(cloud=1),
              workflow=[{"hosts": "cloud.*", "launch": [{"shell": "true"}]}],
              workflow_env={"a": {"x": 1}})
    completed = lab.run("-ea", "--ansible_forks", "9", "deploy", lab.scenario, "--app-conf=a",
                        lab.artifacts, "--destroy_on_fail")
    assert (lab.result / "a").is_dir()
    assert "node0 ok" not in completed.stderr


def test_variables_and_the_settings_file_stand_in_for_arguments(lab):
    lab.write(create_layers(cloud=1),
              workflow=[{"hosts": "cloud.*", "launch": [{"shell": "true"}]}])
    (lab.directory / ".e2c_env").write_text(
        f"# mine\r\nexport E2C_SCENARIO_DIR='{lab.scenario}'\r\n"
        f"E2C_ARTIFACTS_DIR = {lab.artifacts} # here\nE2C_REPEAT=5\nE2C_KEEP=true\n")
    lab.env["E2C_REPEAT"] = "1"
    assert len(lab.run("deploy").stdout.splitlines()) == 2
    lab.run("workflow", "launch")
    assert json.loads(lab.run("status", "--json").stdout)["deployments"][0]["leases"]
    assert len(lab.run("deploy", "--repeat=0").stdout.splitlines()) == 1


def test_bad_variables_are_named(lab):
    lab.env["E2C_JSON"] = "maybe"
    assert "E2C_JSON must be true or false" in lab.run("status", status=2).stderr
    del lab.env["E2C_JSON"]
    (lab.directory / ".e2c_env").write_text("\nE2C_ON local\n")
    assert ".e2c_env:2:1: error: expected NAME=value" in lab.run("status", status=2).stderr
    (lab.directory / ".e2c_env").unlink()


def test_output_that_cannot_be_written_is_an_error(lab):
    with open("/dev/full", "w") as full:
        completed = subprocess.run(lab.command("--version"), env=lab.env, stdout=full,
                                   stderr=subprocess.PIPE, text=True)
    assert completed.returncode == 1 and "cannot write to standard output" in completed.stderr


def test_the_latest_result_is_found_by_number(lab):
    for name in ("20260101-120000", "20260101-120000-2", "20260101-120000-10", "20990101-notes"):
        (lab.scenario / name).mkdir()
    assert lab.run("get-output-dir", "scenario").stdout == f"{lab.scenario}/20260101-120000-10\n"
