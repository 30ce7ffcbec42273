"""Sends one file to many SSH hosts behind a slow uplink, beside TakTuk and ClusterShell; and counts
the bytes that the controller sends at first contact.

Logins are left out on all sides: e2c's time is the task's, and its peers use open connections.
"""
import argparse
import contextlib
import filecmp
import json
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator

from sshbench import Bench, open_bench
from targets import Targets

HOST_COUNT = 16
FILE_SIZE = 20 << 20
UPLINK_RATE = "200mbit"
DESTINATION = "/tmp/payload"
FIRST_CONTACT_LIMIT_KB = 725
SHARING_SETTINGS = "ControlMaster auto\nControlPersist 600\n"

# Sends the file to the hosts with these names, and returns the seconds taken.
Sender = Callable[[Bench, list[str]], float]


def get_uplink_bytes(bench: Bench) -> int:
    """Returns the bytes that the controller has sent, with packet headers. Bridged traffic bypasses
    this qdisc."""
    return int(json.loads(bench.lab.controller.run("tc -s -j qdisc show dev br-eth0"))[0]["bytes"])


def send_with_e2c(bench: Bench, names: list[str]) -> float:
    bench.select_hosts(names)
    task = {"copy": {"src": str(bench.directory / "payload"), "dest": DESTINATION}}
    return bench.time_tasks([task], phase="prepare")[0]


def send_with_taktuk(bench: Bench, names: list[str], *options: str) -> float:
    machines = [word for name in names for word in ("-m", name)]
    return bench.time("taktuk", "-c", "ssh", *options, *machines, "broadcast", "put",
                      "[", bench.directory / "payload", "]", "[", DESTINATION, "]")


def send_with_clush(bench: Bench, names: list[str], uses_gateway: bool) -> float:
    options = []
    if uses_gateway and len(names) > 1:
        topology = bench.directory / "topology.conf"
        topology.write_text(f"[routes]\n{os.uname().nodename.split('.')[0]}: {names[0]}\n"
                            f"{names[0]}: {','.join(names[1:])}\n")
        options = [f"--topology={topology}"]
    return bench.time("clush", "-S", *options, "-w", ",".join(names), "--copy",
                      bench.directory / "payload", "--dest", DESTINATION)


SENDERS: dict[str, Sender] = {
    "e2c": send_with_e2c,
    "TakTuk, default tree": send_with_taktuk,
    "TakTuk, chain": lambda bench, names: send_with_taktuk(bench, names, "-d", "1"),
    "ClusterShell, flat": lambda bench, names: send_with_clush(bench, names, False),
    "ClusterShell, one gateway": lambda bench, names: send_with_clush(bench, names, True),
}


@contextlib.contextmanager
def allow_peer_logins(bench: Bench) -> Iterator[None]:
    """Lets plain `ssh` log in to every host, from the controller and from the other hosts."""
    lab = bench.lab
    for host in lab.hosts:
        directory = host.path("/root/.ssh")
        directory.mkdir(mode=0o700)
        for path in (lab.key, lab.known_hosts):
            shutil.copy(path, directory)
        settings = bench.config.read_text().replace(str(lab.directory), "/root/.ssh")
        (directory / "config").write_text(f"{SHARING_SETTINGS}ControlPath /run/ssh-%n\n{settings}")
    # ssh ignores $HOME, so the controller's configuration goes into wrappers.
    (bench.directory / "bin").mkdir()
    for program in ("ssh", "scp"):
        wrapper = bench.directory / "bin" / program
        options = " ".join(bench.sharing_options)
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which(program)} {options} "$@"\n')
        wrapper.chmod(0o755)
    bench.search_path = f"{bench.directory}/bin:{bench.search_path}"
    with bench.sharing_connections():
        for name in lab.names:
            bench.time("ssh", name, "true")
        yield


def measure_transfer(bench: Bench, tool: str, host_count: int, runs: int) -> tuple[float, float]:
    """Returns the medians of the seconds taken and of the copies sent."""
    hosts, seconds, copies = bench.lab.hosts[:host_count], [], []
    for _ in range(runs):
        for host in hosts:
            host.path(DESTINATION).unlink(missing_ok=True)
        bytes_before = get_uplink_bytes(bench)
        seconds.append(SENDERS[tool](bench, [host.name for host in hosts]))
        copies.append((get_uplink_bytes(bench) - bytes_before) / FILE_SIZE)
        for host in hosts:
            if not filecmp.cmp(bench.directory / "payload", host.path(DESTINATION), shallow=False):
                sys.exit(f"{tool} did not copy the file to {host.name}")
    return statistics.median(seconds), statistics.median(copies)


def open_peer_connections(bench: Bench, tool: str) -> None:
    """Runs the tool once on a tiny file, which leaves its connections between hosts open."""
    payload = bench.directory / "payload"
    saved = payload.rename(bench.directory / "saved")
    payload.write_text("x")
    SENDERS[tool](bench, bench.lab.names)
    saved.rename(payload)


def measure_first_contact(bench: Bench, host_count: int) -> float:
    """Returns the kB for each host of a whole deployment, with no agent cached."""
    for host in bench.lab.hosts:
        shutil.rmtree(host.path("/root/.cache"), ignore_errors=True)
    bench.select_hosts(bench.lab.names[:host_count])
    bytes_before = get_uplink_bytes(bench)
    bench.deploy([{"command": "true"}])
    return (get_uplink_bytes(bench) - bytes_before) / host_count / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of e2c; each peer runs once")
    parser.add_argument("--without", nargs="+", default=[], choices=["TakTuk", "ClusterShell"])
    options = parser.parse_args()
    targets = Targets()
    with open_bench(HOST_COUNT) as bench, allow_peer_logins(bench):
        bench.lab.controller.run(
            f"tc qdisc add dev br-eth0 root tbf rate {UPLINK_RATE} burst 256k latency 50ms")
        (bench.directory / "payload").write_bytes(os.urandom(FILE_SIZE))

        print("| Hosts at first contact | Sent for each host, kB |\n|---|---|")
        for host_count in (1, HOST_COUNT):
            sent_kb = measure_first_contact(bench, host_count)
            print(f"| {host_count} | {sent_kb:.0f} |", flush=True)
        targets.at_most(f"kB sent for each of {HOST_COUNT} hosts at first contact", sent_kb,
                        FIRST_CONTACT_LIMIT_KB)

        print(f"\n| | 1 host, s | {HOST_COUNT} hosts, s | Ratio | Copies sent |")
        print("|---" * 5 + "|")
        for tool in (name for name in SENDERS if name.split(",")[0] not in options.without):
            runs = options.runs if tool == "e2c" else 1
            open_peer_connections(bench, tool)
            one_host_s, _ = measure_transfer(bench, tool, 1, runs)
            all_hosts_s, copies = measure_transfer(bench, tool, HOST_COUNT, runs)
            ratio = all_hosts_s / one_host_s
            cells = [f"{measurement:.2f}"
                     for measurement in (one_host_s, all_hosts_s, ratio, copies)]
            print(f"| {tool} | {' | '.join(cells)} |", flush=True)
            if tool == "e2c":
                targets.at_most(f"time for {HOST_COUNT} hosts over that for one", ratio, 2)
                targets.at_most("copies sent", copies, 1.5)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
