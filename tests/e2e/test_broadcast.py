"""Files and the agent spread between SSH hosts, and the fallbacks when a peer fails."""
import contextlib
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from leftovers import LeakDetector
from sshlab import PROGRAMS, SshLab

pytestmark = [requires_root, requires_programs(*PROGRAMS, "nft", "tc", "ss")]

MB = 10**6
HOST_COUNT = 4
COPY = {"copy": {"src": "payload", "dest": "/tmp/payload"}}
PEER_PACKETS = "ip ttl 227"
MARKER = b"plain text of the payload"
PROXY_PORT = 9000

PLUGIN = """return { deploy = function(service)
  service:put(service.hosts, "/tmp/plugin/", { src = "payload", user = "bob" })
end, finalize = function(service)
  service:put(service.hosts, "/tmp/final/", { src = "payload" })
end }"""

CONNECT = """import socket, sys
client = socket.socket()
client.setsockopt(socket.SOL_IP, socket.IP_TTL, int(sys.argv[2]))
client.setsockopt(socket.SOL_IP, socket.IP_TOS, int(sys.argv[3]) << 2)
client.settimeout(0.2)
client.connect_ex((sys.argv[1], 9))"""


@pytest.fixture
def ssh(lab):
    with SshLab(lab.directory, HOST_COUNT) as servers:
        servers.attach(lab)
        lab.write(create_layers({"hosts": {"machines": servers.names}}, cloud=HOST_COUNT))
        write_workflow(lab, prepare=[COPY])
        (lab.artifacts / "payload").write_bytes((MARKER + os.urandom(4000)) * 1000)
        yield servers
    lab.prefix = ["unshare", "--net"]


def write_workflow(lab, **phases):
    lab.write(workflow=[{"hosts": "cloud.*", **phases}])


def get_sent_bytes(namespace, device):
    lines = Path(f"/proc/{namespace.process.pid}/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if line.split()[0] == f"{device}:")


def get_host_bytes(ssh):
    return sum(get_sent_bytes(host, "eth0") for host in ssh.hosts)


def get_uplink_bytes(ssh):
    return get_sent_bytes(ssh.controller, "br-eth0")


def start_agents(lab):
    lab.run("layers-services", lab.scenario, lab.artifacts)


def run_phase(lab, ssh, phase):
    """Returns the bytes that the controller sent."""
    before = get_uplink_bytes(ssh)
    lab.run("workflow", lab.scenario, phase)
    return get_uplink_bytes(ssh) - before


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes()
            for path in directory.rglob("*") if path.is_file()}


def has_payload(lab, host):
    path = host.path("/tmp/payload")
    return path.exists() and path.read_bytes() == (lab.artifacts / "payload").read_bytes()


def add_rule(host, chain_type, rule):
    host.run(f"nft 'add table ip test; add chain ip test rules {{ type {chain_type} priority 0; }};"
             f" add rule ip test rules {rule}'")


def is_syn_delivered(source, target, ttl, dscp):
    add_rule(target, "filter hook input", f"ip saddr {source.address} tcp dport 9 counter drop")
    subprocess.run([*source.network_prefix, sys.executable, "-c", CONNECT, target.address, str(ttl),
                    str(dscp)], check=True)
    return "packets 0 " not in target.run("nft list table ip test; nft delete table ip test")


def start_slow_transfer(lab, ssh, host):
    """Starts the phase, and returns its process once `host` has part of the payload."""
    start_agents(lab)
    ssh.controller.run("tc qdisc add dev br-eth0 root tbf rate 1mbit burst 500k latency 500ms")
    process = lab.start("workflow", lab.scenario, "prepare")
    wait_until(lambda: any(path.is_file() and path.stat().st_size
                           for path in host.path("/tmp").glob(".e2c-*")), "the first chunk")
    return process


def restore_uplink(ssh):
    ssh.controller.run("tc qdisc replace dev br-eth0 root pfifo")


def find_writer(host):
    """The process id of the worker that has the temporary file open."""
    return host.run("find /proc/[0-9]*/fd -xtype f -lname '/tmp/.e2c-????????????'",
                    check=False).split("/")[2]


@contextlib.contextmanager
def intercept_connections(lab, host, fault):
    """Routes the host's connections to its peers through a proxy. Yields what they send to it."""
    log = lab.directory / "intercepted"
    log.touch()
    add_rule(host, "nat hook output", f"{PEER_PACKETS} meta l4proto tcp redirect to {PROXY_PORT}")
    script = Path(__file__).with_name("standins") / "peer_proxy.py"
    command = [*host.network_prefix, sys.executable, script, str(PROXY_PORT), fault, log]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            proxy.stdout.readline()
            yield log
        finally:
            proxy.kill()


def test_modules_send_shared_content_once(lab, ssh):
    tree = lab.artifacts / "tree"
    (tree / "sub").mkdir(parents=True)
    sizes = {"a": 0, "b": 128 << 10, "c": 0, "d": 3 * MB, "sub/e": 1, "sub/f": MB, "z": 0}
    for name, size in sizes.items():
        (tree / name).write_bytes(os.urandom(size))
    with tarfile.open(lab.artifacts / "tree.tar", "w") as archive:
        archive.add(tree, "unpacked")
    payload = (lab.artifacts / "payload").read_bytes()
    repeatable = [
        {"copy": {**COPY["copy"], "mode": "0640"}, "become": True, "become_user": "bob"},
        {"copy": {"src": "tree/", "dest": "/tmp/copied"}},
        {"synchronize": {"src": "tree/", "dest": "/tmp/synchronized"}}]
    write_workflow(lab, prepare=[*repeatable, {"unarchive": {"src": "tree.tar", "dest": "/tmp"}}],
                   finalize=repeatable)
    watch = LeakDetector(lab, ssh)
    start_agents(lab)

    assert run_phase(lab, ssh, "prepare") < 2 * 4 * len(payload)
    for host in ssh.hosts:
        status = host.path("/tmp/payload").stat()
        assert has_payload(lab, host) and (status.st_uid, status.st_mode & 0o777) == (1502, 0o640)
        for name in ("copied", "synchronized", "unpacked"):
            assert read_tree(host.path(f"/tmp/{name}")) == read_tree(tree)
        assert "e2c" not in host.run("ss -Hltnp")
    assert {event["status"] for event in lab.read_events("task_result")} == {"changed"}

    assert run_phase(lab, ssh, "finalize") < MB
    assert {event["status"] for event in lab.read_events("task_result")[-3 * HOST_COUNT:]} == {"ok"}
    watch.destroy()


@pytest.mark.parametrize("module", ["copy", "synchronize"])
def test_each_item_of_a_loop_is_broadcast(lab, ssh, module):
    items = list(range(5))
    write_workflow(lab, prepare=[{module: {"src": "payload", "dest": "/tmp/{{ item }}"},
                                  "loop": items}])
    start_agents(lab)
    assert run_phase(lab, ssh, "prepare") < 2 * len(items) * 4 * MB
    payload = (lab.artifacts / "payload").read_bytes()
    assert all(host.path(f"/tmp/{item}").read_bytes() == payload
               for host in ssh.hosts for item in items)


def test_per_host_content_and_partial_updates(lab, ssh):
    for name in ssh.names:
        (lab.artifacts / name).write_bytes(os.urandom(MB))
    ssh.hosts[1].path("/tmp/payload").write_bytes((lab.artifacts / "payload").read_bytes())
    write_workflow(lab, prepare=[
        {**COPY, "register": "copied"},
        {"debug": {"msg": "{{ copied.changed }} {{ copied.checksum }}"}},
        {"copy": {"src": "{{ inventory_hostname }}", "dest": "/tmp/own"}}])
    lab.deploy("--destroy")
    checksum = ssh.hosts[0].run("sha1sum /tmp/payload").split()[0]
    for host in ssh.hosts:
        assert has_payload(lab, host)
        assert lab.get_debug_output(host.name) == [f"{host.name != 'n2'} {checksum}"]
        assert host.path("/tmp/own").read_bytes() == (lab.artifacts / host.name).read_bytes()


def test_first_contact_and_a_plugin_send_once(lab, ssh):
    (lab.scenario / "Sender.lua").write_text(PLUGIN)
    scenario = create_layers({"hosts": {"machines": ssh.names}}, cloud=HOST_COUNT)
    scenario["layers"][0]["services"][0]["name"] = "Sender"
    lab.write(scenario)
    start_agents(lab)
    payload = (lab.artifacts / "payload").read_bytes()
    assert get_uplink_bytes(ssh) < 3 * len(payload)
    assert get_host_bytes(ssh) > 2 * len(payload) + MB
    for host in ssh.hosts:
        path = host.path("/tmp/plugin/payload")
        assert path.read_bytes() == payload and path.stat().st_uid == 1502

    before = get_host_bytes(ssh)
    lab.run("finalize", lab.scenario)
    assert all(host.path("/tmp/final/payload").read_bytes() == payload for host in ssh.hosts)
    assert get_host_bytes(ssh) - before < MB


@pytest.mark.parametrize("phase", ["launch", "finalize"])
def test_nothing_passes_between_nodes_while_jobs_may_run(lab, ssh, phase):
    write_workflow(lab, **{phase: [COPY]})
    start_agents(lab)
    before = get_host_bytes(ssh)
    assert run_phase(lab, ssh, phase) > HOST_COUNT * 4 * MB
    assert get_host_bytes(ssh) - before < MB
    assert all(has_payload(lab, host) for host in ssh.hosts)


def test_broadcast_bypasses_shaped_links(lab, ssh):
    lab.write(network={"networks": [{"default_loss": "100%"}]})
    start_agents(lab)
    lab.run("network", lab.scenario, "--validate", "none")
    assert run_phase(lab, ssh, "prepare") < 3 * 4 * MB
    assert all(has_payload(lab, host) for host in ssh.hosts)
    for ttl, dscp in (64, 0), (227, 0), (64, 3), (227, 3):
        assert is_syn_delivered(*ssh.hosts[:2], ttl, dscp) == ((ttl, dscp) == (227, 3))


def test_a_full_disk_fails_only_its_node(lab, ssh):
    start_agents(lab)
    for host in ssh.hosts:
        host.path("/tmp/small").mkdir()
    for host in ssh.hosts[::2]:
        host.run("mount -t tmpfs -o size=1m tmpfs /tmp/small")
    write_workflow(lab, prepare=[{"copy": {"src": "payload", "dest": "/tmp/small/payload"},
                                  "ignore_errors": True, "register": "copied"},
                                 {"debug": {"msg": "{{ copied.failed }}"}}])
    lab.run("workflow", lab.scenario, "prepare")
    assert [lab.get_debug_output(name) for name in ssh.names] == [[True], [False]] * 2
    assert [host.run("ls -A /tmp/small") for host in ssh.hosts] == ["", "payload\n"] * 2
    for host in ssh.hosts[1::2]:
        assert host.path("/tmp/small/payload").read_bytes() == \
            (lab.artifacts / "payload").read_bytes()


def test_blocked_peers_are_served_by_the_controller(lab, ssh):
    for host in ssh.hosts:
        add_rule(host, "filter hook input", f"{PEER_PACKETS} drop")
    watch = LeakDetector(lab, ssh)
    lab.deploy("--destroy")
    assert all(has_payload(lab, host) for host in ssh.hosts)
    watch.assert_nothing_is_left()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "stalled"])
def test_the_chain_continues_after_a_failed_peer(lab, ssh, number):
    first, faulty, *remainder = ssh.hosts
    process = start_slow_transfer(lab, ssh, faulty)
    writer = find_writer(faulty)
    faulty.run(f"kill -{int(number)} {writer}")
    restore_uplink(ssh)
    wait_until(lambda: all(has_payload(lab, host) for host in (first, *remainder)),
               "the other hosts")
    faulty.run(f"kill -CONT {writer}", check=False)
    output = process.communicate(timeout=60)
    assert (process.returncode == 0) == (number == signal.SIGSTOP), output
    assert has_payload(lab, faulty) == (number == signal.SIGSTOP)


@pytest.mark.parametrize("module", ["copy", "synchronize"])
def test_a_source_that_is_replaced_meanwhile_is_never_mixed(lab, ssh, module):
    write_workflow(lab, prepare=[{module: COPY["copy"]}])
    (lab.artifacts / "payload").write_bytes(os.urandom(20 * MB))
    process = start_slow_transfer(lab, ssh, ssh.hosts[-1])
    (lab.artifacts / "new").write_bytes(os.urandom(20 * MB))
    (lab.artifacts / "new").rename(lab.artifacts / "payload")
    restore_uplink(ssh)
    output = process.communicate(timeout=60)
    assert process.returncode == 0, output
    assert all(has_payload(lab, host) for host in ssh.hosts)


@pytest.mark.parametrize("fault", ["credential", "payload"])
def test_a_wrong_key_or_altered_data_is_rejected(lab, ssh, fault):
    """The last host's login is delayed, so that it also fetches the agent through the proxy."""
    host = ssh.hosts[-1]
    host.path("/root/.ssh").mkdir()
    host.path("/root/.ssh/rc").write_text("sleep 0.5\n")
    with intercept_connections(lab, host, fault) as log:
        lab.deploy("--destroy")
    assert all(has_payload(lab, each) for each in ssh.hosts)
    intercepted = log.read_bytes()
    assert (len(intercepted) == 0) == (fault == "credential")
    assert MARKER not in intercepted and b"7zXZ" not in intercepted
