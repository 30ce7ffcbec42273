"""The slurm provider, on real Slurm daemons, as a user without root."""
import csv
import hashlib
import os
import re

import pytest

import slurmlab
import sshlab
from harness import ROOT, create_layers, requires_programs, requires_root, wait_until
from test_mpi import LABEL, needs_mpi, copy_scenario

pytestmark = [requires_root, requires_programs(*sshlab.PROGRAMS, *slurmlab.PROGRAMS)]

WORKFLOW = """
- hosts: cloud.*
  launch:
    - copy: {src: "{{ working_dir }}/blob", dest: /tmp/blob}
    - shell: echo $(hostname) $(id -un) >/tmp/who
    - fetch: {src: /tmp/blob, dest: "{{ working_dir }}/back-{{ inventory_hostname }}", flat: true}
"""


@pytest.fixture
def cluster(lab):
    with slurmlab.SlurmLab(lab.directory) as created:
        created.enter(lab)
        (lab.artifacts / "blob").write_bytes(os.urandom(200_000))
        lab.write(create_layers({"slurm": {"walltime": "0:10"}}, cloud=2), workflow=WORKFLOW)
        yield created
        lab.run("destroy", lab.scenario, status=None)


def find_leftovers(cluster):
    return [path for node in cluster.nodes for path in node.path("/tmp").glob(".e2c-*")]


def test_a_job_is_requested_once_and_freed(lab, cluster):
    for variable in ("SQUEUE_PARTITION", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"):
        lab.env[variable] = "elsewhere"
    assert re.search(r"slurm +ok .*partitions main", lab.run("check-testbeds").stdout)
    assert "partitions main" in lab.run("doctor").stdout
    planned, = lab.plan()["requests"]
    assert cluster.jobs("all") == []
    spy = lab.home / "sbatch"
    spy.write_text('#!/bin/sh\necho "$@" >"$0.words"\nexec /usr/bin/sbatch "$@"\n')
    spy.chmod(0o755)
    lab.env["PATH"] = f"{lab.home}:{lab.env['PATH']}"
    lab.deploy()
    sent = (lab.home / "sbatch.words").read_text().split(" --wrap=")[0]
    assert re.sub(r"(?<=--job-name=e2c-)\w+", "ID", sent) == planned["target"]
    assert "operators" in lab.run("extend", lab.scenario, "5min", status=3).stderr
    for node in cluster.nodes:
        assert node.path("/tmp/who").read_text() == f"{node.name} bob\n"
        assert (lab.artifacts / f"back-{node.name}").read_bytes() == \
            (lab.artifacts / "blob").read_bytes()
    lab.deploy("--fresh")
    assert len(cluster.jobs("all")) == 1
    assert "RUNNING" in lab.run("status", lab.scenario).stdout
    lab.run("destroy", lab.scenario)
    assert cluster.jobs() == []
    wait_until(lambda: not find_leftovers(cluster), "the nodes' directories to go")


def test_an_operator_extends_the_job(lab, cluster):
    lab.prefix = cluster.login.prefix
    lab.deploy()
    lab.run("extend", lab.scenario, "5min")
    assert cluster.slurm("squeue -h -o %l") == "15:00\n"
    assert re.search(r"1[345] min", lab.run("status", lab.scenario).stdout)


def test_a_foreign_node_gets_the_cross_built_agent(lab, cluster):
    """The node only reports a foreign architecture, so a marked copy of the native agent is
    used."""
    native, foreign = cluster.nodes
    foreign.run("""printf '#!/bin/sh\necho aarch64' >/run/uname; chmod 755 /run/uname
                   mount --bind /run/uname /usr/bin/uname""")
    rejection = lab.deploy(status=3).stderr
    assert "n3: the machine runs Linux aarch64" in rejection and "make agent-aarch64" in rejection
    assert "without queueing" in rejection and len(cluster.jobs()) == 1

    agent = (ROOT / "build/e2c-agent").read_bytes()
    name = f"e2c-agent-aarch64-{hashlib.sha256(agent).hexdigest()[:16]}"
    (lab.directory / name).write_bytes(agent + b"foreign")
    lab.deploy()
    for node, image in ((native, agent), (foreign, agent + b"foreign")):
        assert [path.read_bytes() == image
                for path in node.path("/tmp").glob(".e2c-*/agent")] == [True]


@needs_mpi
@pytest.mark.parametrize("implementation", ["openmpi", "mpich"])
def test_srun_starts_an_mpi_job(lab, cluster, implementation):
    copy_scenario(lab, "mpi", implementation, quantity=2, ranks_per_node=2, spawner="pmi",
                  env={"LD_LIBRARY_PATH": "/tmp/mpi/lib", "LABEL": LABEL})
    (lab.scenario / "network.yaml").unlink()
    lab.deploy("--on", "slurm")
    rows = csv.DictReader((lab.result / "round-trips.csv").read_text().splitlines())
    assert [(row["rank"], row["node"], row["label"]) for row in rows] == [
        ("1", "n2", LABEL), ("2", "n3", LABEL), ("3", "n3", LABEL)]


def test_srun_keeps_to_the_services_nodes_and_ends_with_a_failed_rank(lab, cluster):
    rank = 'echo "$SLURMD_NODENAME" >>/tmp/ranks; [ $SLURM_PROCID = 0 ] && exec sleep 600; exit 7'
    job = {"name": "MPI", "spawner": "pmi", "implementation": "mpich", "ranks_per_node": 2,
           "program": "sh", "args": ["-c", rank]}
    lab.write({"environment": {"slurm": {}},
               "layers": [{"name": "c", "services": [{"name": "Default"}, job]}]},
              workflow=[{"hosts": "c.mpi.*", "launch": [{"shell": "{{ _self.launch }}"}]}])
    assert "Exited with exit code 7" in lab.deploy(status=1).stderr
    other, local = (node.path("/tmp/ranks") for node in cluster.nodes)
    assert not other.exists() and set(local.read_text().split()) == {"n3"}


def test_upcxx_hands_gasnet_an_srun_that_works(lab, cluster):
    """The launcher stands in for amudprun, which fills in %C and runs that line."""
    launcher = '#!/bin/sh\nshift 2; eval "${GASNET_CSPAWN_CMD%?C}" \'"$@"\'\n'
    rank = "echo $(printenv $GASNET_WORKER_RANK) $LABEL >/tmp/rank"
    job = {"name": "UPCXX", "quantity": 2, "spawner": "pmi", "ranks_per_node": 1,
           "launcher": "/tmp/run", "program": "sh", "args": ["-c", rank], "env": {"LABEL": LABEL}}
    lab.write({"environment": {"slurm": {}}, "layers": [{"name": "c", "services": [job]}]},
              workflow=[{"hosts": "c.*.master.*", "launch": [{"shell": "{{ _self.launch }}"}],
                         "prepare": [{"copy": {"content": launcher, "dest": "/tmp/run",
                                               "mode": "755"}}]}])
    lab.deploy()
    assert [node.path("/tmp/rank").read_text() for node in cluster.nodes] == [
        f"0 {LABEL}\n", f"1 {LABEL}\n"]


def test_a_cancelled_job_ends_the_run(lab, cluster):
    lab.write(workflow=[{"hosts": "cloud.*", "launch": [{"shell": "touch /tmp/began; sleep 600"}]}])
    deploy = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: all(node.path("/tmp/began").exists() for node in cluster.nodes), "the task")
    cluster.slurm(f"scancel {cluster.jobs()[0]}")
    output = "".join(deploy.communicate(timeout=60))
    assert deploy.returncode == 3, output
    assert re.search("n2: .*(has expired|is gone|already comp)", output), output
    assert "CANCELLED" in lab.run("status", lab.scenario).stdout


def test_a_queued_job_is_found_again_after_a_kill(lab, cluster):
    cluster.slurm("scontrol update PartitionName=main State=DOWN")
    lab.start("deploy", lab.scenario, lab.artifacts)
    job = wait_until(cluster.jobs, "the job to be queued")
    pids = [str(pid) for pid, line in cluster.login.processes().items()
            if line.startswith(f"{lab.program} deploy")]
    cluster.login.run(f"kill -KILL {' '.join(pids)}")
    cluster.slurm("scontrol update PartitionName=main State=UP")
    lab.deploy()
    assert cluster.jobs("all") == job


def test_the_surrounding_job_is_used_and_left_running(lab, cluster):
    cluster.slurm("cd /; setpriv --reuid=bob --regid=bob --clear-groups salloc -N2 -t10 --no-shell")
    lab.env["SLURM_JOB_ID"], = cluster.jobs()
    lab.deploy("--destroy")
    assert cluster.jobs("all") == cluster.jobs() == [lab.env["SLURM_JOB_ID"]]
    assert not find_leftovers(cluster)


def test_what_cannot_work_holds_nothing(lab, cluster):
    lab.write(network={"networks": [{"src": "cloud", "dst": "cloud", "delay": "5ms"}]})
    assert "needs root" in lab.deploy(status=2).stderr
    assert cluster.jobs("all") == []
    (lab.scenario / "network.yaml").unlink()
    lab.write(create_layers({"slurm": {"partition": "nowhere"}}, cloud=2))
    assert "invalid partition" in lab.deploy(status=3).stderr.lower()
    lab.write(create_layers({"slurm": {"walltime": "5:00"}}, cloud=2))
    assert "ask for less time" in lab.deploy(status=3).stderr
    assert cluster.jobs() == []
    scenario = create_layers({"slurm": {}}, cloud=1, edge=1)
    scenario["layers"][0]["services"][0]["servers"] = ["node1"]  # also a usual placeholder
    lab.write(scenario)
    assert "--nodelist=node1" in lab.plan()["requests"][0]["target"]
