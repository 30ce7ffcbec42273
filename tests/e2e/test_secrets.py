"""No secret reaches an archive, a task's record or a command line, and no measurement changes."""
import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import shutil
import tarfile
import zipfile

import pytest

from harness import create_layers, requires_programs
from test_archive import unpack_archive
from test_provenance import KEY, find_files_containing, read_json, read_provenance

# Logs each request's credentials, and asks for them first.
SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers["Authorization"]
        with open("/tmp/requests", "a") as log:
            print(self.path.split("/")[1], login, self.headers["X-Api-Key"], file=log)
        self.send_response(404 if login else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def run_archive(lab, *flags, status=0):
    return lab.run("archive", lab.result, "-o", "a.tar.zst", *flags, status=status).stderr


def make_zip(name, data):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return output.getvalue()


def make_tar(name, data):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return output.getvalue()


def test_archive_rejects_what_it_cannot_mask_or_scan(lab):
    lab.launch([{"shell": "true {{ my_api_key }} {{ db_pass }}"}],
               flags=["--set", f"my_api_key={KEY}", "--set", "db_pass=q7x"])
    line = f"first\nused {KEY}\n".encode()
    deep = line
    for _ in range(9):
        deep = make_zip("inner", deep)
    encrypted = bytearray(make_zip("a", b"text"))
    encrypted[6] = encrypted[encrypted.index(b"PK\1\2") + 8] = 1
    cases = {
        "a.csv": (line, "a.csv:2: the value of my_api_key"),
        "short.log": (b"aq7x\n\nq7x", "short.log:3: the value of db_pass"),
        "a.bz2": (bz2.compress(line), "a.bz2, in a:2: the value of my_api_key"),
        "zeros.gz": (gzip.compress(bytes(2048) + line), "zeros.gz, in zeros:2: the value"),
        "a.tar.xz": (lzma.compress(make_tar("b.zip", make_zip(".env", "DB_PASSWORD=abc"))),
                     "a.tar.xz, in a.tar/b.zip/.env:1: a credential (DB_PASSWORD)"),
        "name.zip": (make_zip(KEY, ""), "name.zip: the name of a file in it holds the value"),
        "wide.bin": (line.decode().encode("utf-16-be"), "wide.bin:2: the value of my_api_key"),
        "long.csv": (b"1\n" * (2 ** 19 - 4) + KEY.encode() + b"\n2" * 2 ** 19,
                     f"long.csv:{2 ** 19 - 3}: the value of my_api_key"),
        "cut.gz": (gzip.compress(bytes(range(256)) * 9)[:-20], "cut.gz: cannot be scanned"),
        "deep.zip": (deep, "cannot be scanned: it is nested more than 8 levels deep"),
        "locked.zip": (encrypted, "locked.zip, in a: cannot be scanned: it is encrypted"),
        f"log-{KEY}": (b"", "log-(hidden): its name holds the value of my_api_key"),
    }
    (lab.result / "out").mkdir()
    for name, (content, _) in cases.items():
        (lab.result / "out" / name).write_bytes(content)
    (lab.result / "out/link").symlink_to(KEY)
    stderr = run_archive(lab, status=1)
    for _, expected in cases.values():
        assert expected in stderr
    assert "link: its target holds" in stderr and KEY not in stderr
    assert not (lab.directory / "a.tar.zst").exists()
    assert "matches no file" in run_archive(lab, "--exclude", "out", status=2)
    run_archive(lab, "--exclude", "results/out/")
    root = unpack_archive(lab, "a.tar.zst")
    assert not find_files_containing(root, KEY) and not (root / "results/out").exists()


def test_measurements_are_never_masked(lab):
    lab.write(create_layers(cloud=1), workflow=r"""
        - hosts: all
          vars: {db_password: benchmark}
          finalize:
          - shell: printf 'model\nbench''mark\n' >/tmp/times.txt; echo E2C_RESULT suite=bench''mark
          - fetch: {src: /tmp/times.txt, dest: "{{ working_dir }}/", flat: true}
        """)
    lab.deploy()
    assert (lab.result / "times.txt").read_text() == "model\nbenchmark\n"
    assert "results/times.txt:2: the value of db_password" in run_archive(lab, status=1)
    assert "times.txt:2" in run_archive(lab, "--accept", "results/times.txt:1", status=1)
    assert "times.txt" not in run_archive(lab, "--accept", "results/times.txt:2", status=1)
    run_archive(lab, "--accept-secret", "db_password")
    results = unpack_archive(lab, "a.tar.zst") / "results"
    assert (results / "times.txt").read_text() == "model\nbenchmark\n"
    assert ",suite,benchmark" in (results / "results.csv").read_text()


def test_a_credential_is_found_bare_and_needs_the_runs_key(lab):
    lab.env["MYSQL_PWD"] = KEY
    lab.launch([{"shell": "true {{ lookup('env', 'MYSQL_PWD') }}"}])
    del lab.env["MYSQL_PWD"]
    (lab.result / "a.log").write_text("sent Yw4nB8kD3sHc\n")
    (lab.result / "b.log").write_text("+ sshpass -p Yw4nB8kD3sHc ssh host\n")
    (lab.result / "c.log").write_text(f"sent {KEY}\n", encoding="utf-16")
    run_archive(lab)
    results = unpack_archive(lab, "a.tar.zst") / "results"
    assert (results / "a.log").read_text() == "sent (hidden)\n"
    assert (results / "c.log").read_text(encoding="utf-16") == "sent (hidden)\n"
    (lab.home / ".local/state/e2c/secrets.key").unlink()
    assert "cannot be searched for" in run_archive(lab, status=1)
    stderr = run_archive(lab, "--accept", "results/provenance/secrets.encrypted")
    assert "fetched files may hold them" in stderr and "is in the archive" not in stderr


def test_a_utf16_input_is_masked_and_filled_in_again(lab):
    lab.write(create_layers(cloud=1))
    (lab.scenario / "workflow.yaml").write_text(
        f"- hosts: all\n  vars: {{a: é, db_password: {KEY}}}\n"
        "  launch: [{shell: 'echo E2C_RESULT size={{ db_password | length }}'}]\n", "utf-16")
    lab.run("deploy", lab.scenario, lab.artifacts)
    run_archive(lab)
    copy = unpack_archive(lab, "a.tar.zst") / "scenario/workflow.yaml"
    assert "{a: é, db_password: (hidden)}" in copy.read_text("utf-16")
    lab.run("reproduce", "a.tar.zst", "-o", "again", "--set", f"db_password={KEY}")
    (results,) = lab.directory.glob("again/scenario/*/results.csv")
    assert f",size,{len(KEY)}" in results.read_text()


@pytest.mark.parametrize("index_marks_links", [True, False])
def test_files_behind_outside_links_are_packed_on_request(lab, index_marks_links):
    (lab.home / "data").mkdir()
    (lab.home / "data/rows.csv").write_text("confidential")
    (lab.artifacts / "data").symlink_to(lab.home / "data")
    (lab.artifacts / "own").write_text("public")
    (lab.scenario / "shared").symlink_to(lab.artifacts / "own")
    lab.write(create_layers(cloud=1), workflow="[]")
    lab.run("layers-services", lab.scenario, lab.artifacts)
    (lab.artifacts / "new").touch()  # makes a second edition
    lab.run("finalize", lab.scenario)
    for path in [] if index_marks_links else lab.result.glob("provenance/*.json"):
        index = read_json(path)
        del index["marks_linked"]
        for entry in index["files"].values():
            entry.pop("linked", None)
        path.write_text(json.dumps(index))
    assert "artifacts/data/rows.csv is reached through a link" in run_archive(lab)
    root = unpack_archive(lab, "a.tar.zst")
    assert not find_files_containing(root, "confidential")
    assert not find_files_containing(root, hashlib.sha256(b"confidential").hexdigest())
    assert read_json(
        root / "archive.json")["files"]["artifacts/data/rows.csv"]["left_out"] == "linked"
    assert (root / "scenario/shared").read_text() == "public"
    run_archive(lab, "--include-linked")
    assert (unpack_archive(lab, "a.tar.zst", "all") / "artifacts/data/rows.csv").exists()


def test_exclude_covers_every_snapshot_version_and_matches_masked_names(lab):
    (lab.artifacts / "notes").write_text("confidential")
    lab.write(create_layers(cloud=1), workflow="[]")
    lab.run("layers-services", lab.scenario, lab.artifacts, "--set", f"my_api_key?={KEY}")
    (lab.artifacts / "new").touch()
    lab.run("finalize", lab.scenario)
    (lab.result / f"{KEY}.log").touch()
    run_archive(lab, "--exclude", "artifacts/notes", "--exclude", "*/(hidden).log")
    root = unpack_archive(lab, "a.tar.zst")
    assert not find_files_containing(root, "confidential") and not find_files_containing(root, KEY)


def test_common_passwords_and_model_tokens_raise_no_false_alarm(lab):
    (lab.artifacts / "compose.yaml").write_text("image: postgres\nPOSTGRES_PASSWORD: postgres\n")
    (lab.artifacts / "test_db.py").write_text("connect(user='root', password='root')\n")
    (lab.artifacts / "output.json").write_text('{"token": "international"}')
    lab.launch([{"shell": "echo root postgres international"}])
    run_archive(lab)
    artifacts = unpack_archive(lab, "a.tar.zst") / "artifacts"
    assert (artifacts / "test_db.py").read_text() == "connect(user='root', password='(hidden)')\n"
    assert read_json(artifacts / "output.json") == {"token": "international"}


def test_lookups_record_no_private_or_linked_file(lab):
    (lab.directory / "rows").write_text("confidential row")
    (lab.artifacts / "rows").symlink_to(lab.directory / "rows")
    (lab.home / "login").write_text(KEY)
    (lab.home / "login").chmod(0o600)
    lab.launch([{"shell": "echo {{ lookup('pipe', 'rev $HOME/login') }}"},
                {"shell": "true {{ lookup('file', working_dir + '/rows') }}"}])
    run_archive(lab)
    assert not find_files_containing(unpack_archive(lab, "a.tar.zst"), "confidential")
    assert not find_files_containing(lab.result, KEY[::-1])


def test_task_records_hold_no_credential(lab):
    (lab.home / ".netrc").write_text("machine host login Leakuser password Leak1\n")
    (lab.home / "settings.ini").write_text("[a]\npin = Leak2\n")
    (lab.home / "settings.ini").chmod(0o600)
    lab.launch("""
        - copy: {content: "{{ lookup('file', '~/.netrc') }}", dest: /tmp/netrc}
        - shell: true {{ lookup('ini', 'pin section=a file=~/settings.ini') }}
        - shell: printf 'id %s3abc' Lea''k
          register: output
          no_log: true
        - set_fact: {fact: "{{ 'Lea' ~ 'k4' }}"}
          no_log: true
        - name: use {{ fact }}
          shell: echo; true {{ item }} {{ output.stdout.split()[1] }}
          loop: ["{{ fact }}", "https://a:{{ 'Lea' ~ 'k5' }}@host"]
        - shell: true 01234567890123456789012345678901234567 curl -u al:Leak6-is-cut-short
        - command: {argv: ["true", sshpass, -p, "{{ 'Lea' ~ 'k7' }}"]}
        """)
    assert find_files_containing(lab.result, "Leak") == []
    assert [path.name for path in lab.result.glob("tasks/*")] == ["005-launch-use-hidden"]
    assert all(lookup["hidden"] for lookup in read_provenance(lab)["lookups"])
    assert lab.read_events("task_call")[-2]["cmd"].endswith("curl -u al:(hidden)")


@requires_programs("python3", "git", "wget")
def test_modules_keep_passwords_off_command_lines(lab):
    pytest.importorskip("pip", reason="pip is not installed")
    (lab.artifacts / "server.py").write_text(SERVER)
    programs = lab.artifacts / "bin"
    programs.mkdir()
    for name in ("git", "wget", "python3"):  # and no curl
        (programs / name).write_text(f'#!/bin/sh\necho "$0 $*" >>/tmp/commands\n'
                                     f'exec {shutil.which(name, path="/usr/bin")} "$@"\n')
        (programs / name).chmod(0o755)
    site = "http://al:{{ word }}%40@127.0.0.1:8000"
    tasks = [
        {"get_url": {"url": "http://127.0.0.1:8000/wget", "dest": "/tmp/a", "url_username": "al",
                     "url_password": "{{ word }}@", "headers": {"X-Api-Key": "{{ word }}"}}},
        {"get_url": {"url": f"{site}/url", "dest": "/tmp/a"}},
        {"git": {"repo": f"{site}/git", "dest": "/tmp/b"}},
        {"pip": {"name": "absent", "extra_args": f"--target /tmp/c --index-url {site}/index"}},
        {"pip": {"name": f"{site}/file/a.tar.gz", "extra_args": "--target /tmp/c --no-index"}},
    ]
    lab.launch([
        {"shell": f"python3 {lab.artifacts}/server.py &"}, {"wait_for": {"port": 8000}},
        *({**task, "environment": {"PATH": str(programs)}, "ignore_errors": True}
          for task in tasks),
        *({"fetch": {"src": f"/tmp/{name}", "dest": "{{ working_dir }}/", "flat": True}}
          for name in ("commands", "requests"))], flags=["--set", "word=Leak1"])
    commands = (lab.artifacts / "commands").read_text()
    assert commands.count("\n") >= len(tasks) and "Leak" not in commands
    login = "Basic " + base64.b64encode(b"al:Leak1@").decode()
    requests = (lab.artifacts / "requests").read_text().splitlines()
    assert {f"wget {login} Leak1", *(f"{name} {login} None" for name in (
        "url", "git", "index", "file"))} <= set(requests)
