"""Output, paths and limits that strain the controller."""
import os
import resource
import subprocess
from pathlib import Path

import pytest

from flows import create_fetch_task, read_run_json, write_phases
from harness import RELEASE, create_layers, requires_programs, requires_root
from leftovers import LeakDetector
from sshlab import PROGRAMS, SshLab

pytestmark = requires_programs("prlimit")


def create_pull_task(src, directory):
    return {"synchronize": {"mode": "pull", "src": src, "dest": "{{ working_dir }}/" + directory}}


def test_a_gigabyte_of_output_is_stored_in_bounded_memory(lab):
    lab.program = RELEASE
    watch = LeakDetector(lab)
    write_phases(lab, launch=[{"shell": "yes 0123456789abcde | head -c 1G", "register": "flood"},
                              {"debug": {"msg": "{{ flood.stdout | length }}"}}])
    with open(lab.directory / "said", "w+") as output:
        process = lab.start("deploy", lab.scenario, lab.artifacts, stderr=output)
        _, suffix, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(suffix) == 1
    assert "'stdout' is too long to keep" in (lab.directory / "said").read_text()
    assert usage.ru_maxrss < 150 << 10  # kB
    (stored,) = lab.result.glob("tasks/*/node0.stdout")
    assert stored.stat().st_size == 1 << 30
    stored.unlink()
    assert sum(path.stat().st_size for path in lab.result.rglob("*")) < 2 << 20
    watch.assert_nothing_is_left()


def test_odd_bytes_are_stored_as_they_are_and_shown_harmlessly(lab):
    watch = LeakDetector(lab)
    odd = b"a\xff\xc3(\0\x1b]0;title\x07\x1b[2J\xc2\x9b31m\rb\n"
    (lab.artifacts / "odd").write_bytes(odd)
    write_phases(lab, launch=[
        {"shell": "cat {{ artifacts_dir }}/odd", "register": "ran"},
        {"debug": {"msg": "{{ ran.stdout }}"}},
        {"shell": "cat {{ artifacts_dir }}/odd >&2; exit 1", "async": 60, "poll": 0},
        {"fail": {"msg": "{{ ran.stdout }}"}}])
    deploy = lab.start("deploy", lab.scenario, lab.artifacts, "-v", "--wait")
    displayed = [deploy.stderr.buffer.read()]
    assert deploy.wait() == 1
    logs = lab.start("logs", lab.scenario)
    displayed.append(logs.stdout.buffer.read())
    for text in displayed:
        assert rb"\x1b]0;title" in text
    for name in ("e2clab.log", "e2clab.err", "workflow-validate.out", "events.jsonl"):
        displayed.append((lab.result / name).read_bytes())
    for text in displayed:
        assert not set(text.decode()) & set("\0\x07\x1b\r")
    assert "\x9b" not in b"".join(displayed[:4]).decode()
    assert [path.read_bytes() for path in lab.result.glob("tasks/*/*")] == [odd, odd]
    assert lab.read_events("task_result")[0]["stdout"].startswith("a\ufffd\ufffd(")
    watch.assert_nothing_is_left()


def deploy_among_odd_paths(lab, environment, ssh=None):
    watch = LeakDetector(lab, ssh)
    watch.directories[0] = watch.directories[0].rename(lab.directory / "nœuds, d'ici: là")
    lab.env["E2C_NODES_DIR"] = str(watch.directories[0])
    lab.scenario = lab.scenario.rename(lab.directory / "mon scénario $x 'à' moi")
    lab.artifacts = lab.artifacts.rename(lab.directory / 'données [1] "été"')
    (lab.artifacts / "un dossier").mkdir()
    (lab.artifacts / "un dossier/résumé final.sh").write_text("#!/bin/sh\necho ça va\n")
    write_phases(lab, 1, environment, prepare=[
        {"copy": {"src": "{{ artifacts_dir }}/un dossier", "dest": "/tmp/là bas/"}}], launch=[
        {"name": "Écrire / lire", "shell": "sh ./*.sh | tee 'mes mesures é.txt'",
         "args": {"chdir": "/tmp/là bas/un dossier"}}], finalize=[
        create_fetch_task("/tmp/là bas/un dossier/mes mesures é.txt"),
        create_pull_task("/tmp/là bas", "reçu ici")])
    completed = lab.deploy("--keep", "--app_conf", "très grand")
    assert completed.stdout == f"{lab.result}\n"
    for name in ("mes mesures é.txt", "reçu ici/là bas/un dossier/mes mesures é.txt"):
        assert (lab.result / "très grand" / name).read_text() == "ça va\n"
    assert "ça va" in lab.run("logs", lab.scenario).stdout

    advice = completed.stderr.split("`e2c destroy ")[1].split("`")[0]
    subprocess.run(["sh", "-c", f'"$@" {advice}', "sh", *lab.command("destroy")], env=lab.env,
                   check=True)
    watch.assert_nothing_is_left()


def test_paths_with_spaces_and_accents(lab):
    deploy_among_odd_paths(lab, None)


@requires_root
@requires_programs(*PROGRAMS, "tc")
def test_paths_with_spaces_and_accents_over_ssh(lab):
    with SshLab(lab.directory, 1, sshd_config='SetEnv "HOME=/root/chez moi é"') as ssh:
        lab.home = lab.home.rename(lab.directory / "chez moi é")
        lab.env["HOME"] = str(lab.home)
        ssh.attach(lab)
        deploy_among_odd_paths(lab, {"hosts": {"machines": ["n1"]}}, ssh)
        assert list(ssh.hosts[0].path("/root/chez moi é/.cache/e2c").iterdir())


def limit_open_files(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


@requires_root
@requires_programs(*PROGRAMS, "tc")
def test_too_few_open_files_for_the_hosts_names_the_limit_first(lab):
    with SshLab(lab.directory, 8) as ssh:
        ssh.attach(lab)
        watch = LeakDetector(lab, ssh)
        write_phases(lab, 8, {"hosts": {"machines": ssh.names}},
                     launch=["echo out; echo err >&2; head -c 1M /dev/zero >/tmp/f; sleep 0.2"],
                     finalize=[{"fetch": {"src": "/tmp/f", "dest": "{{ working_dir }}"}}])
        output = lab.deploy(status=3, **limit_open_files(24, 24)).stderr
        assert "open files, and the limit is 24" in output and "ulimit -Hn" in output
        assert not any("Accepted" in host.log() for host in ssh.hosts)
        watch.assert_nothing_is_left()

        needed = int(output.split(" open files")[0].split()[-1])
        lab.deploy("--destroy", **limit_open_files(24, needed))
        watch.assert_nothing_is_left()


@pytest.fixture
def small_disk(lab):
    """Puts the scenario on a file system of 1 MB that only the lab's commands and this test see."""
    script = f"mount -t tmpfs -o size=1m none {lab.scenario} && echo && exec cat"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        lab.prefix = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        inside, plain_command = lab.scenario, lab.command
        lab.scenario = Path(f"/proc/{holder.pid}/root{inside}")
        lab.command = lambda *args: plain_command(
            *(inside if arg == lab.scenario else arg for arg in args))
        yield
        lab.run("destroy", lab.scenario, status=None)


@requires_root
@pytest.mark.parametrize("phases", [
    {"launch": ["head -c 2M /dev/zero"]},
    {"finalize": [create_fetch_task("/tmp/large")]},
    {"finalize": [create_pull_task("/tmp/large", "")]},
    {"launch": [{"shell": "head -c 2M /dev/zero", "async": 60, "poll": 0}]},
], ids=["output", "fetch", "synchronize", "job"])
def test_a_full_disk_fails_the_run_and_loses_no_node(lab, small_disk, phases):
    watch = LeakDetector(lab)
    write_phases(lab, prepare=["head -c 2M /dev/zero >/tmp/large"], **phases)
    output = lab.deploy("--keep", "--wait", status=1).stderr
    assert "No space left on device" in output
    if "finalize" in phases:
        assert lab.read_events("task_result")[-1]["error_kind"] == "storage"
    assert read_run_json(lab.result)["status"] == "failed" and lab.read_events("step_started")
    assert not (lab.result / "large").exists()
    assert lab.run("exec", lab.scenario, "node0", "--", "ls", "/tmp/large").stdout == "/tmp/large\n"
    watch.destroy()


@requires_root
def test_a_disk_that_is_full_beforehand_starts_nothing(lab, small_disk):
    watch = LeakDetector(lab)
    lab.write(create_layers(cloud=1), workflow=[])
    with pytest.raises(OSError):
        (lab.scenario / "filler").write_bytes(bytes(2 << 20))
    assert "No space left on device" in lab.deploy(status=1).stderr
    assert lab.results == []
    watch.assert_nothing_is_left()
