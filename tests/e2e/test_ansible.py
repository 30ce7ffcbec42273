"""Modules that are delegated to a real ansible-playbook."""
import os
import signal

from harness import create_layers, requires_programs, requires_root, wait_until
from sshlab import PROGRAMS, SshLab

pytestmark = requires_programs("ansible-playbook")

# A module of the user's own, which reports how it was run.
PROBE = """#!/usr/bin/python3
import os, socket, subprocess
from ansible.module_utils.basic import AnsibleModule
module = AnsibleModule({"given": {"type": "raw"}, "run": {}})
if module.params["run"] and subprocess.call(module.params["run"], shell=True):
    module.fail_json(msg="it failed")
module.exit_json(changed=True, given=module.params["given"], host=socket.gethostname(),
                 uid=os.getuid(), mood=os.environ.get("MOOD"), ansible_facts={"probed": 7})
"""


def add_probe(lab):
    (lab.artifacts / "library").mkdir()
    (lab.artifacts / "library/probe.py").write_text(PROBE)


def count_runs(lab):
    """Puts a wrapper in front of ansible-playbook, and returns the file that it logs to."""
    wrapper = lab.directory / "bin/ansible-playbook"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho >>{lab.directory}/runs\nPATH={lab.env["PATH"]}\n'
                       'exec ansible-playbook "$@"\n')
    wrapper.chmod(0o755)
    lab.env["PATH"] = f"{wrapper.parent}:{lab.env['PATH']}"
    return lab.directory / "runs"


def test_one_run_serves_all_nodes_and_renders_nothing_twice(lab):
    add_probe(lab)
    runs = count_runs(lab)
    lab.env["TMPDIR"] = str(lab.home)
    lab.launch("""
        - shell: echo '<< 6 * 7 }}' | tr '<' '{'
          register: text
        - probe:
            given: {text: "{{ text.stdout }}", node: "{{ inventory_hostname }}", list: [1, true]}
            run: test {{ inventory_hostname }} != node2
          environment: {MOOD: "{{ text.stdout }}"}
          register: out
          ignore_errors: true
        - assert:
            that:
              - "out.given == {'text': text.stdout, 'node': out.host, 'list': [1, true]}"
              - out.host == inventory_hostname and out.mood == text.stdout
              - out.changed and not out.failed and probed | default(0) == 7
          when: inventory_hostname != 'node2'
        - assert: {that: out.failed and out.msg == 'it failed'}
          when: inventory_hostname == 'node2'
        """, nodes=3)
    assert runs.read_text() == "\n"
    assert not list(lab.home.glob("e2c-ansible-*"))


@requires_root
@requires_programs(*PROGRAMS)
def test_files_and_become_on_an_ssh_host(lab):
    (lab.artifacts / "parts").mkdir()
    (lab.artifacts / "parts/a").write_bytes(b"\0\xff{{ x }}\n")
    with SshLab(lab.directory, user="alice") as ssh:
        ssh.attach(lab)
        lab.write(create_layers({"hosts": {"machines": ["n1"]}}, cloud=1), workflow="""
            - hosts: cloud.*
              launch:
                - assemble: src=parts dest='/root/the whole' remote_src=false
                  become: true
            """)
        lab.deploy("--destroy")
        assert ssh.hosts[0].path("/root/the whole").read_bytes() == b"\0\xff{{ x }}\n"


def test_on_the_controller_paths_start_from_the_current_directory(lab):
    add_probe(lab)
    lab.launch([{"probe": "run='touch made'", "delegate_to": "localhost"}])
    assert (lab.directory / "made").exists()


def test_ctrl_c_stops_the_module_on_the_node(lab):
    add_probe(lab)
    lab.write(create_layers(cloud=1),
              workflow=[{"hosts": "cloud.*", "launch": [{"probe": {"run": "sleep 600"}}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts)

    def is_running():
        return lab.run("exec", lab.scenario, "node0", "--", "pgrep", "-x", "sleep",
                       status=None).returncode == 0

    process = lab.start("workflow", lab.scenario, "launch", start_new_session=True)
    wait_until(is_running, "the module", seconds=90)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    wait_until(lambda: not is_running(), "the module to end")


def test_plan_knows_which_modules_ansible_has(lab):
    def plan(*modules, status):
        tasks = [{module: {"name": "x"}} for module in modules]
        lab.write(create_layers(cloud=1), workflow=[{"hosts": "cloud.*", "launch": tasks}])
        return lab.run("plan", lab.scenario, status=status)

    plan("cron", "ansible.builtin.user", "sysctl", "ansible.posix.mount", "docker_container",
         "community.general.ini_file", status=0)
    unknown = ("crron", "ansible.posix.mnt", "no.such.module", "ansible.builtin.ini_fil")
    output = plan(*unknown, status=2).stderr
    assert all(f"a module '{name}'" in output for name in unknown)
