import shutil
import signal
import tempfile

import pytest

from harness import Lab

# A shell starts background jobs with these ignored, and the programs under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)


# `make test-quick` runs these files, which need no QEMU, Slurm, MPI or browser.
QUICK_FILES = {f"test_{name}.py" for name in """
    abort archive command_line deploy diff display exec modules plan plugins provenance
    released_formats results retention saved_files schemas steps sweep synchronize task_calls
    validity workflow_checks workflow_tasks
""".split()}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in QUICK_FILES and not item.get_closest_marker("alone"):
            item.add_marker("quick")
        if item.path.name.endswith("_vm.py"):
            item.add_marker("guests")


@pytest.fixture
def lab():
    # Not pytest's tmp_path, which only its owner may enter: some tests run e2c as another user.
    directory = tempfile.mkdtemp(prefix="e2c-test-")
    created = Lab(directory)
    yield created
    try:
        created.close()
    finally:
        shutil.rmtree(directory, ignore_errors=True)
