"""Provider vm, on real guests. Booting is slow, so one pair of them serves many checks."""
import hashlib
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import RELEASE, create_layers, requires_programs
from nodes import (list_supervised_processes, wait_for_node_command, set_nodes_directory,
                   kill_supervisor, run_on_layer, wait_until_nothing_is_left)
from users import as_ordinary_user

pytestmark = requires_programs("qemu-system-x86_64", "modprobe")
SLOW = 600


def start_booting(lab):
    """Returns the controller once it has a kernel, which may first need to be fetched."""
    lab.write(create_layers({"vm": {}}, a=1))
    controller = lab.start("deploy", lab.scenario, lab.artifacts)
    output = ""
    while "booting Linux" not in output:
        line = controller.stderr.readline()
        assert line, output
        output += line
    return controller


def use_private_cache(lab):
    """For an ordinary user, who may be unable to reach the shared one."""
    controller = start_booting(lab)
    controller.terminate()
    assert controller.wait() == 128 + signal.SIGTERM
    shared, local = Path(lab.env["E2C_CACHE_DIR"]), lab.directory / "cache"
    if shared.exists():
        linking = ["--link"] if shared.stat().st_dev == lab.directory.stat().st_dev else []
        subprocess.run(["cp", "--archive", *linking, shared, local], check=True)
        local.chmod(0o755)  # the shared one is private if the hash cache created it
    lab.env["E2C_CACHE_DIR"] = str(local)


def check_identity(lab):
    assert run_on_layer(lab, "b",
                        "hostname; id -u; pwd; nproc; ls -A; getent hosts node0").split() == [
                            "node1", "0", "/root", "2", "10.42.0.1", "node0"]
    assert 400_000 < int(run_on_layer(lab, "b", "grep MemTotal /proc/meminfo").split()[1]) < 524_288
    run_on_layer(lab, "a", "ping -c1 -W30 node1; ping -c1 -W30 node1-ip6")


def check_files(lab):
    created = f"/usr/local/lib/e2c-{uuid.uuid4().hex}"
    canary = lab.artifacts / "canary"
    assert run_on_layer(lab, "a", f"cat {canary}; echo dead > {canary}; mkdir {created}") == "alive"
    assert run_on_layer(lab, "b", f"cat {canary}; test ! -e {created}") == "alive"
    assert canary.read_text() == "alive" and not os.path.exists(created)


def check_drivers_load_on_demand(lab):
    assert "delay 20ms" in run_on_layer(lab, "a", """
        ip link add near type veth peer name far; ip link add sink type ifb
        tc qdisc add dev near root handle 1: htb; tc qdisc add dev far root netem delay 20ms
        tc filter add dev near parent 1: u32 match u32 0 0 action mirred egress redirect dev sink
        tc qdisc show dev far""")


def check_local_nodes_are_capped_by_cgroup_v2(lab):
    """As an ordinary user in a delegated group. The machine itself may have only version 1."""
    output = run_on_layer(lab, "b", f"""
        mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
        mkdir -p mine/shell
        for group in . mine; do echo +cpu +memory > $group/cgroup.subtree_control; done
        chown -R nobody mine; echo 0 > mine/shell/cgroup.procs
        install -d -o nobody /tmp/inner; cd /tmp/inner; cp {lab.artifacts}/e2c .
        echo 'layers: [{{name: a, services: [{{name: Default, cpus: 0.9, memory: 32M}}]}}]' \\
            > layers_services.yaml
        e2c="setpriv --reuid nobody env HOME=/tmp/inner ./e2c"
        $e2c layers-services . . > /dev/null
        $e2c exec . node0 -- cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max
        $e2c exec . node0 -- dd if=/dev/zero of=/dev/null bs=64M count=1 || echo $?
        $e2c destroy .; find /sys/fs/cgroup/mine -name 'e2c*'""", timeout=SLOW)
    assert output.split() == ["90000", "100000", str(32 << 20), "137"]


def check_rdma_between_guests(lab):
    # The server holds its connection, so this also needs two controllers on one guest at once.
    server = lab.start("exec", lab.scenario, "a.*", "--", "ibv_rc_pingpong", "-g1", "-n20", "-c")
    run_on_layer(lab, "a", "until ss -ltn | grep -q :18515; do sleep 0.1; done")
    assert "20 iters" in run_on_layer(lab, "b", "ibv_rc_pingpong -g1 -n20 -c node0")
    assert server.wait(SLOW) == 0


def check_control_needs_no_network(lab):
    run_on_layer(lab, "a", "ip link set eth0 down")
    text = os.urandom(1 << 20).hex()
    echoed = lab.run("exec", lab.scenario, "a.*", "--", "cat", input=text).stdout
    assert hashlib.sha256(echoed.encode()).digest() == hashlib.sha256(text.encode()).digest()


@requires_programs("ping", "tc", "rdma", "ibv_rc_pingpong")
def test_an_ordinary_users_guests(lab):
    set_nodes_directory(lab)
    use_private_cache(lab)
    (lab.artifacts / "canary").write_text("alive")
    shutil.copy(RELEASE, lab.artifacts)
    as_ordinary_user(lab)
    lab.write(create_layers({"vm": {"rdma": True, "memory": "512M", "cpus": "2"}}, a=1, b=1))
    lab.run("layers-services", lab.scenario, lab.artifacts, timeout=SLOW)
    check_identity(lab)
    check_files(lab)
    check_drivers_load_on_demand(lab)
    check_local_nodes_are_capped_by_cgroup_v2(lab)
    check_rdma_between_guests(lab)
    check_control_needs_no_network(lab)

    lab.run("exec", lab.scenario, "b.*", "--", "sh", "-c", "echo c > /proc/sysrq-trigger", status=3)
    assert run_on_layer(lab, "a", "hostname") == "node0"
    members = list_supervised_processes(lab)
    lab.run("destroy", lab.scenario)
    wait_until_nothing_is_left(lab, members)


@pytest.mark.parametrize("victim", ["controller", "supervisor"])
def test_no_guest_is_left_after_sigkill(lab, victim):
    set_nodes_directory(lab)
    controller = start_booting(lab)
    members = wait_for_node_command(lab, shutil.which("qemu-system-x86_64", path=lab.env["PATH"]))
    if victim == "controller":
        controller.kill()
    else:
        kill_supervisor(lab)
        assert controller.wait(SLOW) == 3
    wait_until_nothing_is_left(lab, members)


def test_a_failed_boot_shows_the_console(lab):
    set_nodes_directory(lab)
    broken = lab.artifacts / "rdma"
    broken.write_text("#!/bin/sh\necho no device today\nexit 1\n")
    broken.chmod(0o755)
    lab.env["PATH"] = f"{lab.artifacts}:{lab.env['PATH']}"
    lab.write(create_layers({"vm": {"rdma": True}}, a=1))
    output = lab.deploy(status=3, timeout=SLOW).stderr
    assert "node0: the guest ended while booting" in output and "no device today" in output
    wait_until_nothing_is_left(lab, {})


def make_package(directory, name, depends, files):
    tree = directory / name
    control = (f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: T <t@example.org>\n"
               f"Description: a stand-in\nDepends: {depends}\n")
    for path, content in {"DEBIAN/control": control.encode(), **files}.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(content)
    subprocess.run(["dpkg-deb", "--build", tree], check=True, capture_output=True)
    package = (directory / f"{name}.deb").read_bytes()
    return (f"{control}Filename: ./{name}.deb\nSize: {len(package)}\n"
            f"SHA256: {hashlib.sha256(package).hexdigest()}\n\n")


def use_local_apt_archive(lab):
    """An apt with no lists yet, whose one source is a directory with a kernel that cannot boot."""
    directory = lab.directory / "archive"
    header = (bytes(0x202) + b"HdrS" + bytes(8) + b"\x00\x01").ljust(0x300, b"\0") + b"9.9 (test)\0"
    built_in = "virtio_pci virtio_net virtio_console 9pnet_virtio 9p overlay".split()
    files = {"boot/vmlinuz-9.9": header, "lib/modules/9.9/modules.builtin":
             "".join(f"kernel/{name}.ko\n" for name in built_in).encode()}
    index = (make_package(directory, "linux-image-amd64", "linux-image-9.9 (= 1)", {})
             + make_package(directory, "linux-image-9.9", "kmod", files))
    (directory / "Packages").write_text(index)
    (directory / "sources.list").write_text(f"deb [trusted=yes] copy:{directory} ./\n")
    (directory / "apt.conf").write_text(
        f'Dir::Etc "{directory}"; Dir::State::Lists "{directory}/none"; '
        f'Dir::Cache "{directory}/none";\n')
    lab.env["APT_CONFIG"] = str(directory / "apt.conf")
    del lab.env["E2C_CACHE_DIR"]
    return directory


@requires_programs("apt-get", "dpkg-deb", "busybox")
@pytest.mark.skipif(any(Path("/boot").glob("vmlinuz-*")), reason="an installed kernel goes first")
def test_a_kernel_is_fetched_once_and_without_package_lists(lab):
    archive = use_local_apt_archive(lab)
    as_ordinary_user(lab)
    lab.write(create_layers({"vm": {}}, a=1))
    cache = lab.home / ".cache/e2c/vm"

    (archive / "linux-image-9.9.deb").rename(archive / "away")
    output = lab.deploy(status=3).stderr
    assert "vm nodes have no readable kernel" in output and "kernel: FILE" in output
    assert list(cache.iterdir()) == []

    (archive / "away").rename(archive / "linux-image-9.9.deb")
    output = lab.deploy(status=3).stderr
    assert f"downloads one into {cache}/kernel" in output and "booting Linux 9.9" in output
    assert [each.name for each in cache.iterdir()] == ["kernel"]
    assert "downloads" not in lab.deploy(status=3).stderr

    lab.write(create_layers({"vm": {"kernel": "../archive/linux-image-9.9/boot/vmlinuz-9.9"}}, a=1))
    assert "depmod -b DIRECTORY 9.9" in lab.deploy(status=3).stderr
    lab.write(create_layers({"vm": {"kernel": "~/.cache/e2c/vm/kernel/boot/vmlinuz-9.9"}}, a=1))
    assert "the guest ended while booting" in lab.deploy(status=3).stderr


@pytest.mark.parametrize("settings, status, message", [
    ("{memory: 64M}", 2, ":1:28: error: memory: a guest needs at least 256M"),
    ("{memory: lots}", 2, "lots"),
    ("{cpus: 0}", 2, "cpus"),
    ("{rdma: maybe}", 2, "must be true or false"),
    ("{kernal: x}", 2, "did you mean 'kernel'?"),
    ("{kernel: missing}", 2, "cannot read the kernel"),
    ("{kernel: layers_services.yaml}", 3, "is not an x86 Linux kernel"),
])
def test_bad_settings_are_rejected(lab, settings, status, message):
    lab.write(f"environment: {{vm: {settings}}}\n"
              "layers: [{name: a, services: [{name: Default, quantity: 1}]}]")
    assert message in lab.deploy(status=status).stderr
