"""apt, pip, git and get_url, with the real programs, and sources that each test makes."""
import hashlib
import shutil
import zipfile

import pytest

from harness import requires_programs, requires_root
from module_checks import assert_outcomes, make_tree, run_tasks

# apt gets a root of its own, with one source and no package installed.
APT_SET_UP = r"""
set -e
mkdir -p /tmp/repo /tmp/apt/etc/apt/preferences.d /tmp/apt/etc/apt/apt.conf.d /tmp/apt/dpkg \
    /tmp/apt/var/lib/apt/lists/partial /tmp/apt/var/cache/apt/archives/partial /tmp/apt/var/log/apt
touch /tmp/apt/dpkg/status
echo 'deb [trusted=yes] file:/tmp/repo ./' > /tmp/apt/etc/apt/sources.list
echo 'Dir "/tmp/apt"; Dir::State::status "/tmp/apt/dpkg/status";' > /tmp/apt/conf
cd /tmp/repo
for package in probe_1 probe_2 loose_1; do
    mkdir -p $package/DEBIAN $package/opt
    echo $package > $package/opt/${package%_*}
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: m\nDescription: d\n' \
        ${package%_*} ${package#*_} > $package/DEBIAN/control
    dpkg-deb -b $package
done
for package in probe_1 probe_2; do
    cat $package/DEBIAN/control
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' \
        $package.deb $(stat -c %s $package.deb) "$(sha256sum $package.deb)"
done > Packages
"""


@requires_root
@requires_programs("apt-get", "dpkg-deb")
def test_apt(lab):
    steps = {
        "pinned": {"name": "probe=1", "update_cache": True},
        "present": {"name": ["probe"]},
        "latest": {"name": "probe", "state": "latest"},
        "nothing newer": {"upgrade": True},
        "unknown": {"name": "no-such-package"},
        "file": {"deb": "/tmp/repo/loose_1.deb"},
        "removed": {"name": "loose,no-such-package", "state": "absent", "purge": True},
        "absent": {"name": "loose", "state": "absent"},
    }
    environment = {"APT_CONFIG": "/tmp/apt/conf", "DPKG_ADMINDIR": "/tmp/apt/dpkg"}
    actual = run_tasks(lab, [
        {"shell": APT_SET_UP},
        *({"name": name, "apt": args, "environment": environment} for name, args in steps.items()),
        {"name": "seen", "shell": "cat /opt/probe; test ! -e /opt/loose"}])
    assert_outcomes(actual, ok=["present", "nothing newer", "absent"], failed=["unknown"])
    assert actual["seen"]["stdout"] == "probe_2"
    assert actual["unknown"]["rc"] == 100 and "no-such-package" in actual["unknown"]["msg"]


def make_wheel(directory, version):
    with zipfile.ZipFile(directory / f"probe-{version}-py3-none-any.whl", "w") as wheel:
        info = f"probe-{version}.dist-info"
        wheel.writestr("probe.py", f"print('{version}')")
        wheel.writestr(f"{info}/METADATA",
                       f"Metadata-Version: 2.1\nName: probe\nVersion: {version}")
        wheel.writestr(f"{info}/WHEEL",
                       "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr(f"{info}/RECORD", f"probe.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n")


@requires_programs("python3")
def test_pip(lab):
    pytest.importorskip("pip", reason="pip is not installed")
    for version in ("1.0", "2.0"):
        make_wheel(lab.artifacts, version)
    steps = {
        "bounded": {"name": "probe>0.5,<2"},
        "present": {"name": "probe", "version": "1.0"},
        "latest": {"name": "probe", "state": "latest"},
        "unknown": {"name": "no-such-package"},
    }
    # The environment borrows the machine's pip, as installing its own takes long.
    common = {"virtualenv": "~/env", "virtualenv_command": "python3 -m venv --without-pip",
              "virtualenv_site_packages": True, "extra_args": f"--no-index -f {lab.artifacts}"}
    actual = run_tasks(lab, [
        *({"name": name, "pip": {**common, **args}} for name, args in steps.items()),
        {"name": "seen", "shell": "~/env/bin/python -m probe"},
        {"name": "removed", "pip": {"name": "probe", "state": "absent", "virtualenv": "~/env"}}])
    assert_outcomes(actual, ok=["present"], failed=["unknown"])
    assert "probe-1.0" in actual["bounded"]["stdout"] and actual["seen"]["stdout"] == "2.0"


@requires_programs("git")
def test_git(lab):
    actual = run_tasks(lab, """
        - name: commits
          shell: |
            git config --global user.name t; git config --global user.email t@t
            git init -qb trunk /tmp/origin; cd /tmp/origin
            save() { echo $1 > f; git add f; git commit -qm $1; git rev-parse HEAD; }
            save one; git tag -am v1 v1; save two; git checkout -qb side; save three
            git checkout -q trunk
        - {name: clone, git: {repo: /tmp/origin, dest: ~/c}}
        - {name: same, git: {repo: /tmp/origin, dest: ~/c}}
        - {name: tag, git: {repo: /tmp/origin, dest: ~/c, version: v1}}
        - {name: branch, git: {repo: /tmp/origin, dest: ~/c, version: side}}
        - shell: echo edited > ~/c/f
        - {name: edited, git: {repo: /tmp/origin, dest: ~/c}}
        - {name: left, git: {repo: /tmp/origin, dest: ~/c, update: false}}
        - {name: forced, git: {repo: /tmp/origin, dest: ~/c, force: true,
                               version: "{{ result_0.stdout[:10] }}"}}
        - {name: unknown, git: {repo: /tmp/origin, dest: ~/c, version: none}}
        - {name: shallow, git: {repo: /tmp/origin, dest: /tmp/s, depth: 1}}
        - {name: deeper, git: {repo: /tmp/origin, dest: /tmp/s, depth: 1, version: side}}
        - {name: count, command: git -C /tmp/s rev-list --count HEAD}
        """)
    assert_outcomes(actual, ok=["same", "left"], failed=["edited", "unknown"])
    one, two, three = actual["commits"]["stdout_lines"]
    steps = ("clone", "tag", "branch", "left", "forced", "deeper")
    assert [actual[name]["after"] for name in steps] == [two, one, three, three, one, three]
    assert actual["clone"]["before"] is None and actual["count"]["stdout"] == "1"


@requires_programs("python3", "tar")
@pytest.mark.parametrize("program", [pytest.param(name, marks=requires_programs(name))
                                     for name in ("curl", "wget")])
def test_get_url(lab, program):
    checksum = hashlib.sha256(b"payload").hexdigest()
    make_tree(lab.artifacts, {"www/data.bin": "payload",
                              "www/SUMS": f"00  x\n{checksum} *data.bin\n",
                              f"bin/{program}": f"->{shutil.which(program)}"})
    shutil.make_archive(lab.artifacts / "www/pack", "gztar", lab.artifacts / "www", "SUMS")
    site = "http://127.0.0.1:8000"
    data = {"url": f"{site}/data.bin", "dest": "/tmp/d/file"}
    steps = {
        "new": {**data, "mode": "0600"},
        "unmodified": data,
        "forced": {**data, "force": True},
        "known sum": {**data, "checksum": f"sha256:{checksum.upper()}"},
        "wrong sum": {**data, "dest": "/tmp/d/wrong", "checksum": "sha256:00"},
        "listed sum": {"url": f"{site}/data.bin?a=b", "dest": "/tmp/d",
                       "checksum": f"sha256:{site}/SUMS"},
        "absent": {**data, "url": f"{site}/none", "force": True},
    }
    environment = {"PATH": str(lab.artifacts / "bin")}
    actual = run_tasks(lab, [
        {"shell": f"mkdir /tmp/d; cd {lab.artifacts}/www; python3 -m http.server -b 127.0.0.1 &"},
        {"wait_for": {"port": 8000}},
        *({"name": name, "get_url": args, "environment": environment}
          for name, args in steps.items()),
        {"unarchive": {"src": f"{site}/pack.tar.gz", "dest": "/tmp/d", "remote_src": True}},
        {"name": "seen", "shell": "cd /tmp; ls -d .e2c-*; ls -A d; cat d/file d/data.bin"}])
    assert_outcomes(actual, ok=["unmodified", "forced", "known sum"],
                    failed=["wrong sum", "absent"])
    assert [actual[name]["status_code"]
            for name in ("new", "unmodified", "absent")] == [200, 304, 404]
    assert actual["seen"]["stdout"].split() == ["SUMS", "data.bin", "file", "payloadpayload"]
