"""The modules that move, examine and edit files."""
import base64
import hashlib
import os
import signal

import pytest

from harness import create_layers, requires_programs, requires_root, wait_until
from module_checks import describe_tree, assert_outcomes, make_tree, run_tasks


def test_copy_changes_only_what_differs(lab):
    big = os.urandom(3_000_000)
    (lab.artifacts / "big").write_bytes(big)
    (lab.artifacts / "other").write_bytes(big[:-1] + bytes([big[-1] ^ 1]))
    actual = run_tasks(lab, """
        - {name: new, copy: {src: "{{ artifacts_dir }}/big", dest: /tmp/a/b/, mode: "0640"}}
        - {name: same, copy: {src: "{{ artifacts_dir }}/big", dest: /tmp/a/b}}
        - {name: mode, copy: {src: "{{ artifacts_dir }}/big", dest: /tmp/a/b/big, mode: u+x}}
        - {name: kept, copy: {src: "{{ artifacts_dir }}/other", dest: /tmp/a/b/big, force: false}}
        - {name: last byte, copy: {src: "{{ artifacts_dir }}/other", dest: /tmp/a/b/big,
                                   backup: true}}
        - {name: invalid, copy: {content: bad, dest: /tmp/a/b/big, validate: grep -q good %s}}
        - {name: wrong sum, copy: {content: bad, dest: /tmp/a/b/big, checksum: abc}}
        - {name: no directory, copy: {src: "{{ artifacts_dir }}/big", dest: /tmp/none/big}}
        - {name: data, copy: {content: {a: [1, true]}, dest: /tmp/a/data}}
        - {name: left, shell: cd /tmp/a && cat data && echo && ls -A b | wc -l && sha1sum b/*~}
        - fetch: {src: /tmp/a/b/big, dest: "{{ scenario_dir }}/"}
        """, nodes=3)
    assert_outcomes(actual, ok=["same", "kept"], failed=["invalid", "wrong sum", "no directory"])
    checksum = hashlib.sha1(big).hexdigest()
    assert actual["new"]["checksum"] == actual["same"]["checksum"] == checksum
    assert actual["new"]["md5sum"] == hashlib.md5(big).hexdigest()
    assert actual["last byte"]["mode"] == "0740"
    assert actual["no directory"]["msg"].startswith(
        "Destination directory /tmp/none does not exist")
    backup = os.path.relpath(actual["last byte"]["backup_file"], "/tmp/a")
    assert actual["left"]["stdout_lines"] == ['{"a": [1, true]}', "2", f"{checksum}  {backup}"]
    for node in ("node0", "node1", "node2"):
        assert (lab.scenario / node / "tmp/a/b/big").read_bytes() == \
            (lab.artifacts / "other").read_bytes()


def test_copy_of_directories_and_templates(lab):
    make_tree(lab.artifacts, {"t/a": "1", "t/sub/b": "2", "t/empty/": "", "t/link": "->a",
                              "t/dangling": "->none",
                              "x.j2": "{{ ansible_managed }}\n{{ 6 * 7 }}\n"})
    actual = run_tasks(lab, r"""
        - {name: new, copy: {src: t, dest: /tmp/d, mode: "0600", directory_mode: "0711"}}
        - {name: same, copy: {src: t/, dest: /tmp/d/t}}
        - shell: printf 9 > /tmp/d/t/a
        - {name: restored, copy: {src: t, dest: /tmp/d}}
        - {name: within, copy: {src: /tmp/d/t/sub, dest: /tmp/d/again, remote_src: true}}
        - {name: rendered, template: {src: x.j2, dest: /tmp/d/x, newline_sequence: '\r\n'}}
        - synchronize: {mode: pull, src: /tmp/d/, dest: "{{ scenario_dir }}/got"}
        """)
    assert_outcomes(actual, ok=["same"])
    matches = describe_tree(lab.scenario / "got")
    assert matches["t/a"] == matches["t/link"] == ("-rw-------", b"1")
    assert matches["again/sub/b"] == ("-rw-------", b"2")
    assert matches["t/dangling"][1] == b"none"
    assert matches["t/empty"][0] == "drwx--x--x"
    assert matches["x"][1] == b"Ansible managed\r\n42\r\n"


@requires_root
def test_files_that_cannot_be_replaced_are_written_in_place(lab):
    actual = run_tasks(lab, """
        - shell: echo old > /tmp/real && touch /tmp/bound && mount --bind /tmp/real /tmp/bound
        - {name: bound, copy: {content: new, dest: /tmp/bound}}
        - {name: setting, copy: {content: "77", dest: /proc/sys/net/ipv4/ip_default_ttl}}
        - {name: seen, shell: "cat /tmp/real /proc/sys/net/ipv4/ip_default_ttl; ls /tmp/.e2c-*; :"}
        """)
    assert_outcomes(actual)
    assert actual["seen"]["stdout_lines"] == ["new77"]


def test_fetch_and_slurp(lab):
    (lab.scenario / "elsewhere").mkdir()
    make_tree(lab.scenario, {"trap/node0/tmp": "->../../elsewhere"})
    actual = run_tasks(lab, """
        - shell: head -c 600000 /dev/urandom > /tmp/big; hostname > /tmp/name
        - {name: big, fetch: {src: /tmp/big, dest: "{{ scenario_dir }}/got"}}
        - {name: again, fetch: {src: /tmp/big, dest: "{{ scenario_dir }}/got"}}
        - {name: proc, fetch: {src: /proc/version, dest: "{{ scenario_dir }}/got"}}
        - {name: dots, fetch: {src: /../../../tmp/name, dest: "{{ scenario_dir }}/got"}}
        - {name: link, fetch: {src: /tmp/name, dest: "{{ scenario_dir }}/trap"}}
        - {name: directory, fetch: {src: /tmp, dest: "{{ scenario_dir }}/got"}}
        - {name: optional, fetch: {src: /tmp/no, dest: "{{ scenario_dir }}", fail_on_missing: no}}
        - fetch: {src: /tmp/big, dest: "{{ scenario_dir }}/one/file", flat: true}
        - {name: slurp, slurp: {src: /tmp/big}}
        """, nodes=3)
    assert_outcomes(actual, ok=["again", "optional", "slurp"], failed=["link", "directory"])
    fetched = lab.scenario / "got"
    assert base64.b64decode(actual["slurp"]["content"]) == (fetched / "node0/tmp/big").read_bytes()
    assert (fetched / "node0/proc/version").read_text().startswith("Linux version")
    assert (fetched / "node2/tmp/name").read_text() == "node2\n"
    assert not list((lab.scenario / "elsewhere").iterdir())
    assert [path.read_bytes() for path in (lab.scenario / "one").iterdir()] in \
        [[path.read_bytes()] for path in fetched.glob("*/tmp/big")]
    assert len(lab.read_events("file_replaced")) == 2


def test_an_interrupted_fetch_leaves_the_old_file_and_no_temporary_file(lab):
    make_tree(lab.scenario, {"got/huge": "old"})
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: cloud.*
          launch:
            - command: truncate -s 20G /tmp/huge
            - fetch: {src: /tmp/huge, dest: "{{ scenario_dir }}/got/", flat: true}
        """)
    deploying = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: len(os.listdir(lab.scenario / "got")) == 2, "the draft")
    deploying.send_signal(signal.SIGINT)
    deploying.communicate(timeout=60)
    assert deploying.returncode == 130
    assert {name: entry[1] for name, entry in describe_tree(lab.scenario / "got").items()} == \
        {"huge": b"old"}


def test_a_cancelled_copy_leaves_the_old_file_and_no_temporary_file(lab):
    # Among the artifacts it would be hashed before the run.
    with open(lab.directory / "huge", "wb") as huge:
        huge.truncate(20 << 30)
    actual = run_tasks(lab, """
        - shell: mkdir /tmp/d && echo old > /tmp/d/huge
        - {name: cancelled, copy: {src: ../huge, dest: /tmp/d}, timeout: 1}
        - name: left
          shell: while ls -A /tmp/d | grep -qv huge; do sleep 0.05; done; cat /tmp/d/huge
          timeout: 30
        """)
    assert_outcomes(actual, failed=["cancelled"])
    assert actual["left"]["stdout"] == "old"


def test_file_stat_and_find(lab):
    actual = run_tasks(lab, r"""
        - {name: directory, file: {path: /tmp/d/sub/, state: directory, mode: "u=rwx,g=rs,o=t"}}
        - {name: old, file: {path: /tmp/d/old, state: touch, modification_time: "200101010000.00"}}
        - shell: echo needle > /tmp/d/sub/a.log; touch /tmp/d/.b.log; ln -s .. /tmp/d/sub/up
        - {name: dangling, file: {src: none, dest: /tmp/d/link, state: link}}
        - {name: link, file: {src: old, dest: /tmp/d/link, state: link}}
        - {name: link again, file: {src: old, dest: /tmp/d/link, state: link}}
        - {name: over a file, file: {src: sub, dest: /tmp/d/old, state: link}}
        - {name: hard, file: {src: /tmp/d/old, dest: /tmp/d/hard, state: hard}}
        - {name: through, file: {path: /tmp/d/link, mode: 0604}}
        - {name: missing, file: {path: /tmp/d/none, mode: 0604}}
        - {name: stat, stat: {path: /tmp/d/link, follow: true, checksum_algorithm: md5}}
        - {name: logs, find: {paths: /tmp/d, patterns: "*.log", recurse: yes, follow: yes}}
        - {name: hidden, find: {paths: /tmp/d, patterns: '\.', use_regex: yes, hidden: yes}}
        - {name: aged, find: {paths: [/tmp/d, /tmp/no], age: 52w, excludes: "h*"}}
        - {name: text, find: {paths: /tmp/d, recurse: yes, contains: ne+d, size: 2}}
        - {name: shallow, find: {paths: /tmp/d, recurse: yes, depth: 1, file_type: link}}
        """)
    searches = ["logs", "hidden", "aged", "text", "shallow"]
    assert_outcomes(actual, ok=["link again", "stat", *searches],
                    failed=["dangling", "over a file", "missing"])
    assert actual["directory"]["mode"] == "03740"
    seen = actual["stat"]["stat"]
    assert (seen["mode"], seen["nlink"], seen["checksum"]) == ("0604", 2, hashlib.md5().hexdigest())
    assert [[file["path"][7:] for file in actual[name]["files"]] for name in searches] == \
        [["sub/a.log"], [".b.log"], ["old"], ["sub/a.log"], ["link"]]
    assert list(actual["aged"]["skipped_paths"]) == ["/tmp/no"]


def test_editing(lab):
    actual = run_tasks(lab, r"""
        - shell: printf 'a=1\n\377\000\na=2\nlast' > /tmp/c; chmod 600 /tmp/c; ln -s c /tmp/link
        - {name: after last, lineinfile: {path: /tmp/link, line: end, insertafter: ^last}}
        - {name: there, lineinfile: {path: /tmp/c, line: end, regexp: ^none}}
        - {name: last, lineinfile: {path: /tmp/c, regexp: '^a=(\d)', line: 'b=\1', backrefs: yes}}
        - {name: no match, lineinfile: {path: /tmp/c, regexp: (z), line: '\1', backrefs: yes}}
        - {name: top, lineinfile: {path: /tmp/c, line: top, insertbefore: BOF}}
        - {name: removed, lineinfile: {path: /tmp/c, search_string: as, state: absent}}
        - {name: missing, lineinfile: {path: /tmp/none, line: x}}
        - {name: block, blockinfile: {path: /tmp/c, block: 7, marker: "<{mark}>", insertafter: top}}
        - {name: same block, blockinfile: {path: /tmp/c, block: "7\n", marker: "<{mark}>"}}
        - {name: other block, blockinfile: {path: /tmp/c, block: gone}}
        - {name: no block, blockinfile: {path: /tmp/c, state: absent}}
        - {name: between, replace: {path: /tmp/c, regexp: '\d', replace: N, after: END, before: b=}}
        - {name: invalid, replace: {path: /tmp/c, regexp: top, validate: grep -q top %s}}
        - {name: content, slurp: {src: /tmp/c}}
        - {name: status, stat: {path: /tmp/c}}
        """)
    assert_outcomes(actual, ok=["there", "no match", "same block", "content", "status"],
                    failed=["missing", "invalid"])
    assert base64.b64decode(actual["content"]["content"]) == \
        b"top\n<BEGIN>\n7\n<END>\na=N\n\xff\x00\nb=2\nend\n"
    assert (actual["removed"]["found"], actual["missing"]["rc"]) == (1, 257)
    assert actual["status"]["stat"]["mode"] == "0600"


@requires_programs("tar", "bzip2", "xz", "zip", "unzip")
def test_archives_round_trip(lab):
    tasks = [{"shell": "mkdir -p /tmp/r/sub && cd /tmp/r && echo 1 > sub/-a && echo 2 > b.tmp"}]
    formats = ["gz", "bz2", "xz", "tar", "zip"]
    for kind in formats:
        pack = {"path": "/tmp/r", "dest": f"/tmp/r.{kind}", "format": kind,
                "exclusion_patterns": "*.tmp"}
        unpack = {"src": f"/tmp/r.{kind}", "dest": f"/tmp/out/{kind}", "remote_src": True,
                  "mode": "go-rwx", "list_files": True}
        tasks += [{"file": {"path": f"/tmp/out/{kind}", "state": "directory"}},
                  {"name": f"pack {kind}", "archive": pack},
                  {"name": f"repack {kind}", "archive": pack},
                  {"name": f"unpack {kind}", "unarchive": unpack},
                  {"name": f"again {kind}", "unarchive": unpack},
                  {"shell": f"cd /tmp/out/{kind}/r/sub; echo 9 > -a; touch -d 2001-01-01 ./-a"},
                  {"name": f"mend {kind}", "unarchive": unpack}]
    (lab.artifacts / "junk").write_text("no archive")
    actual = run_tasks(lab, [
        *tasks, {"name": "remove", "archive": {**pack, "remove": True}},
        {"name": "junk", "unarchive": {"src": "junk", "dest": "/tmp/out"}},
        {"name": "left", "shell": "find /tmp/r /tmp/.e2c* -type f; true"},
        {"synchronize": {"mode": "pull", "src": "/tmp/out", "dest": str(lab.scenario)}}])
    assert_outcomes(actual, ok=[f"{description} {kind}" for kind in formats
                                for description in ("repack", "again")], failed=["junk"])
    assert actual["left"]["stdout"] == "/tmp/r/b.tmp"
    for kind in formats:
        assert actual[f"unpack {kind}"]["files"] == ["r/sub/", "r/sub/-a"]
        assert describe_tree(lab.scenario / "out" / kind) == {
            "r": ("drwx------", None), "r/sub": ("drwx------", None),
            "r/sub/-a": ("-rw-------", b"1\n")}


@requires_programs("python3")
def test_wait_for(lab):
    (lab.artifacts / "greet.py").write_text(
        "import socket\n"
        "with socket.create_server(('', 7000)) as server:\n"
        "    client, _ = server.accept()\n"
        "    client.sendall(b'hello v42')\n"
        "    client.recv(1)\n")
    actual = run_tasks(lab, r"""
        - shell: python3 {{ artifacts_dir }}/greet.py &
        - {name: greeted, wait_for: {host: node0, port: 7000, search_regex: 'v(?P<n>\d+)'}}
        - {name: stopped, wait_for: {port: 7000, state: stopped}}
        - {name: drained, wait_for: {port: 7000, state: drained, host: 0.0.0.0,
                                     active_connection_states: ESTABLISHED}}
        - shell: (yes line | head -c 20000000; echo ready) > /tmp/log &
        - {name: long log, wait_for: {path: /tmp/log, search_regex: ^ready$}}
        - {name: never, wait_for: {path: /tmp/log, search_regex: ^ine, timeout: 0}}
        """)
    assert_outcomes(actual, ok=["greeted", "stopped", "drained", "long log"], failed=["never"])
    assert actual["greeted"]["match_groupdict"] == {"n": "42"}
    assert actual["never"]["msg"] == "Timeout when waiting for search string ^ine in /tmp/log"


@pytest.mark.parametrize("task, output", [
    ("copy: {dest: /x}", "src (or content) is required"),
    ("copy: {content: a, dest: /x, mode: rwx}", "octal or symbolic"),
    ("copy: {content: a, dest: /x, validate: visudo}", "must contain %s"),
    ("file: {path: /x, setype: t}", "setype"),
    ("lineinfile: {path: /x, regexp: a}", "line is required"),
    ("replace: {path: /x, regexp: '('}", "parenthesis"),
    ("synchronize: {src: a, dest: b, rsync_opts: [-avH]}", "'-H' is not supported"),
    ("synchronize: {src: a, dest: b, rsync_opts: [--exlude=a]}", "did you mean --exclude"),
    ("get_url: {url: u, dest: /x, checksum: abc}", "<algorithm>:<checksum>"),
    ("wait_for: {port: 1, path: /x}", "mutually exclusive"),
])
def test_errors_are_rejected_when_planning(lab, task, output):
    lab.write(create_layers(cloud=1), workflow=f"- hosts: cloud.*\n  launch:\n    - {task}\n")
    errors = lab.run("plan", lab.scenario, status=2).stderr
    assert output in errors and "workflow.yaml:3:" in errors
