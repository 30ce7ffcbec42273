"""The sampler on constructed /proc and /sys trees, and with a stand-in for nvidia-smi."""
import os

import pytest

from harness import wait_until
from monitorlab import MonitoredCommand

GIB = 1 << 30
PORT = "sys/class/infiniband/mlx5_0/ports/1/counters"
RAPL = "sys/class/powercap/intel-rapl:0"
RANGE = 262143328850
NUMA = "sys/devices/system/node/node1"
LLITE = "sys/kernel/debug/lustre/llite/scratch-ffff8f3c2d6e9000/stats"


def format_meminfo(available_kb):
    return (f"MemTotal:       16777216 kB\nMemFree:          524288 kB\n"
            f"MemAvailable:   {available_kb:8} kB\nCached:          1000000 kB\n"
            "SwapCached:            0 kB\nSwapTotal:       2097152 kB\n"
            "SwapFree:        1048576 kB\nHugepagesize:       2048 kB\n")


def format_net_dev(**sent):
    return "Inter-|   Receive    |  Transmit\n face |bytes    packets|bytes    packets\n" + "".join(
        f"{name:>6}:{count} {count // 1000} 0 0 0 0 0 0 {count} {count // 1000} 0 0 0 0 0 0\n"
        for name, count in sent.items())


def create_node_files(step):
    """Returns the files of a compute node whose counters have all advanced `step` times."""
    disk = f"{10 + step} 0 {80 + 2048 * step} 4 {5 + step} 0 {4096 * step} 9 0 {20 * step} 13\n"
    return {
        "proc/stat": f"cpu  {900 + 80 * step} 0 {50 + 20 * step} {7000 + 100 * step} 3 0 0 0 0 0\n"
        f"cpu0 {900 + 80 * step} 0 {50 + 20 * step} 3000 3 0 0 0 0 0\n"
        f"cpu1 0 0 0 {4000 + 100 * step} 0 0 0 0 0 0\nintr 1 2 3\n",
        "proc/meminfo": format_meminfo(12 << 20),
        "proc/net/dev": format_net_dev(lo=500 + 7 * step, eth0=10**12 + 10**6 * step,
                                       bond0=10**12 + 10**6 * step, sit0=0),
        "sys/class/net/eth0/device/vendor": "0x8086\n",
        "proc/diskstats": "".join(f"   8       0 {name} {disk}" for name in ("sda", "sda1", "dm-0"))
        + "   7       0 loop0 0 0 0 0 0 0 0 0 0 0 0\n",
        **{f"sys/block/{name}/stat": "" for name in ("sda", "dm-0", "loop0")},
        f"{NUMA}/meminfo": "Node 1 MemTotal:  8388608 kB\nNode 1 MemFree:   1048576 kB\n"
        "Node 1 MemUsed:   7340032 kB\nNode 1 FilePages: 2097152 kB\nNode 1 AnonPages: 3145728 kB\n"
        "Node 1 AnonHugePages:  1046528 kB\nNode 1 HugePages_Total: 4\nNode 1 HugePages_Free: 3\n",
        f"{NUMA}/numastat": f"numa_hit {1000 * step}\nnuma_miss {30 * step}\nnuma_foreign 0\n",
        f"{PORT}/port_xmit_data": f"{2**40 + 250_000 * step}\n",
        f"{PORT}/port_rcv_data": f"{2**40 + 1000 * step}\n",
        f"{PORT}/port_xmit_packets": f"{300 * step}\n",
        f"{PORT}/port_rcv_packets": "N/A (no PMA)\n",
        LLITE: "snapshot_time             1798208400.123456789 secs.nsecs\n"
        f"read_bytes                {9 + step} samples [bytes] 1 4194304 {5 + 10**7 * step} 77\n"
        f"read                      {9 + step} samples [usecs] 1 90 400 9000\n"
        f"open                      {100 * step + 1} samples [regs]\n"
        + ("write_bytes               1 samples [bytes] 4096 4096 4096\n" if step else ""),
        "sys/kernel/debug/lnet/stats": f"0 12 0 50 60 0 0 {8000 * step} {9000 * step} 0 0\n",
        f"{RAPL}/name": "package-0\n", f"{RAPL}/max_energy_range_uj": f"{RANGE}\n",
        f"{RAPL}/energy_uj": f"{(RANGE - 4_000_000 + 10_000_000 * step) % RANGE}\n",
        f"{RAPL}:0/name": "core\n", f"{RAPL}:0/energy_uj": f"{6_000_000 * step}\n",
        f"{RAPL}:1/name": "dram\n", f"{RAPL}:1/energy_uj": f"{2_000_000 * step}\n",
        **{f"sys/class/hwmon/hwmon{n}/{name}": text for n in (0, 1) for name, text in
           {"name": "coretemp\n", "temp2_label": "Core 0\n",
            "temp2_input": f"{45500 + n}\n"}.items()},
        "sys/class/hwmon/hwmon2/name": '=odd,"chip"\n',
        "sys/class/hwmon/hwmon2/power1_average": "215000000\n",
        "sys/class/hwmon/hwmon2/temp1_input": "-128000\n",
        "sys/class/thermal/thermal_zone0/type": "acpitz\n",
        "sys/class/thermal/thermal_zone0/temp": "-5000\n",
    }


class Tree:
    def __init__(self, lab, files):
        self.root = lab.directory / "root"
        lab.env["E2C_MONITOR_ROOT"] = str(self.root)
        self.write(files)

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = self.root / "draft"
            temporary.write_text(text)
            temporary.chmod(0o755)
            temporary.rename(path)


def test_each_source_gives_base_units(lab):
    tree = Tree(lab, create_node_files(0))
    with MonitoredCommand(lab) as run:
        tree.write(create_node_files(1))
        run.wait_for_samples(3)

    for (metric, instance), value in {
        ("cpu.busy", ""): 50, ("cpu.user", ""): 40, ("cpu.system", ""): 10,
        ("core.busy", "0"): 100, ("core.system", "0"): 20, ("core.busy", "1"): 0,
        ("memory.used", ""): 4 * GIB, ("memory.available", ""): 12 * GIB,
        ("memory.free", ""): GIB / 2, ("memory.swap", ""): GIB,
        ("numa.used", "1"): 7 * GIB, ("numa.free", "1"): GIB, ("numa.file", "1"): 2 * GIB,
        ("numa.anonymous", "1"): 3 * GIB, ("numa.huge", "1"): GIB,
        ("temperature.reading", "coretemp/Core 0"): 45.5,
        ("temperature.reading", "coretemp/Core 0 #2"): 45.5,
        ("temperature.reading", "acpitz"): -5, ("power.draw", "'=odd,\"chip\"/power1"): 215,
    }.items():
        assert set(run.values(metric, instance)) == {value}, metric
    for (metric, instance), amount in {
        ("network.sent", "eth0"): 10**6, ("network.packets_received", "eth0"): 1000,
        ("disk.read", "sda"): 1 << 20, ("disk.written", "dm-0"): 2 << 20,
        ("disk.operations", "sda"): 2, ("disk.busy", "sda"): 2, ("numa.misses", "1"): 30,
        ("infiniband.sent", "mlx5_0:1"): 10**6, ("infiniband.packets_sent", "mlx5_0:1"): 300,
        ("lustre.read", "scratch"): 10**7, ("lustre.operations", "scratch"): 102,
        ("lnet.sent", ""): 8000, ("lnet.received", ""): 9000,
        ("power.draw", "package-0"): 10, ("power.draw", "package-0/dram"): 2,
    }.items():
        assert run.integral(metric, instance) == pytest.approx(amount, rel=0.05), metric

    # Each byte and each joule counts once, whatever else carries or includes it.
    totals, = run.summary["nodes"].values()
    assert totals | {
        "network_sent_bytes": 10**6, "loopback_bytes": 7, "disk_written_bytes": 2 << 20,
        "infiniband_received_bytes": 4000, "lustre_written_bytes": 4096, "energy_j": 12} == totals
    assert not {"sda1", "loop0", "sit0"} & {row["instance"] for row in run.rows()}
    assert not run.values("infiniband.packets_received")
    assert min(run.values("temperature.reading")) == -5
    entry, = run.index["nodes"].values()
    assert (entry["cores"], entry["memory_bytes"], list(entry["absent"])) == (2, 16 * GIB, ["gpu"])
    assert {row["metric"] for row in run.rows()} <= set(run.index["metrics"])


def test_what_a_node_lacks_is_absent_and_not_zero(lab):
    Tree(lab, {"proc/version": "", f"{RAPL}/name": "package-0\n", "sys/fs/lustre/llite/x": "",
               f"{PORT}/port_xmit_data": f"{2**32 - 1}\n",
               "nvidia-smi": "#!/bin/sh\necho 'NVIDIA-SMI has failed, as it has no driver'\n"})
    with MonitoredCommand(lab) as run:
        wait_until(lambda: "no driver" in str(run.index["nodes"]), "nvidia-smi's complaint")
    assert {row["metric"].split(".")[0] for row in run.rows()} == {"process"}
    entry, = run.index["nodes"].values()
    assert set(entry["absent"]) == set(run.index["modules"]) - {"process"}
    assert "root" in entry["absent"]["power"] and "root" in entry["absent"]["lustre"]
    totals, = run.summary["nodes"].values()
    assert all(key.startswith("peak_") or key.endswith("_s") for key in totals)
    assert "absent      cpu, memory," in run.stderr


def test_counters_that_wrap_or_reset_make_no_spike(lab):
    def counters(sent, energy):
        return {"proc/net/dev": format_net_dev(eth0=sent), f"{PORT}/port_xmit_data": f"{sent}\n",
                f"{RAPL}/energy_uj": f"{energy}\n"}

    tree = Tree(lab, create_node_files(0) | counters(2**32 - 1000, RANGE // 2))
    with MonitoredCommand(lab, "--modules", "eth,ib,power") as run:
        # A wrap or reset; then a driver that says 0 for a while and carries on.
        for stage in ((500, 10), (10**6, 10**6), (20, 10**6), (1020, 10**6)):
            tree.write(counters(*stage))
            run.wait_for_samples()
    assert 0 <= min(run.values("network.sent")) and max(run.values("network.sent")) < 2e7
    assert max(run.values("infiniband.sent")) < 8e7
    assert max(run.values("power.draw", "package-0")) < 20
    totals, = run.summary["nodes"].values()
    assert (totals["network_sent_bytes"], totals["energy_j"]) == (10**6 - 500 + 1000, 1)


def test_one_nvidia_smi_serves_the_whole_run(lab):
    tree = Tree(lab, {"nvidia-smi": """#!/bin/sh
echo "$$ $*" >>"${0%/*}/calls"
while echo '0, 87, 31, 2048, 250.50, 61'; echo '1, [N/A], [N/A], 1024, [Not Supported], 40'; do
    sleep 0.1
done
"""})
    with MonitoredCommand(lab, "--modules", "gpu") as run:
        wait_until(lambda: len(run.values("gpu.busy")) >= 3, "readings")
    call, = (tree.root / "calls").read_text().splitlines()
    assert "--loop-ms=100" in call and "--format=csv,noheader,nounits" in call
    assert {(row["metric"], row["instance"], float(row["value"])) for row in run.rows()} == {
        ("gpu.busy", "0", 87), ("gpu.memory_busy", "0", 31), ("gpu.memory", "0", 2 * GIB),
        ("gpu.power", "0", 250.5), ("gpu.temperature", "0", 61),
        ("gpu.memory", "1", GIB), ("gpu.temperature", "1", 40)}
    totals, = run.summary["nodes"].values()
    assert totals["peak_gpu_memory_bytes"] == 3 * GIB and totals["gpu_energy_j"] > 0
    wait_until(lambda: not os.path.exists(f"/proc/{call.split()[0]}/cwd"), "nvidia-smi to end")


GROUPS = {
    "v2": ("0::/job/step\n", "sys/fs/cgroup/job", "memory.max", "memory.current", ""),
    "v1": ("4:memory:/job/step\n0::/\n", "sys/fs/cgroup/memory/job", "memory.limit_in_bytes",
           "memory.usage_in_bytes", "total_"),
}


@pytest.mark.parametrize("version", GROUPS)
def test_a_control_group_that_fills_is_warned_of_once(lab, version):
    local, directory, limit, usage, prefix = GROUPS[version]

    def cache(size):
        return {
            f"{directory}/memory.stat": f"{prefix}inactive_file {size}\n{prefix}active_file 0\n"}

    tree = Tree(lab, {"proc/meminfo": format_meminfo(12 << 20), "proc/self/cgroup": local,
                      f"{directory}/{limit}": f"{GIB}\n", f"{directory}/{usage}": f"{GIB}\n",
                      f"{directory}/step/{limit}": "max\n", **cache(GIB // 2)})
    with MonitoredCommand(lab) as run:
        tree.write(cache(50 << 20))
        run.wait_for_samples(3)
    assert set(run.values("memory.available")) == {GIB // 2, 50 << 20}
    warning, = run.index["warnings"]
    assert "50.0 MiB left of the 1.0 GiB that its control group allows" in warning["text"]
    assert run.stderr.count("about to run out") == 1


def test_the_command_can_be_ended_before_memory_runs_out(lab):
    Tree(lab, {"proc/meminfo": format_meminfo(300 << 10)})
    assert "300 MiB left of the 16.0 GiB" in lab.run("monitor", "--", "true").stderr
    lab.env["REMORA_WARNING"] = "0"
    assert "run out" not in lab.run("monitor", "--min-memory", "200M", "--", "true").stderr
    completed = lab.run("monitor", "--min-memory", "400M", "--", "sleep", "60", status=-15)
    assert "so the command is ended" in completed.stderr
