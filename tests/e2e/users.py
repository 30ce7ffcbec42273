"""Runs a lab's e2c as an ordinary user, also when the tests run as root."""
import os
import pwd
import shutil
from pathlib import Path

import pytest

UID = 54321
NAME = "e2c-tester"
RANGE = "3000000:65536"

# In a private mount namespace, so that the machine's accounts stay as they are.
WITH_ACCOUNTS = """
for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}" || exit 97; done
exec "$@"
"""


def as_ordinary_user(lab, id_range=False):
    """Makes `lab` run e2c without root, with or without a range of ids. Call it before running
    anything; files written to the lab later are readable by that user, who owns its directories.
    """
    if os.geteuid() != 0:
        if id_range != has_id_range():
            pytest.skip(f"needs root, or a user {'with' if id_range else 'without'} a subuid range")
        return
    if id_range and not shutil.which("newuidmap"):
        pytest.skip("not installed: newuidmap")
    accounts = lab.directory / "accounts"
    accounts.mkdir()
    additions = {"passwd": f"{NAME}:x:{UID}:{UID}::{lab.home}:/bin/sh\n",
                 "group": f"{NAME}:x:{UID}:\n"}
    for name, line in additions.items():
        (accounts / name).write_text(Path("/etc", name).read_text() + line)
    for name in ("subuid", "subgid") if id_range else ():
        (accounts / name).write_text(f"{NAME}:{RANGE}\n")

    # The build may be in a directory that only root can enter.
    lab.program = Path(shutil.copy(lab.program, lab.directory / "e2c"))
    lab.directory.chmod(0o755)
    for directory in (lab.scenario, lab.artifacts, lab.home):
        for path in (directory, *directory.rglob("*")):
            os.lchown(path, UID, UID)
    lab.prefix = [*lab.prefix, "unshare", "--mount", "sh", "-c", WITH_ACCOUNTS, accounts,
                  "setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]


def has_id_range():
    names = (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
    ranges = Path("/etc/subuid").read_text() if Path("/etc/subuid").exists() else ""
    return any(line.split(":")[0] in names for line in ranges.splitlines())
