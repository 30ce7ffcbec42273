"""make install, the Debian package, man pages, completion and --help."""
import re
import shlex
import shutil
import subprocess

import pytest

from harness import RELEASE, ROOT, requires_programs
from terminal import Terminal
from users import as_ordinary_user


def get_output(*words, **options):
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def run_make(*words):
    """Whatever the state of the sources, this must not rebuild what other tests are running."""
    built = [f"--old-file={path.relative_to(ROOT)}" for path in ROOT.glob("build/*e2c*")]
    get_output("make", "-C", ROOT, *built, *words)


def list_commands():
    overview = get_output(RELEASE, "--help").split("Options:")[0]
    return re.findall(r"^  ([a-z][a-z-]+)", overview, re.M)


def init_and_deploy(lab, program):
    as_ordinary_user(lab)
    lab.program = program
    lab.run("init", lab.home / "mine")
    completed = lab.run("deploy", lab.home / "mine/scenario", lab.home / "mine/artifacts")
    assert completed.stdout.startswith(str(lab.home / "mine/scenario"))


@requires_programs("groff")
def test_install_honours_prefix_and_destdir(lab):
    stage = lab.directory / "a stage"
    run_make("install", f"DESTDIR={stage}", "PREFIX=/opt/x")
    prefix = stage / "opt/x"
    assert {path for path in stage.rglob("*") if prefix not in path.parents} == {
        prefix, prefix.parent}
    assert (prefix / "share/e2c/examples/scenarios/hello/workflow.yaml").is_file()
    assert (prefix / "share/doc/e2c/docs/schemas/network.schema.json").is_file()
    pages = sorted(prefix.glob("share/man/man1/*"))
    assert {page.stem for page in pages} == {"e2c", *(f"e2c-{name}" for name in list_commands())}
    displayed = get_output("groff", "-man", "-ww", "-Tascii", "-P-cbou", *pages,
                           stderr=subprocess.STDOUT)
    assert "warning:" not in displayed and "--destroy-on-fail" in displayed
    init_and_deploy(lab, prefix / "bin/e2c")
    run_make("uninstall", f"DESTDIR={stage}", "PREFIX=/opt/x")
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []


@requires_programs("dpkg-shlibdeps")
def test_the_package_runs_and_names_its_libraries(lab):
    package = get_output(ROOT / "packaging/build-deb", "1.2.3", lab.directory).strip()
    depends = {each.split()[0]
               for each in get_output("dpkg-deb", "-f", package, "Depends").split(",")}
    get_output("dpkg-deb", "-x", package, lab.directory / "root")
    program = lab.directory / "root/usr/bin/e2c"
    linked = re.findall(r"NEEDED.*\[(.*)]", get_output("readelf", "-d", program))
    owners = get_output("dpkg-query", "-S", *(f"*-gnu/{name}" for name in linked))
    assert depends == {line.split(":")[0] for line in owners.splitlines()}
    assert any(name.startswith("libcurl") for name in linked)
    assert any(name.startswith("libxml2") for name in linked)
    assert_is_hardened(program)
    init_and_deploy(lab, program)


def assert_is_hardened(path):
    elf = get_output("readelf", "--wide", "--dynamic", "--segments", "--dyn-syms", path)
    assert "GNU_RELRO" in elf and "BIND_NOW" in elf and "file type is DYN" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    if "NEEDED" in elf:
        assert "__stack_chk_fail" in elf and re.search(r"__\w*printf_chk", elf)


def test_every_shipped_binary_is_hardened():
    agent = ROOT / "build/e2c-agent"
    for path in (RELEASE, agent, *ROOT.glob("build/libe2c-*.so"), *ROOT.glob("build/e2c-replay-*")):
        assert_is_hardened(path)
    assert not re.search("INTERP|NEEDED", get_output("readelf", "--dynamic", "--segments", agent))


def test_an_older_compiler_gets_one_message(lab):
    compiler = lab.directory / "gcc-12"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "gcc 12.2.0" || echo 12\n')
    compiler.chmod(0o755)
    completed = subprocess.run(["make", "-s", "-j2", "-C", ROOT, f"CC={compiler}",
                                f"BUILD={lab.home}"], env=lab.env, capture_output=True, text=True)
    assert completed.returncode == 2 and len(completed.stderr.splitlines()) == 1
    assert "needs GCC 16" in completed.stderr and "gcc 12.2.0" in completed.stderr


def test_the_examples_in_the_help_parse(lab):
    lab.program = RELEASE
    for name in list_commands():
        text = lab.run(name, "--help").stdout
        example = re.search(rf"\b({name}\b[^)\n]*)", text.partition("\nExample:\n")[2])[1]
        assert lab.run("--help", *shlex.split(example)).stdout == text


SHELLS = {
    "bash": (["bash", "--norc"], f"source {ROOT}/packaging/e2c.bash"),
    "zsh": (["zsh", "-f"], "fpath+=$PWD; autoload -U compinit; compinit -u -D"),
}


ECHO = """e2c() { case $1 in __*) command e2c "$@" ;; *) echo "<$*>" | tr -d / ;; esac; }"""
COMPLETIONS = {
    "layers-": "layers-services",
    "deploy --destroy-on": "deploy --destroy-on-fail",
    "deploy --on sl": "deploy --on slurm",
    "deploy --on=cl": "deploy --on=cloudlab",
    "deploy --repeat 2 sce": "deploy --repeat 2 scenario",
    "workflow scenario la": "workflow scenario launch",
    "edit scenario scene": "edit scenario scenery.txt",
}


@pytest.mark.parametrize("shell",
                         [pytest.param(name, marks=requires_programs(name)) for name in SHELLS])
def test_tab_completes(lab, shell):
    shutil.copy(ROOT / "packaging/e2c.zsh", lab.directory / "_e2c")
    (lab.directory / "scenery.txt").touch()
    (lab.home / "e2c").symlink_to(RELEASE)
    lab.env["PATH"] += f":{lab.home}"
    words, set_up = SHELLS[shell]
    lab.program = words[0]
    with Terminal(lab, *words[1:]) as terminal:
        terminal.answer("", f"{set_up}; {ECHO}; PS1=ready-$((1 + 1))\n")
        for typed, completed in COMPLETIONS.items():
            terminal.answer("ready-2", f"e2c {typed}\t\n")
            terminal.answer(f"<{completed}>")
