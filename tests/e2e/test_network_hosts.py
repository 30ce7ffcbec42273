"""Shaping on SSH hosts, where e2c's own connections may cross the shaped links."""
import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from netlab import Net, create_link
from sshlab import PROGRAMS, SshLab

pytestmark = [requires_root, requires_programs(*PROGRAMS, "ping", "tc", "ethtool")]

CUT_ALL = {"default_loss": "100%"}


def start_network(lab, machines, **settings):
    net = Net(lab.run, lab.scenario, lab.artifacts)
    net.write("network", {"networks": [CUT_ALL]})  # so that the agents start as root
    return net.start(len(machines), {"hosts": {"machines": machines, **settings}})


def flush_neighbours(*locations):
    for namespace in locations:
        namespace.run("ip neighbour flush all")


def assert_cut(host, address):
    assert " 0 received" in host.run(f"ping -c 2 -i 0.1 -W 0.3 {address}", check=False)


@contextlib.contextmanager
def add_delayed_path(hub, one, other, seconds):
    """Joins two ports of a bridge through a process that delays every frame."""
    hub.run(f"ip link set {one} nomaster; ip link set {other} nomaster")
    tool = Path(__file__).with_name("packets.py")
    command = [*hub.network_prefix, sys.executable, tool, "carry", one, other, str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as carrier:
        try:
            carrier.stdout.readline()
            yield
        finally:
            carrier.kill()


def test_total_loss_spares_a_controller_on_the_same_device(lab):
    with SshLab(lab.directory, 2, user="alice") as ssh:
        ssh.attach(lab)
        one, two = ssh.hosts
        before = one.run("tc qdisc; ip -o link")
        net = start_network(lab, ssh.names)
        net.shape(CUT_ALL, validate="quick")
        assert net.report()["verdict"] == "ok"
        flush_neighbours(ssh.controller, one, two)
        assert_cut(one, two.address)
        assert "lladdr" in one.run(f"ip neighbour show {two.address}")
        assert one.run(f"timeout 1 bash -c ': </dev/tcp/{two.address}/22' || echo cut") == "cut\n"
        assert net.sh("n2", "hostname") == "n2\n"
        lab.run("destroy", lab.scenario)
        assert one.run("tc qdisc; ip -o link") == before


def test_total_loss_spares_a_controller_that_is_a_node(lab):
    with SshLab(lab.directory, 2, user="alice") as ssh:
        ssh.attach(lab)
        one, two = ssh.hosts
        lab.prefix = one.network_prefix
        net = start_network(lab, ssh.names)
        assert "SSH on those links is not shaped" in net.shape(CUT_ALL).stderr
        flush_neighbours(one, two)
        assert_cut(one, two.address)
        assert net.sh("n2", "hostname") == "n2\n"
        net.unshape()
        one.run(f"ping -c 1 -w 10 {two.address}")


def test_total_loss_spares_a_gateway_that_is_a_node(lab):
    with SshLab(lab.directory, 1, gateway=True) as ssh:
        ssh.attach(lab)
        with ssh.known_hosts.open("a") as known:
            known.write(f"10.10.255.1 {ssh.host_key}")  # the gateway's inner address
        net = start_network(lab, ["10.10.255.1", "n1"], gateway="gw", network="10.10.0.0/16")
        net.shape(CUT_ALL)
        flush_neighbours(ssh.gateway, ssh.hosts[0])
        assert_cut(ssh.gateway, ssh.hosts[0].address)
        assert net.sh("n1", "hostname") == "n1\n"
        lab.run("destroy", lab.scenario)


def test_neighbour_discovery_passes_a_cut_link(lab):
    with SshLab(lab.directory, 2) as ssh:
        ssh.attach(lab)
        for number, host in enumerate(ssh.hosts, 1):
            host.run(f"ip address add fd00::{number}/64 dev eth0 nodad")
        start_network(lab, ssh.names).shape(CUT_ALL)
        assert_cut(ssh.hosts[0], "fd00::2")
        wait_until(lambda: "lladdr" in ssh.hosts[0].run("ip neighbour show fd00::2"), "a neighbour")
        lab.run("destroy", lab.scenario)


def test_traffic_to_a_templated_address_takes_the_shaped_device(lab):
    def sent(device):
        return int(ssh.hosts[0].path(f"/sys/class/net/{device}/statistics/tx_bytes").read_text())

    with SshLab(lab.directory, 2, two_devices=True) as ssh:
        ssh.attach(lab)
        hosts = {"hosts": {"machines": ssh.names, "network": "10.20.0.0/16"}}
        lab.write(create_layers(hosts, edge=1, cloud=1),
                  {"networks": [create_link("edge", "cloud", delay="9ms")]},
                  [{"hosts": "edge.*",
                    "depends_on": [{"service_selector": "cloud.*", "prefix": "server"}],
                    "launch": [{"shell": "ping -q -c 50 -i 0.01 -s 60000 {{ server.url }}"
                                         " | awk -F '[=/]' '/rtt/ {exit !($5 >= 9)}'"}]}])
        lab.run("layers-services", lab.scenario, lab.artifacts)
        sent_at_first_contact = sent("eth0")
        lab.run("network", lab.scenario, "--validate", "none")
        lab.run("workflow", lab.scenario, "launch")
        assert sent("eth1") > 3_000_000 > 10 * (sent("eth0") - sent_at_first_contact)
        assert ssh.hosts[0].run("tc qdisc show dev eth0").count("qdisc") == 1
        lab.run("destroy", lab.scenario)


@pytest.mark.alone
def test_compensation_takes_the_physical_delay_off(lab):
    with SshLab(lab.directory, 2, two_devices=True) as ssh:
        ssh.attach(lab)
        hub = ssh.namespaces[-1]
        for host in ssh.hosts:
            host.run("ethtool -K eth1 tx off")
        net = start_network(lab, ssh.names, network="10.20.0.0/16")
        with add_delayed_path(hub, "eth1-0", "eth1-1", 0.004):
            net.shape(create_link("n1", "n2", delay="10ms", symmetric=True))
            assert min(net.ping("n1", "10.20.0.2")) >= 28
            net.shape(create_link("n1", "n2", delay="10ms", symmetric=True, compensate=True))
            assert min(net.ping("n1", "10.20.0.2")) == pytest.approx(20, abs=1.5)
            assert net.check()["verdict"] != "mismatch"
        lab.run("destroy", lab.scenario)


def test_two_nodes_on_one_machine_are_rejected(lab):
    with SshLab(lab.directory, 1) as ssh:
        ssh.attach(lab)
        net = start_network(lab, ["n1", ssh.hosts[0].address])
        assert "are the same machine" in net.shape(CUT_ALL, status=3).stderr
        lab.run("destroy", lab.scenario)


def test_a_node_without_root_is_named(lab):
    with SshLab(lab.directory, 2, user="bob") as ssh:
        ssh.attach(lab)
        net = Net(lab.run, lab.scenario, lab.artifacts).start(2, {"hosts": {"machines": ssh.names}})
        completed = net.shape(create_link("n2", "n1", delay="1ms"), status=3)
        assert "needs root, which e2c does not have on n2" in completed.stderr
        lab.run("destroy", lab.scenario)


def test_a_device_is_shaped_by_one_living_deployment(lab):
    lab.env["E2C_NETWORK_BACKEND"] = "fallback"
    with SshLab(lab.directory, 2) as ssh:
        ssh.attach(lab)
        first = start_network(lab, ssh.names)
        first.shape(create_link("n1", "n2", delay="1ms"))
        (lab.directory / "other").mkdir()
        second = Net(lab.run, lab.directory / "other", lab.artifacts)
        second.start(2, {"hosts": {"machines": ssh.names}})
        assert "another deployment" in second.shape(create_link("n1", "n2", delay="2ms"),
                                                    status=3).stderr
        assert first.get_node_status("n1")["faults"] == []

        ssh.hosts[0].run(f"kill -KILL {first.fallback_pid('n1')}")
        second.shape(create_link("n1", "n2", delay="2ms"))
        lab.run("destroy", lab.scenario)
        assert second.get_node_status("n1")["faults"] == []
        lab.run("destroy", second.scenario)


def test_deploy_shapes_through_sudo_and_plays_the_events_of_every_launch(lab):
    with SshLab(lab.directory, 2, user="alice") as ssh:
        ssh.attach(lab)
        one, two = ssh.hosts
        before = one.run("tc qdisc; ip -o link")
        lab.write(create_layers({"hosts": {"machines": ssh.names}}, cloud=2),
                  {"events": [create_link("n1", "n2", at="0s", cut=True)]},
                  [{"hosts": "n1",
                    "launch": [{"shell": f"[ $USER = alice ] && ! ping -c 1 -W 0.2 {two.address}"}],
                    "finalize": [{"command": f"ping -c 1 -w 20 {two.address}"}]}])
        lab.deploy("--app_conf", "a,b", "--repeat", "1", "--destroy")
        assert len(lab.results) == 2 and len(lab.read_events("link_changed")) == 2
        assert one.run("tc qdisc; ip -o link") == before
