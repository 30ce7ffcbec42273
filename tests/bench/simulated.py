"""Takes the controller's memory and its traffic to the nodes, for many shaped nodes.

The controller is the real program, and its agents are those of simulated_agents.py. The nodes stand
in three layers of 90, 9 and 1 %, shaped between neighbouring layers, and each has 10 timed events.
"""
import argparse
import asyncio
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import simulated_agents
from targets import Targets

E2C = Path(__file__).resolve().parents[2] / "build/e2c"
EVENTS_PER_RULE = 10


class Usage(NamedTuple):
    peak_megabytes: float
    sent_bytes: int


def write_scenario(scenario: Path, quantities: list[int]) -> None:
    pairs = [{"src": f"l{n}", "dst": f"l{n + 1}", "symmetric": True} for n in range(2)]
    files = {
        "layers_services": {"layers": [
            {"name": f"l{n}", "services": [{"name": "Default", "quantity": quantity}]}
            for n, quantity in enumerate(quantities)]},
        "network": {"networks": [dict(pair, delay="10ms", rate="100mbit") for pair in pairs],
                    "events": [dict(pair, at=f"{100 * (index + 1)}ms", delay=f"{index + 1}ms")
                               for pair in pairs for index in range(EVENTS_PER_RULE)]},
        "workflow": [{"hosts": "*", "launch": [{"command": "true"}]}],
    }
    for name, content in files.items():
        (scenario / f"{name}.yaml").write_text(json.dumps(content))


def replace_nodes(state_path: Path, quantities: list[int], socket_path: Path) -> None:
    """Gives a kept deployment nodes with the addresses of local ones, and simulated agents."""
    ids = [f"l{layer}.default.1.{number + 1}"
           for layer, quantity in enumerate(quantities) for number in range(quantity)]
    state = json.loads(state_path.read_text())
    state["roles"] = hashlib.sha256(json.dumps({name: index for index, name in enumerate(ids)},
                                               sort_keys=True).encode()).hexdigest()
    (lease,) = state["leases"]
    lease["indexes"] = list(range(len(ids)))
    lease["nodes"] = [{**lease["nodes"][0], "name": f"node{index}",
                       "address": f"10.42.{index // 250}.{index % 250 + 1}",
                       "address6": f"fd42:e2c::{index // 250}:{index % 250 + 1}",
                       "reach": {"via": "socket", "path": str(socket_path), "wait_s": 60}}
                      for index in lease["indexes"]]
    state_path.write_text(json.dumps(state))


def run(*command: object) -> resource.struct_rusage:
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log,
                                 stderr=log)
        usage: resource.struct_rusage
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            log.seek(0)
            sys.exit(f"{command[1]} failed:\n{log.read()[-4000:]}")
    return usage


async def run_steps(program: Path, scenario: Path, socket_path: Path,
                    quantities: list[int]) -> list[Usage]:
    network = simulated_agents.Network()
    node_count = sum(quantities)
    usages = []
    async with await simulated_agents.serve(socket_path, network):
        for name, arguments in (("network", ["network", scenario, "--validate", "none"]),
                                ("launch", ["workflow", scenario, "launch", "--duration", "1.5"])):
            network.received_bytes = 0
            usage = await asyncio.to_thread(run, program, *arguments)
            usages.append(Usage(usage.ru_maxrss * 1024 / 1e6, network.received_bytes))
            print(f"| {node_count:,} | {sum(network.link_counts.values()):,} | {name} | "
                  f"{usages[-1].peak_megabytes:.0f} | {usage.ru_utime + usage.ru_stime:.1f} | "
                  f"{network.received_bytes / 1e6:.1f} | "
                  f"{network.received_bytes / node_count:,.0f} |", flush=True)

    edge, fog, cloud = quantities
    (path,) = scenario.glob("[0-9]*/events.jsonl")
    changes = [json.loads(line) for line in path.open() if '"link_changed"' in line]
    if sum('"task_result"' in line for line in path.open()) != node_count:
        sys.exit("the task did not run on every node")
    if (sum(network.link_counts.values()) != 2 * fog * (edge + cloud) or
            sum(len(change["node_times"]) for change in changes) !=
            EVENTS_PER_RULE * (node_count + fog)):
        sys.exit("not every link was sent, or not every event was recorded for its nodes")
    return usages


def measure(program: Path, node_count: int) -> list[Usage]:
    quantities = [node_count * 9 // 10, node_count * 9 // 100, node_count // 100]
    with tempfile.TemporaryDirectory(prefix="e2c-bench-") as name:
        scenario = Path(name) / "scenario"
        scenario.mkdir()
        write_scenario(scenario, [1, 1, 1])
        run(program, "layers-services", scenario, scenario)
        state_path = scenario / ".e2c/state.json"
        real_state = state_path.read_text()
        try:
            write_scenario(scenario, quantities)
            replace_nodes(state_path, quantities, Path(name) / "agents")
            return asyncio.run(run_steps(program, scenario, Path(name) / "agents", quantities))
        finally:
            write_scenario(scenario, [1, 1, 1])
            state_path.write_text(real_state)
            run(program, "destroy", scenario)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=E2C)
    program = parser.parse_args().program
    _, file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if file_limit < 11000:
        sys.exit(f"10,000 connections need a higher `ulimit -Hn` than {file_limit}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (file_limit, file_limit))
    os.environ["E2C_NODE_TIMEOUT"] = "600"  # one process answers for all the nodes
    print("| Nodes | Shaped pairs | Command | Controller, MB | Processor, s | Sent, MB | "
          "Bytes a node |\n|---|---|---|---|---|---|---|")
    small, large = measure(program, 1000), measure(program, 10000)
    targets = Targets()
    targets.at_most("controller at 10,000 nodes, MB",
                    max(each.peak_megabytes for each in large), 200)
    targets.at_most("bytes a node at 10,000 nodes over those at 1,000",
                    sum(each.sent_bytes for each in large) / 10 /
                    sum(each.sent_bytes for each in small), 1.2)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
