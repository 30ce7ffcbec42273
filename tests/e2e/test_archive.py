"""e2c archive and e2c verify."""
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
import zipfile
from urllib.parse import unquote

import pytest

from harness import ROOT, Lab, create_layers, requires_programs, requires_root, wait_until
from test_provenance import KEY, PRIVATE_KEY, find_files_containing, read_json

SAMPLES = ROOT / "tests/samples"
ENDINGS = ("tar.zst", "tar.gz", "zip")
NAMES = ("with space", "données é", "-dash", "*star", "x" * 200)
TAR_ONLY_NAMES = ("line\nend", "back\\slash", os.fsdecode(b"latin\xe9"))


@pytest.fixture(scope="module")
def archived_run():
    """A run that the tests only read, and its archive."""
    directory = tempfile.mkdtemp(prefix="e2c-test-")
    lab = Lab(directory)
    for name in NAMES:
        (lab.artifacts / name).write_text(name)
    (lab.artifacts / "run.sh").write_text("echo ran\n")
    (lab.artifacts / "run.sh").chmod(0o750)
    (lab.artifacts / "link").symlink_to("run.sh")
    (lab.artifacts / "empty").mkdir()
    lab.launch([{"shell": "echo E2C_RESULT answer=42"}], flags=["--validate", "none"])
    lab.archive = lab.directory / "run.tar.gz"
    lab.run("archive", lab.result, "-o", lab.archive)
    yield lab
    shutil.rmtree(directory)


def unpack_archive(lab, archive, name="unpacked"):
    lab.run("verify", archive, "--unpack", name)
    return lab.directory / name


def repack_archive(source, target, change=lambda name, data: data, more=()):
    """`change` returns a file's new content, or None to drop it; `more` is (TarInfo, data)."""
    with tarfile.open(source) as old, tarfile.open(target, "w:gz") as new:
        root = old.getnames()[0]
        for member in old:
            data = old.extractfile(member).read() if member.isfile() else b""
            if (data := change(member.name[len(root) + 1:], data)) is not None:
                member.size = len(data)
                new.addfile(member, io.BytesIO(data))
        for member, data in more:
            member.name, member.size = member.name.replace("TOP", root), len(data)
            new.addfile(member, io.BytesIO(data))
    return target


def create_entry(name, data=b"", **fields):
    member = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(member, key, value)
    return member, data


@requires_programs("tar", "sha256sum")
def test_an_archive_opens_with_ordinary_tools(lab, archived_run):
    subprocess.run(["tar", "xf", archived_run.archive, "-C", lab.home], check=True)
    (root,) = lab.home.iterdir()
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=root, check=True)
    assert sorted(os.listdir(root / "artifacts")) == sorted(os.listdir(archived_run.artifacts))
    assert os.access(root / "artifacts/run.sh", os.X_OK)
    assert not (root / "results/inputs").exists()
    lab.run("verify", root)

    (command,) = [line for line in (root / "README.md").read_text().split("\n")
                  if "e2c deploy scenario" in line]
    assert command.endswith("artifacts --validate none")
    subprocess.run(command.replace(" e2c ", f" {lab.program} "), shell=True, cwd=root, env=lab.env,
                   check=True, capture_output=True)
    (again,) = root.glob("scenario/*/results.csv")
    assert again.read_text() == (root / "results/results.csv").read_text()


def test_the_crate_has_what_ro_crate_1_1_requires(lab, archived_run):
    top = unpack_archive(lab, archived_run.archive)
    crate = read_json(top / "ro-crate-metadata.json")
    assert crate["@context"] == "https://w3id.org/ro/crate/1.1/context"
    entities = {each["@id"]: each for each in crate["@graph"]}
    assert len(entities) == len(crate["@graph"]) and all("@type" in e for e in entities.values())
    assert entities["ro-crate-metadata.json"] == {
        "@id": "ro-crate-metadata.json", "@type": "CreativeWork", "about": {"@id": "./"},
        "conformsTo": {"@id": "https://w3id.org/ro/crate/1.1"}}
    root = entities["./"]
    assert root["@type"] == "Dataset" and root["name"] and root["description"]
    assert time.strptime(root["datePublished"], "%Y-%m-%dT%H:%M:%SZ")
    assert entities[root["license"]["@id"]]["name"]
    parts = {part["@id"] for part in root["hasPart"]}
    assert parts == {name for name, each in entities.items()
                     if each["@type"] in ("File", "Dataset")} - {"./"}
    assert "artifacts/with%20space" in parts
    for part in parts:
        assert (top / unquote(part)).exists()
        assert (top / unquote(part)).is_dir() == part.endswith("/")


@pytest.mark.parametrize("ending", ENDINGS)
def test_packing_again_elsewhere_gives_the_same_bytes(lab, archived_run, ending):
    lab.run("archive", archived_run.result, "-o", f"first.{ending}")
    start_time = time.time()
    moved = lab.directory / "another name"
    shutil.copytree(archived_run.result, moved, symlinks=True)
    for path in (moved, *moved.rglob("*")):
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & 0o700)
    user = {}
    if os.geteuid() == 0:
        user = {"user": 65534, "group": 65534}
        lab.program = shutil.copy(lab.program, lab.directory / "e2c")
        for path in (lab.directory, moved, *moved.rglob("*")):
            os.chown(path, 65534, 65534, follow_symlinks=False)
    lab.env.update(TZ="XXX-13:45", LANG="tr_TR.ISO-8859-9", LC_ALL="POSIX")
    # A zip file tells time by two seconds, and gzip by one.
    time.sleep(max(0, start_time + {"zip": 2, "tar.gz": 1}.get(ending, 0) - time.time()))
    lab.run("archive", moved, "-o", f"second.{ending}", umask=0o077, **user)
    first = lab.directory / f"first.{ending}"
    assert first.read_bytes() == (lab.directory / f"second.{ending}").read_bytes()
    root = unpack_archive(lab, first)
    assert os.readlink(root / "artifacts/link") == "run.sh"
    assert os.access(root / "artifacts/run.sh", os.X_OK) and (root / "artifacts/empty").is_dir()
    if ending == "zip":
        assert any(name.endswith("/données é") for name in zipfile.ZipFile(first).namelist())


@requires_programs("sha256sum")
def test_odd_names_and_artifacts_within_the_scenario(lab):
    lab.artifacts = lab.scenario / "files"
    lab.artifacts.mkdir()
    for name in TAR_ONLY_NAMES:
        (lab.artifacts / name).write_text("odd")
    lab.launch("[]")
    (lab.result / "fetched").symlink_to("/etc/hostname")
    assert "results/fetched is a link" in lab.run("archive", lab.result, "-o", "a.tar.zst").stderr
    root = unpack_archive(lab, "a.tar.zst")
    assert read_json(root / "archive.json")["artifacts"] == "scenario/files"
    assert sorted(os.listdir(root / "scenario/files")) == sorted(TAR_ONLY_NAMES)
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=root, check=True)
    assert ".tar.zst can" in lab.run("archive", lab.result, "-o", "a.zip", status=1).stderr
    assert not (lab.directory / "a.zip").exists()


def test_a_large_artifact_needs_a_flag_and_is_never_packed_once_changed(lab):
    big = lab.artifacts / "big.bin"
    big.write_bytes(b"x" * 3000)
    (lab.artifacts / "small").write_text("as it ran")
    lab.env["E2C_COPY_LIMIT"] = "2K"
    lab.launch("[]")
    (lab.artifacts / "small").write_text("edited")

    def pack(*flags, status=0):
        return lab.run("archive", lab.result, "-o", "a.zip", *flags, status=status).stderr

    assert "artifacts/big.bin" in pack(status=1) and not (lab.directory / "a.zip").exists()
    pack("--include-large")
    root = unpack_archive(lab, "a.zip")
    assert (root / "artifacts/big.bin").read_bytes() == big.read_bytes()
    assert (root / "artifacts/small").read_text() == "as it ran"
    assert read_json(root / "archive.json")["missing"] == []
    big.write_bytes(b"y" * 3000)
    assert "big.bin has changed since the run" in pack("--include-large", status=1)
    pack("--omit-large")
    assert "artifacts/big.bin is large" in (unpack_archive(lab, "a.zip",
                                                           "less") / "README.md").read_text()
    (lab.result / "provenance/artifacts/small").write_text("edited")
    assert "small has changed since the run" in pack("--omit-large", status=1)


def test_packing_redacts_what_was_fetched_or_added(lab):
    token = "ghp_" + "aB3" * 12
    lab.write(create_layers(cloud=1), workflow=f"""
        - hosts: cloud.*
          vars: {{my_api_key: {KEY}}}
          finalize:
            - shell: printf '\\0%s' {{{{ my_api_key }}}} > /tmp/core
            - fetch: {{src: /tmp/core, dest: "{{{{ working_dir }}}}/core", flat: true}}
        """)
    lab.deploy()
    (lab.result / "notes.txt").write_text(f"used {KEY} and {token}\n{PRIVATE_KEY}end\n")
    (lab.result / "node_key").write_text(PRIVATE_KEY)
    output = lab.run("archive", lab.result, "-o", "a.tar.zst", status=1).stderr
    assert "results/core:1: the value of my_api_key" in output
    assert "results/node_key:1: a credential (private_key)" in output and "masked a" not in output
    output = lab.run("archive", lab.result, "-o", "a.tar.zst", "--exclude", "results/core",
                     "--exclude", "*_key").stderr
    assert "results/core was left out" in output
    assert "masked a secret in results/notes.txt" in output
    root = unpack_archive(lab, "a.tar.zst")
    for secret in (KEY, token, "PRIVATE KEY"):
        assert not find_files_containing(root, secret)
    assert (root / "results/notes.txt").read_text() == "used (hidden) and (hidden)\n(hidden)\nend\n"
    assert "--set my_api_key=VALUE" in (root / "README.md").read_text()
    (secret,) = read_json(root / "archive.json")["secrets"]
    (location,) = secret["places"]
    assert (root / location["file"]).read_text()[location["offset"]:].startswith("(hidden)}")


def test_a_file_that_is_no_archive_of_e2c_is_not_overwritten(lab, archived_run):
    path = shutil.make_archive(lab.directory / "data", "gztar", archived_run.artifacts)
    assert "is not an archive that e2c" in lab.run("archive", archived_run.result, "-o", path,
                                                   status=2).stderr
    assert "./run.sh" in tarfile.open(path).getnames()


def test_a_tree_deeper_than_path_max_and_unreadable_modes_are_packed(lab, archived_run):
    result = shutil.copytree(archived_run.result, lab.directory / "result", symlinks=True)
    descend = "for i in $(seq 50); do mkdir -p $0; cd -P $0; done; "
    part = "/".join(["d" * 30] * 4)
    subprocess.run(["bash", "-c", descend + "echo 1 >leaf; ln -s leaf link", part], cwd=result,
                   check=True)
    (result / "locked").mkdir()
    (result / "locked/file").write_text("2")
    user = {}
    if os.geteuid() == 0:
        user = {"user": 65534, "group": 65534}
        lab.program = shutil.copy(lab.program, lab.directory / "e2c")
        subprocess.run(["chown", "-R", "65534", lab.directory], check=True)
    (result / "locked/file").chmod(0)
    (result / "locked").chmod(0)
    try:
        lab.run("archive", result, "-o", "a.tar.zst", **user)
        assert (result / "locked").stat().st_mode & 0o777 == 0
        root = unpack_archive(lab, "a.tar.zst")
        lab.run("verify", root)
        assert subprocess.check_output(["bash", "-c", descend + "cat link ", part],
                                       cwd=root / "results") == b"1\n"
        assert (root / "results/locked/file").read_text() == "2"
    finally:
        (result / "locked").chmod(0o700)
        subprocess.run(["rm", "-rf", result, lab.directory / "unpacked"], check=True)


def test_verify_names_each_problem(lab, archived_run):
    def change(name, data):
        return {"scenario/workflow.yaml": b"[]", "results/run.json": None,
                "artifacts/link": None}.get(name, data)

    more = [create_entry("TOP/results/new"), create_entry("TOP/README.md"), create_entry("beside")]
    damaged = repack_archive(archived_run.archive, lab.directory / "a.tar.gz", change, more)
    assert sorted(lab.run("verify", damaged, status=1).stdout.splitlines()) == [
        "changed: scenario/workflow.yaml", "duplicate: README.md",
        "extra: beside (outside the archive's directory)", "extra: results/new",
        "missing: artifacts/link", "missing: results/run.json"]

    root = unpack_archive(lab, archived_run.archive)
    (root / "artifacts/run.sh").chmod(0o644)
    (root / "results/run.json").unlink()
    (root / "results/\x1b[2J").touch()
    (root / "README.md").write_text("other")
    assert sorted(lab.run("verify", root, status=1).stdout.splitlines()) == [
        "changed: README.md", "changed: artifacts/run.sh (no longer executable)",
        "extra: results/\\x1b[2J", "missing: results/run.json"]


def test_unpacking_rejects_what_is_unsafe(lab, archived_run):
    link = {"type": tarfile.SYMTYPE}
    more = [create_entry("TOP/../../escaped"), create_entry(str(lab.directory / "escaped")),
            create_entry("TOP/out", linkname=str(lab.home), **link),
            create_entry("TOP/out/escaped"), create_entry("TOP/up", linkname="..", **link),
            create_entry("TOP/results/round", linkname="../artifacts/empty/../../..", **link),
            create_entry("TOP/hard", type=tarfile.LNKTYPE, linkname="../escaped"),
            create_entry("TOP/device", type=tarfile.CHRTYPE),
            create_entry("TOP/setuid", mode=0o4755)]
    unsafe = repack_archive(archived_run.archive, lab.directory / "a.tar.gz", more=more)
    before = sorted(lab.directory.rglob("*"))
    output = lab.run("verify", unsafe, "--unpack", "to", status=1).stderr
    assert output.count("unsafe: ") == len(more)
    assert sorted(lab.directory.rglob("*")) == before


def test_limits_and_bad_input(lab, archived_run):
    def rejection(*args, status=1):
        return lab.run(*args, status=status).stderr

    bomb = repack_archive(archived_run.archive, lab.directory / "a.tar.gz",
                          more=[create_entry("TOP/0", bytes(9 << 20))])
    assert "limit of 8.0 MiB" in rejection("verify", bomb, "--max-size", "8M", "--unpack", "to")
    assert "limit of 5 files" in rejection("verify", archived_run.archive, "--max-files", "5")
    (lab.directory / "cut.tar.gz").write_bytes(archived_run.archive.read_bytes()[:-500])
    assert "damaged" in rejection("verify", "cut.tar.gz")
    newer = repack_archive(archived_run.archive, lab.directory / "a.tar.gz",
                           lambda name, data: b'{"format": 2}' if name == "archive.json" else data)
    assert "has format 2" in rejection("verify", newer)
    assert not (lab.directory / "to").exists()
    assert "not empty" in rejection("verify", archived_run.archive, "--unpack", lab.directory,
                                    status=2)
    assert ".tar.zst, .tar.gz or .zip" in rejection("archive", archived_run.result, "-o", "a",
                                                    status=2)
    assert "not a result directory" in rejection("archive", lab.scenario, "-o", "a.zip", status=2)
    assert "inside" in rejection("archive", archived_run.result, "-o",
                                 archived_run.result / "a.zip", status=2)


@requires_root
@requires_programs("unshare", "mount")
def test_a_full_disk_leaves_the_earlier_archive_and_nothing_else(lab, archived_run):
    packs = "".join(f'cp {archived_run.archive} a.{suffix}; '
                    f'"$@" archive {archived_run.result} -o a.{suffix}; '
                    f'echo $? $(cmp a.{suffix} {archived_run.archive} && echo earlier) '
                    f'$(ls -A); rm a.{suffix}; ' for suffix in ENDINGS)
    size = archived_run.archive.stat().st_size + 4096
    lab.prefix = ["unshare", "-m", "sh", "-c",
                  f'mount -t tmpfs -o size={size} none home; cd home; {packs}'
                  f'"$@" verify {archived_run.archive} --unpack to; echo $? $(ls -A)', "sh"]
    completed = lab.run()
    assert completed.stdout.splitlines() == [f"1 earlier a.{suffix}" for suffix in ENDINGS] + ["1"]
    assert completed.stderr.count("No space left on device") == 4


def test_a_run_without_provenance_is_rejected(lab, archived_run):
    result = shutil.copytree(archived_run.result, lab.directory / "result", symlinks=True)
    (result / "provenance.json").unlink()
    assert "has no provenance.json" in lab.run("archive", result, "-o", "a.zip", status=2).stderr


def test_the_stored_formats_still_open(lab):
    root = unpack_archive(lab, SAMPLES / "archive-1.tar.zst")
    assert json.loads((root / "archive.json").read_text())["format"] == 1
    # The archive's results are a result directory less its copies.
    shutil.copytree(root / "scenario", root / "results/inputs")
    shutil.copytree(root / "artifacts", root / "results/provenance/artifacts")
    lab.run("archive", root / "results", "-o", "again.tar.zst")
    assert read_json(unpack_archive(lab, "again.tar.zst",
                                    "again") / "archive.json")["missing"] == []


def test_the_samples_of_the_validation_files_still_open(lab):
    result = shutil.copytree(SAMPLES / "result-1-whole", lab.directory / "result")
    shutil.copy(SAMPLES / "rdma-validate-1.yaml", result / "rdma-validate.yaml")
    assert "warning" not in lab.run("report", result).stderr
    page = (result / "report.html").read_text()
    assert "there is no RDMA device" in page and "5 ms" in page


def test_a_sweep_stores_its_inputs_once_and_packs_whole_or_by_run(lab):
    plugins = lab.directory / "plugins"
    plugins.mkdir()
    (plugins / "Own.lua").write_text(
        "return { assign = function(service) service:register{ hosts = service.hosts } end }")
    lab.env["E2C_SERVICES_PATH"] = str(plugins)
    (lab.artifacts / "data").write_text("data")
    lab.write({"layers": [{"name": "cloud", "services": [{"name": "Own"}]}]}, workflow="""
        - hosts: cloud.*
          launch:
            - shell: echo E2C_RESULT size={{ size }}{{ unit }}
        """, **{"e2c-sweep": {"grid": {"size": [1, 2]}}})
    lab.run("sweep", lab.scenario, lab.artifacts, "--set", "unit=0")
    (sweep,) = lab.scenario.glob("sweep-*")
    for pattern in ("data", "Own.lua", "nodes/*.json", "packages/*.json"):
        assert len(list(sweep.rglob(pattern))) == 1, pattern

    last = sorted(sweep.glob("runs/*"))[-1]
    for kind, directory, command in (("sweep", sweep, "sweep scenario artifacts --set unit=0\n"),
                                     ("run", last, "--set size=2")):
        assert not lab.run("archive", directory, "-o", f"{kind}.zip").stderr
        root = unpack_archive(lab, f"{kind}.zip", kind)
        assert read_json(root / "archive.json")["kind"] == kind
        assert command in (root / "README.md").read_text()
        assert (root / "results/results.csv").read_text() == (directory / "results.csv").read_text()
        assert (root / "scenario/services/Own.lua").exists() and (root / "artifacts/data").exists()
        assert len(list(root.glob("results/provenance/nodes/*"))) == 1


def test_step_commands_pack_the_last_snapshot_version_but_not_while_one_runs(lab):
    lab.write(create_layers(cloud=1), workflow="[]")
    lab.run("layers-services", lab.scenario, lab.artifacts)
    lab.write(workflow=[{"hosts": "cloud.*", "launch": [{"shell": "sleep 600"}]}])
    launch = lab.start("workflow", lab.scenario, "launch")
    wait_until(lambda: lab.read_events("task_started"), "the launch")
    assert "still in progress" in lab.run("archive", lab.result, "-o", "a.zip", status=2).stderr
    launch.kill()
    launch.wait()
    output = lab.run("archive", lab.result, "-o", "a.zip").stderr
    assert "did not succeed" in output and "inputs changed" in output
    root = unpack_archive(lab, "a.zip")
    assert "sleep 600" in (root / "scenario/workflow.yaml").read_text()
    assert (root / "results/inputs/workflow.yaml").read_text() == "[]"


def test_the_readmes_own_command_runs_the_same_sweep(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: all
          launch: [{shell: "echo E2C_RESULT y={{ a }} {{ lookup('env', 'NOTE') }}"}]
        """, **{"e2c-sweep": "grid: {a: [1]}"})
    (lab.directory / "other.yaml").write_text("grid: {a: [2]}")
    lab.env["NOTE"] = "z=3"
    directory = lab.run("sweep", "scenario", "artifacts", "--file", "other.yaml").stdout.strip()
    lab.run("archive", directory, "-o", "sweep.zip")
    root = unpack_archive(lab, "sweep.zip")
    *_, check, rerun, variables = [line for line in (root / "README.md").read_text().splitlines()
                                   if line.startswith("    ")]
    script = f"{check} && export {variables} && {rerun.replace(' e2c ', f' {lab.program} ')}"
    del lab.env["NOTE"]
    subprocess.run(script, shell=True, cwd=root, env=lab.env, check=True, capture_output=True)
    (again,) = root.glob("scenario/sweep-*/results.csv")
    assert again.read_text() == (root / "results/results.csv").read_text()


def test_diff_unpacks_without_a_usable_tmpdir(lab):
    lab.launch([{"shell": "echo E2C_RESULT answer=42"}])
    lab.run("archive", lab.result, "-o", "run.zip")
    lab.env["TMPDIR"] = str(lab.directory / "only-on-the-login-node")
    lab.run("diff", "run.zip", lab.result, status=0)


def test_what_a_killed_run_fetched_is_masked_in_the_archive(lab):
    lab.write(create_layers(cloud=1), workflow="""
        - hosts: all
          finalize:
          - shell: echo {{ my_api_key }} {{ a }} > /tmp/log
          - fetch: {src: /tmp/log, dest: "{{ working_dir }}/log", flat: true}
          - {command: sleep 60, when: "lookup('env', 'HANG') != ''"}
    """, **{"e2c-sweep": "grid: {a: [1]}"})
    secret = f"my_api_key={KEY}"
    lab.env["HANG"] = "yes"
    process = lab.start("sweep", lab.scenario, lab.artifacts, "--set", secret)
    (log,) = wait_until(lambda: list(lab.scenario.glob("sweep-*/runs/*/log")), "the fetch")
    process.kill()
    process.wait()
    del lab.env["HANG"]
    output = lab.run("archive", log.parents[2], "-o", "killed.zip").stderr
    assert "masked a secret in results/runs/001-1/log" in output
    root = unpack_archive(lab, "killed.zip")
    assert (root / "results/runs/001-1/log").read_text() == "(hidden) 1\n"
    assert not find_files_containing(root, KEY) and log.read_text() == f"{KEY} 1\n"
    assert not [*root.rglob("secrets.encrypted"), *root.rglob("fingerprints.json")]
