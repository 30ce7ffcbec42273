"""Judges the emulated network with ping and iperf3, and prints a Markdown table.

    network.py [--local-only | --vm-only]

A row that misses its target makes the exit status 1. Other flags are for other benchmarks.
"""
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

from netlab import UDP_HEADERS, Net, create_link  # type: ignore[import]  # noqa: E402
from netlab import compute_proportion_bounds  # noqa: E402

Z_99 = 2.576


class Row(NamedTuple):
    asked: str
    evaluator: str
    measured: str
    target: str
    is_met: bool
    verdict: str  # of e2c's own validation


@contextlib.contextmanager
def deploy_network(provider: str, backend: str) -> Iterator[Net]:
    env = {"E2C_CACHE_DIR": str(ROOT / "build/cache"), **os.environ, "E2C_NETWORK_BACKEND": backend}

    def run(*args: Any, status: int = 0, timeout: float = 300) -> subprocess.CompletedProcess[str]:
        completed = subprocess.run([ROOT / "build/e2c", *map(str, args)], env=env, text=True,
                                   stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
        if completed.returncode != status:
            sys.exit(f"e2c {args[0]} exited with {completed.returncode}\n"
                     f"{completed.stdout}{completed.stderr}")
        return completed

    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as directory:
        scenario, artifacts = Path(directory, "scenario"), Path(directory, "artifacts")
        scenario.mkdir()
        artifacts.mkdir()
        net = Net(run, scenario, artifacts).start(2, {provider: {}})
        try:
            yield net
        finally:
            run("destroy", scenario)


def apply_shaping(net: Net, **fields: Any) -> str:
    net.shape(create_link(**fields), validate="quick")
    report = net.report()
    return f"{report['verdict']}, {report['seconds']:.1f} s"


def measure_delays(net: Net, delays_ms: list[int], min_ms: float) -> Iterator[Row]:
    net.unshape()
    bare = statistics.median(net.ping(count=50))
    for delay in delays_ms:
        verdict = apply_shaping(net, delay=f"{delay}ms")
        times = net.ping(count=50)
        added, tolerance = statistics.median(times) - bare, max(min_ms, 0.02 * delay)
        # ping prints three digits, so it rounds to whole milliseconds from 100 on.
        measured = f"{added:.2f} ms" if delay < 100 else f"{added:.0f} ms"
        yield Row(f"delay {delay} ms", "ping, median of 50 less unshaped", measured,
                  f"± {tolerance:g} ms", abs(added - delay) <= tolerance, verdict)


def measure_rates(net: Net, rates_mbit: list[int], tolerance: float) -> Iterator[Row]:
    for rate in rates_mbit:
        verdict = apply_shaping(net, rate=f"{rate}mbit")
        measured = net.tcp_rate(8 if rate < 10 else 4) / 1e6
        yield Row(f"rate {rate} Mbit/s", "iperf3 TCP, with headers", f"{measured:.4g} Mbit/s",
                  f"± {tolerance:.0%}".replace("%", " %"),
                  abs(measured - rate) <= tolerance * rate, verdict)


def measure_udp_loss(net: Net, bits_per_second: float, size: int, seconds: int) -> tuple[int, int]:
    """Returns the counts of lost and sent packets."""
    payload_rate = bits_per_second * size / (size + UDP_HEADERS)
    # iperf3 opens a UDP test with one datagram, and gives up if the link loses it.
    for _ in range(5):
        port = net.start_iperf("node1")
        output = net.sh("node0", f"timeout {seconds + 8} iperf3 -J -c node1 -p {port} -u -l {size} "
                        f"-w $(cat /proc/sys/net/core/rmem_max) -b {payload_rate:.0f} "
                        f"-t {seconds} || true")
        total = json.loads(output).get("end", {}).get("sum", {})
        if total.get("packets") and "error" not in json.loads(output):
            return total["lost_packets"], total["packets"]
    sys.exit("iperf3 could not start a UDP test")


def measure_losses(net: Net, percents: list[float], per_second: int) -> Iterator[Row]:
    for percent in percents:
        verdict = apply_shaping(net, loss=f"{percent}%")
        lost, sent = measure_udp_loss(net, per_second * 8 * (100 + UDP_HEADERS), 100, 5)
        low, high = compute_proportion_bounds(percent / 100, sent, Z_99)
        yield Row(f"loss {percent:g} %", f"iperf3 UDP, {sent:,} packets",
                  f"{100 * lost / sent:.3f} %", f"{100 * low:.3f} to {100 * high:.3f} %",
                  low <= lost / sent <= high, verdict)


def measure_lossless_link(net: Net, mbit: int) -> Row:
    verdict = apply_shaping(net, delay="100ms")
    lost, sent = measure_udp_loss(net, mbit * 1e6, 1448, 5)
    offered = sent * 8 * (1448 + UDP_HEADERS) / 5e6
    return Row(f"delay 100 ms, {mbit} Mbit/s offered", f"iperf3 UDP, {offered:.0f} Mbit/s sent",
               f"{lost} of {sent:,} lost", "none", lost == 0 and offered > 0.98 * mbit, verdict)


def check_read_back(net: Net) -> Row:
    verdict = apply_shaping(net, delay="50ms", jitter="10ms", rate="100gbit", loss=0.1,
                            duplicate="2%", corrupt="0.5%", reorder="25%", queue=33)
    output = " ".join(net.sh("node0", "tc qdisc show dev eth0; tc class show dev eth0").split())
    expected = ["delay 50ms", "10ms loss", "loss 0.1%", "duplicate 2%", "corrupt 0.5%",
                "reorder 25%", "limit 33p", "rate 100Gbit"]
    matches = sum(each in output for each in expected)
    return Row("all 8 parameters, 100 Gbit/s", "tc", f"{matches} read back as asked", "8",
               matches == len(expected), verdict)


def check_altered_shaping(net: Net, description: str, command: str) -> Row:
    net.shape(create_link(delay="50ms"))
    net.sh("node0", command)
    report = net.check("--allow", "link_mismatch")
    return Row(f"delay 50 ms, {description} with tc", "`e2c network --check`", report["verdict"],
               "mismatch", report["verdict"] == "mismatch",
               f"{report['verdict']}, {report['seconds']:.1f} s")


def measure_local() -> Iterator[Row]:
    with deploy_network("local", "fallback") as net:
        yield from measure_delays(net, [1, 2, 10, 20, 50, 100, 200], min_ms=0.5)
        yield from measure_rates(net, [1, 10, 100, 1000], tolerance=0.05)
        yield from measure_losses(net, [0.1, 1, 10], per_second=20000)
        yield measure_lossless_link(net, 200)
        yield check_altered_shaping(net, "removed", "tc qdisc del dev eth0 clsact")


def measure_vm() -> Iterator[Row]:
    """An emulated CPU has about 1 ms of timer latency and a low packet rate."""
    with deploy_network("vm", "netem") as net:
        yield from measure_delays(net, [10, 50, 200], min_ms=2)
        yield from measure_rates(net, [1, 10], tolerance=0.05)
        yield from measure_losses(net, [1, 10], per_second=1000)
        yield measure_lossless_link(net, 10)
        yield check_read_back(net)
        yield check_altered_shaping(net, "altered",
                                    "tc qdisc change dev eth0 parent e2c:1 netem delay 5ms")


def main() -> int:
    parts = [("fallback, local", measure_local, "--vm-only"),
             ("netem, vm", measure_vm, "--local-only")]
    missed = 0
    print("| Back end | Asked | Judge | Measured | Target | Met | e2c's validation |")
    print("|---|---|---|---|---|---|---|")
    for name, rows, left_out_by in parts:
        for row in rows() if left_out_by not in sys.argv else ():
            missed += not row.is_met
            print(f"| {name} | {row.asked} | {row.evaluator} | {row.measured} | {row.target} "
                  f"| {'yes' if row.is_met else '**no**'} | {row.verdict} |", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
