"""The COMPSs service, with a real sshd. A script stands in for the COMPSs runtime."""
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from harness import ROOT, SHARED, requires_programs, requires_shared
from nodes import set_nodes_directory
from test_plugin_calls import assert_no_private_key
from users import as_ordinary_user

AWKWARD = "/opt/a&b <c> \"é\"]]>"


def copy_example(lab):
    shutil.copytree(ROOT / "scenarios/compss", lab.scenario, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("20*", ".e2c"))
    shutil.copytree(ROOT / "artifacts/compss", lab.artifacts, dirs_exist_ok=True)


def write_scenario(lab, **keys):
    lab.write({"environment": {"local": {}},
               "layers": [{"name": "cloud", "services": [{"name": "COMPSs", **keys}]}]})


def get_saved_path(lab, name):
    return lab.result / f"services/cloud.compss.1/{name}.xml"


def list_reached_workers(lab):
    return re.findall(r"(\S+) answers as (\S+), with (\d+) computing units and ([\d.]+) GB",
                      lab.get_debug_output()[0])


@requires_programs("sshd", "ssh")
@pytest.mark.parametrize("who", ["root", "user-with-ids"])
def test_the_master_reaches_its_workers(lab, who):
    copy_example(lab)
    if who != "root":
        as_ordinary_user(lab, id_range=True)
    elif os.geteuid() != 0:
        pytest.skip("needs root")
    set_nodes_directory(lab)
    assert "warning" not in lab.deploy().stderr
    cores = str(len(os.sched_getaffinity(0)))
    assert [each[:3] for each in list_reached_workers(lab)] == [(name, name, cores)
                                                                for name in ("node1", "node2")]
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert 0 < float(list_reached_workers(lab)[0][3]) <= gigabytes
    assert_no_private_key(lab)


@pytest.mark.alone
@pytest.mark.guests
@requires_programs("sshd", "ssh", "qemu-system-x86_64")
def test_the_master_reaches_its_workers_on_guests(lab):
    copy_example(lab)
    write_scenario(lab, quantity=2)
    lab.deploy("--on", "vm", timeout=600)
    assert [each[:2] for each in list_reached_workers(lab)] == [("node1", "node1")]


def test_without_a_range_of_ids_it_warns_and_continues(lab):
    write_scenario(lab, quantity=2)
    as_ordinary_user(lab)
    set_nodes_directory(lab)
    assert "a real COMPSs master cannot start its workers" in lab.deploy().stderr
    assert get_saved_path(lab, "project").exists()


@requires_shared
@requires_programs("xmllint")
@pytest.mark.parametrize("quantity", [1, 2])
def test_the_files_are_valid(lab, quantity):
    texts = ("install_dir", "app_dir", "library_path", "classpath", "pythonpath", "env_script",
             "python_interpreter")
    write_scenario(lab, quantity=quantity, computing_units=24, memory_size=1.5, limit_of_tasks=3,
                   **dict.fromkeys(texts, AWKWARD))
    lab.deploy()
    for name in ("project", "resources"):
        schema = SHARED / f"fixtures/compss/{name}_schema.xsd"
        subprocess.run(["xmllint", "--noout", "--schema", schema, get_saved_path(lab, name)],
                       check=True)
    project, resources = (ElementTree.parse(get_saved_path(lab, name))
                          for name in ("project", "resources"))
    assert len(project.findall("MasterNode")) == 1
    for tree in (project, resources):
        assert [node.get("Name") for node in tree.iter("ComputeNode")] == ["node1"][:quantity - 1]
    working = project.find("MasterNode") if quantity == 1 else resources.find("ComputeNode")
    assert working.findtext("Processor/ComputingUnits") == "24"
    assert working.findtext("Memory/Size") == "1.5"
    if quantity > 1:
        assert project.findtext(".//InstallDir") == project.findtext(".//AppDir") == AWKWARD
        assert int(resources.findtext(".//MaxPort")) > int(resources.findtext(".//MinPort"))


def test_what_the_runtime_would_reject_is_rejected_when_planning(lab):
    write_scenario(lab, max_port=43001, working_dir="work", app_dir="a\x01b")
    output = lab.run("plan", lab.scenario, status=2).stderr
    for words in ("yaml:7:5: error: COMPSs needs max_port", "yaml:8:5: error: 'working_dir' must",
                  "yaml:9:5: error: 'app_dir' must"):
        assert words in output
