"""The MPI and UPCXX plugins. MPI is real; a script stands in for UPC++'s launcher."""
import csv
import os
import re
import shutil

import pytest
import yaml

from harness import ROOT, requires_programs
from users import has_id_range

needs_sshd = [requires_programs("sshd"), pytest.mark.skipif(
    os.geteuid() != 0 and not has_id_range(), reason="sshd on a local node needs a range of ids")]
needs_mpi = requires_programs("mpirun.openmpi", "mpicc.openmpi", "mpirun.mpich", "mpicc.mpich")
LABEL = "a 'b' \"c\" $d;e=f"


def with_sshd(test):
    for mark in needs_sshd:
        test = mark(test)
    return test


def copy_scenario(lab, scenario, implementation, **keys):
    """Copies a scenario, which then builds with that MPI's compiler. Keys go to its service."""
    shutil.copytree(ROOT / "scenarios" / scenario, lab.scenario, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("20*", ".e2c"))
    shutil.copytree(ROOT / "artifacts/mpi", lab.artifacts, dirs_exist_ok=True)
    makefile = lab.artifacts / "Makefile"
    makefile.write_text(f"MPICC = mpicc.{implementation}\n{makefile.read_text()}")
    layers = yaml.safe_load((lab.scenario / "layers_services.yaml").read_text())
    layers["layers"][0]["services"][0].update(keys)
    lab.write(layers)


def create_service(name, **keys):
    return {"environment": {"local": {}},
            "layers": [{"name": "c", "services": [{"name": name, **keys}]}]}


@with_sshd
@needs_mpi
@pytest.mark.parametrize("implementation", ["openmpi", "mpich"])
def test_ping_pong_shows_the_shaped_delay(lab, implementation):
    copy_scenario(lab, "mpi", implementation,
                  env={"LD_LIBRARY_PATH": "/tmp/mpi/lib", "LABEL": LABEL})
    assert f"4 ranks with {implementation}" in lab.deploy("--validate", "none").stderr
    rows = list(csv.DictReader((lab.result / "round-trips.csv").open()))
    assert [(row["rank"], row["node"], row["label"]) for row in rows] == [
        (str(rank), f"node{rank}", LABEL) for rank in (1, 2, 3)]
    *plain, shaped = (float(row["fastest_ms"]) for row in rows)
    assert max(plain) < 20 <= shaped < 100


@with_sshd
@needs_mpi
def test_a_library_missing_on_one_node_is_named_before_launch(lab):
    copy_scenario(lab, "mpi-missing-library", "openmpi")
    output = lab.deploy(status=1).stderr
    assert re.findall(r"(\w+): /tmp/mpi/pingpong needs the library (\S+),", output) == [
        ("node2", "libsummary.so")]
    assert "Never reached" not in output


@with_sshd
@needs_mpi
def test_every_fault_is_named_at_once(lab):
    copy_scenario(lab, "mpi", "mpich", launcher="mpirun.openmpi")
    (lab.scenario / "network.yaml").unlink()
    lab.write(workflow="""
        - hosts: cluster.*.master.*
          prepare:
            - copy: {src: "{{ working_dir }}/", dest: /tmp/mpi/}
            - command: make -C /tmp/mpi
          launch:
            - debug: {msg: reached}
        - hosts: cluster.*.worker.2
          prepare:
            - shell: mkdir /tmp/mpi; touch /tmp/mpi/pingpong
        - hosts: cluster.*.worker.3
          prepare:
            - shell: kill $(cat /tmp/e2c-ssh-*/*.pid)
        """)
    output = lab.deploy(status=1).stderr
    assert "node0: /usr/bin/mpirun.openmpi is Open MPI's, where MPICH is needed" in output
    assert "node1: /tmp/mpi/pingpong does not exist" in output
    assert "node2: /tmp/mpi/pingpong is not executable" in output
    assert re.search("node3: SSH from node0 fails: .*refused", output)
    assert not lab.get_debug_output()


STAND_IN = """
    - hosts: c.*
      prepare:
        - copy:
            dest: /tmp/upcxx-run
            mode: "755"
            content: |
              #!/bin/sh
              env | grep -E '^GASNET|RUN_CMD'
              echo "count=$2"; shift 2
              env -i PATH="$PATH" "$@"
        - copy:
            dest: /tmp/app
            mode: "755"
            content: |
              #!/bin/sh
              # $GASNetConduitName: UDP $
              env | sed 's/^/rank./'; echo "argument=$1"
    - hosts: c.*.master.*
      launch:
        - command: "{{ _self.launch }}"
          register: job
        - debug: {msg: "{{ job.stdout }}"}
    """


def launch_upcxx(lab, status=0, **keys):
    lab.write(create_service("UPCXX", **{"quantity": 2, "ranks_per_node": 2, "program": "/tmp/app",
                                         "launcher": "/tmp/upcxx-run", **keys}), workflow=STAND_IN)
    output = lab.deploy(status=status).stderr
    return output if status else dict(line.split("=", 1)
                                      for line in lab.get_debug_output()[0].splitlines())


@with_sshd
def test_upcxx_gets_servers_a_memory_budget_and_the_environment(lab):
    seen = launch_upcxx(lab, heap="max", physmem_max="100M", args=["a $b"],
                        env={"LABEL": LABEL, "STEP": 0.1234567890123456})
    assert seen["rank.STEP"] == "0.1234567890123456"
    assert seen["GASNET_SSH_SERVERS"] == "10.42.0.1,10.42.0.1,10.42.0.2,10.42.0.2"
    assert (seen["count"], seen["GASNET_SPAWNFN"], seen["GASNET_MASTERIP"]) == (
        "4", "S", "10.42.0.1")
    assert (seen["rank.LABEL"], seen["argument"]) == (LABEL, "a $b")
    assert (seen["rank.GASNET_PHYSMEM_MAX"], seen["rank.UPCXX_SHARED_HEAP_SIZE"]) == (
        "100M", "45MB")


@with_sshd
@needs_mpi
def test_upcxx_can_start_its_ranks_through_mpirun(lab):
    seen = launch_upcxx(lab, spawner="mpi", quantity=1)
    assert seen["GASNET_SPAWNFN"] == "C"
    assert seen["rank.GASNET_WORKER_RANK"] in ("OMPI_COMM_WORLD_RANK", "PMI_RANK")
    assert re.fullmatch("/usr/bin/mpirun -np 2 .* %C", seen["GASNET_CSPAWN_CMD"])


@with_sshd
@pytest.mark.parametrize("keys, message", [
    ({"physmem_max": "900T"}, "node0: 'physmem_max' is 900T, over 85% of its"),
    ({"physmem_max": "100M", "env": {"UPCXX_SHARED_HEAP_SIZE": 46}},
     "node0: its 2 ranks share the 100 MiB of GASNET_PHYSMEM_MAX, so a rank's heap can be 45M"),
    ({"conduit": "ucx"}, "node0: /tmp/app is built for the udp conduit, but 'conduit' is ucx"),
    ({"spawner": "pmi"}, "node0: 'spawner: pmi' needs a Slurm job"),
])
def test_upcxx_stops_before_launch(lab, keys, message):
    assert message in launch_upcxx(lab, status=1, quantity=1, **keys)
    assert not lab.get_debug_output()


@pytest.mark.parametrize("name, key, value, message", [
    ("MPI", "env", {"A B": 1}, "'A B' cannot be the name of a variable"),
    ("MPI", "args", ["-v"], "'args' needs 'program'"),
    ("MPI", "launcher_args", ["-v", None, "-x"], "must be a list of words"),
    ("Docker", "command", ["echo", ["a"]], "must be a list of words"),
    ("MPI", "ranks_per_node", 0, "at least 1"),
    ("UPCXX", "physmem_max", "90%", "at most 85%"),
    ("UPCXX", "env", {"GASNET_PHYSMEM_MAX": "9/10"}, "at most 85%"),
    ("UPCXX", "heap", "lots", "must be a size"),
    ("UPCXX", "conduit", "smp", "runs on one node"),
    ("Docker", "gpu", True, "'gpu' needs 'image'"),
    ("Docker", "registry_password", "x", "go together"),
])
def test_bad_keys_are_rejected_at_their_line(lab, name, key, value, message):
    lab.write(create_service(name, quantity=2, **{key: value}), workflow="[]")
    output = lab.run("plan", lab.scenario, status=2).stderr
    assert re.search(rf"layers_services.yaml:[89]:.*{re.escape(message)}", output), output


@pytest.mark.parametrize("name, keys, message", [
    ("Horovod", {"docker": True, "image": "-v x"}, "'image' must be a name"),
    ("Docker", {"image": "x", "env": {"A": [1]}}, "the variable A must be text"),
])
def test_a_container_that_cannot_start_is_rejected_when_planning(lab, name, keys, message):
    lab.write(create_service(name, **keys), workflow="[]")
    assert message in lab.run("plan", lab.scenario, status=2).stderr
