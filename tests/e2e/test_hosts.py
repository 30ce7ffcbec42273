"""The hosts provider and the SSH transport, against real OpenSSH servers."""
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from harness import ROOT, create_layers, requires_programs, requires_root, wait_until
from leftovers import LeakDetector
from sshlab import PROGRAMS, SshLab, make_key
from terminal import Terminal

pytestmark = [requires_root, requires_programs(*PROGRAMS)]


@pytest.fixture
def servers(lab):
    """Starts servers, and writes a scenario that uses them all."""
    created = []

    def start(count=1, settings=None, config="", **options):
        created.append(SshLab(lab.directory, count, **options))
        created[0].attach(lab, config)
        lab.write(create_layers({"hosts": {"machines": created[0].names, **(settings or {})}},
                                cloud=count))
        write_workflow(lab, {"command": "true"})
        return created[0]

    lab.env["E2C_NODE_TIMEOUT"] = "20"
    yield start
    for ssh in created:
        ssh.close()
    lab.prefix = ["unshare", "--net"]


def write_workflow(lab, *launch, **other_phases):
    lab.write(workflow=[{"hosts": "cloud.*", "launch": list(launch), **other_phases}])


def create_debug_tasks(command, **keywords):
    return [{"shell": command, "register": "ran", **keywords},
            {"debug": {"msg": "{{ ran.stdout }}"}}]


def get_debug_messages(lab, node="n1"):
    return [show["msg"] if isinstance(show, dict) else show for show in lab.get_debug_output(node)]


def read_addresses(lab):
    listed = yaml.safe_load((lab.result / "layers_services-validate.yaml").read_text())
    return [matches[0] for role in listed["cloud"] for matches in role.values()]


def find_processes(host, pattern):
    return [line for line in host.processes().values() if re.search(pattern, line)]


def count_logins(host):
    return host.log().count("Accepted publickey")


def use_config(lab, ssh, text):
    """An ssh_config with none of the lab's keys."""
    (lab.home / ".ssh/config").write_text(
        f"{text}\nHost *\nHostName {ssh.hosts[0].address}\nUser root\n"
        f"UserKnownHostsFile {ssh.known_hosts}\n")


@pytest.fixture
def key_agent(lab):
    """Starts an ssh-agent that holds the given key files."""
    socket = lab.directory / "agent"
    # For a key added with -c: agrees once the file `agreed` exists.
    confirm_script = lab.directory / "confirm"
    confirm_script.write_text(f"#!/bin/sh\ncd {lab.directory}\n"
                              "until [ -e agreed ] || [ ! -e confirm ]; do /bin/sleep 0.05; done\n")
    confirm_script.chmod(0o755)
    agent = subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL,
                             env={"SSH_ASKPASS": str(confirm_script),
                                  "SSH_ASKPASS_REQUIRE": "force"})
    wait_until(socket.exists, "ssh-agent")
    lab.env["SSH_AUTH_SOCK"] = str(socket)

    def add(*keys, flags=()):
        subprocess.run(["ssh-add", "-q", *flags, *keys], env=lab.env, check=True)
        return agent

    yield add
    agent.kill()
    agent.wait()


def create_wrong_keys(lab, count):
    paths = [lab.directory / f"wrong{n}" for n in range(count)]
    for path in paths:
        make_key(path)
    return paths


# The lease


def test_one_login_a_node_and_only_the_cache_is_left(lab, servers):
    ssh = servers(2)
    write_workflow(lab,
                   *create_debug_tasks("echo $(hostname) {{ inventory_hostname }} $PWD $(umask)"))
    lab.deploy()
    assert get_debug_messages(lab, "n2") == ["n2 n2 /root 0022"]
    assert read_addresses(lab) == ["10.10.0.1", "10.10.0.2"]
    assert [count_logins(host) for host in ssh.hosts] == [1, 1]
    assert all(find_processes(host, "agent-") for host in ssh.hosts)

    lab.run("destroy", lab.scenario)
    host = ssh.hosts[0]
    wait_until(lambda: not find_processes(host, "agent-"), "the agent to end")
    cached, = host.run("find /root /tmp /var/tmp /dev/shm ! -type d").split()
    assert re.fullmatch(r"/root/\.cache/e2c/agent-\w+-[0-9a-f]{16}", cached)
    assert host.run("find /tmp -mindepth 1") == ""
    assert "sending the agent" not in lab.deploy("--destroy", "--debug").stderr

    host.run(f"truncate -s 1000 {cached}")
    assert lab.deploy("--destroy", "--debug").stderr.count("sending the agent") == 1


def test_network_picks_the_experiment_address(lab, servers):
    servers(2, {"network": "10.20.0.0/16"}, two_devices=True)
    lab.deploy("--destroy")
    assert read_addresses(lab) == ["10.20.0.1", "10.20.0.2"]

    lab.write(create_layers({"hosts": {"machines": ["n1", "10.10.0.2"]}}, cloud=2))
    assert "n1 is on several networks" in lab.deploy("--destroy").stderr
    assert read_addresses(lab) == ["10.10.0.1", "10.10.0.2"]

    lab.write(create_layers({"hosts": {"machines": ["n1"], "network": "10.21.0.0/16"}}, cloud=1))
    output = lab.deploy(status=3).stderr
    assert "n1 has no address in 10.21.0.0/16" in output and "10.20.0.1/16" in output


def test_the_walltime_ends_the_agent_and_no_other_replaces_it(lab, servers):
    host = servers(1, {"walltime": "0:00:03"}).hosts[0]
    lab.run("layers-services", lab.scenario, lab.artifacts, status=None)
    assert host.path("/root/.cache/e2c").exists()
    wait_until(lambda: not find_processes(host, "agent-"), "the walltime")
    assert lab.run("exec", lab.scenario, "n1", "--", "true", status=None).returncode in (2, 3)
    assert not find_processes(host, "agent-")
    lab.run("destroy", lab.scenario)


@pytest.mark.parametrize("command", ["destroy", "deploy"])
def test_an_agent_of_another_protocol_version_is_ended(lab, servers, command):
    host = servers(1).hosts[0]
    lab.deploy()
    directory = host.run("echo /tmp/.e2c-*").strip()
    pids = [str(pid) for pid, line in host.processes().items() if "agent-" in line]
    host.run(f"kill {' '.join(pids)}", check=False)
    wait_until(lambda: not find_processes(host, "agent-"), "the agent to end")
    shutil.copy(ROOT / "tests/e2e/standins/old_agent.py", host.path("/tmp"))
    host.run(f"setsid python3 /tmp/old_agent.py {directory} /tmp/cleaned >/dev/null 2>&1")

    assert "protocol version 1" in lab.run("exec", lab.scenario, "n1", "--", "true",
                                           status=3).stderr
    assert find_processes(host, "old_agent")
    if command == "deploy":
        lab.deploy("--destroy")
    else:
        lab.run("destroy", lab.scenario)
    assert host.path("/tmp/cleaned").exists()
    wait_until(lambda: not find_processes(host, "agent"), "the agents to end")
    assert host.run("find /tmp -name '.e2c-*'") == ""


def test_a_machine_that_is_down_is_named_and_the_others_are_freed(lab, servers):
    ssh = servers(1)
    lab.write(create_layers({"hosts": {"machines": ["n1", "n1:2222"]}}, cloud=2))
    output = lab.deploy(status=3).stderr
    assert "n1-2222: root@10.10.0.1:2222: cannot connect: Connection refused" in output
    assert "may still be running" not in output
    wait_until(lambda: not find_processes(ssh.hosts[0], "agent-"), "the agent to end")


def test_plan_reports_every_error_in_the_settings(lab):
    lab.write("""
        environment:
          hosts:
            machines: [n1, "n2:99999", "-oProxyCommand=x", N1]
            gatway: gw
            ssh_config: missing
            network: 10.0.0.0
            sudo: maybe
        layers: [{name: cloud, services: [{name: Default, quantity: 5}]}]
        """, workflow=[])
    output = lab.run("plan", lab.scenario, status=2).stderr
    for expected in ("need 5 machines", "3:20: error: 'n2:99999'", "'-oProxyCommand=x' is not",
                     "N1 is listed twice", "did you mean 'gateway'", "scenario/missing",
                     "'10.0.0.0' is not a network", "`sudo` is true or false"):
        assert expected in output


# Root


def test_sudo_is_used_only_when_the_scenario_needs_it(lab, servers):
    host = servers(1, user="alice").hosts[0]
    who = "echo $(id -un) $HOME"
    write_workflow(lab, *create_debug_tasks(who), *create_debug_tasks("ps -o user= -p $PPID"))
    lab.deploy("--destroy")
    assert get_debug_messages(lab) == ["alice /home/alice", "alice"]

    write_workflow(lab, *create_debug_tasks(who), *create_debug_tasks(who, become=True),
                   *create_debug_tasks(who, become=True, become_user="bob"),
                   {"copy": {"content": "x", "dest": "/tmp/mine"}})
    lab.deploy()
    assert get_debug_messages(lab) == ["alice /home/alice", "root /root", "bob /home/bob"]
    assert host.run("stat -c %U /tmp/mine") == "alice\n"
    assert lab.run("exec", lab.scenario, "n1", "--user=root", "--", "id", "-u").stdout == "0\n"
    lab.run("destroy", lab.scenario)
    wait_until(lambda: not find_processes(host, "agent-"), "the agent to end")

    lab.write(create_layers({"hosts": {"machines": ["n1"], "become": True}}, cloud=1))
    write_workflow(lab, *create_debug_tasks(who))
    lab.deploy("--destroy")
    assert get_debug_messages(lab) == ["root /root"]


def test_an_account_without_sudo_is_informed(lab, servers):
    servers(1, {"become": True}, user="bob")
    assert "no sudo without a password on n1" in lab.deploy(status=3).stderr

    lab.write(create_layers({"hosts": {"machines": ["n1"]}}, cloud=1))
    write_workflow(lab, {"command": "id", "become": True})
    assert "warning: there is no sudo" in lab.deploy("--destroy", status=1).stderr


# Bootstrap


@pytest.mark.parametrize("shell, startup", [
    pytest.param(f"/usr/bin/{shell}", startup, marks=requires_programs(shell))
    for shell, startup in [("bash", ".bashrc"), ("zsh", ".zshenv"), ("tcsh", ".cshrc")]])
def test_any_login_shell_and_its_banners(lab, servers, shell, startup):
    host = servers(1, shell=shell).hosts[0]
    host.path(f"/root/{startup}").write_text("echo welcome\nprintf 'no newline'\nls /nothing\n")
    lab.deploy("--destroy")


def test_the_cache_avoids_noexec_full_and_foreign_directories(lab, servers):
    host = servers(1, user="bob").hosts[0]
    host.run("mount -o remount,noexec /home; mount -o remount,size=64k /var/tmp;"
             "install -d -m 777 -o alice /tmp/e2c-bob")
    lab.deploy("--destroy")
    assert host.run("find /home /tmp /var/tmp /dev/shm -type f -printf '%h %m\n'") == \
        "/dev/shm/e2c-bob 700\n"

    host.run("chmod 770 /dev/shm/e2c-bob")
    assert "no usable directory for the agent" in lab.deploy(status=3).stderr


def test_nodes_that_share_a_home(lab, servers):
    ssh = servers(1, sshd_config="Port 22\nPort 23\nPort 24\nPort 25",
                  config="StrictHostKeyChecking accept-new")
    watch = LeakDetector(lab, ssh)
    lab.write(create_layers({"hosts": {"machines": [f"n1:{port}" for port in range(22, 26)]}},
                            cloud=4))
    lab.deploy("--destroy")
    assert len(list(ssh.hosts[0].path("/root/.cache/e2c").iterdir())) == 1
    watch.assert_nothing_is_left()


def fake_architecture(host, name, kernel_tells):
    host.run(f"""printf '#!/bin/sh\necho Linux {name}' >/root/uname; chmod +x /root/uname
        printf '{name + chr(10) if kernel_tells else ""}' >/root/arch
        [ ! -e /proc/sys/kernel/arch ] || mount --bind /root/arch /proc/sys/kernel/arch""")


def test_another_architecture_is_named(lab, servers):
    host = servers(1, sshd_config="SetEnv PATH=/root:/usr/bin:/bin").hosts[0]
    fake_architecture(host, "sparc64", kernel_tells=False)
    assert "the machine runs Linux sparc64" in lab.deploy(status=3).stderr


@pytest.mark.parametrize("location", ["bin", "lib/e2c"])
def test_a_foreign_node_gets_the_cross_built_agent(lab, servers, location):
    """The node only reports a foreign architecture, so a marked copy of the native agent is
    used."""
    host = servers(1, sshd_config="SetEnv PATH=/root:/usr/bin:/bin").hosts[0]
    fake_architecture(host, "aarch64", kernel_tells=True)
    for directory in ("bin", "lib/e2c"):
        (lab.directory / directory).mkdir(parents=True)
    lab.program = shutil.copy(lab.program, lab.directory / "bin/e2c")
    assert "make agent-aarch64" in lab.deploy(status=3).stderr

    agent = (ROOT / "build/e2c-agent").read_bytes()
    name = f"agent-aarch64-{hashlib.sha256(agent).hexdigest()[:16]}"
    (lab.directory / location / f"e2c-{name}").write_bytes(agent + b"foreign")
    lab.deploy("--destroy")
    assert host.path(f"/root/.cache/e2c/{name}").read_bytes() == agent + b"foreign"


def test_an_account_without_a_shell(lab, servers):
    servers(1, shell="/usr/sbin/nologin")
    assert "the login ended before the agent started" in lab.deploy(status=3).stderr


# Keys


def test_a_full_agent_does_not_use_up_the_attempts(lab, servers, key_agent):
    ssh = servers(1)
    key_agent(*create_wrong_keys(lab, 8))
    lab.deploy("--destroy")
    assert "maximum authentication" not in ssh.hosts[0].log()

    key_agent(ssh.key)
    use_config(lab, ssh, "")
    lab.deploy("--destroy")
    assert ssh.hosts[0].log().count("maximum authentication") == 1

    use_config(lab, ssh, f"IdentitiesOnly yes\nIdentityFile {lab.directory}/wrong0")
    assert f"refused (tried {lab.directory}/wrong0)" in lab.deploy(status=3).stderr

    use_config(lab, ssh, f"IdentitiesOnly yes\nIdentityFile {ssh.key}.pub")
    lab.deploy("--destroy")
    assert ssh.hosts[0].log().count("maximum authentication") == 1


def test_an_ssh_agent_that_is_slow_to_sign_can_be_awaited_or_interrupted(lab, servers, key_agent):
    ssh = servers(1)
    key_agent(ssh.key, flags=["-c"])
    use_config(lab, ssh, "")
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--destroy")
    assert any("waiting for ssh-agent to sign" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    (lab.directory / "agreed").touch()
    lab.deploy("--destroy")


def test_a_frozen_ssh_agent_is_named_once_and_done_without(lab, servers, key_agent):
    ssh = servers(3)
    key_agent(ssh.key).send_signal(signal.SIGSTOP)
    assert lab.deploy("--destroy").stderr.count("/agent: no answer within") == 1


def test_a_passphrase_is_asked_once_and_only_on_a_terminal(lab, servers):
    locked = lab.home / ".ssh/locked"
    ssh = servers(2, config=f"IdentityFile {locked}")
    ssh.authorize(make_key(locked, "open sesame", "ecdsa"))
    assert "locked needs its passphrase" in lab.deploy(status=3, start_new_session=True).stderr

    with Terminal(lab, "deploy", lab.scenario, lab.artifacts, "--destroy") as terminal:
        terminal.answer("Passphrase for", "wrong\n")
        terminal.answer("Passphrase for", "open sesame\n")
        assert terminal.finish() == 0
    assert "sesame" not in terminal.text and terminal.text.count("Passphrase") == 2

    with Terminal(lab, "deploy", lab.scenario, lab.artifacts) as terminal:
        terminal.answer("Passphrase for", "\x03")
        assert terminal.finish() == 130


def test_a_user_certificate(lab, servers):
    ssh = servers(1)
    ssh.authorize("cert-authority " + make_key(lab.directory / "authority"))
    subprocess.run(["ssh-keygen", "-q", "-s", lab.directory / "authority", "-I", "me", "-n", "root",
                    f"{ssh.key}.pub"], check=True)
    lab.deploy("--destroy")


# Host keys


def test_unknown_changed_and_revoked_host_keys(lab, servers):
    ssh = servers(1)
    other_key = make_key(lab.directory / "other")
    cases = [("", "ask", "is not known"), ("", "yes", "is not known"),
             (f"10.10.0.1 {other_key}", "accept-new", "known_hosts:1: error"),
             (f"10.10.0.1 {ssh.host_key}@revoked * {ssh.host_key}", "no", "is revoked")]
    for known, checking, expected in cases:
        ssh.known_hosts.write_text(known)
        ssh.attach(lab, f"StrictHostKeyChecking {checking}")
        assert expected in lab.deploy(status=3, start_new_session=True).stderr
        assert ssh.known_hosts.read_text() == known
    assert count_logins(ssh.hosts[0]) == 0


def test_new_host_keys_are_recorded_as_openssh_reads_them(lab, servers):
    ssh = servers(3, config="HashKnownHosts yes")
    ssh.known_hosts.write_text("# no newline")
    with Terminal(lab, "deploy", lab.scenario, lab.artifacts, "--destroy") as terminal:
        terminal.answer("Trust it?", "all\n")
        assert terminal.finish() == 0
    assert "10.10" not in ssh.known_hosts.read_text()
    ssh.controller.run(f"ssh -F {ssh.config} -o StrictHostKeyChecking=yes n3 true")
    ssh.attach(lab, "StrictHostKeyChecking yes")
    lab.deploy("--destroy")


# ssh_config and gateways


def test_include_match_and_proxy_command(lab, servers):
    ssh = servers(1, {"ssh_config": "my_config"}, gateway=True)
    (lab.home / ".ssh/config").write_text("Port 1\n")
    (lab.home / ".ssh/part.conf").write_text(
        f"Host n? !n2\n  ProxyCommand ssh -F {ssh.config} -W %h:%p gw\n")
    (lab.scenario / "my_config").write_text(
        "Include *.conf\nMatch tagged x\n  Port 2\nMatch exec false\n  Port 3\n"
        'Match originalhost n1 exec "test %n = n1"\n  User=alice\n  NewKeyword yes\n'
        f"Host *\n{ssh.config.read_text()}")
    write_workflow(lab, *create_debug_tasks("id -un"))
    lab.deploy("--destroy")
    assert get_debug_messages(lab) == ["alice"]

    (lab.home / ".ssh/part.conf").write_text("ProxyCommand sh -c 'echo no route for %r >&2'\n")
    assert "the ProxyCommand said: no route for alice" in lab.deploy(status=3).stderr


def test_many_nodes_share_one_login_to_a_strict_gateway(lab, servers):
    ssh = servers(50, {"gateway": "bob@gw"}, gateway=True,
                  gateway_config="MaxStartups 3\nMaxSessions 0")
    write_workflow(lab, *create_debug_tasks("hostname"))
    lab.deploy("--destroy")
    assert get_debug_messages(lab, "n50") == ["n50"]
    assert count_logins(ssh.gateway) == 1 and "for bob" in ssh.gateway.log()


def test_a_chain_of_jumps_carries_a_large_file_both_ways(lab, servers):
    ssh = servers(2, config="Host n1\nProxyJump n2\nHost *\nProxyJump gw", gateway=True,
                  sshd_config="RekeyLimit 4M")
    lab.write(create_layers({"hosts": {"machines": ["n1"]}}, cloud=1))
    content = os.urandom(12 << 20)
    (lab.artifacts / "big").write_bytes(content)
    write_workflow(lab, {"copy": {"src": "{{ artifacts_dir }}/big", "dest": "/tmp/big"}},
                   {"fetch": {"src": "/tmp/big", "dest": f"{lab.directory}/back", "flat": True}})
    lab.deploy("--destroy")
    assert (lab.directory / "back").read_bytes() == content
    assert "from 10.10.0.2" in ssh.hosts[0].log()


def test_errors_name_the_gateway(lab, servers):
    ssh = servers(1, {"gateway": "gw"}, gateway=True)
    lab.write(create_layers({"hosts": {"machines": ["n1:23"], "gateway": "gw"}}, cloud=1))
    assert "gateway root@10.30.0.1 cannot connect to it: Connection refused" in \
        lab.deploy(status=3).stderr

    ssh.known_hosts.write_text(f"10.30.0.1 {make_key(lab.directory / 'other')}")
    assert "gateway: root@10.30.0.1: the host key of 10.30.0.1 has changed" in \
        lab.deploy(status=3).stderr


def test_a_server_that_drops_new_connections_is_tried_again(lab, servers):
    ports = range(22, 30)
    host = servers(1, config="StrictHostKeyChecking accept-new",
                   sshd_config="MaxStartups 3\n" + "".join(f"Port {n}\n" for n in ports)).hosts[0]
    lab.write(create_layers({"hosts": {"machines": [f"n1:{n}" for n in ports]}}, cloud=len(ports)))
    lab.deploy("--destroy")
    assert "MaxStartups" in host.log()


def test_max_sessions_limits_no_tasks(lab, servers):
    host = servers(1, sshd_config="MaxSessions 1").hosts[0]
    write_workflow(lab,
                   {"shell": "touch /tmp/job{{ item }}; until [ -e /tmp/go ]; do sleep 0.1; done",
                    "async": 60, "poll": 0, "loop": list(range(20))})
    lab.deploy()
    wait_until(lambda: len(list(host.path("/tmp").glob("job*"))) == 20, "20 tasks at once")


# What only a testbed's provider asks of the transport, tried by editing a deployment's reaches


def change_endpoints(lab, **fields):
    def change(matches):
        return {**matches, **fields} if matches.get("via") == "ssh" else matches

    for path in (lab.scenario / ".e2c").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=change)))


def test_a_deployment_with_its_own_known_hosts(lab, servers):
    ssh = servers(1, {"gateway": "gw"}, gateway=True, config="StrictHostKeyChecking yes")
    lab.deploy()
    local = lab.directory / "own_known_hosts"
    change_endpoints(lab, known_hosts=str(local))
    other_key = make_key(lab.directory / "other")
    users = f"10.30.0.1 {ssh.host_key}10.10.0.1 {other_key}"
    ssh.known_hosts.write_text(users)
    lab.run("exec", lab.scenario, "n1", "--", "true")
    assert ssh.host_key.split()[1] in local.read_text() and ssh.known_hosts.read_text() == users

    local.write_text(f"10.10.0.1 {other_key}")
    assert "has changed" in lab.run("exec", lab.scenario, "n1", "--", "true", status=3).stderr


# Connections that fail


HELD_TASK = ("echo run >>/tmp/runs; echo before; until [ -e /tmp/go ]; do sleep 0.05; done; "
             "echo after; touch /tmp/done")


@pytest.mark.parametrize("gateway", [False, True], ids=["direct", "gateway"])
def test_a_dropped_connection_loses_nothing_and_repeats_nothing(lab, servers, gateway):
    ssh = servers(2, {"gateway": "gw"} if gateway else {}, gateway=gateway)
    watch = LeakDetector(lab, ssh)
    counter = "(while sleep 0.05; do echo >>/tmp/count; done) &"
    grows = "n=$(cat /tmp/count | wc -l); until [ $(wc -l </tmp/count) -gt $n ]; do sleep 0.1; done"
    write_workflow(lab, {"shell": counter}, *create_debug_tasks(HELD_TASK),
                   finalize=[{"shell": grows, "timeout": 20}])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--destroy")
    for host in ssh.hosts:
        wait_until(host.path("/tmp/runs").exists, "the task")
    (ssh.gateway or ssh.hosts[0]).signal_connections()
    for host in ssh.hosts:
        host.path("/tmp/go").touch()
    _, output = process.communicate(timeout=60)
    assert process.returncode == 0, output
    assert "connected again" in output and get_debug_messages(lab) == ["before\nafter"]
    assert ssh.hosts[0].path("/tmp/runs").read_text() == "run\n"
    assert count_logins(ssh.gateway or ssh.hosts[0]) == 2
    watch.assert_nothing_is_left()


def test_a_frozen_node_times_out_by_name(lab, servers):
    ssh = servers(2, config="Host n2\nConnectTimeout 2")
    watch = LeakDetector(lab, ssh)
    lab.env["E2C_NODE_TIMEOUT"] = "3"
    write_workflow(lab, {"shell": HELD_TASK})
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(ssh.hosts[1].path("/tmp/runs").exists, "the task")
    ssh.hosts[1].run("pgrep -x sshd | xargs kill -STOP")
    ssh.hosts[0].path("/tmp/go").touch()
    _, output = process.communicate(timeout=60)
    assert process.returncode == 3 and "n2: no answer" in output, output

    output = lab.run("exec", lab.scenario, "cloud.*", "--", "hostname", status=3)
    assert output.stdout == "n1: n1\n" and "n2: root@10.10.0.2: no answer within" in output.stderr
    ssh.hosts[1].run("pgrep -x sshd | xargs kill -CONT", check=False)
    watch.destroy()


def test_background_processes_do_not_hold_a_task(lab, servers):
    host = servers(1).hosts[0]
    write_workflow(lab, {"shell": "sleep 600 &"}, {"shell": "cd /tmp && nohup sleep 601 >o 2>&1 &"})
    lab.deploy()
    assert [event["seconds"] < 2 for event in lab.read_events("task_result")] == [True, True]
    wait_until(lambda: len(find_processes(host, "^sleep 60")) == 2, "both to live on")
    lab.run("destroy", lab.scenario)
    wait_until(lambda: not find_processes(host, "^sleep 60"), "both to end")


@pytest.mark.parametrize("way", ["gateway", "command"])
def test_ctrl_c_stops_the_work_with_its_grandchildren(lab, servers, way):
    ssh = servers(1, gateway=True)
    ssh.attach(lab, "Host n1\n" + ("ProxyJump gw" if way == "gateway" else
                                   f"ProxyCommand ssh -F {ssh.config} -W %h:%p gw"))
    write_workflow(lab, {"shell": "setsid sh -c 'sleep 600; :' & sleep 601; :"})
    process = lab.start("deploy", lab.scenario, lab.artifacts, start_new_session=True)
    wait_until(lambda: len(find_processes(ssh.hosts[0], "^sleep 60")) == 2, "the task")
    os.killpg(process.pid, signal.SIGINT)
    _, output = process.communicate(timeout=60)
    assert process.returncode == 130 and "connected again" not in output, output
    wait_until(lambda: not find_processes(ssh.hosts[0], "^sleep 60"), "the task to end")
