"""`e2c reproduce`. Each archive comes from a real run; most then get an untrusted workflow."""
import ctypes
import hashlib
import json
import os
import shutil
import socket
import tarfile
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, Lab, format_yaml, create_layers, requires_programs, requires_root
from sshlab import PROGRAMS
from standins.g5k import PASSWORD, Grid5000
from terminal import Terminal
from test_vm import use_private_cache
from users import UID, as_ordinary_user

PRIVATE = "the user's private words"
LANDLOCK_CREATE_RULESET = 444
LANDLOCK_ABI = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, 1)
needs_landlock = pytest.mark.skipif(LANDLOCK_ABI < 1, reason="the kernel has no Landlock")


def create_workflow(*tasks, **keywords):
    return [{"hosts": "cloud.*", "launch": list(tasks), **keywords}]


def get_output(completed):
    return completed.stdout + completed.stderr


@pytest.fixture(scope="module")
def original_archive():
    """The unpacked archive of a run on one node."""
    with tempfile.TemporaryDirectory(prefix="e2c-test-") as directory:
        author = Lab(directory)
        (author.artifacts / "data").write_text("from the artifacts")
        author.launch([{"shell": "echo E2C_RESULT answer=42"}])
        author.run("archive", author.result, "-o", "paper.tar.gz")
        with tarfile.open(author.directory / "paper.tar.gz") as packed:
            packed.extractall(author.directory / "unpacked")
        yield next((author.directory / "unpacked").iterdir())


@pytest.fixture
def forge_archive(lab, original_archive):
    """Writes paper.tar.gz with replaced files and a matching manifest. The user has a secret."""
    def write(workflow=None, files=None, options=None):
        root = shutil.copytree(original_archive,
                               Path(tempfile.mkdtemp(dir=lab.directory)) / "paper")
        record = json.loads((root / "results/provenance.json").read_text())
        record["options"].update(options or {})
        contents = {"scenario/workflow.yaml": workflow, **(files or {}),
                    "results/provenance.json": json.dumps(record)}
        for name, content in contents.items():
            if content is not None:
                (root / name).parent.mkdir(exist_ok=True)
                (root / name).write_text(format_yaml(content))
        (root / "SHA256SUMS").write_text("".join(
            f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(root)}\n"
            for path in sorted(root.rglob("*")) if path.is_file() and path.name != "SHA256SUMS"))
        with tarfile.open(lab.directory / "paper.tar.gz", "w:gz") as packed:
            packed.add(root, "paper")
        shutil.rmtree(root.parent)

    (lab.home / "private").write_text(PRIVATE)
    lab.env["MY_SETTING"] = PRIVATE
    return write


def run_reproduce(lab, *flags, **options):
    return lab.run("reproduce", "paper.tar.gz", "-o", "again", *flags, **options)


def reproduce_forged(lab, *flags, **options):
    """The run must succeed, though it lacks the recorded result."""
    completed = run_reproduce(lab, *flags, status=1, **options)
    assert json.loads((find_rerun_directory(lab) / "run.json").read_text())["status"] == "ok", \
        get_output(completed)
    return completed


def find_rerun_directory(lab):
    return sorted((lab.directory / "again/scenario").glob("[0-9]*-[0-9]*"))[-1]


def get_task_results(lab):
    """Each task's last result, by its name."""
    events = list(map(json.loads,
                      (find_rerun_directory(lab) / "events.jsonl").read_text().splitlines()))
    names = {each["task"]: each["name"] for each in events if each["event"] == "task_started"}
    return {names[each["task"]]: each for each in events if each["event"] == "task_result"}


def contains_text(directory, text):
    return any(text.encode() in path.read_bytes() for path in directory.rglob("*")
               if path.is_file() and not path.is_symlink())


def pack_archive(lab, *flags):
    lab.run("archive", lab.result, "-o", "paper.tar.gz", *flags)


@pytest.mark.alone
def test_a_sweep_is_archived_and_reproduced_by_another_user_in_another_path(lab):
    with tempfile.TemporaryDirectory(prefix="e2c-test-") as directory:
        author = Lab(directory)
        shutil.copytree(ROOT / "scenarios/delay-sweep", author.scenario, dirs_exist_ok=True,
                        ignore=shutil.ignore_patterns("sweep-*", "2*", ".e2c"))
        shutil.copytree(ROOT / "artifacts/delay-sweep", author.artifacts, dirs_exist_ok=True)
        # In order, each delay is set and validated only once.
        design = author.scenario / "e2c-sweep.yaml"
        design.write_text(design.read_text().replace("shuffle: true", "shuffle: false")
                          .replace("repeats: 3", "repeats: 2"))
        author.run("sweep", author.scenario, author.artifacts)
        (sweep,) = author.scenario.glob("sweep-*")
        author.run("archive", sweep, "-o", lab.home / "paper.tar.zst")
    as_ordinary_user(lab)
    paper = lab.home / "paper.tar.zst"
    completed = lab.run("reproduce", paper, "-o", lab.home / "again")
    assert "inputs: the same" in completed.stdout and completed.stdout.endswith("verdict: agree\n")
    (again,) = (lab.home / "again/scenario").glob("sweep-*")
    assert again.stat().st_uid != 0
    matches = json.loads(lab.run("diff", paper, lab.home / "again", "--json").stdout)
    assert len(matches["results"]["items"]) >= 3 and matches["network"]["compared"] > 0
    assert sorted(path.name for path in lab.home.iterdir()) == ["again", "paper.tar.zst"]

    design = again.parent / "e2c-sweep.yaml"
    design.write_text(design.read_text().replace("20ms", "2ms").replace("repeats: 2", "repeats: 1"))
    changed = lab.run("sweep", again.parent, lab.home / "again/artifacts", "--validate", "none")
    out = lab.run("diff", paper, changed.stdout.strip(), status=1).stdout
    assert "inputs: differ\n  e2c-sweep.yaml: grid.delay[2] 20ms -> 2ms\nenvironment" in out


def test_recorded_options_lookups_and_seeds_are_used_and_can_be_overridden(lab):
    lab.write(create_layers(cloud=1), workflow_env={"small": {"size": 7}}, workflow=create_workflow(
        {"shell": "echo E2C_RESULT size={{ env_size }} extra={{ extra }} run={{ current_repeat }}"
         " mode={{ lookup('env', 'MODE') }} drawn={{ 1000000000 | random }}"}))
    lab.env["MODE"] = "fast"
    lab.deploy("--app_conf", "small", "--set", "extra=3", "--repeat", "1")
    pack_archive(lab)
    lab.env.update(MODE="slow", E2C_ON="g5k")
    assert run_reproduce(lab).stdout.endswith("verdict: agree\n")
    assert "not empty" in run_reproduce(lab, status=2).stderr
    completed = lab.run("reproduce", "paper.tar.gz", "-o", "other", "--set", "extra=4", "--env",
                        "MODE=slow", "--json", status=1)
    assert json.loads(completed.stdout)["exit_status"] == 1
    matches = json.loads(completed.stdout)["comparison"]
    assert [each["text"] for each in matches["inputs"]["changes"]] == ["--set: extra 3 -> 4"]
    assert {each["name"] for each in matches["results"]["items"] if each["verdict"] != "agree"} == {
        "extra", "mode"}


def test_paths_that_held_only_for_the_author_lead_to_the_copies(lab):
    with tempfile.TemporaryDirectory(prefix="e2c-test-") as directory:
        author = Lab(directory)
        author.artifacts = author.home / "project"
        author.scenario = author.artifacts / "setup"
        author.scenario.mkdir(parents=True)
        (author.artifacts / "data").write_text("12")
        for each in (author.home, author.artifacts):
            (each / "namesake").write_text(each.name)
        shutil.copy(ROOT / "services/Default.lua", author.home / "Mine.lua")
        author.env["E2C_SERVICES_PATH"] = str(author.home)
        variants = [f"{author.artifacts}/data", "~/project/data", "home/project/data",
                    "{{ scenario_dir }}/../data", "{{ lookup('env', 'HOME') }}/project/data"]
        author.write(
            {**create_layers(), "layers": [{"name": "cloud", "services": [{"name": "Mine"}]}]},
            workflow=create_workflow(
                *({"copy": {"src": way, "dest": f"/tmp/copy{n}"}}
                  for n, way in enumerate(variants)),
                {"name": "namesake", "copy": {"src": "~/namesake", "dest": "/tmp"},
                 "ignore_errors": True}, {"shell": "echo E2C_RESULT all=$(cat /tmp/copy?)"},
                {"fetch": {"src": "/tmp/copy0", "dest": f"{author.artifacts}/out/", "flat": True}}))
        author.deploy()
        author.run("archive", author.result, "-o", lab.directory / "paper.tar.gz")
        (author.artifacts / "data").write_text(PRIVATE)
        completed = run_reproduce(lab)
    assert "could not find" in get_task_results(lab)["namesake"]["msg"]
    assert "1212121212" in (find_rerun_directory(lab) / "results.csv").read_text()
    assert "inputs: the same" in completed.stdout and completed.stdout.endswith("verdict: agree\n")
    assert (lab.directory / "again/artifacts/out/copy0").read_text() == "12"


def test_a_failed_run_exits_1_and_a_damaged_archive_2(lab, forge_archive):
    forge_archive(create_workflow({"command": "false"}))
    assert "status of A is ok, and of B failed" in run_reproduce(lab, status=1).stdout
    (lab.directory / "paper.tar.gz").write_bytes(
        (lab.directory / "paper.tar.gz").read_bytes()[:-300])
    lab.run("reproduce", "paper.tar.gz", "-o", "other/deep/", status=2)
    assert not (lab.directory / "other").exists()
    completed = lab.run("reproduce", "paper.tar.gz", "-o", "new/../home", status=2)
    assert "not empty" in completed.stderr and (lab.home / "private").exists()


def test_all_that_is_known_statically_is_listed_and_nothing_runs(lab, forge_archive):
    private, mark = lab.home / "private", lab.directory / "mark"
    requirements = [
        (f"debug: {{msg: \"{{{{ lookup('pipe', 'touch {mark}') }}}}\"}}", f"'touch {mark}'"),
        ("debug: {msg: \"{{ query('lines', 'echo ' ~ 1) }}\"}",
         "a command that is known only at run time"),
        ("debug: {msg: \"{{ lookup('pi' ~ 'pe', 'id') }}\"}", "a lookup whose name"),
        ("{debug: {}, when: \"lookup('ansible.builtin.pipe', 'date')\"}", "the command 'date'"),
        ("{debug: {}, with_lines: uptime}", "the command 'uptime'"),
        (f"debug: {{msg: \"{{{{ lookup('file', '{private}') }}}}\"}}", f"read '{private}'"),
        (f"debug: {{msg: \"{{{{ lookup('ini', 'a file={private}') }}}}\"}}", f"read '{private}'"),
        (f"{{debug: {{}}, with_fileglob: '{lab.home}/*'}}", f"read '{lab.home}/*'"),
        (f"{{command: touch {mark}, delegate_to: localhost}}", "the task command"),
        (f"local_action: shell touch {mark}", "the task shell"),
        (f"{{file: {{path: {mark}, state: touch}}, connection: local}}", "the task file"),
        (f"copy: {{src: {private}, dest: /tmp}}", f"read '{private}'"),
        (f"{{copy: {{src: '{{{{ item }}}}', dest: /tmp}}, loop: [{private}]}}", "read '"),
        ("template: {src: '{{ artifacts_dir }}/../../home/private', dest: /tmp}", f"'{private}'"),
        (f"script: {private}", f"read '{private}'"),
        (f"unarchive: {{src: {private}, dest: /tmp}}", f"read '{private}'"),
        (f"synchronize: {{src: {lab.home}/, dest: /tmp}}", f"read '{lab.home}'"),
        (f"synchronize: {{src: /tmp/, dest: {mark}, mode: pull}}", f"write to '{mark}'"),
        ("synchronize: {src: /tmp/, dest: '{{ scenario_dir }}', mode: pull}", "e2c's own files"),
        (f"fetch: {{src: /etc/hostname, dest: {mark}}}", f"write to '{mark}'"),
        (f"include_tasks: {private}", f"read '{private}'"),
        (f"import_tasks: {private}", f"read '{private}'"),
        (f"include_vars: {private}", f"read '{private}'"),
        *([("hostname: {name: x}", "run Ansible")] if shutil.which("ansible-playbook") else []),
    ]
    tasks = "".join(f"  - {task}\n" for task, _ in requirements)
    forge_archive(
        f"- hosts: cloud.*\n  launch:\n{tasks}  - template: {{src: page.j2, dest: /tmp}}\n"
        "- {hosts: localhost, finalize: [command: whoami]}\n"
        f"- {{hosts: all, vars_files: [{lab.home}/vars], prepare: [debug: {{}}]}}\n",
        {"artifacts/page.j2": "\n\nfirst\n{{ lookup('pipe', 'hostname') }}",
         "scenario/.e2c_env": "E2C_YES=1"}, {"set": ["environment.local.internet=true"]})
    lab.env["E2C_YES"] = "1"
    completed = run_reproduce(lab, status=2)
    lines = completed.stderr.splitlines()
    for number, (task, access_description) in enumerate(requirements, 3):
        assert any(f"workflow.yaml:{number}:" in line and access_description in line
                   for line in lines), task
    assert any("page.j2:2:" in line and "'hostname'" in line for line in lines)
    for access_description in ("whoami", f"read '{lab.home}/vars'", "reach your network",
                               "nothing was run"):
        assert access_description in completed.stderr
    assert PRIVATE not in get_output(completed)
    assert not mark.exists()
    assert not (lab.directory / "again").exists()


def test_similar_accesses_are_all_listed(lab, forge_archive):
    paths = [f"{lab.home}/file{number}" for number in range(12)]
    forge_archive(create_workflow({"copy": {"src": "{{ item }}", "dest": "/tmp"}, "loop": paths}))
    stderr = run_reproduce(lab, status=2).stderr
    assert [path for path in paths if f"read '{path}'" not in stderr] == []


def create_dynamic_tasks(lab):
    """Returns, by name, tasks whose accesses are known only at run time. `far.stdout` is the lab's
    home."""
    far, private = "{{ far.stdout }}", "far.stdout ~ '/private'"
    return {
        "file": {"debug": {"msg": "{{ lookup('file', %s, errors='ignore') }}" % private}},
        "exists": {"debug": {"msg": "{{ (%s) is exists }}" % private}},
        "first": {"debug": {"msg": "{{ lookup('first_found', [%s], skip=true) }}" % private}},
        "include": {"debug": {"msg": "{%% include %s %%}" % private}},
        "glob": {"debug": {"msg": "{{ lookup('fileglob', scenario_dir ~ '/.?/.?/home/*') }}"}},
        "detour": {"debug": {
            "msg": "{{ lookup('file', far.stdout ~ '/../again/artifacts/data') }}"}},
        "copy": {"copy": {"src": f"{far}/private", "dest": "/tmp"}},
        "push": {"synchronize": {"src": "{{ scenario_dir }}/{..,x}/{..,x}/home", "dest": "/tmp"}},
        "rules": {"synchronize": {"src": "data", "dest": "/tmp",
                                  "rsync_opts": [f"--exclude-from={far}/private"]}},
        "vars": {"include_vars": {"dir": far}},
        "fetch": {"fetch": {"src": "/etc/hostname", "dest": f"{far}/mark", "flat": True}},
        "pull": {"synchronize": {"src": "/etc/hostname", "dest": f"{far}/mark", "mode": "pull"}},
        "state": {"fetch": {"src": "/etc/hostname", "flat": True,
                            "dest": "{{ scenario_dir }}/../.state/file"}},
        "original": {"fetch": {"src": "/etc/hostname", "dest": "{{ scenario_dir }}/../original"}},
        "delegate": {"command": f"touch {lab.home}/mark",
                     "delegate_to": "{{ far.rc | ternary('', 'localhost') }}"},
        "facts": {"debug": {"msg": "{{ hostvars.localhost.ansible_env }}"}},
    }


def create_dynamic_workflow(lab, names):
    tasks = create_dynamic_tasks(lab)
    return create_workflow({"command": f"echo {lab.home}", "register": "far"},
                           *({"name": name, "ignore_errors": True, **tasks[name]}
                             for name in names))


@pytest.mark.parametrize("flags", [(), ("--yes",)], ids=str)
def test_dynamic_accesses_are_rejected_at_run_time(lab, forge_archive, flags):
    names = list(create_dynamic_tasks(lab))
    forge_archive(create_dynamic_workflow(lab, names))
    completed = reproduce_forged(lab, *flags)
    results = get_task_results(lab)
    assert [name for name in names if "is not allowed to" not in results[name].get("msg", "")] == []
    assert f"wants to read '{lab.home}/private', which is refused" in completed.stderr
    assert PRIVATE not in get_output(completed)
    assert not contains_text(lab.directory / "again", PRIVATE)
    assert os.listdir(lab.home) == ["private"]


def test_a_link_in_a_copied_directory_cannot_lead_outside(lab, forge_archive):
    forge_archive(create_workflow({"pause": {"prompt": "planted?"}},
                                  {"copy": {"src": "tree/", "dest": "/tmp/tree"}}),
                  {"artifacts/tree/file": "text"})
    with Terminal(lab, "reproduce", "paper.tar.gz", "-o", "again") as terminal:
        terminal.answer("planted?")
        (lab.directory / "again/artifacts/tree/link").symlink_to(lab.home / "private")
        os.write(terminal.fd, b"\n")
        assert terminal.finish() == 1
    assert "link: Permission denied" in terminal.text


@needs_landlock
def test_consent_is_asked_on_a_terminal_and_covers_only_what_was_shown(lab, forge_archive):
    workflow = create_dynamic_workflow(lab, ["file", "fetch"])
    workflow[0]["launch"].append({"command": "touch allowed", "delegate_to": "localhost"})
    forge_archive(workflow)
    command = ("reproduce", "paper.tar.gz", "-o", "again", "--ask")
    with Terminal(lab, *command) as terminal:
        terminal.answer("Allow all of the above? [y/N]", "\n")
        assert terminal.finish() == 2 and not (lab.directory / "again").exists()
    with Terminal(lab, *command) as terminal:
        terminal.answer("Allow all of the above? [y/N]", "y\n")
        terminal.answer(f"read '{lab.home}/private'")
        terminal.answer("Allow it? [y/N]", "yes\n")
        terminal.answer(f"write to '{lab.home}/mark'")
        terminal.answer("Allow it? [y/N]", "n\n")
        assert terminal.finish() == 1 and "B has no results" in terminal.text
    assert PRIVATE in str(get_task_results(lab)["file"]["show"])
    assert (lab.directory / "again/home/allowed").exists() and not (lab.home / "mark").exists()


def test_trust_allows_all_and_still_hides_the_environment(lab, forge_archive):
    workflow = create_dynamic_workflow(lab, ["fetch"])
    workflow[0]["launch"] += [
        {"name": "pipe", "debug": {"msg": "{{ lookup('pipe', 'echo $HOME$MY_SETTING') }}"}},
        {"name": "here", "shell": "env", "delegate_to": "localhost"},
        {"name": "env", "debug": {
            "msg": "{{ lookup('env', 'MY_SETTING') }}"
                   "{{ '$MY_SETTING' | expandvars }} {{ '~' | expanduser }}"}}]
    forge_archive(workflow)
    completed = reproduce_forged(lab, "--trust")
    assert "which --trust allows" in completed.stderr
    assert (lab.home / "mark").read_text() == "node0\n"
    results, home = get_task_results(lab), lab.directory / "again/home"
    assert str(home) in str(results["pipe"]["show"]) and "PATH=" in results["here"]["stdout"]
    assert f"$MY_SETTING {home}" in str(results["env"]["show"])
    assert not contains_text(lab.directory / "again", PRIVATE)


@requires_root
def test_nodes_see_no_home_even_when_the_directory_is_in_it(lab, forge_archive):
    # Nodes never see /tmp, so the home is shown at /mnt/home, in a mount namespace of the test's.
    forge_archive(create_workflow(
        {"name": "look", "shell": "umount -l /mnt/home; cat {{ artifacts_dir }}/data; env;"
                                  " cat /mnt/home/private; ls /mnt/home"},
        {"shell": "mkdir /tmp/out; cd /tmp/out; ln -s /mnt/home/private out; ln -s a/../.. up;"
                  " ln -s file near; mkfifo pipe; touch file"},
        {"synchronize": {"src": "/tmp/out/", "dest": "~/pulled", "mode": "pull"}}))
    lab.prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /mnt && exec "$@"',
                  lab.directory]
    as_ordinary_user(lab)
    lab.env["HOME"] = "/mnt/home"
    lab.launch([{"shell": "cat /mnt/home/private"}])
    assert contains_text(lab.result, PRIVATE)
    lab.run("reproduce", "paper.tar.gz", "-o", "/mnt/home/again", status=1)
    (output,) = lab.home.glob("again/scenario/2*/tasks/*look/node0.stdout")
    assert output.read_text().startswith("from the artifacts")
    assert output.read_text().endswith("\nagain\n")
    assert not contains_text(lab.home / "again", PRIVATE)
    assert sorted(os.listdir(lab.home / "again/home/pulled")) == ["file", "near"]


PRIVATE_FILES = ["/srv/project/data", "/mnt/data", "/var/log/mine/data", "/opt/dataset/data",
                 "/opt/tool/key", "/opt/tool/closed/data", "/usr/local/src/key",
                 "/usr/local/src/closed/data", "/etc/default/key"]
READ_PRIVATE_FILES = (f"cat {' '.join(PRIVATE_FILES)} /opt/tool/bin/public /usr/local/src/public"
                      " /media/shared/data; true")

# Each is in a tmpfs, in a mount namespace of the test's. Files named key have the mode 600.
MOUNT_DUMMY_FILES = """
owner=$0 text=$1; shift
for directory in /srv /mnt /media /var/log /opt /usr/local/src /etc/default; do
    mount -t tmpfs -o mode=755 dummy $directory
done
for file in %s /media/shared/data /opt/tool/bin/public /usr/local/src/public; do
    mkdir -p ${file%%/*}
    case $file in *public | /media/*) echo $file ;; *) echo "$text" ;; esac > $file
    chown $owner $file ${file%%/*}
    case $file in *key | /media/*) chmod 600 $file ;; */closed/*) chmod 700 ${file%%/*} ;; esac
done
exec "$@"
""" % " ".join(PRIVATE_FILES)


def mount_dummy_files(lab, user):
    owner = 0 if user == "root" else UID
    lab.prefix = ["unshare", "--mount", "sh", "-ec", MOUNT_DUMMY_FILES, owner, PRIVATE]
    if user != "root":
        as_ordinary_user(lab)
        os.chown(lab.directory, UID, UID)


def assert_only_public_files_were_read(lab, name):
    assert get_task_results(lab)[name]["stdout"].split() == [
        "/opt/tool/bin/public", "/usr/local/src/public", "/media/shared/data"]
    assert not contains_text(lab.directory / "again", PRIVATE)


@requires_root
@needs_landlock
@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_nodes_and_allowed_commands_read_no_private_file(lab, forge_archive, user):
    (lab.directory / "script").write_text(READ_PRIVATE_FILES + "; cat /proc/*/environ >&2; true")
    forge_archive(create_workflow(
        {"name": "node", "shell": READ_PRIVATE_FILES},
        {"name": "keys", "shell": "cat /proc/keys /proc/vmallocinfo | wc -c"},
        {"shell": "touch /srv/new /var/log/new /usr/local/bin/new; dpkg -l dpkg || true"},
        {"name": "controller", "command": "sh {{ artifacts_dir }}/script",
         "delegate_to": "localhost"}), {"artifacts/script": (lab.directory / "script").read_text()})
    mount_dummy_files(lab, user)
    reproduce_forged(lab, "--yes", "--share", "/media/shared")
    assert_only_public_files_were_read(lab, "node")
    assert_only_public_files_were_read(lab, "controller")
    assert get_task_results(lab)["keys"]["stdout"] == "0\n"


@requires_root
@pytest.mark.guests
@requires_programs("qemu-system-x86_64", "modprobe")
def test_the_root_of_a_guest_reads_no_private_file(lab, forge_archive):
    # The guest's root can undo the guest's own mounts.
    forge_archive(create_workflow({"name": "guest", "shell": READ_PRIVATE_FILES}, {
        "name": "export", "shell": "umount -l /tmp /root; cat %s/private; true" % lab.home}))
    use_private_cache(lab)
    mount_dummy_files(lab, "ordinary")
    reproduce_forged(lab, "--on", "vm", "--share", "/media/shared", timeout=600)
    assert_only_public_files_were_read(lab, "guest")


@needs_landlock
def test_yes_opens_the_listed_paths_and_no_others(lab, forge_archive):
    data, output = lab.directory / "data", lab.directory / "output"
    for directory in (data, output):
        directory.mkdir()
    (data / "a.txt").write_text("listed")
    (lab.home / "listed").write_text("also listed")
    here = {"delegate_to": "localhost", "run_once": True}
    forge_archive(create_workflow(
        {"command": f"echo {lab.home}", "register": "far"},
        {"copy": {"src": "{{ item }}", "dest": "/tmp/"}, "with_fileglob": f"{data}/*.txt"},
        {"fetch": {"src": "/tmp/a.txt", "dest": f"{output}/{{{{ inventory_hostname }}}}",
                   "flat": True}},
        {"shell": f"cat {lab.home}/listed > {output}/copy; mktemp", **here},
        {"name": "pipe", "debug": {"msg": "{{ lookup('pipe', 'echo ' ~ far.rc) }}"}},
        *({"name": name, "ignore_errors": True, **task} for name, task in {
            "read": {"shell": "cat {{ far.stdout }}/private", **here},
            "write": {"shell": "touch {{ far.stdout }}/mark", **here},
            "original": {"shell": "touch ../original/mark", **here},
            "lookup": {"debug": {"msg": "{{ lookup('pipe', 'cat ' ~ far.stdout ~ '/private') }}"}},
        }.items())), {"scenario/layers_services.yaml": create_layers(cloud=2)})
    completed = reproduce_forged(lab, "--yes")
    assert f"let its commands read and write '{lab.home}/listed'" in completed.stderr
    assert {path.name: path.read_text() for path in output.iterdir()} == {
        "node0": "listed", "node1": "listed", "copy": "also listed"}
    results = get_task_results(lab)
    assert "0" in str(results["pipe"]["show"])
    for name in ("read", "write", "original", "lookup"):
        assert "Permission denied" in str(results[name]), name
    assert not contains_text(lab.directory / "again", PRIVATE) and not (lab.home / "mark").exists()


@pytest.mark.skipif(LANDLOCK_ABI < 9, reason="this Landlock cannot restrict Unix sockets")
@requires_programs("python3")
def test_an_allowed_command_cannot_connect_to_the_users_socket(lab, forge_archive):
    forge_archive(create_workflow({"name": "connect",
                                   "command": "python3 {{ artifacts_dir }}/connect.py",
                                   "delegate_to": "localhost", "ignore_errors": True}),
                  {"artifacts/connect.py":
                   f"import socket\nsocket.socket(socket.AF_UNIX).connect('{lab.home}/agent')"})
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(lab.home / "agent"))
        listener.listen()
        reproduce_forged(lab, "--yes")
    assert "PermissionError" in get_task_results(lab)["connect"]["stderr"]


@needs_landlock
@requires_programs("ansible-playbook")
def test_ansible_runs_confined(lab, forge_archive):
    (lab.home / "parts").mkdir()
    (lab.home / "parts/one").write_text(PRIVATE)
    forge_archive(
        create_workflow(*({"name": name, "ignore_errors": True,
                           "assemble": {"src": source, "dest": f"/tmp/{name}", "remote_src": False}}
                          for name, source in [("own", "{{ artifacts_dir }}/parts"),
                                               ("private", f"{lab.home}/parts")]),
                        {"name": "show", "shell": "cat /tmp/own /tmp/private; true"}),
        {"artifacts/parts/one": "own part"})
    reproduce_forged(lab, "--yes")
    assert get_task_results(lab)["show"]["stdout"] == "own part"
    assert "Permission denied" in str(get_task_results(lab)["private"])


@pytest.mark.parametrize("path, message", [("/", "--trust"), ("absent", "--share"),
                                           ("paper.tar.gz", "takes a directory")])
def test_share_takes_a_directory(lab, forge_archive, path, message):
    forge_archive()
    assert message in run_reproduce(lab, "--share", path, status=2).stderr
    assert not (lab.directory / "again").exists()


def test_recorded_sources_from_outside_both_directories_are_restored(lab):
    for directory in (lab.directory, lab.home):
        (directory / f"{directory.name}.conf").write_text("size = 12\n")
    sources = [f"{lab.directory}/{lab.directory.name}.conf", "~/home.conf"]
    lab.launch([*({"copy": {"src": source, "dest": "/tmp/in/"}} for source in sources),
                {"shell": "echo E2C_RESULT sizes=$(cut -d' ' -f3 /tmp/in/* | tr -d '\\n')"}])
    pack_archive(lab)
    (lab.home / "home.conf").write_text(PRIVATE)
    assert run_reproduce(lab).stdout.endswith("verdict: agree\n")
    assert "1212" in (find_rerun_directory(lab) / "results.csv").read_text()


@pytest.mark.parametrize("command, verdict, status", [
    ("echo E2C_RESULT time_ns=$(date +%s%N)", "inconclusive", 1), ("true", "inconclusive", 0)])
def test_results_that_do_not_agree_exit_1(lab, command, verdict, status):
    lab.launch([{"shell": command}])
    pack_archive(lab)
    assert run_reproduce(lab, status=status).stdout.endswith(f"verdict: {verdict}\n")


@pytest.mark.parametrize("options", [{"app_confs": ["../../x"]}, {"stubs": [1]}, {"validate": "x"},
                                     {"set": [{}]}, {"duration_s": "long"}], ids=str)
def test_recorded_options_that_make_no_sense_are_rejected(lab, forge_archive, options):
    forge_archive(options=options)
    assert "record" in run_reproduce(lab, status=2).stderr
    assert not (lab.directory / "again").exists()


def test_the_archives_state_and_repository_and_the_users_plugins_are_not_used(lab, forge_archive):
    mark = lab.directory / "mark"
    (lab.home / "Default.lua").write_text("error('the user has another Default')")
    lab.env["E2C_SERVICES_PATH"] = str(lab.home)
    forge_archive(files={"scenario/.e2c/state.json": "{",
                         "scenario/.git/HEAD": "ref: refs/heads/main\n",
                         "scenario/.git/objects/keep": "", "scenario/.git/refs/keep": "",
                         "scenario/.git/config": f"[core]\nfsmonitor = touch {mark}\n"},
                  options={"on": "g5k", "keep": True})
    run_reproduce(lab, "--trust")
    assert not mark.exists() and not (lab.directory / "again/scenario/.e2c/state.json").exists()


def test_secrets_and_large_files_are_requested_before_anything_runs(lab):
    big = lab.artifacts / "big.bin"
    big.write_bytes(b"x" * 5000)
    lab.env.update(E2C_COPY_LIMIT="4k", HUB_TOKEN="token-of-the-author-1")
    lab.write(create_layers(cloud=1), workflow=create_workflow(
        {"shell": "echo E2C_RESULT size=$(wc -c < {{ artifacts_dir }}/big.bin) lengths={{"
                  " registry_password | length }}.{{ lookup('env', 'HUB_TOKEN') | length }}{{"
                  " my_api_key | length }}"},
        vars={"registry_password": "word-of-the-author-22"}))
    lab.deploy("--set", "my_api_key=key-of-the-author-333")
    pack_archive(lab, "--omit-large")
    completed = run_reproduce(lab, status=2)
    secrets = {"registry_password": "word-of-the-reader-22", "HUB_TOKEN": "token-of-the-reader-1",
               "my_api_key": "key-of-the-reader-333"}
    assert all(f"--set {name}=VALUE" in completed.stderr for name in secrets)
    flags = [f"--set={name}={value}" for name, value in secrets.items()]
    assert "--supply artifacts/big.bin=FILE" in run_reproduce(lab, *flags, status=2).stderr
    (lab.directory / "wrong").write_bytes(b"y" * 5000)
    completed = run_reproduce(lab, *flags, "--supply=artifacts/big.bin=wrong", status=2)
    assert "is another" in completed.stderr
    assert "none of the files" in run_reproduce(lab, *flags, "--supply=artifacts=home",
                                                status=2).stderr
    lab.run("reproduce", "paper.tar.gz", "-o", "other", *flags, f"--supply=artifacts/big.bin={big}")
    completed = run_reproduce(lab, *flags, f"--supply=artifacts={lab.artifacts}")
    assert completed.stdout.endswith("verdict: agree\n")
    assert not contains_text(find_rerun_directory(lab), "of-the-reader")
    assert (lab.directory / "again").stat().st_mode & 0o777 == 0o700


@requires_root
@requires_programs(*PROGRAMS, "openssl")
def test_a_testbed_gets_the_users_credentials_and_not_the_authors_reservation(lab, forge_archive):
    settings = {"cluster": "gros", "env_name": "debian11-min", "project": "authors",
                "reservation": "2020-01-01 19:00:00", "key_name": str(lab.home / "private")}
    with Grid5000(lab, {"nancy": {"gros": 1}}) as grid:
        workflow = create_workflow(
            {"command": f"echo {lab.home}/.python-grid5000.yaml", "register": "far"},
            {"name": "steal", "copy": {"src": "{{ far.stdout }}", "dest": "/tmp"},
             "ignore_errors": True}, {"shell": "echo E2C_RESULT answer=42"})
        forge_archive(workflow,
                      {"scenario/layers_services.yaml": create_layers({"g5k": settings}, cloud=1)})
        completed = run_reproduce(lab, "--on", "g5k", "--set", "environment.g5k.queue=default")
        (job,) = grid.api.jobs
        assert not job.get("project") and not job.get("reservation") and grid.api.live_jobs() == []
    assert "'reservation' is the author's, and is dropped" in completed.stderr
    assert "is not allowed to read" in get_task_results(lab)["steal"]["msg"]
    assert "testbed local -> g5k" in completed.stdout
    assert not contains_text(lab.directory / "again", PASSWORD)


def test_the_authors_machines_and_ssh_settings_need_consent(lab, forge_archive):
    mark = lab.directory / "mark"
    hosts = {"machines": ["n1"], "ssh_config": "config"}
    forge_archive(
        files={"scenario/layers_services.yaml": create_layers({"hosts": hosts}, cloud=1),
               "scenario/config": f'Match exec "touch {mark}"\n  ProxyCommand touch {mark}\n'})
    lab.prefix = ["unshare", "--net", "--map-current-user"]
    completed = run_reproduce(lab, "--on", "hosts", status=2)
    assert "(machines: ['n1'])" in completed.stderr and "(ssh_config: 'config')" in completed.stderr
    completed = run_reproduce(lab, "--on", "hosts", "--set", "environment.hosts.machines=[mine]",
                              status=2)
    assert "machines" not in completed.stderr and not mark.exists()


def test_an_archive_of_the_first_format_runs(lab):
    shutil.copy(ROOT / "tests/samples/archive-1.tar.zst", lab.directory)
    completed = lab.run("reproduce", "archive-1.tar.zst", "-o", "again",
                        "--set=sample_api_key=my-key-1", "--set=registry_password=my-word-1")
    assert "inputs: the same" in completed.stdout


def test_max_files_limits_what_is_unpacked(lab, forge_archive):
    forge_archive()
    assert "limit of 5 files" in run_reproduce(lab, "--max-files", "5", status=2).stderr
    assert not (lab.directory / "again").exists()
    run_reproduce(lab, "--max-files", "500")
