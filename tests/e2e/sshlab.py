"""Real OpenSSH servers, each in namespaces of its own, for the hosts provider. Needs root.

    with SshLab(directory, count=3) as ssh:
        ssh.attach(lab)        # e2c now runs in the controller's namespace, with a key and a config
        lab.write(layers({"hosts": {"machines": ssh.names}}, cloud=3), ...)

Hosts are n1, n2, ... Each has its own processes, /tmp, /var/tmp, /root and /home, and the accounts
root, alice (sudo without a password) and bob (no sudo). Its eth0 is 10.10.0.N, on a bridge in the
controller's namespace. With `two_devices` it also has eth1, 10.20.0.N, which the controller is not
on. With `gateway` the bridge is in the host gw, and the controller reaches gw alone.
"""
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Optional

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROGRAMS = ("sshd", "ssh", "ssh-keygen", "sudo", "ip", "unshare", "nsenter")
ACCOUNTS = {"root": 0, "alice": 1501, "bob": 1502}
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child",
           "--mount-proc"]

SSHD_CONFIG = """\
HostKey /etc/ssh/lab_key
AuthorizedKeysFile /etc/ssh/lab_authorized_keys
PidFile none
UsePAM no
UseDNS no
PasswordAuthentication no
KbdInteractiveAuthentication no
Subsystem sftp internal-sftp
"""

# Run as process 1 of a host, in its directory. It ends when its input does, with all else on the
# host.
BOOT = """\
set -e
mount -t overlay overlay -o ro,lowerdir=etc:/etc /etc
mount -t sysfs sysfs /sys
for directory in /run /var/log /dev/shm /var/tmp /home /root /tmp; do
    mount -t tmpfs -o mode=755 tmpfs $directory
done
chmod 1777 /tmp /var/tmp /dev/shm
mkdir /run/sshd
install -d -o alice -g alice /home/alice
install -d -o bob -g bob /home/bob
cd /
hostname "$1"
ip link set lo up
/usr/sbin/sshd -f /etc/ssh/lab_config -E /run/sshd.log
until grep -qs 'listening on 0.0.0.0' /run/sshd.log; do sleep 0.01; done
echo ready
cat >/dev/null
"""


def make_key(path: Path, passphrase: str = "", kind: str = "ed25519") -> str:
    """Returns the public key's line."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "lab", "-f", path],
                   check=True)
    return Path(f"{path}.pub").read_text()


class Namespace:
    """A process that holds namespaces, and the command prefix that enters them."""

    def __init__(self, command: list[str], directory: Path) -> None:
        self.process = subprocess.Popen(command, cwd=directory, env={"PATH": PATH}, text=True,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        start_new_session=True)
        self.network_prefix = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]
        self.prefix = list(self.network_prefix)

    def wait_ready(self) -> None:
        assert self.process.stdout and self.process.stdout.readline() == "ready\n"

    def run(self, script: str, check: bool = True) -> str:
        """Runs a shell script there as root, and returns its output."""
        completed = subprocess.run([*self.prefix, "sh", "-ec", script], env={"PATH": PATH},
                                   text=True,
                                   stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        assert not check or completed.returncode == 0, \
            f"{script}\n{completed.stdout}{completed.stderr}"
        return completed.stdout

    def close(self) -> None:
        self.process.communicate()


class Host(Namespace):
    def __init__(self, name: str, number: int, directory: Path) -> None:
        super().__init__([*UNSHARE, "sh", "-c", BOOT, "boot", name], directory)
        self.name = name
        self.address = f"10.10.{number // 250}.{number % 250}"
        self.second_address = f"10.20.{number // 250}.{number % 250}"
        pid = self.process.pid
        self.prefix += [f"--mount=/proc/{pid}/ns/mnt", f"--uts=/proc/{pid}/ns/uts",
                        f"--pid=/proc/{pid}/ns/pid_for_children"]

    def path(self, path: str) -> Path:
        """Returns the path by which this process can open one of the host's files."""
        return Path(f"/proc/{self.process.pid}/root{path}")

    def log(self) -> str:
        return self.path("/run/sshd.log").read_text()

    def processes(self) -> dict[int, str]:
        """Command lines by the host's own process ids, without zombies."""
        matches = {}
        for entry in self.path("/proc").glob("[0-9]*"):
            try:
                if line := (entry / "cmdline").read_text().replace("\0", " ").strip():
                    matches[int(entry.name)] = line
            except OSError:
                continue
        return matches

    def signal_connections(self, number: int = signal.SIGKILL) -> None:
        """Drops the host's SSH connections, or with SIGSTOP freezes them."""
        pids = [str(pid) for pid, line in self.processes().items()
                if line.startswith("sshd: ") and "[listener]" not in line]
        assert pids, f"{self.name} has no connection"
        self.run(f"kill -{int(number)} {' '.join(pids)}", check=False)


class SshLab:
    def __init__(self, directory: Path, count: int = 1, *, two_devices: bool = False,
                 gateway: bool = False, user: str = "root", shell: str = "/bin/sh",
                 sshd_config: str = "", gateway_config: str = "") -> None:
        self.directory = Path(directory) / "sshlab"
        self.directory.mkdir()
        self.user = user
        self.shell = shell
        self.key = self.directory / "id_ed25519"
        self.config = self.directory / "config"  # enough for `ssh -F CONFIG n1`
        self.known_hosts = self.directory / "known_hosts"
        self.public_key = make_key(self.key)
        self.host_key = make_key(self.directory / "host_key")
        self.namespaces: list[Namespace] = []
        try:
            self.controller = self._add_network()
            self.gateway = self._add_host("gw", 0, gateway_config) if gateway else None
            self.hosts = [self._add_host(f"n{n}", n, sshd_config) for n in range(1, count + 1)]
            second_network = self._add_network() if two_devices else None
            for namespace in self.namespaces:
                namespace.wait_ready()
            self._wire(second_network)
            self._write_client_files()
        except BaseException:
            self.close()
            raise

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]

    @property
    def prefix(self) -> list[str]:
        """Runs a command in the controller's network namespace."""
        return self.controller.prefix

    def attach(self, lab: Any, config: str = "") -> None:
        """Makes a harness Lab the controller. `config` goes before the lab's own ssh_config."""
        lab.prefix = self.prefix
        (lab.home / ".ssh").mkdir(exist_ok=True)
        (lab.home / ".ssh/config").write_text(f"{config}\nHost *\n{self.config.read_text()}")

    def authorize(self, public_key: str) -> None:
        """Replaces the keys that every host accepts."""
        (self.directory / "authorized_keys").write_text(public_key)

    def _add_network(self) -> Namespace:
        script = "ip link set lo up && echo ready && exec cat"
        self.namespaces.append(Namespace(["unshare", "--net", "sh", "-c", script], self.directory))
        return self.namespaces[-1]

    def _add_host(self, name: str, number: int, sshd_config: str) -> Host:
        etc = self.directory / name / "etc"
        (etc / "ssh").mkdir(parents=True)
        (etc / "pam.d").mkdir()
        homes = {user: f"/home/{user}" if uid else "/root" for user, uid in ACCOUNTS.items()}
        files = {
            "passwd": "sshd:x:100:65534::/run/sshd:/bin/false\nnobody:x:65534:65534::/:/bin/sh\n"
            + "".join(f"{user}:x:{uid}:{uid}::{homes[user]}:{self.shell}\n"
                      for user, uid in ACCOUNTS.items()),
            "shadow": "".join(f"{user}:*:19000::::::\n" for user in ACCOUNTS),
            "group": "tty:x:5:\nnogroup:x:65534:\n"
            + "".join(f"{user}:x:{uid}:\n" for user, uid in ACCOUNTS.items()),
            "hosts": f"127.0.0.1 localhost {name}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "sudoers": f'Defaults env_reset, !fqdn, secure_path="{PATH}"\n'
            "root ALL=(ALL) ALL\nalice ALL=(ALL) NOPASSWD: ALL\n",
            "pam.d/sudo": "".join(f"{step} required pam_permit.so\n"
                                  for step in ("auth", "account", "session")),
            "ssh/lab_config": f"{sshd_config}\n{SSHD_CONFIG}",
        }
        for path, text in files.items():
            (etc / path).write_text(text)
        (etc / "sudoers").chmod(0o440)
        shutil.copy(self.directory / "host_key", etc / "ssh/lab_key")
        if not (self.directory / "authorized_keys").exists():
            self.authorize(self.public_key)
        os.link(self.directory / "authorized_keys", etc / "ssh/lab_authorized_keys")
        host = Host(name, number, etc.parent)
        self.namespaces.append(host)
        return host

    @staticmethod
    def _join(hub: Namespace, device: str, members: dict[Namespace, str],
              local: Optional[str]) -> None:
        bridge = f"br-{device}"
        lines = [f"link add {bridge} up type bridge"]
        if local:
            lines.append(f"address add {local}/16 dev {bridge}")
        for number, member in enumerate(members):
            lines.append(f"link add {device}-{number} up master {bridge} type veth "
                         f"peer name {device} netns {member.process.pid}")
        subprocess.run([*hub.network_prefix, "ip", "-batch", "-"], input="\n".join(lines) + "\n",
                       env={"PATH": PATH}, text=True, check=True)
        for member, address in members.items():
            member.run(f"ip address add {address}/16 dev {device}; ip link set {device} up")

    def _wire(self, second_network: Optional[Namespace]) -> None:
        self._join(self.gateway or self.controller, "eth0",
                   {host: host.address for host in self.hosts}, "10.10.255.1")
        if self.gateway:
            self.gateway.address = "10.30.0.1"
            self._join(self.controller, "wan0", {self.gateway: "10.30.0.1"}, "10.30.255.1")
        if second_network:
            self._join(second_network, "eth1",
                       {host: host.second_address for host in self.hosts}, None)
        # A bridge drops what comes before the kernel has noticed the carrier.
        deadline = time.monotonic() + 30
        for hub in filter(None, (self.controller, self.gateway, second_network)):
            while "state DOWN" in hub.run("ip link") and time.monotonic() < deadline:
                time.sleep(0.02)

    def _write_client_files(self) -> None:
        everyone = [*self.hosts, *filter(None, [self.gateway])]
        self.known_hosts.write_text("".join(f"{host.address} {self.host_key}" for host in everyone))
        self.config.write_text(
            "".join(f"Host {host.name}\n  HostName {host.address}\n" for host in everyone)
            + f"Host *\n  User {self.user}\n  IdentityFile {self.key}\n"
            + f"  UserKnownHostsFile {self.known_hosts}\n")

    def close(self) -> None:
        for namespace in self.namespaces:
            if namespace.process.stdin:
                namespace.process.stdin.close()
                namespace.process.stdin = None
        for namespace in self.namespaces:
            namespace.close()
        self.namespaces = []

    def __enter__(self) -> "SshLab":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
