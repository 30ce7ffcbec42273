"""Shaping on local nodes by the fallback, and validation. test_network_vm.py covers netem."""
import json
import re
import statistics

import pytest
import yaml

from harness import create_layers, requires_programs, wait_until
from netlab import Net, get_violations, create_link, compute_proportion_bounds
from users import as_ordinary_user

pytestmark = requires_programs("ping", "iperf3", "tc", "ethtool", "python3")
alone = pytest.mark.alone

KERNEL_STATE = "tc qdisc; tc filter show dev eth0 egress; ip -o link"


@pytest.fixture
def net(lab):
    lab.env["E2C_NETWORK_BACKEND"] = "fallback"
    return Net(lab.run, lab.scenario, lab.artifacts).start(3)


def count_out_of_order(numbers):
    return sum(later < previous for previous, later in zip(numbers, numbers[1:]))


@alone
@pytest.mark.parametrize("symmetric, round_trip", [(False, 20), (True, 40)])
def test_ping_from_a_task_sees_the_delay(lab, symmetric, round_trip):
    if symmetric:
        as_ordinary_user(lab)
    lab.write(create_layers(edge=1, cloud=1),
              {"networks": [create_link("edge", "cloud", delay="20ms", symmetric=symmetric)]},
              [{"hosts": "edge.*", "launch": [
                  {"command": "ping -q -c 10 -i 0.05 node1", "register": "ping"},
                  {"debug": {"var": "ping.stdout"}}]}])
    lab.deploy("--strict")
    fastest = float(re.search(r"= ([\d.]+)/", str(lab.get_debug_output()))[1])
    assert fastest == pytest.approx(round_trip, abs=1)
    measured = yaml.safe_load((lab.result / "network-validate.yaml").read_text())["links"][0]
    assert measured["round_trip"]["asked"] == round_trip
    assert round_trip <= measured["round_trip"]["measured"] < 2 * round_trip


def test_a_network_that_shapes_nothing_still_has_its_report(lab):
    lab.launch([{"command": "true"}])
    report = yaml.safe_load((lab.result / "network-validate.yaml").read_text())
    assert (report["format"], report["links"]) == (1, [])
    assert "verdict" not in report


@alone
def test_only_the_named_pairs_are_shaped_over_both_families(net):
    net.shape(create_link(delay="30ms"))
    assert 30 <= min(net.ping(count=5)) < 32
    assert 30 <= min(net.ping(dst="node1-ip6", count=5)) < 32
    assert min(net.ping(dst="node2", count=5)) < 5
    assert min(net.ping("node1", "node2", count=5)) < 5


def test_the_shortest_datagrams_are_shaped_too(net):
    net.shape(create_link(loss="100%"))
    net.sh("node0", """python3 -c 'import socket
for family, host in (socket.AF_INET, "node1"), (socket.AF_INET6, "node1-ip6"):
    for size in range(8):
        socket.socket(family, socket.SOCK_DGRAM).sendto(b"e2c-bare"[:size], (host, 9))'""")
    assert net.get_node_status()["links"][0]["dropped"] == 16


def test_rules_merge_over_the_defaults(net):
    net.shape({"default_delay": "5ms", "default_loss": "1%"},
              create_link(dst="cloud", rate="10mbit"), create_link(delay="7ms"),
              create_link("node2", "node0", loss=0))
    pending = {(node, each["dst"]): (each["delay_us"], each["rate_bps"], each["loss_percent"])
               for node in ("node0", "node2") for each in net.get_node_status(node)["links"]}
    assert pending == {("node0", "node1"): (7000, 10**7, 1), ("node0", "node2"): (5000, 10**7, 1),
                       ("node2", "node0"): (5000, 0, 0), ("node2", "node1"): (5000, 0, 1)}


@alone
def test_a_long_delay_loses_nothing(net):
    net.shape(create_link(delay="1s"))
    assert net.numbers(6000, 2000, wait=1.2) == list(range(6000))
    assert net.get_node_status()["links"][0]["dropped"] == 0


@alone
@pytest.mark.parametrize("queue, bound_ms", [({}, 646), ({"queue": 5}, 170)])
def test_an_overloaded_link_levels_off_at_its_queue(net, queue, bound_ms):
    net.shape(create_link(rate="300kbit", **queue))
    output = net.sh("node0", f"python3 {net.tool} send node1 250 100 1208 & "
                    "sleep 1; ping -n -c 20 -i 0.047 -W 1 node1; wait")
    times = [float(time) for time in re.findall(r"time=([\d.]+)", output)]
    assert 0.4 * bound_ms < statistics.median(times) < 1.15 * bound_ms


@alone
@pytest.mark.parametrize("offloads", ["on", "off"])
def test_loss_takes_single_wire_packets_and_tcp_sees_it(net, offloads):
    net.sh("node0", f"ethtool -K eth0 tso {offloads} gso {offloads}")
    net.shape(create_link(loss="1%", rate="100mbit", delay="1ms"))
    port = net.start_iperf("node1")
    gaps = net.capture("gaps", f"iperf3 -J -c node1 -p {port} -n 12M >/tmp/iperf")
    assert len(gaps) >= 20 and statistics.median(gaps) == 1
    assert sum(gap == 1 for gap in gaps) > 0.8 * len(gaps)
    assert json.loads(net.sh("node0", "cat /tmp/iperf"))["end"]["sum_sent"]["retransmits"] >= 20
    assert net.report()["nodes"]["node0"]["offloads"]["tso"] == (offloads == "on")


@alone
@pytest.mark.parametrize("rate, bits", [("1gbit", 1e9), ("10gbit", 1e10)])
def test_fast_links_are_not_held_back(net, rate, bits):
    unshaped = net.tcp_rate(1)
    net.shape(create_link(rate=rate))
    # Each byte is copied twice more, so the fallback cannot match a bare veth.
    assert min(0.7 * bits, unshaped / 20) < net.tcp_rate(1) < 1.1 * bits


def test_high_rates_and_small_losses_read_back_as_written(net):
    net.shape(create_link(rate="40gbit", loss=0.1), create_link(dst="node2", rate="100gbit"))
    assert [(each["rate_bps"], each["loss_percent"])
            for each in net.get_node_status()["links"]] == [(40 * 10**9, 0.1), (100 * 10**9, 0)]
    net.write("network", {"networks": [create_link(rate="1Gbps")]})
    completed = net.run("network", net.scenario, "--validate", "none", status=None)
    assert completed.returncode == 2 or net.get_node_status()["links"][0]["rate_bps"] == 10**9


@alone
def test_jitter_keeps_the_order_unless_asked_not_to(net):
    net.shape(create_link(delay="50ms", jitter="10ms"))
    assert net.numbers(500, 1000) == list(range(500))
    times = net.ping(count=30, interval=0.025)
    assert 40 <= min(times) < 47 and max(times) > 53
    net.shape(create_link(delay="50ms", jitter="10ms", reorder="10%"))
    numbers = net.numbers(500, 1000)
    assert sorted(numbers) == list(range(500)) and count_out_of_order(numbers) > 50


@alone
def test_duplicates_arrive_twice_and_corrupted_packets_fail_their_checksum(net):
    net.shape(create_link(duplicate="20%"))
    low, high = compute_proportion_bounds(0.2, 2000, z=5)
    assert low < len(net.numbers(2000, 5000)) / 2000 - 1 < high
    net.shape(create_link(corrupt="20%"))
    numbers = net.numbers(2000, 5000)
    assert low < 1 - len(numbers) / 2000 < high and numbers == sorted(set(numbers))
    assert int(net.sh("node1", "awk '/^Udp: [0-9]/ {print $8}' /proc/net/snmp")) > 100


@alone
@pytest.mark.parametrize("scope, total", [("pair", 40e6), ("shared", 20e6)])
def test_a_shared_rate_is_one_bottleneck(net, scope, total):
    net.shape(create_link(dst="node1,node2", rate="20mbit", rate_scope=scope))
    ports = {node: net.start_iperf(node) for node in ("node1", "node2")}
    net.sh("node0", "".join(f"iperf3 -J -c {node} -p {port} -t 2 >/tmp/{node} & "
                            for node, port in ports.items()) + "wait")
    rates = [json.loads(net.sh("node0", f"cat /tmp/{node}"))["end"]["sum_received"]
             for node in ports]
    carried = 8 * sum(each["bytes"] for each in rates) / max(each["seconds"] for each in rates)
    assert 0.7 * total < carried < 1.05 * total


def test_all_pairs_of_40_nodes_learn_no_neighbour(lab):
    net = Net(lab.run, lab.scenario, lab.artifacts).start(40)
    net.shape({"default_delay": "1ms"})
    net.sh("cloud", "for n in $(seq 0 39); do ping -c 1 -w 20 node$n >/dev/null || exit 1; done; "
                    "! ip neighbour show dev eth0 | grep -v PERMANENT")
    assert len(net.get_node_status("node39")["links"]) == 39


def test_applying_twice_changes_nothing_and_removal_restores(net):
    net.sh("node0", "tc qdisc add dev eth0 root handle 7: pfifo limit 77; "
                    "tc qdisc add dev eth0 clsact; "
                    "tc filter add dev eth0 egress prio 9000 u32 match u32 0 0 flowid 1:1")
    before = [net.sh(node, KERNEL_STATE) for node in ("node0", "node1")]
    rule = create_link(delay="2ms", symmetric=True, compensate=True)
    net.shape(rule)
    net.ping(count=3)
    shaped, pending = net.sh("node0",
                             f"{KERNEL_STATE}; pgrep e2c-shaping"), net.get_node_status()["links"]
    net.shape(rule)
    assert net.sh("node0", f"{KERNEL_STATE}; pgrep e2c-shaping") == shaped
    assert net.get_node_status()["links"] == pending and pending[0]["sent"] == 3
    net.unshape()
    assert [net.sh(node, KERNEL_STATE) for node in ("node0", "node1")] == before
    assert net.sh("node0", "pgrep e2c-shaping || true") == ""


def test_a_node_that_drops_out_of_the_rules_is_unshaped(net):
    net.shape(create_link(delay="2ms"))
    net.shape(create_link("node1", "node0", delay="2ms"))
    assert [net.get_node_status(node)["backend"]
            for node in ("node0", "node1")] == ["none", "fallback"]


def test_a_failure_on_one_node_undoes_the_others(net):
    net.sh("node1", "tc qdisc add dev eth0 ingress")
    before = net.sh("node0", KERNEL_STATE)
    completed = net.shape(create_link(delay="2ms", symmetric=True), status=3)
    assert "node1" in completed.stderr and "ingress qdisc" in completed.stderr
    assert net.sh("node0", KERNEL_STATE) == before


def test_a_failure_half_way_through_a_node_undoes_itself(net):
    # The second family's table exists already, so the first is complete when that one fails.
    net.sh("node0", "tc qdisc add dev eth0 clsact; "
                    "tc filter add dev eth0 egress prio 9000 handle 2c4: u32 divisor 1")
    assert "cannot add a u32 table" in net.shape(create_link(delay="200ms"), status=3).stderr
    assert not re.search("e2c|pref 36", net.sh("node0", KERNEL_STATE))
    assert min(net.ping(count=3)) < 200


@alone
def test_validation_reports_each_figure_with_its_evidence(net):
    net.shape(create_link(delay="10ms", rate="20mbit", loss="5%", symmetric=True), validate="quick")
    report = net.report()
    assert [(each["src"], each["dst"]) for each in report["links"]] == [
        ("node0", "node1"), ("node1", "node0")]
    for each in report["links"]:
        assert each["backend"] == "fallback" and each["baseline"]["round_trip_ms"] < 10
        for name, requested in (("delay", 10), ("rate", 20e6), ("loss", 5)):
            check = each[name]
            assert check["asked"] == requested and check["verdict"] != "mismatch"
            if check["verdict"] == "ok":
                assert abs(
                    check["measured"] - requested) <= 0.05 * requested + 2 * check["uncertainty"]
            else:
                assert check["reason"]
    assert any(each["loss"]["verdict"] == "ok" for each in report["links"])
    assert "delay 10ms loss 5%" in (net.result / "network-tc/node0.sh").read_text()
    assert net.sh("node1", "ss -Hlun") == ""


@alone
def test_full_validation_covers_ipv6(net):
    net.shape(create_link(delay="5ms", loss="30%"), validate="full")
    assert [(":" in each["address"], each["loss"]["verdict"] != "mismatch",
             each["delay"]["samples"] > 100) for each in net.report()["links"]] == [
                 (False, True, True), (True, True, True)]


def test_too_few_packets_are_inconclusive(net):
    net.shape(create_link(rate="100kbit", loss="0.01%"), validate="quick")
    (measured,) = net.report()["links"]
    assert measured["verdict"] == measured["loss"]["verdict"] == "inconclusive"


@requires_programs("nft")
def test_filtered_probes_are_inconclusive(net):
    net.sh("node1", "nft 'add table ip t; add chain ip t in { type filter hook input priority 0; };"
                    " add rule ip t in ip protocol udp drop'")
    net.shape(create_link(loss="100%"), validate="quick")
    assert net.report()["verdict"] == "inconclusive"


@alone
def test_a_removed_rule_is_a_mismatch_by_measurement_too(net):
    net.shape(create_link(delay="200ms", rate="5mbit", loss="10%"))
    net.sh("node0", "tc qdisc del dev eth0 clsact")
    (measured,) = net.check(status=1)["links"]
    assert "removed" in measured["fault"]
    assert [measured[name]["verdict"] for name in ("delay", "loss")] == ["mismatch"] * 2
    assert measured["rate"]["verdict"] != "ok"
    net.run("network", net.scenario)  # only a new measurement clears a measured mismatch
    assert min(net.ping(count=8)) >= 200


@pytest.mark.parametrize("meddling, fault", [
    ("tc filter del dev eth0 egress prio 3629", "removed"),
    ("tc filter add dev eth0 egress prio 3628 protocol ip handle ::1 u32 match u32 0 0 flowid 1:1",
     "filters have been altered"),
    ("tc filter add dev eth0 egress prio 1 protocol ip u32 match u32 0 0 flowid 1:1",
     "filters have been altered"),
    ("ip link del $(ls /sys/class/net | grep e2c | head -1)", "veth is down or gone"),
    ("kill -KILL {pid}", "has died"),
])
def test_altered_shaping_is_a_mismatch_without_any_probe(net, meddling, fault):
    net.shape(create_link(delay="5ms"))
    net.sh("node0", meddling.format(pid=net.fallback_pid()))
    report = net.check("--validate", "none", status=1)
    assert report["verdict"] == "mismatch" and fault in report["links"][0]["fault"]


def test_an_edited_file_is_a_mismatch_until_it_is_applied(net):
    net.shape(create_link(delay="5ms"))
    net.write("network", {"networks": [create_link(delay="6ms")]})
    assert "another network.yaml" in net.check("--validate", "none", status=1)["links"][0]["fault"]


def test_launch_fails_when_the_fallback_dies(net):
    net.shape(create_link(delay="5ms"))
    completed = net.launch("node0", f"kill -KILL {net.fallback_pid()}", status=3)
    assert "node0: the shaping process" in completed.stderr
    assert "has died" in get_violations(net, "link_mismatch")[0]


@alone
def test_events_change_cut_and_heal_a_link_and_lose_nothing_on_its_way(lab, net):
    net.shape(create_link(delay="300ms"), events=[
        create_link(at="500ms", delay="100ms"), create_link(at="1200ms", cut=True),
        create_link(at="1700ms", heal=True), create_link(at="1h", cut=True)])
    completed = net.launch("node0", "ping -n -c 50 -i 0.05 -W 1 node1 >/tmp/pings", status=1)
    assert "before the event at 3600 s" in completed.stderr

    matches = re.findall(r"seq=(\d+) .*time=([\d.]+)", net.sh("node0", "cat /tmp/pings"))
    times = {int(number): float(time) for number, time in matches}
    phases = ["cut" if n not in times else "slow" if times[n] >= 300 else "fast"
              for n in range(1, 51)]
    assert [now for before, now in zip([None, *phases], phases) if now != before] == [
        "slow", "fast", "cut", "slow"]
    changes = lab.read_events("link_changed")
    assert [each["action"] for each in changes] == ["change", "cut", "heal"]
    for each in changes:
        took_effect = each["node_times"]["node0"] - each["launch_time"]
        assert each["asked_s"] <= took_effect <= each["applied_s"] + 0.01 < each["asked_s"] + 0.4


def test_links_are_restored_after_launch(net):
    net.shape(events=[create_link(at="0s", cut=True)])
    net.launch("node0", "! ping -c 1 -W 0.3 node1")
    assert net.ping(count=1, wait=20)


def test_a_killed_launch_leaves_no_event_in_force_for_the_next(lab, net):
    net.shape(create_link(delay="1ms"), events=[create_link(at="100ms", cut=True)])
    net.write("workflow", [{"hosts": "node0", "launch": [{"command": "true"}]}])
    launch = lab.start("workflow", lab.scenario, "launch", "--duration", "600")
    wait_until(lambda: lab.read_events("link_changed"), "the cut")
    launch.kill()
    launch.wait()
    completed = net.launch("node0", "true", "--allow", "event_missed")
    assert "undid the events that an earlier launch left" in completed.stderr
    assert net.ping(count=1, wait=20)


@pytest.mark.parametrize("rules", [[], [create_link(delay="6ms")]])
def test_launch_reports_beforehand_that_the_file_was_edited(lab, net, rules):
    net.shape(create_link(delay="5ms"))
    assert "not as network.yaml" not in net.launch("node0", "true").stderr
    net.write("network", {"networks": rules})
    lab.run("workflow", lab.scenario, "launch", status=1)
    output = net.launch("node0", "true", "--allow", "link_mismatch").stderr
    assert output.index("the links of node0 are not as network.yaml") < output.index("node0 ok")

    net.write("network", {"networks": rules, "events": [create_link(at="1h", cut=True)]})
    assert "events cannot be played" in net.launch("node0", "true", status=1).stderr
    assert len(lab.read_events("task_started")) == 2


@pytest.mark.parametrize("phase, output, ran", [("prepare", "before launch, the links of node0", 1),
                                                ("launch", "after launch, the links of node0", 2)])
def test_a_task_that_removes_the_shaping_fails_the_run(lab, phase, output, ran):
    lab.env["E2C_NETWORK_BACKEND"] = "fallback"
    tasks = {"prepare": [{"command": "true"}], "launch": [{"command": "true"}],
             phase: [{"command": "tc qdisc del dev eth0 clsact"}]}
    lab.write(create_layers(cloud=2), {"networks": [create_link(delay="5ms")]},
              [{"hosts": "node0", **tasks}])
    assert output in lab.deploy("--validate", "none", status=1).stderr
    assert len(lab.read_events("task_started")) == ran
    assert get_read_back_time(lab) == ["before launch" if phase == "prepare" else "after launch"]
    assert output in lab.deploy("--validate", "none", "--allow", "link_mismatch").stderr
    assert get_read_back_time(lab)[-1] == "after launch"


def get_read_back_time(lab):
    """Returns when, according to the report, node0's shaping was found removed."""
    report = yaml.safe_load((lab.result / "network-validate.yaml").read_text())
    added = [each for each in report["links"] if "when" in each]
    assert report["verdict"] == "mismatch" and report["counts"]["mismatch"] >= len(added)
    assert all(each["src"] == "node0" and "removed" in each["fault"] for each in added)
    return [each["when"] for each in added]


def test_the_report_keeps_its_measurements_when_launch_alters_the_links(net):
    net.shape(create_link(delay="5ms"), validate="quick")
    measured = net.report()
    net.launch("node0", "true")
    assert net.report() == measured
    net.launch("node0", "tc qdisc del dev eth0 clsact", status=1)
    assert get_read_back_time(net) == ["after launch"]
    assert net.report()["links"][:-1] == measured["links"]
