"""The methods with which a plugin operates on its nodes."""
import os
import re

import pytest

from harness import ROOT, requires_programs, requires_root, wait_until
from nodes import set_nodes_directory
from sshlab import PROGRAMS, SshLab
from test_plugins import write_plugin
from users import as_ordinary_user


def get_log_lines(completed):
    return re.findall(r"cloud\.mine\.1: (.*)", completed.stderr)


def create_deploy_plugin(body):
    return f"return {{ deploy = function(s)\n{body}\nend }}"


def test_commands_files_and_facts(lab):
    program = lab.artifacts / "big"
    program.write_bytes(os.urandom(600_000))
    program.chmod(0o750)
    write_plugin(lab, create_deploy_plugin("""
        local results = s:run(s.hosts, function(host, i) return { "echo", host.name, i } end)
        s:log(results[1].stdout:sub(1, -2), results[2].stdout:sub(1, -2))
        local slow = s:run(s.hosts[1], "sleep 100", { timeout = 0.1, check = false })[1]
        s:log(slow.rc, slow.timed_out)
        s:put(s.hosts, "~/new/name", { content = function(h) return h.name end, mode = "0600" })
        s:log(table.concat(s:get(s.hosts, "~/new/name"), "+"))
        s:log(s:put(s.hosts, "~/new/", { src = "big" })[2])
        s:log(s:run(s.hosts[2], "echo -n $(stat -c %a ~/new/*)")[1].stdout)
        s:get(s.hosts, "~/new/big", "back")
        s:save("notes/one.txt", "kept")
        local facts = s:facts(s.hosts)[2]
        s:log(facts.cores, facts.addresses[1], facts.user, facts.home)
        s:log(facts.memory_bytes)
        for _, call in ipairs {
          function() s:get(s.hosts, "/tmp/none", "none") end,
          function() s:get(s.hosts, "~/new/big", "../out") end,
          function() s:put(s.hosts, "/tmp/x", { src = "../scenario/Mine.lua" }) end,
          function() s:put(s.hosts, "/tmp/x", { content = "", mode = 644 }) end,
          function() s:run(s.hosts, function() end) end,
        } do s:log((select(2, pcall(call)):gsub("^.-: ", "", 1))) end"""))
    output = get_log_lines(lab.deploy("--on", "local"))
    assert output[:6] == ["node0 1 node1 2", "124 True", "node0+node1", "/root/new/big", "750 600",
                          f"{len(os.sched_getaffinity(0))} 10.42.0.2 root /root"]
    assert 0 < int(output[6]) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rejections = ["node0: cannot read /tmp/none", "within the result directory",
                  "within the artifacts directory", "no octal", "returned nil"]
    assert all(words in line for words, line in zip(rejections, output[7:], strict=True))
    for node in ("node0", "node1"):
        assert (lab.result / "back" / node / "big").read_bytes() == program.read_bytes()
    assert (lab.result / "notes/one.txt").read_text() == "kept"
    assert not list(lab.result.glob("none/*/*"))


def test_processes_and_vars_last_across_commands(lab):
    write_plugin(lab, """
        return {
          vars = { "word" },
          deploy = function(s)
            s:spawn(s.hosts, "echo up $WHO; exec /usr/bin/python3 -m http.server 7000",
                    { name = "web", env = function(host) return { WHO = host.name } end })
            s:wait_for_port(s.hosts, 7000)
            s:set_vars(s.hosts, { word = function(host) return "{{ " .. host.name end })
          end,
          before_launch = function(s)
            s:wait_for_port(s.hosts, 7000, { timeout = 5 })
            s:run(s.hosts, "test -e /tmp/prepared")
          end,
        }""", workflow="""
        - hosts: cloud.*
          prepare: [{command: touch /tmp/prepared}]
          launch: [{debug: {msg: "{{ _self.word }}"}}]
        """)
    assert "warning" not in lab.run("plan", lab.scenario, "--on", "local").stderr
    lab.run("layers-services", lab.scenario, lab.artifacts, "--on", "local")
    output = lab.run("workflow", lab.scenario, "launch", status=1).stderr
    assert "Mine.lua:11: error: before_launch of cloud.mine.1" in output
    assert lab.get_debug_output() == []
    lab.run("workflow", lab.scenario, "prepare")
    lab.run("workflow", lab.scenario, "launch")
    assert lab.get_debug_output("node1") == ["{{ node1"]
    assert "still running" not in lab.run("finalize", lab.scenario, "--wait").stderr
    assert (lab.result / "services/cloud.mine.1/web.node1.stdout").read_text() == "up node1\n"
    assert "http.server" not in lab.run("exec", lab.scenario, "node1", "--", "sh", "-c",
                                        "cat /proc/[0-9]*/cmdline; :").stdout


def test_a_server_that_never_listens_leaves_its_output(lab):
    write_plugin(lab, create_deploy_plugin("""
        s:spawn(s.hosts, "echo no licence >&2; touch /tmp/said")
        s:run(s.hosts, "until [ -e /tmp/said ]; do sleep 0.02; done")
        s:wait_for_port(s.hosts, 7000, { timeout = 1 })"""))
    assert "node0: nothing listens on port 7000" in lab.deploy("--on", "local", status=1).stderr
    saved = lab.result / "services/cloud.mine.1/deploy-1.node0.stderr"
    assert saved.read_text() == "no licence\n"


def test_a_plugin_rejects_keys_at_their_locations(lab):
    write_plugin(lab, """
        return { assign = function(s)
          s:param_error("args.b", "b is odd", "make it even")
          s:param_error("absent", "it is needed")
        end }""", "args:\n      a: 1\n      b: 3")
    output = lab.run("plan", lab.scenario, status=2).stderr
    assert "yaml:8:7: error: b is odd" in output and "make it even" in output
    assert "yaml:4:5: error: it is needed" in output


def test_names_are_added_and_those_that_work_are_kept(lab):
    write_plugin(lab, create_deploy_plugin("""
        for _ = 1, 2 do
          s:add_names(s.hosts, { db = "10.42.0.2", node0 = "10.42.0.1", node1 = "10.42.0.1" })
        end
        s:save("hosts", s:get(s.hosts[2], "/etc/hosts")[1])
        s:add_names(s.hosts, { ["a\\nb"] = "10.42.0.1" })"""))
    assert "is not a host name" in lab.deploy("--on", "local", status=1).stderr
    lines = (lab.result / "hosts").read_text().splitlines()
    assert [line for line in lines if "e2c" in line and "fd42" not in line] == [
        "10.42.0.2 db # e2c", "10.42.0.1 node1 # e2c", "#e2c: 10.42.0.2 node1"]
    assert "10.42.0.1 node0" in lines


@pytest.mark.parametrize("answer, status, words", [
    ("exit 124", 0, "node0: the look-up of db took too long"),  # what `timeout` exits with
    ("echo 10.9.9.9", 1, "node0: /etc/hosts has 'db 10.42.0.2', but"),
])
def test_a_slow_look_up_is_not_a_wrong_name(lab, answer, status, words):
    write_plugin(lab, create_deploy_plugin(f"""
        s:put(s.hosts, "/usr/local/bin/getent",
              {{ content = "#!/bin/sh\\n{answer}", mode = "755" }})
        s:add_names(s.hosts, {{ db = "10.42.0.2" }})"""))
    assert words in lab.deploy("--on", "local", status=status).stderr


def test_vars_and_the_check_before_launch_outlast_a_killed_controller(lab):
    write_plugin(lab, """
        return {
          vars = { "early", "late" },
          deploy = function(s)
            s:run(s.hosts, "echo deploy >> /tmp/log")
            s:set_vars(s.hosts, { early = "a" })
          end,
          before_launch = function(s)
            s:run(s.hosts, "echo check >> /tmp/log")
            s:set_vars(s.hosts, { late = "b" })
          end,
        }""", workflow="""
        - hosts: node0
          prepare:
            - shell: until [ -e /tmp/prepare ]; do sleep 0.05; done
            - shell: echo {{ _self.early }} >> /tmp/log
          launch:
            - shell: until [ -e /tmp/launch ]; do sleep 0.05; done
            - shell: echo $(cat /tmp/log) {{ _self.early }} {{ _self.late }}
              register: log
            - debug: {msg: "{{ log.stdout }}"}
        """)
    running = lab.start("deploy", lab.scenario, lab.artifacts, "--on", "local", "--keep")
    for phase in ("prepare", "launch"):
        wait_until(lambda: lab.results and f"-e /tmp/{phase} " in lab.run(
            "exec", lab.scenario, "node0", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline",
            status=None).stdout, phase)
        running.kill()
        running.communicate()
        lab.run("exec", lab.scenario, "node0", "--", "touch", f"/tmp/{phase}")
        running = lab.start("resume", lab.scenario)
    _, output = running.communicate(timeout=60)
    assert running.returncode == 0, output
    assert lab.get_debug_output("node0") == ["deploy a check a b"]


def assert_no_private_key(lab):
    for path in lab.scenario.rglob("*"):
        assert not path.is_file() or b"PRIVATE KEY" not in path.read_bytes(), path


@requires_programs("sshd", "ssh")
def test_ssh_without_a_range_of_ids_is_a_clear_error(lab):
    write_plugin(lab, create_deploy_plugin("s:enable_ssh(s.hosts)"))
    as_ordinary_user(lab)
    set_nodes_directory(lab)
    output = lab.deploy("--on", "local", status=1).stderr
    assert "Mine.lua:2: error:" in output and "no range of ids: see e2c doctor" in output


USERS_FILES = """
cd ~{user} && mkdir -m 700 .ssh && cd .ssh
printf 'ServerAliveInterval 77\\nHost *\\n  User nobody' > ../linked && ln -s ../linked config
printf '# no newline here' > authorized_keys && echo mine > id_ed25519
chmod 600 ../linked authorized_keys id_ed25519 && chown -hR {user} ..
"""
SNAPSHOT = "cd ~{user}/.ssh; stat -c '%N %a %U' * ../linked; md5sum *; ls /tmp | grep e2c-ssh || :"


@requires_root
@requires_programs(*PROGRAMS)
@pytest.mark.parametrize("user, sshd_config, port", [
    ("alice", "AuthorizedKeysFile /etc/ssh/lab_authorized_keys .ssh/authorized_keys", "22"),
    ("bob", "", "22002"),  # no root, and the site's sshd ignores the user's keys
])
def test_ssh_among_hosts_leaves_the_users_files_as_they_were(lab, user, sshd_config, port):
    with SshLab(lab.directory, 2, user=user, sshd_config=sshd_config) as ssh:
        ssh.attach(lab)
        for host in ssh.hosts:
            host.run(USERS_FILES.format(user=user))
        before = [host.run(SNAPSHOT.format(user=user)) for host in ssh.hosts]
        write_plugin(lab, create_deploy_plugin("s:enable_ssh(s.hosts) s:enable_ssh(s.hosts)"),
                     workflow="""
            - hosts: n1
              launch:
              - shell: |
                  ssh n2 'echo $(uname -n) $USER ${SSH_CONNECTION##* }'
                  ssh -G elsewhere | grep -E '^(user|serveraliveinterval) '
                  grep -c Include ~/.ssh/config
                register: ran
              - debug: {msg: "{{ ran.stdout }}"}
            """)
        services = lab.scenario / "layers_services.yaml"
        services.write_text("environment: {hosts: {machines: [n1, n2]}}\n" + services.read_text())
        lab.deploy("--destroy")
        assert lab.get_debug_output("n1") == [
            f"n2 {user} {port}\nuser nobody\nserveraliveinterval 77\n1"]
        assert [host.run(SNAPSHOT.format(user=user)) for host in ssh.hosts] == before
        assert not any("e2c-ssh" in line for line in ssh.hosts[1].processes().values())
        assert_no_private_key(lab)
    lab.prefix = ["unshare", "--net"]


def test_horovod_gives_every_node_all_addresses(lab):
    lab.write("layers: [{name: c, services: [{name: Horovod, quantity: 2}]}]", workflow="""
        - hosts: c.horovod.1.2
          launch: [{debug: {msg: "{{ _self.horovod1 }} {{ _self.horovod2 }}"}}]
        """)
    lab.deploy("--on", "local")
    assert lab.get_debug_output("node1") == ["10.42.0.1 10.42.0.2"]
    lab.write("layers:\n- name: c\n  services:\n  - name: Horovod\n    docker: true\n")
    output = lab.run("plan", lab.scenario, status=2).stderr
    assert "yaml:5:5: error: 'docker: true' needs 'image'" in output


def test_the_porting_guides_plugin_works(lab):
    guide = (ROOT / "docs/plugins.md").read_text().split("## Porting a Python plugin")[1]
    members = "".join(re.findall(r"```lua\n(.*?)```", guide, re.S))
    write_plugin(lab, f"return {{\n{members}}}",
                 workflow="[{hosts: cloud.*, launch: [{debug: {msg: '{{ _self.horovod2 }}'}}]}]")
    lab.deploy("--on", "local")
    assert lab.get_debug_output() == ["10.42.0.2"]
