"""The MPI plugin's `trace` and `replay`, and the scenario that predicts run times."""
import csv
import re
import shutil

import pytest

from harness import ROOT, requires_programs, requires_root
from sshlab import PROGRAMS, SshLab
from test_mpi import needs_mpi, create_service, with_sshd
from tracelab import MPI_ENVIRONMENT, MPIS, create_mpirun_command, get_program_path

SAMPLE = ROOT / "tests/samples/trace-1.e2ct"

needs_programs = pytest.mark.skipif(not all(get_program_path(mpi, "irregular").exists()
                                            for mpi in MPIS),
                                    reason="make traced-programs needs both MPIs' compilers")


def create_master_workflow(*commands):
    return [{"hosts": "c.*.master.*", "launch": [{"shell": command} for command in commands]}]


def read_results(lab, name):
    with (lab.result / "results.csv").open() as file:
        return [float(row["value"]) for row in csv.DictReader(file) if row["name"] == name]


def list_traces(lab):
    return sorted(lab.result.glob("services/*/*.e2ct"))


def expand_trace(lab, trace, rank):
    return lab.run("trace", "show", trace, "--rank", rank, "--flat").stdout


@with_sshd
@needs_mpi
def test_the_shipped_scenario_records_once_and_replays_at_three_delays(lab):
    """The benchmark measures accuracy. Here the predictions must only grow with the delay."""
    shutil.copytree(ROOT / "scenarios/trace", lab.scenario, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("20*", ".e2c"))
    shutil.copytree(ROOT / "artifacts/trace", lab.artifacts, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("build"))
    lab.deploy("--validate", "none", "--set", "iterations=5")
    assert [str(trace.relative_to(lab.result)) for trace in list_traces(lab)] == [
        "services/recording.mpi.1/trace-1.e2ct"]
    assert expand_trace(lab, list_traces(lab)[0], 1).count("MPI_Allreduce") == 11
    assert len(read_results(lab, "solver_s")) == 4
    for predicted, delay in zip(read_results(lab, "replay_s"), (0.001, 0.003, 0.01), strict=True):
        assert predicted > 15 * delay
    assert re.fullmatch(r"far: predicted [\d.]+ s, took [\d.]+ s", lab.get_debug_output("node6")[0])


@requires_root
@requires_programs(*PROGRAMS)
@needs_mpi
@needs_programs
def test_ssh_hosts_record_every_job_and_replay_with_what_the_plugin_sends(lab):
    """The step commands are separate programs, which must find the same directory on the nodes."""
    shutil.copy(get_program_path("openmpi", "irregular"), lab.artifacts)
    upload = {"copy": {"src": str(lab.artifacts / "irregular"), "dest": "/tmp/app", "mode": "0755"}}
    with SshLab(lab.directory, 2) as ssh:
        ssh.attach(lab)
        layers = create_service("MPI", quantity=2, ranks_per_node=2, program="/tmp/app", trace=True,
                                replay=True, replay_compute=0.5)
        lab.write({**layers, "environment": {"hosts": {"machines": ssh.names}}}, workflow=[
            {"hosts": "c.*", "prepare": [upload]},
            *create_master_workflow("{{ _self.launch }}",
                                    "{{ _self.replay }} {{ _self.traces }}/trace-1.e2ct")])
        lab.run("layers-services", lab.scenario, lab.artifacts)
        for step in ("prepare", "launch"):
            lab.run("workflow", lab.scenario, step)
        lab.run("finalize", lab.scenario, "--destroy")
        assert not [left for host in ssh.hosts for left in host.path("/tmp").glob("e2c-trace-*")]
    lab.prefix = []
    first, second = list_traces(lab)
    for rank in (0, 3):
        assert "peer=any" in expand_trace(lab, first, rank) == expand_trace(lab, second, rank)


@with_sshd
@needs_mpi
@needs_programs
def test_a_trace_from_mpich_nodes_is_a_workload_for_another_scenario(lab):
    shutil.copy(get_program_path("mpich", "wave"), lab.artifacts)
    lab.write(create_service("MPI", quantity=2, ranks_per_node=1,
                             program=str(lab.artifacts / "wave"), trace=True),
              workflow=create_master_workflow("{{ _self.launch }}"))
    lab.deploy()
    shutil.copy(list_traces(lab)[0], lab.artifacts / "wave.e2ct")

    lab.write(create_service("MPI", quantity=2, ranks_per_node=1, replay="wave.e2ct",
                             implementation="mpich", replay_compute="none"),
              network={"networks": [{"default_delay": "5ms"}]})
    lab.deploy("--validate", "none")
    assert read_results(lab, "replay_s")[0] > 20 * 0.005


@with_sshd
@needs_mpi
@needs_programs
def test_every_call_of_one_node_replays_on_two_that_share_no_files(lab):
    trace, bare = lab.artifacts / "all.e2ct", lab.env
    lab.env = {**bare, **MPI_ENVIRONMENT}
    lab.run("trace", "record", "-o", trace, "--",
            *create_mpirun_command("openmpi", 4, get_program_path("openmpi", "families"), "data"))
    lab.env = bare
    lab.write(create_service("MPI", quantity=2, ranks_per_node=2, replay=trace.name, trace=True),
              workflow=create_master_workflow("{{ _self.launch }}"))
    stderr = lab.deploy(status=1).stderr
    assert "all.e2ct lacks calls to MPI_Neighbor_allgather" in stderr
    assert "launch was not started" in stderr
    stderr = lab.deploy("-v", "--allow", "results_incomplete").stderr
    assert "the nodes do not share /tmp" in stderr
    assert "lacks 4 calls of MPI_Neighbor_allgather [results_incomplete, allowed]" in stderr
    assert expand_trace(lab, list_traces(lab)[0], 3) == expand_trace(lab, trace, 3)


@with_sshd
@needs_mpi
def test_a_job_that_leaves_no_trace_is_pointed_out(lab):
    lab.write(create_service("MPI", ranks_per_node=1, program="/bin/true", trace=True),
              workflow=create_master_workflow("{{ _self.launch }}"))
    assert "no trace was written" in lab.deploy(status=1).stderr


def test_plan_finds_a_trace_that_cannot_be_replayed(lab):
    (lab.artifacts / "four").write_bytes(SAMPLE.read_bytes())
    (lab.artifacts / "short").write_bytes(SAMPLE.read_bytes()[:-9])
    for keys, message in [
        ({"replay": "absent"}, "absent: No such file"),
        ({"replay": "short"}, "short: .*truncated"),
        ({"replay": "four", "quantity": 2, "ranks_per_node": 3},
         "recorded on 4 ranks, but this service has 6(?s:.*)set ranks_per_node to 2"),
    ]:
        lab.write(create_service("MPI", **keys), workflow="[]")
        output = lab.run("plan", lab.scenario, lab.artifacts, status=2).stderr
        assert re.search(rf"layers_services.yaml:\d+:.*{message}", output), output
    lab.run("plan", lab.scenario)  # without artifacts there is nothing to check
    lab.write(create_service("MPI", replay="four", ranks_per_node=3, launcher_args=["-n", 4]),
              workflow="[]")
    lab.run("plan", lab.scenario, lab.artifacts)


@with_sshd
def test_ranks_that_follow_the_cores_are_checked_before_prepare(lab):
    shutil.copy(SAMPLE, lab.artifacts / "four")
    lab.write(create_service("MPI", quantity=3, replay="four"),
              workflow=[{"hosts": "c.*", "prepare": [{"debug": {"msg": "reached"}}]}])
    assert "quantity times ranks_per_node must be 4" in lab.deploy(status=1).stderr
    assert not lab.get_debug_output()


@pytest.mark.parametrize("keys, message", [
    ({"replay": "a", "program": "b"}, "a trace runs in place of 'program'"),
    ({"replay": "../a"}, "within the artifacts directory"),
    ({"replay": 3}, "must be a file's name, or true"),
    ({"replay_compute": 2}, "'replay_compute' needs 'replay'"),
    ({"replay": True, "replay_compute": "half"}, "must be recorded, none, or a factor"),
])
def test_bad_keys_are_rejected_at_their_line(lab, keys, message):
    lab.write(create_service("MPI", **keys), workflow="[]")
    output = lab.run("plan", lab.scenario, status=2).stderr
    assert re.search(rf"layers_services.yaml:\d+:.*{re.escape(message)}", output), output
