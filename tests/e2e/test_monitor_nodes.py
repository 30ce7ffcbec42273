"""`e2c monitor` over SSH, in real Slurm jobs, and with a stand-in for oarsh. The nodes share no
file system."""
import shlex
import signal
import subprocess

import pytest

import slurmlab
import sshlab
from harness import requires_programs, requires_root, wait_until
from monitorlab import (MB, MonitoringData, MonitoredCommand, create_python_command,
                        create_memory_load)

pytestmark = [requires_root, requires_programs(*sshlab.PROGRAMS)]

HOLD = shlex.join(
    create_python_command(create_memory_load(100 * MB) + "import time; time.sleep(0.6)"))


@pytest.fixture
def ssh(lab):
    with sshlab.SshLab(lab.directory, count=2, user="bob") as created:
        created.attach(lab)
        yield created


def assert_nothing_is_left(hosts):
    for host in hosts:
        wait_until(lambda: not list(host.path("/tmp").glob(".e2c-*"))
                   and not any("agent" in line for line in host.processes().values()),
                   f"{host.name} to be clean")


def get_peaks(run):
    return {name: round(node["peak_rss_bytes"] / (110 * MB))
            for name, node in run.summary["nodes"].items()}


def test_hosts_are_covered_and_one_that_fails_breaks_nothing(lab, ssh):
    ssh.attach(lab, f"Host refuses\n HostName {ssh.hosts[0].address}\n Port 9\n"
                    f"Host alias\n HostName {ssh.hosts[0].address}\n")
    completed = lab.run("monitor", "-o", "out", "--period", "0.1", "--hosts",
                        "n[1-2],refuses,alias",
                        "--", "ssh", "-F", ssh.config, "n2", f"{HOLD}; exit 9", status=9)
    run = MonitoringData(lab.directory / "out")
    here, *others = run.index["nodes"]
    assert others == ["n1", "n2", "refuses"] and get_peaks(run) == {here: 0, "n1": 0, "n2": 1}
    assert "refuses: not monitored" in completed.stderr
    assert "incomplete  refuses" in completed.stderr
    assert run.index["nodes"]["refuses"]["error"]
    assert_nothing_is_left(ssh.hosts)


def test_a_dropped_connection_loses_nothing_and_a_frozen_node_hangs_nothing(lab, ssh):
    with MonitoredCommand(lab, "--hosts", "n1,n2") as run:
        ssh.hosts[0].signal_connections()
        run.wait_for_samples(5, "n1")
        ssh.hosts[1].signal_connections(signal.SIGSTOP)
    ssh.hosts[1].signal_connections(signal.SIGCONT)
    assert "error" not in run.index["nodes"]["n1"]
    assert run.times("n1")[-1] > run.summary["ended"] - 0.05
    assert run.index["nodes"]["n2"]["error"] == "it stopped answering" and run.times("n2")
    assert_nothing_is_left(ssh.hosts)


def test_an_oar_job_with_a_node_that_never_answers(lab, ssh):
    oarsh = lab.home / "oarsh"
    oarsh.write_text('#!/bin/sh\n[ "$2" = mute ] && exec cat 3>&1 >/dev/null\n'
                     f'echo Welcome; exec ssh -F {ssh.config} "$@"\n')
    oarsh.chmod(0o755)
    (lab.home / "nodes").write_text("n1\nn1\nn2\nn2\nmute\n")
    lab.env.update(PATH=f"{lab.home}:{lab.env['PATH']}", OAR_JOB_ID="12",
                   OAR_NODEFILE=str(lab.home / "nodes"))
    (lab.home / ".ssh/config").unlink()
    completed = lab.run("monitor", "-o", "out", "--period", "0.1", "--", "oarsh", "n1", HOLD)
    run = MonitoringData(lab.directory / "out")
    assert (run.summary["scheduler"], run.summary["job"]) == ("oar", "12")
    assert list(get_peaks(run).items())[1:] == [("n1", 1), ("n2", 0)]
    assert "mute: no answer in 5 s" in completed.stderr
    assert run.index["nodes"]["mute"]["error"] == "it never answered"
    assert_nothing_is_left(ssh.hosts)


@requires_programs(*slurmlab.PROGRAMS)
def test_slurm_jobs(lab):
    with slurmlab.SlurmLab(lab.directory) as cluster:
        cluster.enter(lab)
        as_bob = lab.prefix
        watched = ["--period", "0.1", "--", "srun", "sh", "-c", f"hostname; {HOLD}"]

        lab.prefix = [*as_bob, "salloc", "--quiet", "--nodes=2"]
        completed = lab.run("monitor", "-o", lab.home / "out", *watched)
        assert sorted(completed.stdout.split()) == ["n2", "n3"]
        assert "warning" not in completed.stderr
        assert get_peaks(MonitoringData(lab.home / "out")) == {"n1": 0, "n2": 1, "n3": 1}

        # In a batch job e2c is on a node, where the tasks do not descend from it.
        first = cluster.nodes[0]
        first.path("/tmp/e2c").write_bytes(lab.program.read_bytes())
        first.path("/tmp/e2c").chmod(0o755)
        script = shlex.join(["/tmp/e2c", "monitor", "-o", "/tmp/out", *watched])
        subprocess.run([*as_bob, "sbatch", "--nodes=2", "--chdir=/tmp", "--output=/tmp/log",
                        "--wrap", script], env=lab.env, check=True, capture_output=True)
        wait_until(first.path("/tmp/out/report.html").exists, "the job")
        assert get_peaks(MonitoringData(first.path("/tmp/out"))) == {"n2": 1, "n3": 1}
        assert_nothing_is_left(cluster.nodes)


def test_other_schedulers_name_their_nodes_in_a_file(lab, ssh):
    (lab.home / "nodes").write_text("n1 4 all.q@n1 UNDEFINED\n")
    for name, job, file in (("pbs", "PBS_JOBID", "PBS_NODEFILE"), ("sge", "JOB_ID", "PE_HOSTFILE"),
                            ("lsf", "LSB_JOBID", "LSB_DJOB_HOSTFILE")):
        lab.env.update({job: "3", file: str(lab.home / "nodes")})
        lab.run("monitor", "-o", name, "--", "true")
        run = MonitoringData(lab.directory / name)
        assert run.summary["scheduler"] == name and run.rows("n1")
        del lab.env[job]
