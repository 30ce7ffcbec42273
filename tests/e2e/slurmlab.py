"""Debian's slurmctld, slurmd and munged on the hosts of an SshLab. Needs root.

The host n1 is the login node, where slurmctld and e2c run; the others compute. They share no
writable file system, and each keeps its configuration, key and sockets in its own /run.
"""
import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import wait_until
from sshlab import ACCOUNTS, SshLab

PROGRAMS = ("slurmctld", "slurmd", "srun", "munged", "setpriv")

AT_FDCWD, OPEN_TREE_CLONE = -100, 1
MOUNT = ("import ctypes, sys; sys.exit(ctypes.CDLL(None).move_mount("
         "int(sys.argv[1]), b'', -100, sys.argv[2].encode(), 4))")

CONFIG = """\
ClusterName=lab
SlurmctldHost=n1({address})
AuthInfo=socket=/run/slurmlab/munge
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldLogFile=/run/slurm.log
SlurmdLogFile=/run/slurm.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=120
"""


class SlurmLab(SshLab):
    def __init__(self, directory: Path, count: int = 2) -> None:
        super().__init__(directory, count + 1)
        self.login, *self.nodes = self.hosts
        try:
            self._boot()
        except BaseException:
            self.close()
            raise

    def _boot(self) -> None:
        nodes = "\n".join(f"NodeName={node.name} NodeAddr={node.address} CPUs=1"
                          for node in self.nodes)
        config = CONFIG.format(address=self.login.address, nodes=nodes)
        key = os.urandom(128)
        for host in self.hosts:
            host.run("mkdir /run/slurmlab /run/slurm-state /run/slurm-spool")
            host.path("/run/slurmlab/slurm.conf").write_text(config)
            host.path("/run/slurmlab/key").write_bytes(key)
            # No cgroup is used or mounted, but slurmd will not start without a plugin for them.
            host.path("/run/slurmlab/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
            daemon = "slurmctld -c" if host is self.login else "slurmd"
            host.run(f"""cd /run/slurmlab; chmod 600 key; export SLURM_CONF=$PWD/slurm.conf
                munged -f --socket=$PWD/munge --key-file=$PWD/key --pid-file=$PWD/pid \\
                    --log-file=$PWD/log --seed-file=$PWD/seed
                {daemon} || {{ cat /run/slurm.log; false; }}""")
        wait_until(lambda: self.slurm("sinfo -h -N -o %T", check=False).split()
                   == ["idle"] * len(self.nodes), "the nodes to register")

    def slurm(self, script: str, check: bool = True) -> str:
        return self.login.run(f"export SLURM_CONF=/run/slurmlab/slurm.conf; {script}", check)

    def jobs(self, states: str = "pending,running") -> list[str]:
        return self.slurm(f"squeue -h -t {states} -o %A").split()

    def enter(self, lab) -> None:
        """Moves a harness Lab to the login node, where it runs e2c as bob, who has no sudo."""
        uid = ACCOUNTS["bob"]
        inside = self.login.path(str(lab.directory))
        inside.mkdir(parents=True)
        # The lab's directory is hidden by the host's own /tmp, so a clone of it is mounted there.
        libc = ctypes.CDLL(None, use_errno=True)
        tree = libc.open_tree(AT_FDCWD, bytes(lab.directory), OPEN_TREE_CLONE)
        subprocess.run([*self.login.prefix, sys.executable, "-c", MOUNT, str(tree), lab.directory],
                       pass_fds=[tree], check=True)
        os.close(tree)
        lab.program = Path(shutil.copy(lab.program, lab.directory / "e2c"))
        for directory in (lab.directory, lab.scenario, lab.artifacts, lab.home):
            os.chown(directory, uid, uid)
        lab.prefix = [*self.login.prefix, "setpriv", f"--reuid={uid}", f"--regid={uid}",
                      "--clear-groups"]
        lab.env.update(SLURM_CONF="/run/slurmlab/slurm.conf", E2C_CACHE_DIR=str(lab.home))
