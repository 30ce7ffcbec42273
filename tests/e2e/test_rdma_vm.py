"""scenarios/remus on guests with Soft-RoCE, which boot once for all these tests."""
import os
import shutil
import tempfile

import pytest
import yaml

from harness import ROOT, Lab, wait_until

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def guests():
    has_parts = shutil.which("qemu-system-x86_64") and shutil.which("gdb") and os.path.exists(
        "/usr/include/rdma/rdma_cma.h")
    if not has_parts and not os.environ.get("CI"):
        pytest.skip("needs qemu-system-x86, gdb and librdmacm-dev")
    with tempfile.TemporaryDirectory(prefix="e2c-test-") as directory:
        lab = Lab(directory)
        for file in (ROOT / "scenarios/remus").glob("*.yaml"):
            shutil.copy(file, lab.scenario)
        shutil.copytree(ROOT / "artifacts/remote-memory", lab.artifacts, dirs_exist_ok=True,
                        ignore=shutil.ignore_patterns("build"))
        with open(lab.scenario / "workflow_env.yaml", "a") as configurations:
            configurations.write("endless: {args: --rounds 1000000000}\n"
                                 "brief: {args: --rounds 1 --cn-threads 1}\n")
        try:
            lab.run("layers-services", lab.scenario, lab.artifacts, timeout=400)
            lab.run("workflow", lab.scenario, "prepare", timeout=300)
            yield lab
        finally:
            lab.close()


def run_launch(lab, *flags, **options):
    return lab.run("workflow", lab.scenario, "launch", *flags, **options)


def run_on_node(lab, node, line):
    return lab.run("exec", lab.scenario, node, "--", "sh", "-c", line).stdout


def read_rdma_report(lab):
    document = yaml.safe_load((lab.result / "rdma-validate.yaml").read_text())
    assert document["format"] == 1
    return document["nodes"]


def read_output(lab, configuration, node):
    files = (lab.result / configuration).glob(f"tasks/*-launch-run/{node}.stdout")
    return "".join(file.read_text() for file in files)


def test_a_batch_reads_writes_and_counts_in_remote_memory(guests):
    run_launch(guests, "--app_conf", "one_thread,two_threads")
    for name, count in (("one_thread", 50), ("two_threads", 100)):
        assert f"checked {count} additions, {count} swaps" in read_output(guests, name, "node0")
        assert f"read back {count} writes" in read_output(guests, name, "node1")

    memory, compute = read_rdma_report(guests).values()
    (port,) = memory["devices"][0]["ports"]
    assert (port["state"], port["link_layer"], port["mtu"]) == ("active", "ethernet", 1024)
    selected = memory["chosen"]
    assert (selected["device"], selected["software"]) == ("rxe0", True)
    gids = {each["index"]: each["gid"] for each in port["gids"]}
    assert gids[selected["gid_index"]] == "::ffff:" + selected["address"]
    assert (memory["registration"]["bytes"], compute["registration"]["bytes"]) == (3 << 20, 2 << 20)
    assert (memory["write"]["to"], compute["write"]["to"]) == ("node1", "node0")
    assert memory["write"]["ok"] and memory["write"]["bandwidth_bps"] > 0
    assert memory["memlock_bytes"] == "unlimited"
    assert "unlimited" in run_on_node(guests, "node0", "ulimit -l")


def test_killing_the_compute_node_ends_the_run(guests):
    run = guests.start("workflow", guests.scenario, "launch", "--app_conf", "endless")
    wait_until(lambda: "serves 2 threads" in read_output(guests, "endless", "node0"), "the start",
               120)
    run_on_node(guests, "node1", "kill -9 $(pidof remote-memory)")
    _, errors = run.communicate(timeout=30)
    assert run.returncode == 1, errors
    ended = {event["node"]: event for event in guests.read_events("task_result")[-2:]}
    assert ended["node1"]["rc"] == -9
    assert ended["node0"]["msg"] == "stopped because the task failed on node1"
    run_on_node(guests, "node0", "while pidof remote-memory; do sleep 0.1; done")


def get_launch_errors(lab):
    tasks = len(lab.read_events("task_started"))
    errors = run_launch(lab, status=3).stderr
    assert len(lab.read_events("task_started")) == tasks
    return errors


def test_more_memory_than_the_node_has_stops_the_run(guests):
    file = guests.scenario / "layers_services.yaml"
    original = file.read_text()
    file.write_text(original.replace("seg-size: 20", "seg-size: 31"))
    try:
        assert "node0: cannot register 4097 MiB" in get_launch_errors(guests)
        assert read_rdma_report(guests)["node0"]["registration"]["ok"] is False
    finally:
        file.write_text(original)


def test_the_write_test_crosses_the_link(guests):
    guests.write(network={"networks": [{"src": "node0", "dst": "node1", "delay": "100ms"}]})
    guests.run("network", guests.scenario)
    try:
        output = run_launch(guests, "--app_conf", "brief").stderr
        assert read_rdma_report(guests)["node0"]["write"]["latency_us"] >= 100_000
        assert "hardware RDMA" not in output
    finally:
        guests.run("destroy", guests.scenario, "--network")
        (guests.scenario / "network.yaml").unlink()


def test_a_plugin_gets_the_devices_as_facts_and_a_lone_node_writes_to_itself(guests):
    plugin = guests.scenario / "Remus.lua"
    plugin.write_text("""return {
      assign = function(service)
        service:register{ sub_service = "memory", hosts = service.hosts[1] }
        service:register{ sub_service = "compute", hosts = service.hosts[2] }
      end,
      before_launch = function(service)
        local device = service:facts(service.hosts)[2].rdma[1]
        service:check_rdma(service.hosts[2], { port = "eth0" })
        service:fail(device.name .. " is " .. device.ports[1].state)
      end }""")
    try:
        assert "rxe0 is active" in run_launch(guests, status=1).stderr
        assert [each["write"]["to"]
                for each in read_rdma_report(guests).values()] == ["node1", "node1"]
    finally:
        plugin.unlink()


def test_a_port_that_is_down_stops_the_run(guests):
    run_on_node(guests, "node1", "ip link set eth0 down")
    try:
        errors = get_launch_errors(guests)
        assert "node1: the RDMA port rxe0:1 is down" in errors and "ip link set eth0 up" in errors
    finally:
        run_on_node(guests, "node1", "ip link set eth0 up")
