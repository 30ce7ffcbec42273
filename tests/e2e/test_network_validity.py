"""The violations link_mismatch, emulator_overload and event_missed, on local nodes."""
import re

import pytest

from harness import create_layers, requires_programs
from netlab import get_violations, create_link

pytestmark = requires_programs("ping", "tc", "pgrep", "python3")
alone = pytest.mark.alone

STOP_EMULATOR = "kill -STOP $(pgrep -x e2c-shaping)"
CONTINUE_EMULATOR = "kill -CONT $(pgrep -x e2c-shaping)"


def write_scenario(lab, network, **scripts):
    """Each keyword names a phase, and gives the shell script that node0 runs in it."""
    lab.env["E2C_NETWORK_BACKEND"] = "fallback"
    phases = {phase: [{"shell": script}] for phase, script in scripts.items()}
    lab.write(create_layers(cloud=2), network, [{"hosts": "node0", **phases}])


def deploy_unvalidated(lab, *flags, status):
    return lab.deploy("--validate", "none", *flags, status=status)


@pytest.mark.parametrize("change, message", [
    ("tc qdisc del dev eth0 clsact", "has been removed"),
    ("tc qdisc add dev eth0 root tbf rate 1mbit burst 4k limit 9k", "a tbf qdisc has been added"),
    ("kill -KILL $(pgrep -x e2c-shaping)", "has died"),
    ("ip link set eth0 mtu 1400", "the MTU of eth0 was changed"),
    ("ip address add 10.42.9.9/32 dev eth0; ip route add 10.42.0.2 dev eth0 src 10.42.9.9",
     "now sends from 10.42.9.9"),
])
def test_shaping_changed_by_prepare_stops_the_run_before_launch(lab, change, message):
    write_scenario(lab, {"networks": [create_link(delay="50ms")]},
                   prepare=change, launch="true", finalize="true")
    deploy_unvalidated(lab, status=1)
    (text,) = get_violations(lab, "link_mismatch")
    assert text.startswith("before launch, the links of node0") and message in text
    assert (lab.result / "network-validate.yaml").read_text().count("when: before launch") == 1
    assert len(lab.read_events("task_started")) == 2


def test_a_plain_root_queue_or_an_unused_address_is_no_mismatch(lab):
    write_scenario(lab, {"networks": [create_link(delay="50ms")]},
                   launch="true",
                   prepare="tc qdisc add dev eth0 root pfifo && ip address add 10.9.9.9/32 dev lo")
    deploy_unvalidated(lab, status=0)


def test_applying_without_validation_clears_a_mismatch_that_it_repairs(lab):
    write_scenario(lab, {"networks": [create_link(delay="5ms")]}, launch="true")
    lab.run("layers-services", lab.scenario, lab.artifacts)
    lab.run("network", lab.scenario, "--check", "--validate", "none", status=1)
    assert "despite --validate none" in lab.run("network", lab.scenario,
                                                "--validate", "none").stderr
    assert get_violations(lab, "link_mismatch") == []


def test_launch_fails_when_network_yaml_was_added_and_never_applied(lab):
    write_scenario(lab, None, launch="true")
    lab.run("layers-services", lab.scenario, lab.artifacts)
    lab.write(network={"networks": [create_link(delay="50ms")]})
    lab.run("workflow", lab.scenario, "launch", status=1)
    assert "the node is not shaped" in get_violations(lab, "link_mismatch")[0]
    assert lab.read_events("task_started") == []


def test_a_packet_that_waits_unread_for_a_stalled_emulator_fails_the_run(lab):
    write_scenario(lab, {"networks": [create_link(delay="5ms")]},
                   launch=f"{STOP_EMULATOR}; ping -c 1 -W 0.3 node1; {CONTINUE_EMULATOR}")
    deploy_unvalidated(lab, status=1)
    (text,) = get_violations(lab, "emulator_overload")
    assert float(re.search(r"node0 -> node1 left up to ([\d.]+) ms late", text)[1]) >= 290
    assert lab.read_events("emulator_checked")[0]["nodes"]["node0"]["packets"] == 1


def test_a_stall_that_delays_no_packet_of_launch_is_no_violation(lab):
    write_scenario(lab, {"networks": [create_link(delay="5ms")]},
                   prepare=f"{STOP_EMULATOR}; ping -c 1 -W 0.3 node1; {CONTINUE_EMULATOR}",
                   launch=f"{STOP_EMULATOR}; sleep 0.3; {CONTINUE_EMULATOR}")
    deploy_unvalidated(lab, status=0)


def test_packets_that_overflow_the_emulators_ring_fail_the_run(lab):
    send = ("import socket; s = socket.socket(type=socket.SOCK_DGRAM); "
            "[s.sendto(b'x', ('10.42.0.2', 9)) for _ in range(9000)]")
    write_scenario(lab, {"networks": [create_link(delay="1h")]},
                   launch=f'{STOP_EMULATOR}; python3 -c "{send}"; {CONTINUE_EMULATOR}')
    deploy_unvalidated(lab, status=1)
    (text,) = get_violations(lab, "emulator_overload")
    assert f"dropped {9000 - 8192} packets" in text  # the ring has 8192 slots


def test_events_that_launch_never_reaches_give_one_violation(lab):
    events = [create_link(at=f"{seconds}s", delay="2ms") for seconds in (0, *range(600, 800))]
    write_scenario(lab, {"events": events}, launch="true")
    deploy_unvalidated(lab, status=1)
    (text,) = get_violations(lab, "event_missed")
    assert "200 of 201 events never took effect" in text and "the event at 600 s" in text
    deploy_unvalidated(lab, "--allow", "event_missed", status=0)


@alone
def test_many_events_of_one_time_are_all_punctual(lab):
    events = [create_link(at="100ms", delay=f"{index}us") for index in range(1, 301)]
    write_scenario(lab, {"events": events}, launch="sleep 0.5")
    deploy_unvalidated(lab, status=0)
    assert [each["applied_s"] for each in lab.read_events("link_changed")] == [
        lab.read_events("link_changed")[0]["applied_s"]] * 300


@pytest.mark.parametrize("environment, scripts, cause", [
    ({"local": {"walltime": "10min"}}, {"launch": "true"}, "the walltime is 600 s"),
    (None, {"prepare": "true"}, "launch has no task, and --duration is 5 s"),
])
def test_an_event_that_cannot_be_reached_is_rejected_before_reserving(lab, environment, scripts,
                                                                      cause):
    write_scenario(lab, {"events": [create_link(at="1h", cut=True)]}, **scripts)
    lab.write(create_layers(environment, cloud=2))
    stderr = deploy_unvalidated(lab, "--duration", "5", status=2).stderr
    assert f"the event at 3600 s would never take effect: {cause}" in stderr
    assert lab.results == []


@requires_programs("nft")
@pytest.mark.parametrize("unshaped_count, status", [(200, 0), (999999, 1)])
def test_only_a_measured_mismatch_that_repeats_is_a_violation(lab, unshaped_count, status):
    write_scenario(lab, {"networks": [create_link(delay="200ms")]})
    lab.run("layers-services", lab.scenario, lab.artifacts)
    # The emulator's own mark takes the first probes past the filters, which still read back intact.
    lab.run("exec", lab.scenario, "node0", "--",
            "nft 'add table ip t; add chain ip t out { type filter hook output priority 0; }; "
            f"add rule ip t out numgen inc mod 1000000 < {unshaped_count} "
            "meta mark set 0x0e2c0e2c'")
    lab.run("network", lab.scenario, status=status)
    (checked,) = lab.read_events("link_checked")
    assert (checked["delay"]["measured"] < 100) == bool(status)
    assert len(get_violations(lab, "link_mismatch")) == status
