"""Provider local: node isolation and teardown."""
import os
import resource
import shutil
import signal
import socket
import sys
import textwrap
import uuid
from pathlib import Path

import pytest
import yaml

from harness import SHARED, create_layers, requires_programs, requires_root, requires_shared
from nodes import (list_supervised_processes, wait_for_node_command, set_nodes_directory,
                   kill_supervisor, run_on_layer, wait_until_nothing_is_left)
from users import as_ordinary_user


def switch_user(lab, who):
    if who != "root":
        as_ordinary_user(lab, id_range=who == "user-with-ids")
    elif os.geteuid() != 0:
        pytest.skip("needs root")
    set_nodes_directory(lab)


as_everyone = pytest.mark.parametrize("who", ["root", "user", "user-with-ids"])


def start_kept_nodes(lab, environment=None, **quantities):
    lab.write(create_layers(environment, **(quantities or {"a": 1, "b": 1})))
    return lab.run("layers-services", lab.scenario, lab.artifacts)


def launch_script(lab, script, nodes=1, **options):
    return lab.launch([{"shell": "set -ex\n" + textwrap.dedent(script)}], nodes, **options)


@as_everyone
@requires_programs("ping", "ip", "script", "ps")
def test_a_node_is_a_machine_of_its_own(lab, who):
    switch_user(lab, who)
    start_kept_nodes(lab)
    assert run_on_layer(lab, "b", "hostname; cat /etc/hostname; id -u; pwd").split() == [
        "node1", "node1", "0", "/root"]
    assert run_on_layer(lab, "a", "ls -A /root /var/tmp /dev/shm | grep -v :$ || true") == ""
    assert run_on_layer(lab, "a", "ls -A /tmp") in ("", lab.directory.name)
    assert run_on_layer(lab, "a", "ls /sys/class/net").split() == ["eth0", "lo"]
    assert run_on_layer(lab, "a", "getent hosts node1").split() == ["10.42.0.2", "node1"]
    assert set(run_on_layer(lab, "a", "ps -e -o comm=").split()) <= {"e2c-agent", "sh", "ps"}
    run_on_layer(lab, "a", "ping -c1 -W20 node1; ping -c1 -W20 node1-ip6")
    assert run_on_layer(lab, "a", "script -qec tty /dev/null") == "/dev/pts/0"

    name = f"e2c-{uuid.uuid4().hex}"
    created = [f"{directory}/{name}" for directory in (
        "", "/usr/local/lib", "/usr/local/bin", "/usr/bin", "/var/lib", "/var/log", "/etc", "/opt",
        "/tmp", "/var/tmp", "/run", "/dev/shm", lab.scenario, lab.artifacts)]
    run_on_layer(lab, "a", f"mkdir {' '.join(created)}; echo '10.9.9.9 {name}' >> /etc/hosts")
    assert run_on_layer(lab, "a", f"getent hosts {name}").startswith("10.9.9.9")
    assert run_on_layer(
        lab, "b", f"ls -d {' '.join(created)} 2>/dev/null || grep {name} /etc/hosts || :") == ""
    assert [path for path in created if os.path.exists(path)] == []
    assert name not in Path("/etc/hosts").read_text()


@as_everyone
def test_a_node_cannot_alter_the_machine(lab, who):
    canaries = [lab.artifacts / "changed", lab.artifacts / "removed"]
    for canary in canaries:
        canary.write_text("alive")
    switch_user(lab, who)
    start_kept_nodes(lab, a=1)
    run_on_layer(lab, "a", f"echo dead > {canaries[0]}; rm {canaries[1]}")
    assert [canary.read_text() for canary in canaries] == ["alive", "alive"]

    # The clock, modules and new devices need rights in the machine's own user namespace.
    assert run_on_layer(lab, "a",
                        "readlink /proc/self/ns/user") != os.readlink("/proc/self/ns/user")
    assert run_on_layer(lab, "a",
                        "find /proc/[a-z]* /sys/kernel /sys/module -maxdepth 4 -type f -writable "
                        "! -path '/proc/sys/net/*' 2>/dev/null || :") == ""
    assert run_on_layer(lab, "a",
                        "find /dev -type b; test ! -e /dev/kmsg; test ! -e /dev/console") == ""
    run_on_layer(lab, "a", "test -w /proc/sys/net/ipv4/tcp_sack")
    run_on_layer(lab, "a",
                 "if mount -o remount,bind,rw /proc/sys || umount /proc/sys; then exit 1; fi")


CANARIES = """
import os, select, socket, subprocess, sys
CANARIES = [(socket.AF_INET, ("192.0.2.1", 7000)), (socket.AF_INET, ("127.0.0.1", 7000)),
            (socket.AF_UNIX, "\\0canary"), (socket.AF_UNIX, sys.argv[1])]
"""

CANARY_LISTENERS = CANARIES + """
subprocess.run("ip link set lo up && ip address add 192.0.2.1/32 dev lo", shell=True, check=True)
listeners = []
for family, address in CANARIES:
    listeners.append(socket.create_server(address, family=family))
    socket.socket(family).connect(address)
    listeners[-1].accept()
subprocess.run(["chmod", "777", sys.argv[1]], check=True)
status = subprocess.run(sys.argv[2:]).returncode
subprocess.run(["rm", sys.argv[1]], check=True)
sys.exit("a node reached a canary" if select.select(listeners, [], [], 0)[0] else status)
"""

CANARY_CALLER = CANARIES + """
assert os.path.exists(sys.argv[1])
for family, address in CANARIES:
    assert socket.socket(family).connect_ex(address) != 0, address
"""


@requires_root
@requires_programs("ip")
@pytest.mark.parametrize("who", ["root", "user"])
def test_a_node_reaches_no_socket_of_the_machine(lab, who):
    canary = lab.artifacts / "canary"
    (lab.artifacts / "call.py").write_text(CANARY_CALLER)
    lab.prefix = ["unshare", "--net", sys.executable, "-c", CANARY_LISTENERS, canary]
    switch_user(lab, who)
    launch_script(lab, f"/usr/bin/python3 {lab.artifacts}/call.py {canary}")


@requires_programs("ssh", "sshd", "ssh-keygen")
@pytest.mark.parametrize("who", ["root", "user-with-ids"])
def test_nodes_with_ids_have_users_and_sshd(lab, who):
    switch_user(lab, who)
    launch_script(lab, """
        touch /tmp/file; chown nobody /tmp/file; test $(stat -c %U /tmp/file) = nobody
        mkdir -m 700 .ssh
        ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
        cp .ssh/id_ed25519.pub .ssh/authorized_keys
        /usr/sbin/sshd -f /dev/null -h /root/.ssh/id_ed25519
        test $(ssh -o StrictHostKeyChecking=no -o ConnectionAttempts=20 node0 hostname) = node0
    """)
    assert list((lab.directory / "nodes").iterdir()) == []


@as_everyone
@requires_programs("sudo")
def test_sudo_runs_a_command(lab, who):
    switch_user(lab, who)
    launch_script(lab, "test $(sudo id -u) = 0; test $(X=1 sudo -E -n printenv X) = 1")


@pytest.mark.parametrize("who", ["root", "user"])
def test_directories_are_seen_whatever_their_names_and_parents(lab, who):
    lab.artifacts = lab.home / "closed" / "a, b:c\\d 'é'"
    (lab.artifacts / "bin").mkdir(parents=True)
    (lab.artifacts / "data").write_text("seen")
    (lab.artifacts.parent / "beside").write_text("hidden")
    lab.artifacts.parent.chmod(0o700)
    switch_user(lab, who)
    set_nodes_directory(lab, "long," * 30)
    lab.env["PATH"] = f"{lab.home}:{lab.scenario}:/usr/bin:/bin"
    start_kept_nodes(lab, a=1)
    assert run_on_layer(lab, "a", f"cat {lab.home}/closed/a*/data") == "seen"
    if lab.directory.is_relative_to("/tmp"):
        assert run_on_layer(lab, "a", f"ls {lab.home}/closed") == lab.artifacts.name
        assert run_on_layer(lab, "a", "echo $PATH") == (
            f"/usr/local/sbin:/usr/local/bin:{lab.scenario}:/usr/bin:/bin:/usr/sbin:/sbin")


@requires_root
@pytest.mark.parametrize("who", ["root", "user"])
def test_mounts_inside_a_directory_are_seen_and_kept_safe(lab, who):
    (lab.artifacts / "disk").mkdir()
    (lab.artifacts / "large").write_bytes(bytes(1 << 20))
    (lab.artifacts / "small").write_text("small")
    lab.prefix = ["unshare", "--mount", "sh", "-ec",
                  'mount -t tmpfs disk "$0"; echo mounted > "$0/file"; "$@"; ! ls "$0/new"',
                  lab.artifacts / "disk"]
    switch_user(lab, who)
    launch_script(lab, f"""
        cd {lab.artifacts}
        grep mounted disk/file; touch disk/new
        test $(wc -c < large) = 1048576; test ! -w large
        echo more >> small
    """)
    assert (lab.artifacts / "small").read_text() == "small"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root overlays a directory that has mounts")
def test_files_under_a_mount_point_stay_hidden(lab):
    lab.prefix = ["unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs outer /srv; mkdir -p /srv/data/full /srv/data/empty
        echo covered | tee /srv/data/full/file /srv/data/full/covered /srv/data/empty/covered \\
            /srv/data/bound >&2
        echo mounted > /srv/source; mount --bind /srv/source /srv/data/bound
        mount -t tmpfs full /srv/data/full; echo mounted > /srv/data/full/file
        mount -t tmpfs empty /srv/data/empty
        "$@"; test ! -e /srv/data/new; test ! -e /srv/data/full/new""", "sh"]
    launch_script(lab, """
        cd /srv/data
        test "$(cat bound full/file)" = "$(printf 'mounted\\nmounted')"
        test "$(ls full)" = file; test -z "$(ls empty)"
        touch new full/new
    """)


@requires_programs("ping", "ip")
def test_forty_nodes_reach_each_other_and_learn_no_neighbour(lab):
    launch_script(lab, """
        for peer in $(seq 0 39); do ping -qc1 -W20 node$peer > /dev/null; done
        ping -qc1 -W20 node0-ip6
        test -z "$(ip neighbour show nud all | grep -v -e PERMANENT -e NOARP)"
    """, nodes=40)


LISTEN = """
import socket
listener = socket.socket(type=socket.SOCK_DGRAM)
listener.bind(("", 7000))
listener.settimeout(30)
print(listener.recv(9).decode())
"""

SHOUT = """
import socket, time
shouter = socket.socket(type=socket.SOCK_DGRAM)
shouter.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
while True:
    shouter.sendto(b"heard", ("10.42.255.255", 7000))
    time.sleep(0.02)
"""


@requires_programs("ping")
def test_broadcast_puts_nodes_on_one_link(lab):
    (lab.artifacts / "listen.py").write_text(LISTEN)
    (lab.artifacts / "shout.py").write_text(SHOUT)
    start_kept_nodes(lab, {"local": {"broadcast": True}})
    assert "ttl=64" in run_on_layer(lab, "a",
                                    "ping -c1 -W20 node1-ip6 > /dev/null; ping -c1 -W20 node1")
    run_on_layer(lab, "a", f"/usr/bin/python3 {lab.artifacts}/shout.py > /dev/null 2>&1 &")
    assert run_on_layer(lab, "b", f"/usr/bin/python3 {lab.artifacts}/listen.py") == "heard"


@as_everyone
def test_nothing_is_left_after_sigkill(lab, who):
    switch_user(lab, who)
    lab.write(create_layers(cloud=2), workflow="""
        - hosts: cloud.*
          launch:
            - shell: mkdir -p /tmp/a/b; chown -R 1 /tmp/a; chmod 0 /tmp/a; setsid sleep 600 &
            - command: sleep 601
    """)
    controller = lab.start("deploy", lab.scenario, lab.artifacts, start_new_session=True)
    members = wait_for_node_command(lab, "sleep 601")
    os.killpg(controller.pid, signal.SIGKILL)
    wait_until_nothing_is_left(lab, members)


@pytest.mark.parametrize("who", ["root", "user-with-ids"])
def test_kept_nodes_stay_until_destroy(lab, who):
    switch_user(lab, who)
    launch_script(lab, "echo kept > /tmp/file", flags=["--keep"])
    assert run_on_layer(lab, "cloud", "cat /tmp/file") == "kept"
    members = list_supervised_processes(lab)
    pending = {os.readlink(fd) for fd in Path(f"/proc/{next(iter(members))}/fd").iterdir()}
    assert [path for path in pending if str(lab.scenario) in path or "pipe:" in path] == []
    lab.run("destroy", lab.scenario)
    assert list_supervised_processes(lab) == {}
    wait_until_nothing_is_left(lab, members)


def test_destroy_clears_up_after_a_killed_supervisor(lab):
    switch_user(lab, "user-with-ids")
    launch_script(lab, "mkdir -p /tmp/a/b; chown -R 1 /tmp/a; chmod 700 /tmp/a", flags=["--keep"])
    kill_supervisor(lab)
    assert "ended" in lab.run("status", lab.scenario).stdout
    lab.run("destroy", lab.scenario)
    wait_until_nothing_is_left(lab, {})


def test_the_next_run_removes_only_abandoned_directories(lab):
    directory = set_nodes_directory(lab)
    for name in ("e2c-local-nodes-abandoned", "e2c-local-nodes-notes"):
        (directory / name).mkdir()
    with socket.socket(socket.AF_UNIX) as control:
        control.bind(str(directory / "e2c-local-nodes-abandoned/control"))
    for each in directory.iterdir():
        os.utime(each, (0, 0))
    launch_script(lab, "true")
    assert [each.name for each in directory.iterdir()] == ["e2c-local-nodes-notes"]


def test_kept_nodes_end_with_their_agents(lab):
    set_nodes_directory(lab)
    start_kept_nodes(lab)
    members = list_supervised_processes(lab)
    supervisor = next(iter(members))
    for agent in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        os.kill(int(agent), signal.SIGKILL)
    wait_until_nothing_is_left(lab, members)


def test_kept_nodes_end_at_the_walltime(lab):
    set_nodes_directory(lab)
    lab.write(create_layers({"local": {}, "walltime": "00:00:02"}, a=1))
    lab.run("layers-services", lab.scenario, lab.artifacts, status=None)
    wait_until_nothing_is_left(lab, list_supervised_processes(lab))
    assert lab.results


@pytest.mark.parametrize("settings, nodes, message", [
    ("{internet: maybe}", 1, ":1:33: error: 'internet' must be true or false"),
    ("{brodcast: true}", 1, "did you mean 'broadcast'?"),
    ("{memory: 1G}", 1, ":1:23: error: local has no setting 'memory'"),
    ("{broadcast: 3}", 1, "must be true or false"),
    ("{broadcast: true}", 1024, "a bridge takes 1023 nodes"),
])
def test_bad_settings_are_rejected(lab, settings, nodes, message):
    lab.write(f"environment: {{local: {settings}}}\n"
              f"layers: [{{name: a, services: [{{name: Default, quantity: {nodes}}}]}}]")
    assert message in lab.deploy(status=2).stderr


def test_too_few_open_files_names_the_limit(lab):
    lab.write(create_layers(a=100))
    output = lab.deploy(status=3,
                        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)))
    assert "100 nodes need 364 open files, and the limit is 100" in output.stderr
    assert "ulimit -Hn" in output.stderr


def limit_namespaces(lab, count):
    """The limit is that of a user namespace of the test's own."""
    lab.prefix = ["unshare", "--map-root-user", "sh", "-ec",
                  f'echo {count} > /proc/sys/user/max_net_namespaces; exec "$@"', "sh"]


def test_too_few_namespaces_names_the_limit(lab):
    set_nodes_directory(lab)
    limit_namespaces(lab, 3)
    lab.write(create_layers(a=5))
    output = lab.deploy(status=3).stderr
    assert "cannot create its namespaces" in output and "a limit on namespaces is reached" in output
    assert list_supervised_processes(lab) == {}
    wait_until_nothing_is_left(lab, {})


@pytest.mark.parametrize("who", ["user", "user-with-ids"])
def test_doctor_reports_what_works(lab, who):
    switch_user(lab, who)
    output = lab.run("doctor").stdout
    assert "ok   nodes start" in output and "netem" in output and "\nvm\n" in output
    assert ("no   nodes have no other user than root" in output) == (who == "user")
    wait_until_nothing_is_left(lab, {})


def test_doctor_and_check_testbeds_report_what_does_not(lab):
    def verdicts():
        lines = lab.run("check-testbeds").stdout.splitlines()
        return dict(line.split()[:2] for line in lines if not line.startswith(" "))

    assert verdicts().items() >= {"local": "ok", "iotlab": "no"}.items()
    limit_namespaces(lab, 0)
    assert verdicts()["local"] == "no"
    assert "remedy: a limit on namespaces" in lab.run("doctor").stdout


COMPSS = "/usr/local/lib/python3.5/dist-packages/pycompss/COMPSs/Runtime"
STAND_INS = f"""
set -e
mkdir -p /root/tutorial_apps/java/hello/src/main/java/hello {COMPSS}/scripts/user
for program in /usr/local/bin/javac /usr/local/bin/jar /usr/local/bin/python \\
        {COMPSS}/scripts/user/runcompss; do
    printf '#!/bin/sh\\necho "${{0##*/}} $*" >> /tmp/calls\\n' > /tmp/stand-in
    install /tmp/stand-in $program
done
"""


@requires_shared
@pytest.mark.parametrize("who", ["root", "user"])
def test_the_compss_scenario_is_rehearsed(lab, who):
    for file in (SHARED / "scenarios/compss-g5k").glob("*.yaml"):
        shutil.copyfile(file, lab.scenario / file.name)
    workflow = lab.scenario / "workflow.yaml"
    first = yaml.safe_dump([{"hosts": "cloud.compss.*", "prepare": [{"shell": STAND_INS}]}])
    workflow.write_text(first + workflow.read_text())
    for kind in ("project", "resources"):
        (lab.artifacts / f"generate_{kind}_xml_file.py").touch()
    switch_user(lab, who)
    lab.deploy("--on", "local", "--keep")
    calls = run_on_layer(lab, "cloud.compss.1.master", "cat /tmp/calls").splitlines()
    assert [call.split()[0] for call in calls] == ["javac", "jar", "python", "python", "runcompss"]
    assert "--workers node1,node2,node3 " in calls[2]
