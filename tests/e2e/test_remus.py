"""The Remus plugin where there is no RDMA, and the conversion of cl.sh's files."""
from pathlib import Path

import pytest
import yaml

from harness import requires_programs

REQUIRED = {"mn-port": 33330, "cn-threads": 4}
no_rdma_here = pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")),
                                  reason="this machine has an RDMA device")


def write_remus_scenario(lab, quantity=3, args=REQUIRED, before=(), **keys):
    service = {"name": "Remus", "quantity": quantity, **keys, "args": args}
    lab.write({"environment": {"local": {}},
               "layers": [{"name": "c", "services": [*before, service]}]},
              workflow="""
              - hosts: c.remus.*
                launch:
                - shell: echo {{ _self.node_id }} $(getent hosts node0) {{ _self.remus_args }}
              """)


def test_roles_overlap_and_each_node_gets_its_arguments_and_names(lab):
    write_remus_scenario(lab, memory_nodes=2, compute_nodes=2, require_rdma=False,
                         before=[{"name": "Default"}],
                         args={**REQUIRED, "label": "a;b", "verbose": True, "quiet": False})
    lab.deploy()
    listed = yaml.safe_load((lab.result / "layers_services-validate.yaml").read_text())["c"]
    ids = {name: str(addresses) for each in listed for name, addresses in each.items()}
    assert sorted(name for name in ids if "remus" in name) == [
        f"c.remus.2.{role}.{number}" for role in ("compute", "memory") for number in (1, 2)]
    assert ids["c.remus.2.memory.2"] == ids["c.remus.2.compute.1"]
    lines = sorted(event["stdout"].split() for event in lab.read_events("task_result"))
    assert len(lines) == 3
    for number, (node_id, address, _, *words) in enumerate(lines):
        assert node_id == str(number) and address in ids["c.remus.2.memory.1"]
        assert " ".join(words) == (
            f"--node-id {number} --first-mn-id 0 --last-mn-id 1 --first-cn-id 1 --last-cn-id 2 "
            "--cn-threads 4 --label a;b --mn-port 33330 --verbose")
    assert not (lab.result / "rdma-validate.yaml").exists()


@pytest.mark.parametrize("keys, args, key, output", [
    ({"memory_nodes": 4}, {}, "memory_nodes", "the quantity is 3"),
    ({"compute_nodes": 0}, {}, "compute_nodes", "at least 1"),
    ({}, {"mn-port": None}, "args", "requires 'mn-port'"),
    ({}, {"mn-port": 70000}, "mn-port", "from 1 to 65535"),
    ({}, {"qp-lanes": 0}, "qp-lanes", "from 1 to"),
    ({}, {"seg-size": "1G"}, "seg-size", "whole number"),
    ({}, {"first-mn-id": 1}, "first-mn-id", "always 0"),
    ({}, {"--seg-size": 20}, "--seg-size", "without its dashes"),
    ({}, {"offset": -1}, "offset", "cannot begin with '-'"),
    ({}, {"alloc-pol": "LOCAL"}, "alloc-pol", "one of RAND"),
    ({}, {"alloc-pol": "LOCAL-RR"}, "alloc-pol", "both roles"),
    ({}, {"qp-sched-pol": "ONE_TO_ONE"}, "qp-sched-pol", "qp-lanes is 2 and cn-threads is 4"),
])
def test_a_broken_rule_is_reported_at_its_line(lab, keys, args, key, output):
    merged = {name: value for name, value in {**REQUIRED, **args}.items() if value is not None}
    write_remus_scenario(lab, args=merged, **keys)
    lines = (lab.scenario / "layers_services.yaml").read_text().split("\n")
    (line,) = (at for at, text in enumerate(lines, 1) if text.strip().startswith(f"{key}:"))
    errors = lab.run("plan", lab.scenario, status=2).stderr
    assert f"layers_services.yaml:{line}:" in errors and output in errors


def test_a_flag_without_a_value_is_rejected(lab):
    write_remus_scenario(lab, args={**REQUIRED, "verbose": None})
    assert "'verbose' in 'args' has no value" in lab.run("plan", lab.scenario, status=2).stderr


def test_plan_warns_of_what_may_be_meant(lab):
    write_remus_scenario(lab, memory_nodes=1, compute_nodes=1,
                         args={**REQUIRED, "mn-port": 33280, "qp_lane": 1})
    lab.write(network={"networks": [{"src": "c", "dst": "c", "delay": "1ms"}]})
    warnings = lab.run("plan", lab.scenario).stderr
    for output in ("Did you mean 'qp-lanes'", "33280 is port 130", "neither role",
                   "shaping does not reach hardware RDMA"):
        assert output in warnings


@no_rdma_here
@requires_programs("prlimit")
def test_no_device_and_a_low_limit_both_stop_the_run_before_launch(lab):
    write_remus_scenario(lab)
    lab.prefix = ["prlimit", "--memlock=65536"]
    errors = lab.deploy(status=3).stderr
    assert "node[0-2]: there is no RDMA device" in errors
    assert "is 64 KiB, and the job locks 3072 KiB" in errors and "memlock unlimited" in errors
    assert not lab.read_events("task_started")
    report = yaml.safe_load((lab.result / "rdma-validate.yaml").read_text())
    assert report["nodes"]["node1"]["memlock_needed_bytes"] == 2 * 4 << 20


CONFIG = """
# The cluster
domain=apt.example.org
export user='me'
machines=(apt1 "apt2" # the first two
  apt3)
machines+=(apt4)
"""
EXPERIMENT = """
threads=4; exefile=build/rdma/hello
experiment_args="--seg-size 20 --first-mn-id 0 --last-mn-id 1 \\
  --first-cn-id 1 --last-cn-id 2 --mn-port 1 --cn-threads ${threads}"
experiment_args+=' --mn-port 33330 --check --name "a b"'
"""


def convert_cl_files(lab, config=CONFIG, experiment=EXPERIMENT, **options):
    (lab.directory / "cl.config").write_text(config)
    (lab.directory / "cl.experiment").write_text(experiment)
    return lab.run("init", "--from-cl", "cl.config", "cl.experiment", **options)


def test_cl_files_become_a_scenario_that_plans(lab):
    convert_cl_files(lab)
    written = yaml.safe_load((lab.scenario / "layers_services.yaml").read_text())
    assert written["environment"] == {"hosts": {
        "user": "me", "machines": [f"apt{number}.apt.example.org" for number in (1, 2, 3, 4)]}}
    assert written["layers"][0]["services"] == [{
        "name": "Remus", "quantity": 3, "memory_nodes": 2, "compute_nodes": 2,
        "args": {"seg-size": 20, "mn-port": 33330, "cn-threads": 4, "check": True, "name": "a b"}}]
    planned = lab.run("plan", lab.scenario, "--tasks")
    assert "~/hello --node-id 2 --first-mn-id 0" in planned.stdout and planned.stderr == ""
    assert "exists already" in convert_cl_files(lab, status=2).stderr


@pytest.mark.parametrize("line, output", [
    ("user=$(touch ran)", "command substitution"),
    ('user="`touch ran`"', "command substitution"),
    ("touch ran", "a command"),
    ("user=me touch ran", "a command"),
    ("user=$USER", "$USER"),
    ("user=${user:-me}", "this use of $"),
    ("machines=(apt{1..4})", "unquoted '{'"),
    ("machines=(a", "never closed"),
    ("exefile='{{ x }}'", "only letters"),
    ("experiment_args+=' > log'", "would interpret"),
    ("experiment_args+=' --first-mn-id 1'", "must be 0"),
    ("experiment_args+=' --last-cn-id 4'", "4 machines"),
])
def test_what_only_a_shell_could_read_is_rejected(lab, line, output):
    errors = convert_cl_files(lab, experiment=EXPERIMENT + line, status=2).stderr
    assert "cl.experiment:6:" in errors and output in errors
    assert not (lab.directory / "ran").exists() and not list(lab.scenario.iterdir())
