"""A run's provenance record, and the masking of secrets in it."""
import hashlib
import json
import os
import platform
import shutil
import subprocess
import zipfile

from harness import format_yaml, create_layers, requires_programs, requires_root, wait_until

KEY = "k3y-Zq81-never-published"
PASSWORD = "pa55/w0rd+of-the-lab"
PRIVATE_KEY = ("-----BEGIN OPENSSH PRIVATE KEY-----\n" + "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU1\n" * 3 +
               "-----END OPENSSH PRIVATE KEY-----\n")


def read_json(path):
    return json.loads(path.read_text())


def read_provenance(lab):
    return read_json(lab.result / "provenance.json")


def find_files_containing(directory, text):
    return [str(path.relative_to(directory)) for path in directory.rglob("*")
            if path.is_file() and text.encode() in path.read_bytes()]


def test_inputs_are_copied_as_they_were_at_the_start(lab):
    (lab.scenario / "tasks").mkdir()
    (lab.scenario / "tasks/more.yaml").write_text("- debug: msg=included\n")
    (lab.scenario / ".git").mkdir()
    (lab.scenario / "20200101-000000").mkdir()
    (lab.scenario / "20200101-000000/run.json").write_text("{}")
    (lab.artifacts / "20200101-000000").mkdir()  # a data set, named by its date
    (lab.artifacts / "run.sh").write_text("before")
    (lab.artifacts / "run.sh").chmod(0o755)
    (lab.artifacts / "big.bin").write_bytes(b"x" * 3000)
    (lab.artifacts / "inner").symlink_to("run.sh")
    (lab.directory / "elsewhere.txt").write_text("elsewhere")
    (lab.directory / "unlinked.txt").write_text("unlinked")
    (lab.artifacts / "outer").symlink_to("../elsewhere.txt")
    (lab.artifacts / "loop").symlink_to(lab.artifacts)
    (lab.artifacts / "kernel").symlink_to("/proc/self")
    os.mkfifo(lab.artifacts / "pipe")
    lab.env["E2C_COPY_LIMIT"] = "2K"
    lab.launch([{"include_tasks": "tasks/more.yaml"},
                {"copy": {"src": str(lab.directory / "unlinked.txt"), "dest": "/tmp/x"}},
                {"shell": f"echo after > {lab.artifacts}/run.sh", "delegate_to": "localhost"}])

    inputs, copy = lab.result / "inputs", lab.result / "provenance/artifacts"
    assert sorted(str(path.relative_to(inputs)) for path in inputs.rglob("*")) == [
        "layers_services.yaml", "tasks", "tasks/more.yaml", "workflow.yaml"]
    assert sorted(os.listdir(copy)) == ["20200101-000000", "inner", "outer", "run.sh"]
    assert (lab.artifacts / "run.sh").read_text() == "after\n"
    assert (copy / "run.sh").read_text() == "before" and os.access(copy / "run.sh", os.X_OK)
    assert os.readlink(copy / "inner") == "run.sh"
    assert not (copy / "outer").is_symlink() and (copy / "outer").read_text() == "elsewhere"
    assert read_json(lab.result / "provenance/artifacts.json")["files"]["big.bin"] == {
        "sha256": hashlib.sha256(b"x" * 3000).hexdigest(), "size": 3000, "left_out": "large",
        "path": str(lab.artifacts / "big.bin")}
    assert read_provenance(lab)["outside"] == [str(lab.directory / "unlinked.txt")]


def test_the_total_limit_keeps_the_small_files(lab):
    for size in (100, 200, 900):
        (lab.artifacts / str(size)).write_bytes(b"x" * size)
    lab.env["E2C_COPY_TOTAL"] = "lots"
    assert "$E2C_COPY_TOTAL" in lab.launch("[]", status=2).stderr and not lab.results
    lab.env["E2C_COPY_TOTAL"] = "1000"
    lab.deploy()
    assert sorted(os.listdir(lab.result / "provenance/artifacts")) == ["100", "200"]


@requires_programs("dpkg-query")
def test_nodes_that_are_alike_are_described_once(lab):
    lab.launch("[]", nodes=3)
    nodes = read_provenance(lab)["nodes"]
    (stored,) = (lab.result / "provenance/nodes").iterdir()
    assert nodes == {f"node{number}": stored.stem for number in range(3)}
    node = read_json(stored)
    assert node["kernel"]["release"] == platform.release()
    assert node["hardware"]["architecture"] == platform.machine()
    assert node["hardware"]["cpus"] == os.cpu_count()
    assert node["distribution"]["description"] == platform.freedesktop_os_release()["PRETTY_NAME"]
    assert {"tso", "gso", "gro", "rx_checksum"} <= set(node["offloads"])
    packages = read_json(lab.result / f"provenance/packages/{node['packages']}.json")["packages"]
    assert packages["dpkg"] == subprocess.check_output(
        ["dpkg-query", "-Wf", "${Version}", "dpkg"], text=True)


@requires_root
@requires_programs("dpkg-query")
def test_what_the_run_installed_is_recorded_for_that_node(lab):
    """node2 has a stand-in for rpm."""
    lab.launch(r"""
        - shell: >-
            printf '\nPackage: own\nStatus: install ok installed\nVersion: 7\n\nPackage:
            gone\nStatus: deinstall ok config-files\nVersion: 8\n' >> /var/lib/dpkg/status
          when: inventory_hostname == 'node1'
        - shell: |
            rm /var/lib/dpkg/status
            echo 'echo kernel x86_64 6.1-2; echo bash x86_64 5.2-1' > /usr/local/sbin/rpm
            chmod +x /usr/local/sbin/rpm
          when: inventory_hostname == 'node2'
        """, nodes=3)
    store = lab.result / "provenance"
    ids = [read_json(store / f"nodes/{each}.json")["packages"]
           for each in read_provenance(lab)["nodes"].values()]
    plain, added, other = (read_json(store / f"packages/{each}.json")["packages"] for each in ids)
    assert added == {**plain, "own": "7"} and "own" not in plain
    assert other == {"bash": "5.2-1", "kernel": "6.1-2"}


def test_the_recorded_seed_repeats_each_nodes_choices(lab):
    tasks = [{"debug": {"msg": "{{ 1000000000 | random }} {{ range(20) | list | shuffle }} "
                               "{{ lookup('random_choice', *range(1000)) }}"}}] * 2

    def draws():
        lab.launch(tasks, nodes=2)
        return lab.get_debug_output("node0") + lab.get_debug_output("node1")

    first = draws()
    seed = read_provenance(lab)["seed"]
    assert len(set(first)) == 4 and draws() != first
    lab.env["E2C_SEED"] = seed
    assert draws() == first


@requires_programs("git")
def test_git_is_asked_without_running_the_repositorys_programs(lab):
    def git(*args):
        return subprocess.check_output(
            ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *args],
            cwd=lab.scenario, env=lab.env, text=True).strip()

    lab.write(create_layers(cloud=1), workflow="[]")
    (lab.scenario / ".gitattributes").write_text("* filter=mark\n")
    git("init", "-q", "-b", "main")
    git("add", ".")
    git("commit", "-qm", "first")
    commit, mark = git("rev-parse", "HEAD"), lab.directory / "ran"
    git("config", "core.fsmonitor", f"touch {mark}; false")
    git("config", "filter.mark.clean", f"touch {mark}; cat")
    os.utime(lab.scenario / "workflow.yaml", (1, 1))
    lab.deploy()
    assert read_provenance(lab)["git"] == {
        "scenario": {"commit": commit, "branch": "main", "dirty": False}}
    lab.write(workflow="[ ]")
    lab.deploy()
    assert read_provenance(lab)["git"]["scenario"]["dirty"] is True
    assert not mark.exists()
    git("status")
    assert mark.exists()


def test_lookups_are_recorded_and_secret_ones_are_not(lab):
    lab.env.update(SITE="lyon", MY_API_KEY=KEY, PW=PASSWORD, PIN="4711")
    (lab.artifacts / "stored.txt").write_text("s7ored-in-a-file\n")
    lab.launch("""
        - debug: msg="{{ lookup('env', 'SITE') }} {{ lookup('pipe', 'echo piped') }}"
        - shell: echo {{ lookup('env', 'MY_API_KEY') }} {{ db_password }} {{ other_password }}
          vars:
            db_password: "{{ lookup('env', 'PW') }}"
            other_password: "{{ lookup('file', 'stored.txt') }}"
        - shell: echo {{ lookup('env', 'PIN') }} quiet-$((6 * 7))
          no_log: true
        """, nodes=2)
    assert sorted(read_provenance(lab)["lookups"], key=lambda each: each["terms"]) == [
        {"lookup": "env", "terms": ["MY_API_KEY"], "hidden": True},
        {"lookup": "env", "terms": ["PIN"], "hidden": True},
        {"lookup": "env", "terms": ["PW"], "hidden": True},
        {"lookup": "env", "terms": ["SITE"], "values": ["lyon"]},
        {"lookup": "pipe", "terms": ["echo piped"], "values": ["piped"]},
        {"lookup": "file", "terms": ["stored.txt"], "hidden": True}]
    assert {each["name"] for each in read_provenance(lab)["secrets"]} == {"MY_API_KEY", "PW", "PIN"}
    for secret in (KEY, PASSWORD, "s7ored-in-a-file", "quiet-42"):
        assert not find_files_containing(lab.result, secret)


def test_secrets_are_masked_wherever_they_appear(lab):
    provided = "g1ven-on-the-command-line"
    (lab.artifacts / "deploy_key").write_text(PRIVATE_KEY)
    (lab.artifacts / "app.env").write_text(f"MODE=fast\nDB_PASSWORD='{PASSWORD}'\n")
    (lab.artifacts / "app.json").write_text('{"max_token": 5, "apiKey": "in-j5on-file"}')
    lab.write(create_layers(cloud=1), workflow=format_yaml("""
        - hosts: cloud.*
          vars: {service_api_key: KEY, eos_token: </s>}
          launch:
            - shell: printf %s {{ service_api_key[:7] }}; sleep 0.1; echo {{ service_api_key[7:] }}
            - shell: printf %s "{{ given_secret }} {{ service_api_key[:3] }}" | tee /tmp/log
            - debug: msg="{{ service_api_key }}"
            - shell: echo {{ service_api_key }} >&2; false
          finalize:
            - fetch: {src: /tmp/log, dest: "{{ working_dir }}/log", flat: true}
        """).replace("KEY", KEY))
    completed = lab.deploy("-v", "--keep", "--set", f"given_secret={provided}", status=1)

    for secret in (KEY, PASSWORD, provided, "in-j5on-file", PRIVATE_KEY.split("\n")[1]):
        assert secret not in completed.stdout + completed.stderr
        assert find_files_containing(lab.result, secret) == (["log"] if secret == provided else [])
        for name in find_files_containing(lab.scenario / ".e2c", secret):  # what `resume` needs
            path = lab.scenario / ".e2c" / name
            assert any(each.stat().st_mode & 0o077 == 0 for each in (path, path.parent)), name
    outputs = [path.read_text() for path in sorted(lab.result.glob("tasks/*/node0.stdout"))]
    assert outputs == ["(hidden)\n", "(hidden) k3y"]
    assert (lab.result / "log").read_text() == f"{provided} k3y"
    assert "{service_api_key: (hidden), eos_token: </s>}" in (
        lab.result / "inputs/workflow.yaml").read_text()
    assert read_json(lab.result / "provenance/artifacts/app.json") == {
        "max_token": 5, "apiKey": "(hidden)"}
    assert read_provenance(lab)["options"]["set"] == ["given_secret=(hidden)"]
    assert read_provenance(lab)["secrets"] == [{"name": "given_secret", "kind": "set"}]


def test_a_short_or_numeric_secret_alters_no_result(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud.*
          vars: {pin_password: 123456, db_password: ok}
          launch:
            - shell: echo E2C_RESULT bytes=123456 state=ok
        """)
    lab.deploy()
    assert "{pin_password: (hidden), db_password: (hidden)}" in (
        lab.result / "inputs/workflow.yaml").read_text()
    assert lab.read_events("task_result")[0]["stdout"] == "E2C_RESULT bytes=123456 state=ok\n"
    assert ",bytes,123456" in (lab.result / "results.csv").read_text()


def test_secrets_in_collections_comments_options_and_urls(lab):
    lab.write(create_layers(cloud=1), workflow="""
        # before: db_password: leak-in-comment
        - hosts: cloud.*
          vars: {api_keys: {site: leak-in-map}, db_password: [leak-in-list], pin_password: p1n9z}
          launch:
            - shell: echo {{ api_keys.site }} {{ db_password }} {{ pin_password }} {{ cfg.size }}
            - shell: true --password leak-in-option https://user:leak-in-url@host:80/
        """)
    lab.deploy("--set", "cfg={size: 3, db_password: leak-in-set}")
    assert not find_files_containing(lab.result, "leak-in")
    assert "node0.stdout:1: the value of pin_password" in lab.run(
        "archive", lab.result, "-o", "run.zip", status=1).stderr
    assert read_provenance(lab)["options"]["set"] == ['cfg={"size": 3, "db_password": "(hidden)"}']
    locations = read_json(lab.result / "provenance/inputs.json")["files"]["workflow.yaml"]["hidden"]
    # A rerun needs nothing for the comment.
    assert [location["name"] for location in locations] == [
        "api_keys", "db_password", "pin_password", "password", "url_password"]


def test_an_input_that_changes_before_a_task_reads_it_is_named(lab):
    (lab.artifacts / "tree").mkdir()
    for name in ("edited", "unread", "touched", "tree/gone"):
        (lab.artifacts / name).write_text("1")
    (lab.artifacts / "app.env").write_text(f"DB_PASSWORD={PASSWORD}")
    completed = lab.launch("""
        - shell: cd {{ artifacts_dir }}; echo 2 | tee edited unread new; touch touched; rm tree/gone
          delegate_to: localhost
        - copy: {src: "{{ item }}", dest: /tmp/}
          loop: [./edited, new, touched, tree/, app.env]
        """)
    assert read_provenance(lab)["changed"] == {"artifacts/edited": "changed",
                                               "artifacts/new": "new",
                                               "artifacts/tree/gone": "gone"}
    assert "artifacts/edited and more changed during the run" in completed.stderr
    stderr = lab.run("archive", lab.result, "-o", "run.zip").stderr
    assert "artifacts/edited changed" in stderr and "artifacts/new" not in stderr
    with zipfile.ZipFile(lab.directory / "run.zip") as archive:
        readme = archive.read(archive.namelist()[0].split("/")[0] + "/README.md").decode()
    assert "are not packed:\n\n- artifacts/new\n" in readme


def test_sources_from_outside_are_copied_unless_they_look_private(lab):
    names = ("run.sh", "quiet.sh", "mine.sh", "my-token", ".rc", "word")
    for name in names:
        (lab.directory / name).write_text("abc\n" if name == "word" else f"echo {name}\n")
        (lab.directory / name).chmod(0o600 if name == "mine.sh" else 0o644)
    lab.launch([{"copy": {"src": name, "dest": "/tmp/"}, "no_log": name == "quiet.sh"}
                for name in names])
    assert len(read_provenance(lab)["outside"]) == len(names)
    (copy,) = read_provenance(lab)["outside_copies"].values()
    assert (lab.result / copy).read_text() == "echo run.sh\n"
    assert f"its copy is results/{copy}" in lab.run("archive", lab.result, "-o", "run.zip").stderr


def test_earlier_archives_and_the_commands_own_log_are_no_inputs(lab):
    lab.launch([{"shell": "true"}])
    for suffix in ("zip", "tar.zst"):
        lab.run("archive", lab.result, "-o", lab.scenario / f"earlier.{suffix}")
    shutil.unpack_archive(lab.scenario / "earlier.zip", lab.scenario)
    shutil.make_archive(lab.scenario / "data", "zip", lab.directory, "artifacts")
    with open(lab.scenario / "log", "w") as log:
        assert lab.start("deploy", lab.scenario, lab.artifacts, stderr=log).wait() == 0
    assert sorted(os.listdir(lab.result / "inputs")) == [
        "data.zip", "layers_services.yaml", "workflow.yaml"]


def test_a_run_that_is_killed_in_launch_has_its_nodes_described(lab):
    lab.write(create_layers(cloud=1),
              workflow=[{"hosts": "all", "launch": [{"shell": "echo; sleep 60"}]}])
    process = lab.start("deploy", lab.scenario, lab.artifacts, "--keep")
    wait_until(lambda: list(lab.scenario.glob("2*/tasks/*/*.stdout")), "the task")
    process.kill()
    process.wait()
    node = read_json(lab.result / f"provenance/nodes/{read_provenance(lab)['nodes']['node0']}.json")
    assert node["kernel"]["release"] == platform.release()


def test_a_sweep_rejects_a_secret_within_a_parameter(lab):
    lab.write(create_layers(cloud=1),
              workflow=[{"hosts": "all", "launch": [{"shell": "echo {{ cfg }}"}]}],
              **{"e2c-sweep": {"grid": {"cfg": [{"size": 1}, {"db_password": PASSWORD}]}}})
    assert "holds a secret" in lab.run("sweep", lab.scenario, lab.artifacts, status=2).stderr
