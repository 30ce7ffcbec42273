"""No saved file is lost to a later one, and no task replaces e2c's own records."""
import json

import pytest

from harness import create_layers

FLAT = {"dest": "{{ working_dir }}/", "flat": True}


def deploy_tasks(lab, launch, finalize=(), node_count=1, flags=(), **options):
    lab.write(create_layers(cloud=node_count),
              workflow=[{"hosts": "cloud", "launch": launch, "finalize": list(finalize)}])
    return lab.deploy(*flags, **options)


def read_tree(directory):
    return {str(path.relative_to(directory)): path.read_text()
            for path in directory.rglob("*") if path.is_file()}


def create_pull_task(source, destination="{{ working_dir }}/", **arguments):
    return {"synchronize": {"mode": "pull", "src": source, "dest": destination, **arguments}}


def test_a_flat_fetch_keeps_the_file_of_every_node_and_item(lab):
    stderr = deploy_tasks(
        lab, [{"shell": "mkdir /tmp/{{ item }}; echo {{ item }} $(hostname) >/tmp/{{ item }}/t",
               "loop": ["a", "b"]}],
        [{"fetch": {"src": "/tmp/{{ item }}/t", **FLAT}, "loop": ["a", "b"], "throttle": 1}],
        node_count=2).stderr
    assert (lab.result / "t").read_text() == "b node1\n"
    assert read_tree(lab.result / "replaced") == {
        "node0/1/t": "a node0\n", "node0/2/t": "b node0\n", "node1/1/t": "a node1\n"}
    assert stderr.count("warning") == 1 and "t -> replaced/node0/2/t" in stderr


@pytest.mark.parametrize("delete", [False, True])
def test_a_pull_keeps_files_of_equal_size_and_time(lab, delete):
    deploy_tasks(lab, [{"shell": "mkdir -p /tmp/o/d; cd /tmp/o; hostname >d/t; echo same >same; "
                        "hostname >$(hostname); touch -d @1 d/t"}],
                 [{**create_pull_task("/tmp/o/", "{{ working_dir }}/o", delete=delete),
                   "throttle": 1}], node_count=2)
    assert (lab.result / "o/d/t").read_text() == "node1\n"
    assert read_tree(lab.result / "replaced") == {
        "node0/1/o/d/t": "node0\n", **({"node0/1/o/node0": "node0\n"} if delete else {})}


def test_a_copy_to_the_controller_keeps_the_content_of_every_node(lab):
    deploy_tasks(lab, [], [{"copy": {"content": "{{ inventory_hostname }}",
                                     "dest": "{{ working_dir }}/t"},
                            "delegate_to": "localhost"}], node_count=3)
    contents = [(lab.result / "t").read_text(), *read_tree(lab.result / "replaced").values()]
    assert sorted(contents) == ["node0", "node1", "node2"]


def test_equal_files_and_a_growing_log_are_not_copied(lab):
    (lab.artifacts / "log").write_text("from before the run")
    fetch_log = {"fetch": {"src": "/tmp/log", **FLAT}}
    stderr = deploy_tasks(lab, [{"shell": "echo 1 >/tmp/log"}, fetch_log,
                                {"shell": "echo 2 >>/tmp/log"}, fetch_log, fetch_log]).stderr
    assert (lab.artifacts / "log").read_text() == "1\n2\n"
    assert not (lab.result / "replaced").exists() and "replaced" not in stderr


def test_configurations_and_repeats_keep_what_launch_fetched(lab):
    lab.write(workflow_env={"small": {"size": 1}, "large": {"size": 2}})
    deploy_tasks(lab, [{"shell": "echo {{ env_size }}/{{ current_repeat }} >/tmp/t"},
                 {"fetch": {"src": "/tmp/t", **FLAT}}],
                 flags=["--app_conf", "small,large", "--repeat", "1"])
    assert [read_tree(result / "replaced") for result in lab.results] == [
        {"node0/1/t": "1/1\n"}, {"node0/1/t": "2/1\n", "node0/2/t": "1/2\n"}]
    assert (lab.artifacts / "t").read_text() == "2/2\n"


def test_a_later_step_command_keeps_what_an_earlier_one_fetched(lab):
    lab.write(create_layers(cloud=1), workflow=[{"hosts": "cloud", "launch": [
        {"shell": "echo x >>/tmp/runs; wc -l </tmp/runs >/tmp/t"},
        {"fetch": {"src": "/tmp/t", **FLAT}}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    for _ in range(2):
        lab.run("workflow", lab.scenario, "launch")
    assert read_tree(lab.result / "replaced") == {"node0/1/t": "1\n"}


RECORDS = ("run.json", "events.jsonl", "provenance.json", "inputs/workflow.yaml", "tasks/t")


@pytest.mark.parametrize("tasks", [
    [{"fetch": {"src": "/tmp/o/{{ item }}", "dest": "{{ working_dir }}/x/../{{ item }}",
                "flat": True}, "loop": list(RECORDS)}], [create_pull_task("/tmp/o/", delete=True)],
    [{"copy": {"content": "mine\n", "dest": "{{ working_dir }}/{{ item }}"},
      "loop": list(RECORDS[:3]), "delegate_to": "localhost"}, create_pull_task("/tmp/o/inputs"),
     create_pull_task("/tmp/o/tasks/t", "{{ working_dir }}/tasks/")],
], ids=["fetch", "pull", "copy"])
def test_a_file_with_a_reserved_name_is_saved_beside_the_record(lab, tasks):
    stderr = deploy_tasks(lab, [{"shell": "mkdir -p /tmp/o/inputs /tmp/o/tasks; echo mine | "
                                 "tee /tmp/o/{{ item }}", "loop": list(RECORDS)}], tasks).stderr
    for name in RECORDS:
        assert (lab.result / f"fetched-{name}").read_text() == "mine\n"
    assert "run.json -> fetched-run.json" in stderr
    assert json.loads((lab.result / "run.json").read_text())["status"] == "ok"
    assert lab.read_events()[0]["event"] == "run_started"
    assert list(lab.result.glob("tasks/*/node0.*"))
    lab.run("archive", lab.result, "-o", "run.zip")


def test_a_deleting_pull_into_the_scenario_spares_state_and_earlier_runs(lab):
    deploy_tasks(lab, [{"shell": "echo 1 >/tmp/t"}], [{"fetch": {"src": "/tmp/t", **FLAT}}])
    previous = read_tree(lab.result)
    deploy_tasks(lab, [{"shell": "mkdir /tmp/o"}],
                 [create_pull_task("/tmp/o/", "{{ scenario_dir }}", delete=True,
                                   rsync_opts=["--exclude=/*.yaml"])], flags=["--keep"])
    assert read_tree(lab.results[0]) == previous and (lab.scenario / ".e2c/state.json").exists()
    assert (lab.result / "inputs/workflow.yaml").exists()


@pytest.mark.parametrize("task", [
    {"file": {"path": "{{ working_dir }}", "state": "absent"}},
    {"file": {"path": "{{ working_dir }}/inputs/", "state": "absent"}},
    {"lineinfile": {"path": "{{ working_dir }}/events.jsonl", "line": "x"}}])
def test_file_modules_on_the_controller_do_not_change_records(lab, task):
    stderr = deploy_tasks(lab, [], [{**task, "delegate_to": "localhost"}], status=1).stderr
    assert "holds e2c's own records" in stderr
    assert (lab.result / "inputs/workflow.yaml").exists() and lab.read_events("run_ended")


def test_a_command_that_overwrites_a_record_fails_the_run_and_keeps_its_file(lab):
    deploy_tasks(lab, [], [{"shell": "echo mine >{{ working_dir }}/run.json",
                            "delegate_to": "localhost"}],
                 status=1)
    assert (lab.result / "fetched-run.json").read_text() == "mine\n"
    violation, = json.loads((lab.result / "run.json").read_text())["violations"]
    assert violation["check"] == "results_incomplete" and "run.json" in violation["message"]


def test_a_plugin_cannot_replace_a_record_or_its_own_earlier_file(lab):
    (lab.scenario / "Saver.lua").write_text("""return { deploy = function(service)
        service:save("run.json", "mine")
        service:save("t", "first")
        service:save("t", "second")
    end }""")
    lab.write({"layers": [{"name": "a", "services": [{"name": "Saver"}]}]}, workflow=[])
    lab.deploy()
    assert (lab.result / "fetched-run.json").read_text() == "mine"
    assert read_tree(lab.result / "replaced") == {"localhost/1/t": "first"}


def test_report_replaces_only_a_report(lab):
    deploy_tasks(lab, [{"command": "true"}])
    for path in (lab.scenario / "workflow.yaml", lab.result / "run.json"):
        content = path.read_text()
        assert "will not overwrite" in lab.run("report", lab.result, "-o", path, status=2).stderr
        assert path.read_text() == content
    for _ in range(2):
        lab.run("report", lab.result, "-o", "page.html")


def test_output_in_the_artifacts_directory_outlasts_the_next_run_and_is_archived(lab):
    launch = [{"shell": "mkdir /tmp/o; echo {{ n }} | tee /tmp/t /tmp/hidden >/tmp/o/u"},
              {"fetch": {"src": "/tmp/t", **FLAT}}, create_pull_task("/tmp/o"),
              {"fetch": {"src": "/tmp/hidden", **FLAT}, "no_log": True}]
    deploy_tasks(lab, launch, flags=["--set", "n=1"])
    first_result = lab.result
    deploy_tasks(lab, launch, flags=["--set", "n=22"])
    assert (lab.artifacts / "t").read_text() == "22\n"
    archive, unpacked = lab.scenario.parent / "run.tar.gz", lab.scenario.parent / "unpacked"
    lab.run("archive", first_result, "-o", archive)
    lab.run("verify", archive, "--unpack", unpacked)
    [saved] = unpacked.rglob("saved-files")
    assert read_tree(saved) == {"artifacts/t": "1\n", "artifacts/o/u": "1\n"}


def test_a_directory_and_a_file_replace_each_other_in_saved_files(lab):
    steps = ["echo 1 >/tmp/o/x", "mkdir -p /tmp/o/x/y; echo 2 >/tmp/o/x/y/z", "echo 3 >/tmp/o/x"]
    deploy_tasks(lab, [task for step in steps
                 for task in ({"shell": f"rm -rf /tmp/o; mkdir /tmp/o; {step}"},
                              create_pull_task("/tmp/o", delete=True))])
    assert read_tree(lab.result / "saved-files") == {"artifacts/o/x": "3\n"}
    assert sorted(read_tree(lab.result / "replaced").values()) == ["1\n", "2\n"]


def test_editing_a_fetched_artifact_leaves_the_stored_result_unchanged(lab):
    deploy_tasks(lab, [{"shell": "echo 1 >/tmp/t"}, {"fetch": {"src": "/tmp/t", **FLAT}}])
    (lab.artifacts / "t").write_text("edited")
    assert read_tree(lab.result / "saved-files") == {"artifacts/t": "1\n"}
