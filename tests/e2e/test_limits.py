"""A service's cpus and memory limits: their syntax, resource_limit, and the emulator."""
import pytest

from harness import create_layers, requires_programs, requires_root
from netlab import get_violations, create_link, skip_without_cgroups
from nodes import run_on_layer
from users import as_ordinary_user

UNENFORCEABLE = "limit cannot be enforced"


def write_service(lab, environment=None, **keys):
    content = create_layers(environment, edge=1, cloud=1)
    content["layers"][0]["services"][0].update(keys)
    lab.write(content, workflow=[{"hosts": "edge.*", "launch": [{"command": "true"}]}])


@pytest.mark.parametrize("key, value", [
    ("cpus", "many"), ("cpus", 0), ("cpus", "5m"), ("cpus", "500M"), ("cpus", "0,5"),
    ("memory", 512), ("memory", ["1G"]), ("memory", "64Xi")])
def test_an_invalid_limit_is_rejected_before_reserving(lab, key, value):
    write_service(lab, **{key: value})
    assert f"is not a valid {key} limit" in lab.deploy(status=2).stderr
    assert lab.results == []


@requires_root
@pytest.mark.parametrize("cpus, memory, quota_us, mebibytes", [("500m", "64Mi", 50000, 64),
                                                               ("1.5", "500m", 150000, 500)])
def test_limits_take_the_units_of_kubernetes_and_docker(lab, cpus, memory, quota_us, mebibytes):
    write_service(lab, cpus=cpus, memory=memory)
    skip_without_cgroups(lab)
    lab.run("layers-services", lab.scenario, lab.artifacts)
    limits = run_on_layer(lab, "edge", "cd /sys/fs/cgroup; cat cpu.max memory.max 2>/dev/null || "
                          "cat cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes").split()
    assert (int(limits[0]), int(limits[-1])) == (quota_us, mebibytes << 20)


@requires_root
def test_a_limit_without_a_cgroup_fails_the_run_unless_allowed(lab):
    as_ordinary_user(lab)
    write_service(lab, cpus=0.5, memory="64M")
    assert "systemd-run" in lab.deploy(status=1).stderr
    assert [text.split(":")[0] for text in get_violations(lab, "resource_limit")] == [
        f"the cpus {UNENFORCEABLE}", f"the memory {UNENFORCEABLE}"]
    assert lab.read_events("task_started") == []
    lab.deploy("--allow", "resource_limit")
    assert len(get_violations(lab, "resource_limit")) == 2


@pytest.mark.parametrize("environment, cause", [
    ({"hosts": {"machines": ["127.0.0.2", "127.0.0.3"]}}, "e2c does not limit nodes on hosts"),
    ({"vm": {}}, "each guest has cpus: 1 and memory: 1024M")])
def test_a_limit_on_another_provider_fails_before_any_node_is_taken(lab, environment, cause):
    lab.prefix = ["unshare", "--map-root-user", "--net"]
    write_service(lab, environment, memory="512Mi")
    lab.deploy(status=1)
    assert get_violations(lab, "resource_limit") == [f"the memory {UNENFORCEABLE}: {cause}"]
    assert lab.read_events("step_started") == []


def test_a_guest_within_the_limits_satisfies_them(lab):
    write_service(lab, {"vm": {"cpus": "2000m", "memory": "512Mi"}}, cpus=2, memory="1Gi")
    assert UNENFORCEABLE not in lab.run("plan", lab.scenario).stderr
    write_service(lab, {"vm": {"cpus": "500m"}})
    assert "whole number of cores" in lab.run("plan", lab.scenario, status=2).stderr


@requires_root
def test_a_plugins_own_parameters_are_no_limits_in_a_rehearsal(lab):
    (lab.scenario / "Heap.lua").write_text(
        'return { params = { memory = { type = "string" }, cpus = { type = "string" } } }')
    write_service(lab, {"hosts": {"machines": ["127.0.0.2", "127.0.0.3"]}},
                  name="Heap", memory="2G", cpus="all")
    as_ordinary_user(lab)
    assert UNENFORCEABLE not in lab.run("plan", lab.scenario).stderr
    lab.deploy("--on", "local")


@requires_root
@requires_programs("pgrep")
def test_the_emulator_is_outside_the_nodes_limits(lab):
    lab.env["E2C_NETWORK_BACKEND"] = "fallback"
    write_service(lab, cpus=0.5, memory="64M")
    lab.write(network={"networks": [create_link(delay="5ms")]})
    skip_without_cgroups(lab)
    lab.deploy("--keep", "--validate", "none")
    groups = run_on_layer(lab, "edge", "cat /proc/$(pgrep -x e2c-shaping)/cgroup").splitlines()
    outside = [line.split(":")[1].split(",")[0] for line in groups if line.endswith("/emulators")]
    assert sorted(outside) in (["cpu", "memory"], [""])  # version 1, or version 2
    assert "cgroup.procs" not in run_on_layer(lab, "edge", "ls -l /proc/self/fd/")
