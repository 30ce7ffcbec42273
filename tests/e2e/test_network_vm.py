"""The netem back end on a real kernel. Emulated processors are slow and uneven, so parameters are
read back exactly, with tc, and measurements get wide bounds."""
import json
import os
import re
import shutil
import tempfile

import pytest

from harness import Lab
from netlab import Net, create_link, compute_proportion_bounds

pytestmark = pytest.mark.alone

STATE = "tc qdisc show dev eth0; tc class show dev eth0; tc filter show dev eth0"


@pytest.fixture(scope="module")
def net():
    if not shutil.which("qemu-system-x86_64") and not os.environ.get("CI"):
        pytest.skip("not installed: qemu-system-x86_64")
    with tempfile.TemporaryDirectory(prefix="e2c-test-") as directory:
        lab = Lab(directory)
        try:
            yield Net(lab.run, lab.scenario, lab.artifacts).start(3, {"vm": {}})
        finally:
            lab.close()


def list_qdiscs(net, kind):
    listed = json.loads(net.sh("node0", "tc -j -s qdisc show dev eth0"))
    return sorted((each for each in listed if each["kind"] == kind), key=lambda q: q["handle"])


def list_classes(net):
    output = net.sh("node0", "tc class show dev eth0")
    return {name: (parent, rate, ceil, int(burst) * {"": 1, "K": 1 << 10, "M": 1 << 20}[unit])
            for name, parent, rate, ceil, burst, unit in re.findall(
                r"htb (\S+) (?:root|parent (\S+)).* rate (\S+) ceil (\S+) .*cburst (\d+)([KM]?)b",
                output)}


def test_every_parameter_reads_back_with_tc(net):
    net.shape(create_link(delay="50ms", jitter="10ms", rate="10mbit", loss=0.1, duplicate="2%",
                          corrupt="0.5%", reorder="25%", queue=33))
    assert net.report()["nodes"]["node0"]["backend"] == "netem"
    (netem,) = (each["options"] for each in list_qdiscs(net, "netem"))
    assert (netem["delay"]["delay"], netem["delay"]["jitter"]) == pytest.approx((0.05, 0.01))
    assert [netem["loss-random"]["loss"], netem["duplicate"]["duplicate"],
            netem["corrupt"]["corrupt"], netem["reorder"]["reorder"]] == pytest.approx(
                [0.001, 0.02, 0.005, 0.25])
    assert "rate" not in netem
    assert list_qdiscs(net, "pfifo")[0]["options"]["limit"] == 33
    assert list_classes(net)["e2c:1"][1:3] == ("10Mbit", "10Mbit")
    assert net.sh("node0", "tc filter show dev eth0").count("ht divisor 256") == 2


def test_fast_rates_do_not_wrap_and_get_a_millisecond_of_burst(net):
    net.shape(create_link(rate="40gbit", delay="10s"), create_link(dst="node2", rate="100gbit"))
    pending = list_classes(net)
    assert (pending["e2c:1"][2], pending["e2c:2"][2]) == ("40Gbit", "100Gbit")
    assert (pending["e2c:1"][3], pending["e2c:2"][3]) == pytest.approx((5e6, 12.5e6), rel=0.1)
    assert [(each["rate_bps"], each["delay_us"]) for each in net.get_node_status()["links"]] == [
        (40 * 10**9, 10**7), (100 * 10**9, 0)]


def test_the_recorded_commands_build_the_same_and_removal_restores(net):
    net.unshape()
    net.sh("node0", "tc qdisc replace dev eth0 root handle 5: fq_codel limit 777 target 9ms")
    before = net.sh("node0", STATE)
    rules = [create_link(dst="node1,node2", rate="8mbit", rate_scope="shared", delay="5ms",
                         jitter="1ms"), create_link(loss="3%")]
    net.shape(*rules)
    pending = list_classes(net)
    assert [pending[name][:3] for name in ("e2c:8000", "e2c:1", "e2c:2")] == [
        ("", "8Mbit", "8Mbit"), ("e2c:8000", "4Mbit", "8Mbit"), ("e2c:8000", "4Mbit", "8Mbit")]
    shaped = net.sh("node0", STATE)
    net.shape(*rules)
    assert net.sh("node0", STATE) == shaped
    script = (net.result / "network-tc/node0.sh").read_text()
    net.unshape()
    assert net.sh("node0", STATE) == before

    def settings(text):
        return sorted(re.sub(r"burst \S+|direct_packets_stat \d+|refcnt \d+", "", text).split("\n"))

    assert settings(net.sh("node0", f"{script}\n{STATE}; tc qdisc del dev eth0 root")) == settings(
        shaped)


def test_delay_reaches_the_named_peer_alone_over_both_families(net):
    net.shape(create_link(delay="100ms"), validate="quick")
    assert net.report()["verdict"] != "mismatch"
    assert 100 <= min(net.ping(interval=0.05)) < 160
    assert 100 <= min(net.ping(dst="node1-ip6", interval=0.05)) < 160
    assert min(net.ping(dst="node2", interval=0.05)) < 100


def test_a_long_delay_holds_more_than_netems_default_limit(net):
    net.shape(create_link(delay="2s"))
    net.sh("node0", "ping -q -c 1500 -l 1500 -W 0.1 -w 1 node1; sleep 2.5")
    (netem,) = list_qdiscs(net, "netem")
    assert netem["drops"] == 0 and netem["packets"] + netem["qlen"] > 1100


def test_the_rate_holds_and_its_queue_is_bounded(net):
    net.shape(create_link(rate="300kbit"))
    port = net.start_iperf("node1")
    output = net.sh("node0", f"iperf3 -c node1 -p {port} -u -b 1M -l 1200 -t 100 >/dev/null & "
                    "until tc -s qdisc | grep -q 'dropped [1-9]'; do sleep 0.2; done; "
                    "ping -n -c 30 -i 0.047 -W 2 node1; kill $!")
    assert list_qdiscs(net, "bfifo")[0]["options"]["limit"] == 16 * 1514
    assert 300 < min(map(float, re.findall(r"time=([\d.]+)", output))) < 800
    net.shape(create_link(rate="2mbit"))
    assert 1e6 < net.tcp_rate(3) < 2.2e6


def test_loss_is_drawn_for_each_wire_packet_and_tcp_sees_it(net):
    net.shape(create_link(loss="2%"))
    end = net.iperf("-n 4M")
    (netem,) = list_qdiscs(net, "netem")
    packets = netem["packets"] + netem["drops"]
    low, high = compute_proportion_bounds(0.02, packets, z=5)
    assert packets > end["sum_received"]["bytes"] / 1448 and low < netem["drops"] / packets < high
    assert end["sum_sent"]["retransmits"] > netem["drops"] / 2


def test_jitter_keeps_the_order(net):
    net.shape(create_link(delay="50ms", jitter="10ms"))
    output = net.sh("node0", "ping -n -c 200 -i 0.002 -l 40 -W 2 node1")
    numbers = [int(number) for number in re.findall(r"seq=(\d+)", output)]
    assert len(numbers) > 150 and numbers == sorted(numbers)


def test_an_altered_rule_is_a_mismatch(net):
    net.shape(create_link(dst="node1,node2", delay="200ms", rate="1mbit"))
    net.sh("node0", "tc qdisc change dev eth0 parent 4000:1 handle 1000: netem delay 20ms; "
                    "tc class change dev eth0 classid e2c:2 htb rate 2mbit")
    first, second = net.check("--strict", status=1)["links"]
    assert "20 ms, 1 Mbit/s" in first["fault"] and "200 ms, 2 Mbit/s" in second["fault"]
    assert first["delay"]["verdict"] != "ok"
    net.sh("node0", "tc qdisc del dev eth0 root")
    report = net.check("--validate", "none", status=1)
    assert all("removed" in each["fault"] for each in report["links"])
    # Only a new measurement clears the violation, for the tests that share these guests.
    net.shape(create_link(delay="200ms"), validate="quick")
    assert net.report()["links"][0]["baseline"]["round_trip_ms"] < 100


def test_an_event_keeps_the_packets_on_their_way(net):
    net.shape(create_link(delay="2s", rate="1mbit"),
              events=[create_link(at="0s", delay="10ms", rate="2mbit", queue=50)])
    net.sh("node0", "ping -n -i 0.1 -w 120 node1 >/tmp/pings 2>&1 & echo $! >/tmp/pid; "
                    "until grep -q time= /tmp/pings; do sleep 0.2; done")
    net.launch("node0", "sleep 3; kill -INT $(cat /tmp/pid)")
    matches = re.findall(r"seq=(\d+) .*time=([\d.]+)", net.sh("node0", "cat /tmp/pings"))
    times = {int(number): float(time) for number, time in matches}
    assert sorted(times) == list(range(1, len(times) + 1))
    assert times[1] >= 2000 and times[len(times)] < 1000
    pending = net.get_node_status()
    assert pending["backend"] == "netem" and pending["faults"] == []
    assert (pending["links"][0]["dropped"], pending["links"][0]["delay_us"]) == (0, 2_000_000)


def test_what_netem_cannot_carry_goes_to_the_fallback(net):
    net.shape(create_link(dst="node1,node2", duplicate="100%"))
    assert "duplicates" in net.report()["nodes"]["node0"]["why"]
    assert "DUP!" in net.sh("node0", "ping -c 3 -i 0.2 node2")
