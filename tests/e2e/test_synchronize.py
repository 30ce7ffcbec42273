"""synchronize, with the real rsync as the reference."""
import os
import shlex
import subprocess

from harness import requires_programs
from module_checks import describe_tree, assert_outcomes, make_tree, run_tasks

SOURCE = {
    "a.txt": "a", "b.log": "bb", "big.bin": "x" * 600_000, "empty/": "", "run.sh": "#!/bin/sh",
    "data/a.txt": "inner", "data/deep/c.csv": "c", "data/deep/d.log": "d", "cache/e": "e",
    "data/cache": "a file", "swap/f": "f", "was-folder": "g", "link": "->a.txt",
    "to-data": "->data", "data/out": "->../../outside", "odd \udcff name": "h",
    "ruled/.rsync-filter": "- *.o\n- /top\n", "ruled/x.o": "o", "ruled/top": "t",
    "ruled/in/top": "t",
}
BEFORE = {"a.txt": "A", "stale/old.log": "s", "stale/old": "s", "b.log": "older", "swap": "->stale",
          "link": "->other", "was-folder/": ""}
CASES = [
    "", "--delete", "--delete --exclude=*.log", "--delete-excluded --exclude *.log",
    "--exclude=/a.txt --exclude=cache/", "--exclude=deep/*.csv --exclude=[ab].*",
    "--include=*/ --include=*.csv --exclude=* -m", "--include=/data/*** --exclude=*",
    "--exclude=data/**.log --exclude=**/e", "--delete --filter='P stale' -f '- ?.txt'",
    "-L", "-k", "--safe-links", "--copy-unsafe-links", "--no-l", "--no-perms", "--no-p -E",
    "--chmod=D750,Fgo-r", "--existing", "--ignore-existing", "--size-only", "-c", "-u",
    "--max-size=1K --min-size=2", "-n --delete", "--no-r -d",
]


def make_source(lab):
    make_tree(lab.artifacts / "src", SOURCE)
    make_tree(lab.artifacts, {"outside": "beyond"})
    (lab.artifacts / "src/run.sh").chmod(0o777)
    (lab.artifacts / "src/data").chmod(0o700)
    os.mkfifo(lab.artifacts / "src/pipe")
    os.utime(lab.artifacts / "src/a.txt", (1e9, 1e9))


@requires_programs("rsync")
def test_both_directions_give_what_rsync_gives(lab):
    make_source(lab)
    src = f"{lab.artifacts}/src/"
    tasks = []
    for index, case in enumerate(CASES):
        for root in (lab.directory / "rsync", lab.directory / "pulled", lab.artifacts / "before"):
            # rsync trips over a link in a directory's place when told to leave it.
            make_tree(root / str(index), {name: content for name, content in BEFORE.items()
                                          if name != "swap" or "existing" not in case})
            # Versions of rsync disagree on whether -u spares a newer directory in a file's place.
            os.utime(root / f"{index}/was-folder", (1e9, 1e9))
        subprocess.run(["rsync", "-aF", *shlex.split(case), src, lab.directory / f"rsync/{index}"],
                       check=True, capture_output=True)
        for mode, dest in (("push", "/tmp/pushed"), ("pull", lab.directory / "pulled")):
            task = {"mode": mode, "src": src, "dest": f"{dest}/{index}", "rsync_opts": [case]}
            tasks += [{"synchronize": task}, {"name": f"{mode} {case}", "synchronize": task}]
    actual = run_tasks(lab, [
        {"command": f"cp -a {lab.artifacts}/before /tmp/pushed"}, *tasks,
        {"synchronize": {"mode": "pull", "src": "/tmp/pushed", "dest": str(lab.directory)}}])
    for index, case in enumerate(CASES):
        expected = describe_tree(lab.directory / f"rsync/{index}")
        assert describe_tree(lab.directory / f"pulled/{index}") == expected, f"pull {case}"
        assert describe_tree(lab.directory / f"pushed/{index}") == expected, f"push {case}"
    assert_outcomes(actual, ok=[name for name in actual if " -n" not in name])
    assert (lab.directory / "pushed/0/a.txt").stat().st_mtime == 1e9


def test_names_patterns_and_changes(lab):
    make_tree(lab.artifacts, {"d/a.csv": "1", "d/b.csv": "2", "d/c.txt": "3", "skip": "#\nb.*\n"})
    actual = run_tasks(lab, """
        - {name: directory, synchronize: {src: d, dest: /tmp/x, rsync_opts: --exclude-from=skip}}
        - {name: rest, synchronize: {src: d/, dest: /tmp/x/d, times: false, checksum: true}}
        - {name: renamed, synchronize: {src: d/a.csv, dest: /tmp/x/new}}
        - {name: into, synchronize: {src: d/a.csv, dest: /tmp/x/new-folder/}}
        - {name: pattern, synchronize: {mode: pull, src: "/tmp/x/d/*.csv", dest: tables}}
        - {name: missing, synchronize: {mode: pull, src: /tmp/none, dest: none}}
        - shell: ln -s nowhere /tmp/x/broken; chmod 4755 /tmp/x/new
        - {name: partly, synchronize: {mode: pull, src: /tmp/x, dest: ., copy_links: true}}
        """)
    assert_outcomes(actual, failed=["missing", "partly"])
    assert actual["directory"]["stdout_lines"] == \
        ["cd+++++++++ d/", ">f+++++++++ d/a.csv", ">f+++++++++ d/c.txt"]
    assert actual["rest"]["stdout_lines"] == [">f+++++++++ b.csv"]
    assert sorted(describe_tree(lab.directory / "tables")) == ["a.csv", "b.csv"]
    assert "/tmp/x/broken" in actual["partly"]["msg"]
    pulled = describe_tree(lab.directory / "x")
    assert pulled["new"] == ("-rwxr-xr-x", b"1") and "new-folder/a.csv" in pulled


def test_one_nodes_link_does_not_lead_anothers_files_outside_the_destination(lab):
    (lab.directory / "outside").mkdir()
    run_tasks(lab, [
        {"shell": f"mkdir /tmp/r; ln -s {lab.directory}/outside /tmp/r/x"},
        {"synchronize": {"mode": "pull", "src": "/tmp/r/", "dest": "got"}},
        {"shell": "cd /tmp/r; rm x; mkdir x; seq 100000 > x/$(hostname); cp x/* all"},
        {"synchronize": {"mode": "pull", "src": "/tmp/r/", "dest": "got"}}], nodes=3)
    assert not list((lab.directory / "outside").iterdir())
    assert sorted(describe_tree(lab.directory / "got")) == ["all", "x", "x/node0", "x/node1",
                                                            "x/node2"]


def test_delegation(lab):
    make_tree(lab.home, {"only-here/a": "controller\n"})
    actual = run_tasks(lab, f"""
        - shell: mkdir /tmp/own; hostname > /tmp/own/b
        - synchronize: {{src: {lab.home}/only-here/, dest: /tmp/got}}
          delegate_to: "{{{{ inventory_hostname }}}}"
        - synchronize: {{src: /tmp/own/, dest: /tmp/got}}
          delegate_to: "{{{{ inventory_hostname }}}}"
        - synchronize: {{src: /tmp/own/b, dest: /tmp/got/c}}
          delegate_to: node1
        - {{name: seen, shell: cat /tmp/got/*}}
        - synchronize: {{mode: pull, src: /tmp/own/b, dest: "{{{{ working_dir }}}}/{{{{ item }}}}"}}
          loop: ["{{{{ inventory_hostname }}}}"]
          delegate_to: "{{{{ inventory_hostname }}}}"
        """, nodes=2)
    assert (lab.artifacts / "node1").read_text() == "node1\n"
    assert actual["seen"]["stdout_lines"] == ["controller", "node0", "node1"]
