"""`monitoring` in scenarios, on local nodes."""
import json
import re
import shlex
import signal
import time

import pytest

import sshlab
from harness import create_layers, requires_programs, requires_root, wait_until
from monitorlab import (MB, MonitoringData, create_cpu_load, create_python_command,
                        create_memory_load)


def write_scenario(lab, tasks=("command: 'true'",), nodes=1, environment=None, **monitoring):
    lab.write({**create_layers(environment, cloud=nodes),
               "monitoring": {"period": 0.1, **monitoring}},
              workflow="- hosts: cloud.*\n  launch:\n" + "".join(f"    - {t}\n" for t in tasks))


def assert_each_sample_is_there_once(run, node):
    """Samples are skipped when the sampler gets no CPU, but never for a whole second."""
    times = [float(row["time"]) for row in run.rows(node) if row["metric"] == "process.count"]
    gaps = [later - previous for previous, later in zip(times, times[1:])]
    assert min(gaps[:-1]) > 0.005 and max(gaps) < 1


def test_local_nodes_have_their_own_figures(lab):
    receive = """import socket
client = socket.create_server(("", 7000)).accept()[0]
while client.recv(1 << 20): pass"""
    send = f"""import os, socket, time
while (client := socket.socket()).connect_ex(("node1", 7000)): time.sleep(0.05)
for _ in range(100): client.sendall(bytes({MB}))
open("/tmp/file", "wb").write(bytes({20 * MB}))
{create_memory_load(500 * MB)}{create_cpu_load(1.5)}time.sleep(0.25)
print(time.process_time(), open("/proc/self/io").read().split()[11])"""
    flash = create_memory_load(150 * MB)
    lab.write({**create_layers(cloud=3), "monitoring": {"period": "100ms"}}, workflow=[{
        "hosts": "cloud.*",
        "vars": {"code": {"node0": send, "node1": receive, "node2": flash}},
        "launch": [{"command": {"argv": create_python_command("{{ code[inventory_hostname] }}")},
                    "register": "done"}, {"debug": {"msg": "{{ done.stdout }}"}}]}])
    lab.deploy()
    run = MonitoringData(lab.result)
    node = run.index["nodes"]["node0"]
    spent, written = map(float, re.findall(r"[\d.]+", str(lab.get_debug_output())))

    def cpu_s(name):
        return run.integral("cpu.busy", node=name) / 100 * node["cores"]

    assert cpu_s("node0") == pytest.approx(spent, rel=0.05, abs=0.1) and cpu_s("node1") < spent / 3
    assert max(run.values("memory.used", node="node0")) == pytest.approx(500 * MB, rel=0.05)
    assert max(run.values("memory.used", node="node1")) < 20 * MB
    assert run.values("process.rss_peak", node="node2")[-1] == pytest.approx(157 * MB, rel=0.05)
    assert run.integral("network.sent", "eth0", "node0") == pytest.approx(100 * MB, rel=0.05)
    assert run.integral("network.received", "eth0", "node1") == pytest.approx(100 * MB, rel=0.05)
    assert run.integral("network.sent", "eth0", "node2") < MB / 100
    assert run.integral("disk.written", "all", "node0") == pytest.approx(written, rel=0.05)
    assert written >= 20 * MB
    assert run.integral("disk.written", "all", "node1") < MB
    assert node["shared_kernel"] and "shares" in node["absent"]["numa"]
    assert not {"core.busy", "memory.free", "memory.available", "cpu.iowait"} & {
        row["metric"] for row in run.rows()}


def test_shaping_in_user_space_is_not_the_nodes_own_use(lab):
    lab.write({**create_layers(cloud=1, edge=1), "monitoring": {"period": 0.1}}, workflow=[],
              network={"networks": [{"src": "edge", "dst": "cloud", "delay": "1ms"}]})
    lab.deploy()
    assert set(MonitoringData(lab.result).values("process.count")) == {0}


def test_a_clock_that_is_off_is_measured_corrected_and_warned_of(lab):
    root = lab.artifacts / "root"
    for directory in (root, root / "node1"):
        directory.mkdir()
        (directory / "proc").symlink_to("/proc")
    (root / "node1/clock-offset").write_text("2\n")
    lab.env["E2C_MONITOR_ROOT"] = str(root)
    write_scenario(lab, nodes=2)
    start = time.time()
    completed = lab.deploy()
    end = time.time()
    run = MonitoringData(lab.result)
    for name, offset in (("node0", 0), ("node1", 2)):
        node = run.index["nodes"][name]
        assert abs(node["clock_offset_s"] - offset) <= node["clock_uncertainty_s"] + 1e-4 < 0.5
        assert start < run.times(name)[0] < run.times(name)[-1] < end
    assert abs(run.times("node0")[0] - run.times("node1")[0]) < 1
    warning, = run.index["warnings"]
    assert (warning["node"], warning["kind"]) == ("node1", "clock")
    assert f"node1: {warning['text']}" in completed.stderr and "s ahead of" in warning["text"]


def test_each_repeat_has_its_own_samples(lab):
    big = shlex.join(create_python_command(create_memory_load(100 * MB)))
    write_scenario(lab, [json.dumps({"shell": f"test -e /tmp/once || {big}; touch /tmp/once"})])
    lab.deploy("--repeat", "1")
    first, second = map(MonitoringData, lab.results)
    assert first.times()[-1] < second.times()[0]
    assert second.values("process.rss_peak")[-1] < 20 * MB < first.values("process.rss_peak")[-1]


def find_samplers(lab):
    return lab.run("exec", lab.scenario, "node0", "--", "sh", "-c",
                   "grep -c POSIX /proc/locks; true").stdout.strip()


def test_sampling_continues_between_step_commands(lab):
    write_scenario(lab)
    lab.run("layers-services", lab.scenario, lab.artifacts)
    lab.run("exec", lab.scenario, "node0", "--",
            *create_python_command(create_memory_load(100 * MB) + "import time\n"
                                   "time.sleep(1.2)"))
    assert find_samplers(lab) == "1"
    lab.run("workflow", lab.scenario, "launch")
    lab.run("finalize", lab.scenario)
    run = MonitoringData(lab.result)
    assert max(run.values("memory.used")) > 100 * MB
    assert_each_sample_is_there_once(run, "node0")
    assert find_samplers(lab) == "0"


def test_samples_come_as_they_are_taken_and_survive_a_killed_controller(lab):
    write_scenario(lab, ["shell: touch /tmp/started; until test -e /tmp/go; do sleep 0.05; done"])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--keep")
    wait_until(lambda: lab.results and lab.read_events("task_started"), "the task")
    run = MonitoringData(lab.result)
    run.wait_for_samples(5)
    process.send_signal(signal.SIGKILL)
    process.wait()
    before = run.times()
    with open(run.data / "node0.csv", "a") as file:
        file.write("1798208400.251,node0,cpu.b")
    lab.run("exec", lab.scenario, "node0", "--", "sh", "-c", "sleep 1.2; touch /tmp/go")
    lab.run("resume", lab.scenario)
    assert run.times()[:len(before)] == pytest.approx(before, abs=0.05, rel=0)
    assert_each_sample_is_there_once(run, "node0")
    assert "error" not in run.index["nodes"]["node0"]


@requires_root
@requires_programs(*sshlab.PROGRAMS)
def test_a_dropped_connection_loses_no_sample(lab):
    with sshlab.SshLab(lab.directory, user="bob") as ssh:
        ssh.attach(lab)
        write_scenario(lab, ["shell: until test -e /tmp/go; do sleep 0.05; done"],
                       environment={"hosts": {"machines": ssh.names}})
        process = lab.start("deploy", lab.scenario, lab.artifacts, "--destroy")
        run = MonitoringData(wait_until(lambda: lab.results, "the run")[0])
        run.wait_for_samples(3)
        ssh.hosts[0].signal_connections()
        run.wait_for_samples(3)
        ssh.hosts[0].path("/tmp/go").touch()
        assert "connected again" in process.communicate()[1] and process.returncode == 0
    assert_each_sample_is_there_once(run, "n1")
    assert run.values("core.busy") and not run.index["nodes"]["n1"]["shared_kernel"]


def test_e2clabs_types_and_role_map_onto_it(lab):
    scenario = create_layers(cloud=1, edge=1)
    scenario["layers"][1]["services"][0]["roles"] = ["monitoring"]
    scenario["monitoring"] = {"type": "tig", "provider": "g5k", "cluster": "gros"}
    lab.write(scenario, workflow=[])
    output = lab.deploy().stderr
    assert "replaces tig" in output and "ignores 'provider', 'cluster'" in output
    assert "role 'monitoring'" in output and "warning" not in output
    assert {row["node"] for row in MonitoringData(lab.result).rows()} == {"node1"}


@pytest.mark.parametrize("value, is_on", [(None, True), (False, False)])
def test_the_key_alone_turns_it_on(lab, value, is_on):
    lab.write({**create_layers(cloud=1), "monitoring": value}, workflow=[])
    lab.deploy()
    assert (lab.result / "monitoring-data/node0.csv").exists() == is_on


def test_errors_are_rejected_before_reserving(lab):
    write_scenario(lab, period=0.01, modules=["cpu", "netwrok"], type="nagios", perod=1)
    stderr = lab.run("deploy", lab.scenario, lab.artifacts, status=2).stderr
    for words in ("is outside the range 0.1 s", "did you mean 'network'?", "dstat, tig or tpg",
                  "perod"):
        assert words in stderr
    assert stderr.count("layers_services.yaml:") == 4 and not lab.results


@requires_root
@requires_programs(*sshlab.PROGRAMS)
def test_a_node_without_space_for_more_samples_reports_it(lab):
    with sshlab.SshLab(lab.directory, user="bob") as ssh:  # whose /tmp is in memory
        ssh.attach(lab)
        ssh.hosts[0].run("mkdir -p /tmp/root/proc; echo MemTotal: 10 kB >/tmp/root/proc/meminfo")
        lab.env["E2C_MONITOR_ROOT"] = "/tmp/root"
        write_scenario(lab, ["command: sleep 0.3"], environment={"hosts": {"machines": ssh.names}})
        stderr = lab.deploy("--destroy", status=1).stderr
        assert "n1: the spool of monitoring samples was full [results_incomplete]" in stderr
    assert len(MonitoringData(lab.result).index["warnings"]) == 1
