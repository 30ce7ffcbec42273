"""Runs the examples of README.md and docs/, as they are written there, and follows their links.

A test takes its examples through @examples. Any other must be in NOT_RUN_HERE, with the reason.
"""
import ast
import json
import re
import shutil
import subprocess

import pytest
import yaml

import schemas
from harness import RELEASE, ROOT, create_layers, requires_programs
from manual import BLOCKS, PAGES, list_anchors, list_links, read_prose
from test_mpi import with_sshd
from tracelab import MPI_ENVIRONMENT

NOT_RUN_HERE = {
    "README#e2c": "installs packages; tests/install/fresh-debian runs it on a new system",
    "README#trace-mpi-programs": "test_trace_services.py deploys that scenario",
    "sweeps#result-tables-and-sweeps": "test_sweep.py runs that sweep",
    "sweeps#driving-e2c-from-an-optimiser": "test_results.py runs this block",
    "plugins#porting-a-python-plugin 2": "test_plugin_calls.py runs this block",
    "plugins#porting-a-python-plugin 3": "test_plugin_calls.py runs this block",
    "plugins#porting-a-python-plugin 4": "test_plugin_calls.py runs this block",
    "commands#watching-a-deployment 2": "waits for the user; test_exec.py plays one on a terminal",
    "remus#remus": "boots guests; test_rdma_vm.py deploys that scenario",
    "vm#the-kernel": "needs a kernel's source tree",
}
RUN_HERE = set()
OFFLINE = ["unshare", "--net", "--map-root-user"]
needs_mpi = requires_programs("mpicc", "mpirun")


def uses_examples(*names):
    """Gives the test those blocks' texts, as `texts`."""
    RUN_HERE.update(names)
    return pytest.mark.parametrize("texts", [names], ids=[names[0]], indirect=True)


def each_example(table):
    """Runs the test for each block of the table, with its one text and its `case`."""
    RUN_HERE.update(table)
    return pytest.mark.parametrize("texts, case", [([name], table[name]) for name in table],
                                   ids=list(table), indirect=["texts"])


@pytest.fixture
def texts(request):
    return [BLOCKS[name].text for name in request.param]


@pytest.fixture
def lab(lab):
    """Its directory is like a built checkout."""
    lab.program = RELEASE
    (lab.directory / "build").mkdir()
    (lab.directory / "build/e2c").symlink_to(RELEASE)
    return lab


def run_shell(lab, script, status=0):
    completed = subprocess.run([*lab.prefix, "bash", "-exo", "pipefail", "-c", script],
                               cwd=lab.directory,
                               env={**lab.env, "PATH": f"{lab.directory}/build:{lab.env['PATH']}"},
                               stdin=subprocess.DEVNULL, capture_output=True, text=True,
                               timeout=300)
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed


def copy_example(lab, name):
    for kind in ("scenarios", "artifacts"):
        shutil.copytree(ROOT / kind / name, lab.directory / kind / name,
                        ignore=shutil.ignore_patterns("20*", "sweep-*", ".e2c", "build"))


# The manual as a whole

def test_every_example_is_run_or_listed():
    displayed = {name for name, block in BLOCKS.items() if block.language == "text"}
    assert set(BLOCKS) - displayed == (RUN_HERE - displayed) | set(NOT_RUN_HERE)
    assert not RUN_HERE & set(NOT_RUN_HERE)
    for reason in NOT_RUN_HERE.values():
        assert all((ROOT / "tests/e2e" / name).exists() for name in re.findall(r"\w+\.py", reason))
    indented = [page.name for page in PAGES if re.search(r"\n\n {4}", read_prose(page))]
    assert indented == [], "fence these pages' examples, so that they are found"


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in list_links(page):
            path, _, section = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (section and section not in list_anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().split("## Manual")[1]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_the_files_that_the_manual_names_exist():
    named = {path for page in PAGES for path in re.findall(
        r"`((?:tests|scenarios|include|packaging|\.ci)/[a-z0-9_./-]+)`", read_prose(page))}
    assert len(named) > 10 and [path for path in named if not (ROOT / path).exists()] == []


def test_the_table_of_formats_names_the_samples():
    table = (ROOT / "docs/results.md").read_text().split("## Stored formats")[1].split("\n## ")[0]
    named = re.findall(r"`([^`]+)` \|$", table, re.M)
    samples = ROOT / "tests/samples"
    assert [name for name in named if not any(samples.glob(name))] == []
    assert {name.split("/")[0] for name in named} == {
        path.name for path in samples.iterdir() if path.name != "README.md"}


# Shell

@uses_examples("README#e2c 2")
def test_the_first_screen_leads_to_a_result_and_its_report(lab, texts):
    completed = run_shell(lab, texts[0])
    result = lab.directory / completed.stdout.splitlines()[-1]
    assert "warning" not in completed.stderr.split("+ e2c deploy")[0]
    rows = [line.split(",") for line in (result / "results.csv").read_text().splitlines()[1:]]
    assert [(row[-2], int(row[-1]) >= 20) for row in rows] == [("round_trip_ms", True)] * 2
    assert "round_trip_ms" in (result / "report.html").read_text()


@uses_examples("README#sweep-parameters", "README#archive-and-reproduce")
def test_the_readme_sweeps_archives_and_reproduces(lab, texts):
    """On one point. test_reproduce.py runs the whole sweep and checks its results."""
    copy_example(lab, "delay-sweep")
    design = lab.directory / "scenarios/delay-sweep/e2c-sweep.yaml"
    short = {**yaml.safe_load(design.read_text()), "grid": {"delay": ["5ms"]}, "repeats": 1}
    design.write_text(yaml.safe_dump(short))
    lab.env["E2C_VALIDATE"] = "none"
    out = run_shell(lab, "".join(texts)).stdout
    assert "inputs: the same" in out and "verdict: " in out
    assert any(lab.directory.glob("again/scenario/sweep-*/report.html"))


DEPLOY = "e2c deploy scenario artifacts"
ARCHIVE = f"{DEPLOY}; e2c archive scenario -o paper.tar.zst"
CL_FILES = """rm -r scenario; touch Makefile
echo 'domain=example.org; user=me; machines=(a b)' >cl.config
echo 'exefile=build/hello; experiment_args="--first-mn-id 0 --last-mn-id 0 --first-cn-id 1
    --last-cn-id 1 --mn-port 33330 --cn-threads 1"' >cl.experiment"""

# What comes before the example, after `e2c init`, and a command that succeeds only if it worked.
SHELL = {
    "README#monitor-any-command": ("", "grep -q '<svg' profile/report.html"),
    "monitoring#one-command": ("ln -s /bin/true solver", "test -s profile/report.html"),
    "archives#provenance-secrets-and-archives": (DEPLOY, "test -s paper.tar.zst"),
    "commands#rehearsing-with-stubs": ("", "grep -q '\"stubbed\": true' scenario/2*/run.json"),
    "commands#step-by-step": ("", "grep -q '\"finalized\": true' scenario/2*/run.json"),
    "commands#watching-a-deployment": ("e2c layers-services scenario artifacts", "tar tf tmp.tar"),
    "migration#coming-from-e2clab": ("", "test -s scenario/2*/node1.txt"),
    "remus#from-clsh": (CL_FILES, "grep -q Remus scenario/layers_services.yaml"),
    "report#the-report": (DEPLOY, "cmp report.html scenario/2*/report.html"),
    "reproducing#reproducing-and-comparing": (
        f"{ARCHIVE}; export E2C_TOLERANCE=100000",  # a loaded machine must not fail the `diff`
        "test -s again/scenario/2*/results.csv"),
    "reservations#an-overnight-run": ("", "test -s scenario/2*/node1.txt"),
    "results#eventsjsonl": (DEPLOY, "grep -q task_result events.jsonl"),
}


@each_example(SHELL)
def test_a_shell_example_works_on_what_init_writes(lab, texts, case):
    before, proof = case
    if "\njq " in texts[0] and not shutil.which("jq"):
        pytest.skip("not installed: jq")
    lab.env["E2C_VALIDATE"] = "none"
    run_shell(lab, "\n".join(["e2c init", before, texts[0], proof]))


@uses_examples("reproducing#on-a-testbed")
def test_a_reproduction_elsewhere_gets_as_far_as_the_testbed(lab, texts):
    lab.launch([{"ping": None}])
    lab.run("archive", lab.scenario, "-o", "paper.tar.zst")
    lab.prefix = OFFLINE
    for line, lack in zip(texts[0].splitlines(), ["n1", "PORTAL_TOKEN"], strict=True):
        shutil.rmtree(lab.directory / "again", ignore_errors=True)
        output = run_shell(lab, line, status=3).stderr
        assert lack in output[output.index("error:"):]


@needs_mpi
@uses_examples("traces#mpi-traces", "traces#reading text")
def test_a_trace_is_recorded_shown_and_replayed(lab, texts):
    copy_example(lab, "trace")
    lab.env.update(MPI_ENVIRONMENT)
    assert "calls of solver on 4 ranks" in run_shell(lab, texts[0]).stdout
    displayed = re.sub(r" *#.*", "", lab.run("trace", "show", "run.e2ct").stdout)
    assert " ".join(texts[1].split()) in " ".join(displayed.split())


# YAML

def rehearse_scenario(lab, *flags):
    """The files must plan for their own testbed with no warning, and then run on local nodes."""
    lab.prefix = OFFLINE
    output = lab.run("plan", lab.scenario, lab.artifacts).stderr
    assert "warning" not in re.sub(r".*limit cannot be enforced.*", "", output)
    lab.prefix = []
    return lab.deploy("--on", "local", "--validate", "none", *flags)


def create_services(layer, text):
    return {"layers": [{"name": layer, "services": yaml.safe_load(text)}]}


def read_result_names(lab):
    return {line.split(",")[-2] for line in (lab.result / "results.csv").read_text().split("\n")
            if "," in line} - {"name"}


G5K = {"g5k": {"cluster": "gros"}}

# The testbed, where the example names none.
LAYERS_SERVICES = {
    "scenario#layers_servicesyaml": None,
    "local#local-nodes": None,
    "local#capping-processors-and-memory": None,
    "vm#virtual-machines": None,
    "hosts#machines-reached-by-ssh": None,
    "slurm#slurm": None,
    "cloudlab#cloudlab": None,
    "grid5000#grid5000": None,
    "grid5000#metrics": G5K,
    "monitoring#in-a-scenario": None,
    "diff#tolerances": None,
}


@each_example(LAYERS_SERVICES)
def test_a_part_of_layers_services_plans_and_deploys(lab, texts, case):
    lab.write({**create_layers(case, cloud=1), **yaml.safe_load(texts[0])},
              workflow=[{"hosts": "all", "launch": [{"ping": None}]}])
    rehearse_scenario(lab)
    assert {event["status"] for event in lab.read_events("task_result")} == {"ok"}


@uses_examples("grid5000#firewall")
def test_the_firewall_rule_is_checked(lab, texts):
    lab.write(create_layers({"g5k": {**G5K["g5k"], **yaml.safe_load(texts[0])}}, web=1))
    rehearse_scenario(lab)
    lab.prefix = OFFLINE
    output = lab.run("plan", lab.scenario, "--set", "layers.web.name=other", status=None).stderr
    assert "'web'" in output


@uses_examples("scenario#workflow_envyaml")
def test_the_configurations_run(lab, texts):
    lab.write(workflow_env=texts[0])
    lab.launch([{"debug": {"var": "env_size"}}], flags=["--app_conf", "small,large"])
    assert re.findall(r"\d+", str(lab.get_debug_output())) == ["10", "1000"]


@uses_examples("network#the-emulated-network")
def test_the_network_is_applied(lab, texts):
    lab.write(create_layers(cloud=1, edge=2), network=texts[0],
              workflow=[{"hosts": "edge", "launch": [{"command": "true"}]}])
    rehearse_scenario(lab, "--allow", "event_missed")  # launch ends long before the events
    assert sorted(link["delay_us"] for link in lab.plan()["links"]) == [1000] * 2 + [20000] * 4


@requires_programs("iperf3")
@uses_examples("workflow#workflowyaml")
def test_the_first_workflow_fetches_a_rate(lab, texts):
    lab.write(create_layers(cloud=1, edge=1), workflow=texts[0],
              network={"networks": [{"default_rate": "10mbit"}]})
    rehearse_scenario(lab)
    measured = json.loads((lab.result / "node1/tmp/rate.json").read_text())
    assert measured["end"]["sum_received"]["bytes"] > 0


@uses_examples("workflow#tasks")
def test_the_four_spellings_are_one_task(lab, texts):
    makefile = {"copy": {"content": "all:\n\t@pwd\n", "dest": "/src/Makefile"}}
    lab.launch([{"shell": "mkdir -p /src"}, makefile, *yaml.safe_load(texts[0])])
    assert [event["stdout"].strip() for event in lab.read_events("task_result")[2:]] == ["/src"] * 4


@requires_programs("ping")
@uses_examples("sweeps#results")
def test_tasks_give_results(lab, texts):
    lab.write(create_layers(cloud=1, edge=1), workflow=[{
        "hosts": "edge", "depends_on": {"service_selector": "cloud.*", "prefix": "server"},
        "launch": yaml.safe_load(texts[0])}])
    rehearse_scenario(lab)
    assert read_result_names(lab) == {"latency_ms", "codec", "rtt_ms"}


@uses_examples("sweeps#e2c-sweepyaml")
def test_the_sweep_is_planned(lab, texts):
    lab.write(create_layers(cloud=1, edge=1), {"networks": [{"src": "edge", "dst": "cloud"}]},
              [{"hosts": "edge", "launch": [{"shell": "echo {{ window }}"}]}],
              **{"e2c-sweep": texts[0]})
    assert "points: 15, runs: 45" in lab.run("sweep", lab.scenario, lab.artifacts, "--plan").stdout
    assert schemas.find_errors(lab.scenario) == []


@uses_examples("vm#rdma")
def test_the_rdma_workflow_is_planned(lab, texts):
    lab.write(create_layers({"vm": {"rdma": True}}, server=1, client=1), workflow=texts[0])
    planned = lab.run("plan", lab.scenario, "--tasks")
    assert "ibv_rc_pingpong -g 1 node0" in planned.stdout and planned.stderr == ""


@with_sshd
@needs_mpi
@uses_examples("services#mpi", "services#mpi 2", "traces#in-a-scenario", "traces#in-a-scenario 2")
def test_an_mpi_program_is_run_recorded_and_replayed(lab, texts):
    """With one rank a node and few iterations, to spare a small machine."""
    plain, workflow, recording, replaying = texts
    solver = lab.artifacts / "solver"
    run_shell(lab, f"mpicc -O2 -o {solver} {ROOT}/artifacts/trace/solver.c")
    upload = {"copy": {"src": str(solver), "dest": "/opt/app/", "mode": "0755"}}
    lab.write(workflow=[{"hosts": "all", "prepare": [upload]}, *yaml.safe_load(workflow)])

    def deploy(service, *flags):
        lab.write(create_services("cluster", re.sub(r"(ranks_per_node): \d+", r"\1: 1", service)))
        rehearse_scenario(lab, *flags)
        return read_result_names(lab)

    assert deploy(plain) == {"solver_s"}
    assert deploy(recording, "--set", "layers.cluster.MPI.args=[2]") == {"solver_s"}
    shutil.copy(lab.result / "services/cluster.mpi.1/trace-1.e2ct", lab.artifacts)
    assert "replay_s" in deploy(replaying)


@uses_examples("services#docker")
def test_the_container_is_started_by_a_stub(lab, texts):
    lab.write(create_services("cloud", texts[0]))
    rehearse_scenario(lab, "--stub", "docker")
    assert "/tmp/out:/out" in (lab.result / "stub-calls.log").read_text()


@uses_examples("services#compss")
def test_compss_is_started_by_a_stub(lab, texts):
    lab.write(create_services("cloud", "[{name: COMPSs, quantity: 2}]"), workflow=texts[0])
    rehearse_scenario(lab, "--stub", "runcompss")
    assert "project.xml" in (lab.result / "stub-calls.log").read_text()


@uses_examples("remus#remus 2")
def test_remus_gets_its_arguments(lab, texts):
    lab.write(create_services("cloud", texts[0]),
              workflow=[{"hosts": "all", "launch": [{"debug": {"var": "_self.remus_args"}}]}])
    rehearse_scenario(lab, "--set", "layers.cloud.Remus.require_rdma=false")
    assert "--cn-threads 8" in str(lab.get_debug_output("node3"))


@uses_examples("install#editors")
def test_the_editors_line_names_a_schema(texts):
    assert (schemas.DIRECTORY / texts[0].split("/share/e2c/schemas/")[1].strip()).is_file()


# Lua and Python

def use_plugin(lab, source, **files):
    (lab.scenario / "Broker.lua").write_text(source)
    lab.write(create_services("cloud", "[{name: Broker, quantity: 3}]"), **files)


@uses_examples("plugins#writing-a-plugin")
def test_the_plugin_gives_ids_and_deploys(lab, texts):
    use_plugin(lab, texts[0], workflow=[{"hosts": "cloud.broker.1.broker.*", "launch": [
        {"command": "ls /tmp/queue"},
        {"debug": {"msg": "{{ _self.url }} {{ _self.consumers }}"}}]}])
    rehearse_scenario(lab)
    assert lab.get_debug_output() == ["10.42.0.1:5555 2"]


@uses_examples("plugins#calls")
def test_a_function_gives_each_host_its_command(lab, texts):
    use_plugin(lab, f"return {{ deploy = function(service)\n{texts[0]}end }}")
    rehearse_scenario(lab, "--stub", "join")
    assert "join --rank 2 10.42.0.3" in (lab.result / "stub-calls.log").read_text()


@uses_examples("rdma#in-a-plugin")
def test_the_rdma_plugin_asks_for_a_device(lab, texts):
    use_plugin(lab, f"return {{\n{texts[0]}}}", network={"networks": [{"default_delay": "1ms"}]})
    assert "RDMA" in lab.run("plan", lab.scenario).stderr


@uses_examples("plugins#porting-a-python-plugin")
def test_the_plugin_to_port_is_python(texts):
    """Only E2Clab can run it."""
    assert [type(node) for node in ast.parse(texts[0]).body] == [ast.ClassDef]


# Files that e2c writes

def list_key_paths(content, depth=3):
    """Returns the key paths of `content`, including those inside lists."""
    if isinstance(content, list):
        return {path for item in content for path in list_key_paths(item, depth)}
    if not isinstance(content, dict) or depth == 0:
        return set()
    return {(key, *path) for key in content
            for path in {(), *list_key_paths(content[key], depth - 1)}}


@uses_examples("results#status---json", "network#validation",
               "monitoring#monitoring-datamonitoringjson", "monitoring#summaryjson")
def test_the_files_that_are_shown_have_the_real_keys(lab, texts):
    status, validation, monitoring, summary = map(yaml.safe_load, texts)
    link = {"src": "cloud", "dst": "edge", "delay": "2ms", "rate": "10mbit", "loss": 10}
    lab.write(create_layers(cloud=1, edge=1), {"networks": [link]})
    lab.deploy("--keep")
    lab.run("monitor", "-o", "profile", "--hosts", "localhost", "true")

    def read(path):
        return yaml.safe_load(path.read_text())

    real_status = json.loads(lab.run("status", "--json").stdout)
    assert list_key_paths(status, 2) <= list_key_paths(real_status)
    assert list_key_paths(validation,
                          2) <= list_key_paths(read(lab.result / "network-validate.yaml"))
    profile = read(lab.directory / "profile/monitoring-data/monitoring.json")
    assert list_key_paths(monitoring, 1) <= list_key_paths(profile)
    only_in_a_job = {"scheduler", "job"}
    only_once_sampled = {"peak_virtual_bytes", "peak_shared_bytes"}
    assert set(summary) - only_in_a_job - only_once_sampled <= set(
        read(lab.directory / "profile/summary.json"))
