"""Violations, `allow`, and the check job_failed."""
import json

import pytest

from harness import create_layers

STORE_PLUGIN = """
return { deploy = function(service)
  service:spawn(service.hosts, "echo $$ > /tmp/store.pid; exec sleep 1000", { name = "store" })
  service:run(service.hosts, "until test -s /tmp/store.pid; do sleep 0.02; done")
end }
"""
KILL_STORE = "p=$(cat /tmp/store.pid); kill -{} $p; while kill -0 $p; do sleep 0.02; done; sleep .2"


def make_job(command, limit_s=60):
    return {"name": "probe", "shell": command, "async": limit_s, "poll": 0}


def write_scenario(lab, allow=None, node_count=1, **phases):
    phases.setdefault("finalize", [{"debug": {"msg": "finalized"}}])
    lab.write({**create_layers(edge=node_count), **({"allow": allow} if allow else {})},
              workflow=[{"hosts": "all", **phases}])


def write_store_scenario(lab, **phases):
    write_scenario(lab, **phases)
    lab.write({"layers": [{"name": "db", "services": [{"name": "Store"}]}]})
    (lab.scenario / "Store.lua").write_text(STORE_PLUGIN)


def read_run(lab):
    return json.loads((lab.result / "run.json").read_text())


def get_verdict(lab):
    run = read_run(lab)
    return run["status"], [(each["check"], each["allowed"]) for each in run["violations"]]


def test_a_failed_job_fails_the_run_everywhere_that_it_is_shown(lab):
    write_scenario(lab, node_count=3, launch=[
        {"shell": "echo E2C_RESULT score=1"}, make_job("echo no input >&2; exit 7")])
    completed = lab.deploy("--json", "--wait", status=1)
    [violation] = json.loads(completed.stdout)["runs"][0]["violations"]
    assert read_run(lab)["violations"] == [violation]
    assert get_verdict(lab) == ("failed", [("job_failed", False)])
    message = violation["message"]
    assert message.startswith("node[0-2]: the async job 'probe' (workflow.yaml:")
    assert "exit code 7" in message and message.endswith("no input")
    assert lab.get_debug_output() == ["finalized"]
    assert completed.stderr.count(message) == 1 and "--allow job_failed" in completed.stderr
    assert message in lab.run("logs", lab.scenario).stdout
    assert f"violated job_failed: {message}" in lab.run("status", lab.scenario).stdout
    assert "Violation of job_failed: node[0-2]" in (lab.result / "report.html").read_text()
    assert [row["status"] for row in json.loads(completed.stdout)["rows"]] == ["failed"] * 3
    assert (lab.result / "results.csv").read_text().count(",failed,score,1") == 3


@pytest.mark.parametrize("allow, flags, is_allowed", [
    (["job_failed"], [], True),
    (["job_failed"], ["--strict"], False),
    (None, ["--strict", "--allow", "event_missed,job_failed"], True),
    (["link_mismatch"], ["--allow", "event_missed"], False),
])
def test_an_allowed_violation_is_recorded_and_shown(lab, allow, flags, is_allowed):
    write_scenario(lab, allow, launch=[make_job("exit 7")])
    completed = lab.deploy("--wait", *flags, status=0 if is_allowed else 1)
    assert get_verdict(lab) == ("ok" if is_allowed else "failed", [("job_failed", is_allowed)])
    assert ("with allowed violations (job_failed)" in completed.stderr) == is_allowed
    assert ("Allowed violation of" in (lab.result / "report.html").read_text()) == is_allowed


def test_errors_are_rejected_before_nodes_are_made(lab):
    write_scenario(lab, ["job_faild"], launch=[{"debug": {"msg": "{{ env_size | default(1) }}"}}])
    assert "did you mean 'job_failed'?" in lab.run("plan", lab.scenario, status=2).stderr
    lab.write(create_layers(edge=1))
    assert "the checks are link_mismatch, " in lab.deploy("--allow", "all", status=2).stderr
    assert "needs a workflow_env" in lab.deploy("--app_conf", "small", status=2).stderr
    lab.write(workflow_env={"small": {"size": 2}})
    assert "did you mean 'small'?" in lab.deploy("--app_conf", "smal", status=2).stderr
    lab.write(networks={"networks": []})
    assert "rename it to network.yaml" in lab.deploy("--app_conf", "small", status=2).stderr
    assert lab.results == []


def test_which_endings_are_failures(lab):
    endings = ["kill -TERM $$", "kill -INT $$", "exit 143", "exit 130", "true", "kill -KILL $$"]
    write_scenario(lab, launch=[
        *({**make_job(command), "name": command} for command in endings),
        {**make_job("trap 'exit 0' TERM; sleep 60 & wait", limit_s=1), "name": "overdue"},
        {**make_job("exit 3"), "name": "seen", "register": "job"},
        {"async_status": {"jid": "{{ job.ansible_job_id }}"}, "register": "status",
         "until": "status.finished", "retries": 500, "delay": 0.02, "ignore_errors": True},
        {"name": "overlapping", "wait_for": {"path": "/tmp/none", "timeout": 1},
         "async": 60, "poll": 0}])
    lab.deploy("--wait", status=1)
    names = [each["message"].split("'")[1] for each in read_run(lab)["violations"]]
    assert sorted(names) == ["kill -KILL $$", "overdue", "overlapping"]


def test_a_job_that_failed_in_prepare_stops_launch_but_not_finalize(lab):
    write_scenario(lab, prepare=[make_job("touch /tmp/ended; exit 1"),
                                 {"wait_for": {"path": "/tmp/ended"}}, {"command": "sleep 0.5"}],
                   launch=[{"debug": {"msg": "launched"}}])
    assert "launch was not started" in lab.deploy(status=1).stderr
    assert lab.get_debug_output() == ["finalized"]
    assert get_verdict(lab) == ("failed", [("job_failed", False)])


def test_a_violation_stops_the_remaining_configurations_and_repeats(lab):
    write_scenario(lab, launch=[make_job("test {{ app_conf }} != b")],
                   finalize=[{"debug": {"var": "app_conf"}}])
    lab.write(workflow_env={"a": {}, "b": {}, "c": {}})
    completed = lab.deploy("--app_conf", "a,b,c", "--repeat", "1", "--wait", status=1)
    assert "configurations not run: c" in completed.stderr
    assert len(lab.results) == 1
    assert [step["app_conf"] for step in read_run(lab)["steps"]
            if step["step"] == "finalize"] == ["a", "b"]


@pytest.mark.parametrize("signal_name, checks", [("KILL", [("job_failed", False)]), ("TERM", [])])
def test_a_plugin_process_is_reviewed_like_a_job(lab, signal_name, checks):
    write_store_scenario(lab, launch=[{"shell": KILL_STORE.format(signal_name)}])
    completed = lab.deploy(status=1 if checks else 0)
    assert get_verdict(lab)[1] == checks
    assert ("the process 'store' of the service db.store" in completed.stderr) == bool(checks)


def test_jobs_of_an_earlier_repeat_do_not_count(lab):
    write_scenario(lab, prepare=[make_job("exec flock -n /tmp/lock sleep 1001"),
                                 make_job("echo $$ > /tmp/store.pid; exec sleep 1002")],
                   launch=[{"wait_for": {"path": "/tmp/store.pid"}}],
                   finalize=[{"shell": KILL_STORE.format("KILL") + "; rm /tmp/store.pid"}])
    lab.deploy("--repeat", "1")
    assert len(lab.results) == 2 and get_verdict(lab) == ("ok", [])


def test_only_a_new_launch_or_allow_lifts_a_violation_across_step_commands(lab):
    def run_step(*words, status):
        lab.run(words[0], lab.scenario, *words[1:], status=status)
        return get_verdict(lab)

    failed = ("failed", [("job_failed", False)])
    write_scenario(lab, launch=[make_job("exit {{ code }}")])
    lab.run("layers-services", lab.scenario, lab.artifacts, "--set", "code=1")
    assert run_step("workflow", "launch", "--wait", status=1) == failed
    assert run_step("finalize", status=1) == failed
    assert run_step("network", status=1) == failed
    assert run_step("workflow", "launch", "--wait", "--set", "code=0", status=0) == ("ok", [])
    allowed = ("ok", [("job_failed", True)])
    assert run_step("workflow", "launch", "--wait", "--set", "code=1", "--allow", "job_failed",
                    status=0) == allowed
    assert run_step("finalize", status=0) == allowed


def test_reproduce_restores_the_allowed_checks_and_accepts_more(lab):
    def reproduce(directory, *flags, status):
        lab.run("reproduce", "paper.tar.gz", "-o", directory, *flags, status=status)
        [path] = (lab.directory / directory).glob("scenario/*/run.json")
        return {each["check"]: each["allowed"]
                for each in json.loads(path.read_text())["violations"]}

    write_scenario(lab, launch=[make_job("exit {{ code }}"),
                                {"shell": "echo E2C_RESULT y=1; echo E2C_INCOMPLETE no disk"}])
    lab.deploy("--wait", "--set", "code=0", "--allow", "results_incomplete")
    lab.run("archive", lab.result, "-o", "paper.tar.gz")
    assert reproduce("same", status=0) == {"results_incomplete": True}
    lab.deploy("--wait", "--set", "code=1", "--allow", "results_incomplete", status=1)
    (lab.directory / "paper.tar.gz").unlink()
    lab.run("archive", lab.result, "-o", "paper.tar.gz")
    assert reproduce("failed", status=1) == {"results_incomplete": True, "job_failed": False}
    assert reproduce("allowed", "--allow", "job_failed", status=1) == {
        "results_incomplete": True, "job_failed": True}


def test_similar_diagnostics_are_folded(lab):
    write_scenario(lab, launch=[{"debug": {"mgs": index}} for index in range(50)])
    stderr = lab.run("plan", lab.scenario, status=2).stderr
    assert stderr.count("'mgs'") == 1 and "49 more like this, on lines 6, 8, " in stderr

    write_store_scenario(lab, launch=[{"command": "true"}])
    (lab.scenario / "Store.lua").write_text("""
        return { deploy = function(service) for index = 1, 50 do
          service:warn("shard " .. index .. " is slow")
          service:report_incomplete("shard " .. index .. " is missing")
        end end }""")
    outputs = [lab.deploy("--allow", "results_incomplete").stderr,
               lab.run("logs", lab.scenario).stdout, (lab.result / "report.html").read_text()]
    for output in outputs:
        assert output.count("is slow") == 4 and "47 more like this" in output
        assert output.count("is missing") <= 4
    assert [each.get("similar") for each in read_run(lab)["violations"]] == [None, None, 47]
