"""Everything that release 0.1.0 stored can still be opened."""
import subprocess

import pytest

from harness import ROOT, requires_programs

pytestmark = requires_programs("tar", "zstd")
SECRET = "--set=registry_password=my-word-1"


@pytest.fixture
def lab(lab):
    subprocess.run(["tar", "-C", lab.directory, "-xf",
                    ROOT / "tests/samples/release-0.1.0.tar.zst"], check=True)
    return lab


@pytest.mark.parametrize("pattern", ["2*", "sweep-*"])
def test_a_result_directory_is_shown_compared_archived_and_reproduced(lab, pattern):
    directory, = lab.scenario.glob(pattern)
    assert "measure" in lab.run("logs", directory).stdout
    assert "warning" not in lab.run("report", directory).stderr
    assert "score" in (directory / "report.html").read_text()
    lab.run("diff", directory, directory)
    lab.run("archive", directory, "-o", "new.tar.zst")
    output = lab.run("reproduce", "new.tar.zst", "-o", "again", SECRET,
                     "--allow", "emulator_overload").stdout
    assert "inputs: the same" in output and "agree" in output


def test_an_archive_is_verified_and_reproduced(lab):
    lab.run("verify", "sweep.tar.zst")
    output = lab.run("reproduce", "sweep.tar.zst", "-o", "again", SECRET,
                     "--allow", "emulator_overload").stdout
    assert "inputs: the same" in output and "agree" in output
