"""Outbound network access and resource limits of local nodes."""
import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from netlab import skip_without_cgroups
from nodes import (list_supervised_processes, set_nodes_directory, kill_supervisor, run_on_layer,
                   wait_until_nothing_is_left)
from users import as_ordinary_user

# The "machine" is a network namespace with a name server on its loopback, a web server there that
# nodes must not reach, and a link to another namespace that plays the outside.
MACHINE = """
ip link set lo up
unshare --net sh -c 'until ip link set far up; do sleep 0.01; done 2>/dev/null
    ip address add 192.0.2.2/24 dev far
    exec "$0" -m http.server --bind 192.0.2.2 --directory site 80' "$0" 2>/dev/null &
while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add near up type veth peer name far netns $!
ip address add 192.0.2.1/24 dev near
"$0" -m http.server --bind 127.0.0.1 --directory site 80 >/dev/null 2>&1 &
until curl -so /dev/null 192.0.2.2 && curl -so /dev/null 127.0.0.1; do sleep 0.02; done
exec "$0" names.py
"""

NAME_SERVER = r"""
import socket
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
open("ready", "w").close()
while True:
    question, asker = server.recvfrom(512)
    end = question.index(0, 12) + 5
    is_known = question[12:end] == b"\3www\7example\0\0\1\0\1"
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton("192.0.2.2") if is_known else b""
    server.sendto(question[:2] + b"\x81\x80\0\1\0" + bytes([is_known]) + bytes(4)
                  + question[12:end] + answer, asker)
"""

# Some machines let only root open /dev/net/tun, so this mount namespace gets a node of its own.
WITH_NAMES = """
for f in resolv.conf hosts; do mount --bind "$0/$f" /etc/$f; done
mount -t tmpfs -o mode=755 tun /dev/net
mknod -m 666 /dev/net/tun c 10 200
exec "$@"
"""


@pytest.fixture
def machine(lab):
    """Makes the lab's e2c run on a network of the test's own."""
    directory = lab.directory / "machine"
    (directory / "site").mkdir(parents=True)
    (directory / "site/page").write_text("from outside")
    (directory / "site/large").write_bytes(bytes(2_000_000))
    (directory / "names.py").write_text(NAME_SERVER)
    (directory / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch example\n")
    (directory / "hosts").write_text("127.0.0.1 localhost\n192.0.2.2 mirror\n192.0.2.9 node1\n")
    holder = subprocess.Popen(
        ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c",
         MACHINE, sys.executable], cwd=directory, env=lab.env, stdout=subprocess.DEVNULL)
    wait_until((directory / "ready").exists, "the outside to come up")
    lab.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "unshare", "--mount", "sh", "-ec",
                  WITH_NAMES, directory]
    yield
    lab.close()
    holder.kill()
    holder.wait()


def start_kept_nodes(lab, content):
    lab.write(content)
    return lab.run("layers-services", lab.scenario, lab.artifacts)


@requires_root
@requires_programs("slirp4netns", "curl")
@pytest.mark.parametrize("is_root, broadcast", [(True, True), (False, False)])
def test_internet_reaches_what_the_machine_does(lab, machine, is_root, broadcast):
    if not is_root:
        as_ordinary_user(lab)
    set_nodes_directory(lab)
    start_kept_nodes(lab,
                     create_layers({"local": {"internet": True, "broadcast": broadcast}}, a=1, b=1))
    for name in ("192.0.2.2", "www.example", "www", "mirror"):
        assert run_on_layer(lab, "b", f"curl -sS -m 20 {name}/page") == "from outside"
    assert run_on_layer(lab, "a", "curl -sS -m 20 www/large | wc -c") == "2000000"
    assert run_on_layer(lab, "a", "getent hosts node1").split() == ["10.42.0.2", "node1"]
    run_on_layer(lab, "a", "ping -c1 -W20 node1")
    run_on_layer(lab, "a", "curl -s -m 20 10.43.0.2/page", status=7)  # the machine's loopback
    members = list_supervised_processes(lab)
    assert any(command.startswith("slirp4netns") for command in members.values())
    lab.run("destroy", lab.scenario)
    wait_until_nothing_is_left(lab, members)


@requires_root
@requires_programs("curl")
def test_without_internet_the_outside_is_unreachable(lab, machine):
    start_kept_nodes(lab, create_layers(a=1))
    run_on_layer(lab, "a", "curl -s -m 20 192.0.2.2/page", status=7)


CAPPED = """
layers:
- name: small
  services: [{name: Default, cpus: 0.2, memory: 64M}]
- name: free
  services: [{name: Default}]
"""
TOUCH = f"{sys.executable} -c 'kept = b\"x\" * 150_000_000'"
SHARE_OF_A_CORE = (f"{sys.executable} -c 'import time\n"
                   "start, used = time.monotonic(), time.process_time()\n"
                   "while time.process_time() - used < 0.2: pass\n"
                   "print(0.2 / (time.monotonic() - start))'")


def list_cgroups(directory):
    return [link.resolve() for link in directory.glob("*/cgroup-*")]


@requires_root
@pytest.mark.parametrize("killed", [False, True])
def test_caps_hold_and_leave_no_cgroup(lab, killed):
    directory = set_nodes_directory(lab)
    lab.write(CAPPED)
    skip_without_cgroups(lab)
    start_kept_nodes(lab, CAPPED)
    groups = list_cgroups(directory)
    assert len(groups) == 2 and all((group / "node0").is_dir() for group in groups)
    if killed:
        kill_supervisor(lab)
    else:
        assert float(run_on_layer(lab, "small", SHARE_OF_A_CORE)) < 0.25
        run_on_layer(lab, "small", TOUCH, status=137)
        run_on_layer(lab, "free", TOUCH)
        limit = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/*.limit_in_bytes"
        assert str(64 << 20) in run_on_layer(lab, "small", limit).split()
    lab.run("destroy", lab.scenario)
    assert not any(map(Path.exists, groups))


@requires_root
def test_a_node_knows_its_cap_under_either_version_of_cgroups(lab):
    lab.write(CAPPED, workflow=[])
    skip_without_cgroups(lab)
    lab.deploy()
    small, free = sorted(json.loads(path.read_text())["hardware"]["usable_memory_bytes"]
                         for path in (lab.result / "provenance/nodes").iterdir())
    assert small == 64 << 20 < free
