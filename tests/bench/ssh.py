"""Times 20 shell tasks on 32 SSH hosts, from cold connections, beside the floor and other tools.

The floor is one ssh a host that runs all 20 in a loop, with no step waiting for other hosts.
"""
import argparse
import json
import shlex
import statistics
import sys
from typing import Callable

from sshbench import Bench, open_bench
from targets import Targets

HOSTS = 32
TASKS = [f"echo {number} >>/tmp/ran" for number in range(20)]
MANY_HOSTS = 250
MITOGEN = "/usr/lib/python3/dist-packages/ansible_mitogen/plugins/strategy"


def run_e2c(bench: Bench) -> float:
    return bench.deploy([{"shell": task} for task in TASKS])


def run_floor(bench: Bench) -> float:
    loop = f'for task in {shlex.join(TASKS)}; do /bin/sh -c "$task"; done'
    script = f'for host; do ssh -F {bench.config} "$host" {shlex.quote(loop)} & done; wait'
    return bench.time("sh", "-c", script, "floor", *bench.lab.names)


def run_pdsh(bench: Bench) -> float:
    # The login shell is /bin/sh, so each task starts one.
    script = f'for task; do pdsh -S -R ssh -f {HOSTS} -w {",".join(bench.lab.names)} "$task"; done'
    return bench.time("sh", "-ec", script, "pdsh", *TASKS,
                      PDSH_SSH_ARGS_APPEND=" ".join(bench.sharing_options).replace("%", "%%"))


def run_ansible(bench: Bench, **settings: str) -> float:
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"shell": task} for task in TASKS]}
    (bench.directory / "play.json").write_text(json.dumps([play]))
    return bench.time("ansible-playbook", "-f", HOSTS, "-i", ",".join(bench.lab.names), "play.json",
                      ANSIBLE_PIPELINING="true", ANSIBLE_SSH_ARGS=" ".join(bench.sharing_options),
                      ANSIBLE_PYTHON_INTERPRETER="/usr/bin/python3", **settings)


def run_mitogen(bench: Bench) -> float:
    return run_ansible(bench, ANSIBLE_STRATEGY="mitogen_linear", ANSIBLE_STRATEGY_PLUGINS=MITOGEN)


PEERS: dict[str, Callable[[Bench], float]] = {
    "pdsh": run_pdsh, "Mitogen": run_mitogen, "Ansible": run_ansible}


def count_logins(bench: Bench) -> int:
    return sum(host.log().count("Accepted publickey") for host in bench.lab.hosts)


def measure_tool(bench: Bench, name: str, run: Callable[[Bench], float]) -> float:
    """Also checks that each host had one login, and ran every task once and in order."""
    logins = count_logins(bench)
    with bench.sharing_connections():
        seconds = run(bench)
    for host in bench.lab.hosts:
        ran = host.path("/tmp/ran")
        if not ran.exists() or ran.read_text().split() != [str(n) for n in range(len(TASKS))]:
            sys.exit(f"{name} did not run each task once on {host.name}")
        ran.unlink()
    if (logins := count_logins(bench) - logins) != len(bench.lab.hosts):
        sys.exit(f"{name} logged in {logins} times, and not once a host")
    return seconds


def compare_tools(hosts: int, runs: int, peers: list[str]) -> float:
    """Prints the rows, and returns e2c's time over the floor's."""
    floor, e2c = "the floor", "e2c, agent cached"
    schedule: list[tuple[str, Callable[[Bench], float]]] = [
        ("e2c, first run with the upload", run_e2c), *[(floor, run_floor), (e2c, run_e2c)] * runs,
        *((name, PEERS[name]) for name in peers)]
    times: dict[str, list[float]] = {}
    with open_bench(hosts) as bench:
        measure_tool(bench, floor, run_floor)  # warms the page cache
        for name, run in schedule:
            times.setdefault(name, []).append(measure_tool(bench, name, run))
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name in sorted(times, key=lambda name: medians[name]):
        print(f"| {hosts} | {name} | {len(times[name])} | {medians[name]:.2f} | "
              f"{min(times[name]):.2f} to {max(times[name]):.2f} | "
              f"{medians[name] / medians[floor]:.2f} |", flush=True)
    return medians[e2c] / medians[floor]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7, help="of e2c and the floor, in turn")
    parser.add_argument("--without", nargs="+", default=[], choices=[*PEERS, "many"])
    options = parser.parse_args()
    targets = Targets()
    print("| Hosts | | Runs | Median, s | Range, s | Times the floor |\n" + "|---" * 6 + "|")
    ratio = compare_tools(HOSTS, options.runs,
                          [name for name in PEERS if name not in options.without])
    targets.at_most(f"times the floor on {HOSTS} hosts", ratio, 1.0)
    if "many" not in options.without:
        compare_tools(MANY_HOSTS, 1, [])
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
