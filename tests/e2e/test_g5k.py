"""The g5k provider against a stand-in Grid'5000, inside network namespaces of its own."""
import base64
import csv
import json
import signal
import time
from contextlib import ExitStack

import pytest

from flows import get_output, get_status
from harness import (RELEASE, SHARED, create_layers, requires_programs, requires_root,
                     requires_shared, wait_until)
from sshlab import PROGRAMS, make_key
from standins.g5k import NO_RESOURCES, PASSWORD, USER, Grid5000, create_oar_error, format_paris_time

pytestmark = [requires_root, requires_programs(*PROGRAMS, "openssl")]

TWO_SITES = {"nancy": {"gros": 1}, "lyon": {"nova": 1}}
REPORT = """
- hosts: all
  launch:
  - shell: echo $(id -un) $(hostname)
    register: said
  - debug: {msg: "{{ said.stdout }}"}
"""


@pytest.fixture
def start_grid(lab):
    with ExitStack() as stack:
        yield lambda sites, **options: stack.enter_context(Grid5000(lab, sites, **options))


@pytest.fixture
def grid(lab, start_grid):
    """One node, and a scenario for it."""
    lab.write(create_scenario(), workflow=REPORT)
    return start_grid({"nancy": {"gros": 1}})


def create_scenario(*services, **settings):
    """Each service is a cluster's name, or its own keys."""
    services = [{"cluster": each} if isinstance(each, str) else each
                for each in services or ["gros"]]
    return {"environment": {"g5k": {"env_name": "debian11-min", **settings}},
            "layers": [{"name": "cloud",
                        "services": [{"name": "Default", **each} for each in services]}]}


def create_standard_scenario(*services, **settings):
    """For a job without `deploy`."""
    created = create_scenario(*services, job_type=[], **settings)
    del created["environment"]["g5k"]["env_name"]
    return created


def destroy_and_check(lab, grid):
    lab.run("destroy", lab.scenario)
    assert grid.api.live_jobs() == []


def assert_no_secret(lab, *outputs):
    secrets = [PASSWORD.encode(), base64.b64encode(f"{USER}:{PASSWORD}".encode()).rstrip(b"=")]
    files = [path for path in [*lab.scenario.rglob("*"), *lab.home.rglob("*")]
             if path.is_file() and path.name != ".python-grid5000.yaml"]
    for content in [*(path.read_bytes() for path in files), *(text.encode() for text in outputs)]:
        assert not any(secret in content for secret in secrets)


# Whole deployments

def test_a_job_is_reserved_reused_reinstalled_and_freed(lab, grid):
    lab.write(create_scenario(job_name="my run", walltime="2:30", project="lab"))
    known = (lab.home / ".ssh/known_hosts").read_text()
    completed = lab.deploy()
    (job,) = grid.api.jobs
    assert job["resources"] == "{cluster='gros'}/nodes=1,walltime=02:30:00"
    assert (job["types"], job["queue"], job["project"]) == (["deploy"], "default", "lab")
    assert job["name"].startswith("my_run-")
    assert lab.get_debug_output("gros-1.nancy.grid5000.fr") == ["root n1"]
    assert "job 1000 at nancy" in get_output(completed) and "e2c destroy" in get_output(completed)
    assert (lab.home / ".ssh/known_hosts").read_text() == known

    left = grid.nodes[0].host.path("/root/left")
    left.touch()
    assert "reusing" in get_output(lab.deploy())
    assert left.exists() and len(grid.api.deployments) == 1
    lab.deploy("--fresh")
    assert not left.exists() and len(grid.api.deployments) == 2 and len(grid.api.jobs) == 1
    assert (lab.home / ".ssh/known_hosts").read_text() == known
    assert_no_secret(lab, get_output(completed))
    destroy_and_check(lab, grid)
    destroy_and_check(lab, grid)


def assert_compss_ran(lab, grid, job_type):
    master, *workers = [node.name for node in grid.nodes]
    assert grid.api.jobs[0]["types"] == job_type
    assert f"--workers {','.join(workers)}" in grid.nodes[0].host.path("/run/calls").read_text()
    assert [event["verdict"] for event in lab.read_events("link_checked")]
    assert grid.gateway_logins() == 1
    destroy_and_check(lab, grid)


@pytest.mark.parametrize("job_type", [["deploy"], []], ids=["deploy", "standard"])
@pytest.mark.parametrize("source", ["own", pytest.param("manual", marks=requires_shared)])
def test_a_compss_scenario_deploys(lab, start_grid, source, job_type):
    grid = start_grid({"lyon": {"nova": 4}})
    for node in grid.nodes:
        for program in ("javac", "jar", "python"):
            node.add_program(program, 'echo "$*" >>/run/calls')
    if source == "own":
        make = create_scenario if job_type else create_standard_scenario
        lab.write(make({"name": "COMPSs", "quantity": 4}, cluster="nova"),
                  "networks: [{src: cloud.compss.1.master.1, dst: '*.worker.*', delay: 2ms}]",
                  [{"hosts": "cloud.compss.*.master.*",
                    "launch": [{"shell": "python run.py --workers {{ _self.workers }}"}]}])
    else:
        for file in (SHARED / "scenarios/compss-g5k").glob("*.yaml"):
            text = file.read_text().replace('["deploy"]', json.dumps(job_type))
            (lab.scenario / file.name).write_text(text)
        for kind in ("project", "resources"):
            (lab.artifacts / f"generate_{kind}_xml_file.py").touch()
        scripts = "/usr/local/lib/python3.5/dist-packages/pycompss/COMPSs/Runtime/scripts/user"
        for node in grid.nodes:
            node.image = "mkdir -p /root/tutorial_apps/java/hello/src/main/java/hello"
            node.host.run(f"{node.image}; mount -t tmpfs tmpfs /usr/local/lib; mkdir -p {scripts}; "
                          f"ln -s /run/bin/jar {scripts}/runcompss")
    lab.deploy()
    assert_compss_ran(lab, grid, job_type)


def test_fifty_nodes_connect_through_one_gateway_login(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 50}})
    lab.write(create_scenario({"cluster": "gros", "quantity": 50}), workflow=REPORT)
    lab.program = RELEASE  # the sanitizers make fifty handshakes slow
    lab.deploy(timeout=300)
    displayed = {event["node"]: event["show"] for event in lab.read_events("task_result")
                 if "show" in event}
    assert displayed == {node.name: f"root {node.host.name}" for node in grid.nodes}
    assert grid.gateway_logins() == 1


def test_a_frontend_needs_no_credentials_and_no_gateway(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 1}}, frontend=True)
    lab.write(create_layers({"g5k": {"cluster": "gros"}}, cloud=1), workflow=REPORT)
    assert "debian11-nfs" in get_output(lab.deploy())
    assert grid.nodes[0].environment == "debian11-nfs" and grid.gateway_logins() == 0
    assert not any(request.headers["Authorization"] for request in grid.api.requests)


def read_addresses(lab):
    return (lab.result / "layers_services-validate.yaml").read_text()


def test_clusters_servers_and_sites_start_together(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 2, "grele": 1}, "lyon": {"nova": 1}}, two_devices=True)
    grid.api.clusters["grele"]["queues"] = ["abaca", "admin", "production"]
    grid.api.clusters["nova"]["exotic"] = True
    nova = grid.api.node("nova-1")
    nova.description["network_adapters"][2].update(name="eth1", ip="192.0.2.1")
    now = int(time.time())
    nova.bookings = [{"queue": "default", "started_at": now, "walltime": 1000},
                     {"queue": "besteffort", "started_at": now, "walltime": 99999}]
    lab.write(create_standard_scenario("gros", {"servers": ["gros-1"]}, "grele", "nova"),
              workflow=REPORT)
    assert "alice" in lab.run("check-testbeds", status=None).stdout
    planned = json.dumps(lab.plan())
    assert grid.api.jobs == []
    completed = lab.deploy()
    assert [(job["site"], job["queue"], job["types"]) for job in grid.api.jobs] == [
        ("nancy", "default", []), ("nancy", "production", []), ("lyon", "default", ["exotic"])]
    assert all(job["resources"] in planned for job in grid.api.jobs) and "SITE" not in planned
    (start,) = {job["scheduled_at"] for job in grid.api.jobs}
    assert now + 1000 <= start < now + 1400
    assert lab.get_debug_output("gros-1") == ["root n1"]
    assert lab.get_debug_output("gros-2.nancy.grid5000.fr") == ["root n2"]
    assert "fix the login" not in get_output(completed)
    assert nova.host.second_address in read_addresses(lab)
    destroy_and_check(lab, grid)


def test_metrics_and_firewall(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 2}})
    grid.nodes[1].add_program("dhclient", 'echo "$*" >/run/calls')
    lab.write({**create_scenario("gros", {"cluster": "gros", "roles": ["k_monitor", "web"]},
                                 monitor="prom_.*",
                                 firewall_rules=[{"services": ["web"], "ports": [80]}]),
               "kwollect": {"metrics": ["power", "fans"]}}, workflow=REPORT)
    start_time = time.time()
    assert "ignored" not in get_output(lab.deploy())
    assert grid.api.jobs[0]["types"] == ["deploy", "monitor=prom_.*"]
    assert grid.api.openings == [
        {"addr": ["gros-2-ipv6.nancy.grid5000.fr"], "port": [80], "proto": "tcp+udp"}]
    assert grid.nodes[1].host.path("/run/calls").read_text() == "-6 eth0\n"
    (requested,) = grid.api.find_requests("GET", "/metrics")
    assert start_time - 1 <= int(requested.query["start_time"]) < int(requested.query["end_time"])
    rows = read_metrics(lab, "nancy")
    assert {(row["device_id"], row["metric_id"], row["value"]) for row in rows} == {
        ("gros-2", "power", "98.5"), ("gros-2", "fans", "98.5")}
    assert json.loads(rows[0]["labels"]) == {"port": "a,b"}


def read_metrics(lab, site):
    with open(lab.result / f"monitoring-data/kwollect-data/{site}.csv") as file:
        return list(csv.DictReader(file))


def read_fixture(name):
    return json.loads((SHARED / f"fixtures/grid5000/{name}.json").read_text())


@requires_shared
def test_real_replies_are_understood(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 1, "grele": 1}, "grenoble": {"dahu": 1, "troll": 1},
                       "lyon": {"hercule": 1}, "sophia": {"uvb": 1}})
    for name in ("gros", "grele-production", "dahu", "troll-exotic"):
        grid.api.clusters[name.split("-")[0]] = read_fixture(f"cluster-{name}")
    devices = {"gros-1": "eno1", "dahu-1-omnipath": "enp24s0f0", "uvb-9-infiniband": "eno1",
               "hercule-1-not-eth0": "enp130s0f1"}
    for name, device in devices.items():
        node = grid.api.node(name.split("-")[0] + "-1")
        node.description = {**read_fixture(f"node-{name}"), "uid": node.uid}
        node.host.run(f"ip link add {device} up type veth; ip address add 192.0.2.1 dev {device}")
    grid.api.samples = read_fixture("metrics")
    grid.api.inject("GET", r"/deployments/.*", status=200,
                    body=read_fixture("deployment-processing"))
    lab.write({**create_scenario(*grid.api.clusters), "kwollect": {"metrics": ["all"]}},
              workflow=REPORT)
    lab.deploy()
    assert read_addresses(lab).count("192.0.2.1") >= 4
    assert {(job["queue"], *job["types"]) for job in grid.api.jobs} == {
        ("default", "deploy"), ("production", "deploy"), ("default", "deploy", "exotic")}
    assert [row["value"] for row in read_metrics(lab, "lyon")] == ["98", "152601965318"]


@requires_shared
def test_real_jobs_are_understood(lab, grid):
    running, ended = read_fixture("job-running"), read_fixture("job-list-item-with-events")
    for job, error_message in ((running, "job 604692 at nancy started with too few nodes"),
                               ({**ended, "state": "error"}, "requested to frag the job 374191")):
        grid.api.inject("POST", "/jobs", status=201, body=job)
        grid.api.inject("GET", f"/jobs/{job['uid']}", status=200, body=job)
        assert error_message in lab.deploy(status=3).stderr


@requires_shared
def test_real_sites_and_scheduler_answers_are_understood(lab, grid):
    grid.api.inject("GET", "/sites", status=200, body={"items": [read_fixture("site-nancy")]})
    lab.deploy()

    # Of OAR's own replies, the API passes on only the texts.
    accepted = read_fixture("oar-inner-walltime-accepted")["cmd_output"]
    grid.api.inject("POST", "/walltime", status=202, body=accepted)
    grid.api.inject("GET", "/walltime", status=200, body=read_fixture("walltime-status"))
    assert "did not grant" in lab.run("extend", lab.scenario, "1:00", status=3).stderr
    rejection = read_fixture("oar-inner-error-not-running")
    grid.api.inject("POST", "/walltime", status=rejection["code"],
                    body=create_oar_error(rejection["code"], rejection["message"]))
    assert "Job 4567 is not running" in lab.run("extend", lab.scenario, "1:00", status=3).stderr
    grid.api.inject("DELETE", r"/jobs/\d+", status=202, acts=True,
                    body=read_fixture("oar-inner-delete-accepted")["oardel_output"])
    destroy_and_check(lab, grid)


# With other testbeds, and over time

@pytest.fixture
def mixed(lab, start_grid):
    """A scenario on g5k and hosts. The node at lyon, never booked, is the user's own machine."""
    grid = start_grid(TWO_SITES)
    local = grid.api.node("nova-1")
    local.authorize("root", grid.ssh.public_key)
    with open(lab.home / ".ssh/known_hosts", "a") as known:
        known.write(f"{local.host.address} {grid.ssh.host_key}")
    testbeds = {"g5k": {"cluster": "gros", "env_name": "debian11-min"},
                "hosts": {"machines": [f"root@{local.host.address}"],
                          "gateway": f"{USER}@{grid.gateway.address}"}}

    def write(*order):
        created = create_layers({name: testbeds[name] for name in order}, **dict.fromkeys(order, 1))
        for layer in created["layers"]:
            layer["services"][0]["environment"] = layer["name"]
        lab.write(created, workflow=REPORT)
    return grid, local, write


def has_agent(node):
    return any("/agent-" in line for line in node.host.processes().values())


def test_a_scenario_spans_two_testbeds(lab, mixed):
    grid, local, write = mixed
    write("g5k", "hosts")
    lab.write(network={"networks": [{"src": "hosts", "dst": "g5k", "delay": "5ms"}]})
    lab.deploy()
    assert lab.get_debug_output("gros-1.nancy.grid5000.fr") == ["root n1"]
    assert lab.get_debug_output(local.host.address) == ["root n2"]
    assert lab.read_events("link_checked") and has_agent(local)
    listed, = json.loads(lab.run("status", "--json").stdout)["deployments"]
    assert len(listed["leases"]) == 2
    destroy_and_check(lab, grid)
    wait_until(lambda: not has_agent(local), "the agent to end")


def test_when_a_testbed_fails_the_other_is_released(lab, mixed):
    grid, local, write = mixed
    write("hosts", "g5k")
    grid.api.inject("POST", "/jobs", status=500, body=create_oar_error(500, NO_RESOURCES))
    assert json.loads(lab.deploy("--json", status=3).stdout)["error_kinds"] == ["no_resources"]
    assert "Accepted publickey" in local.host.log()
    wait_until(lambda: not has_agent(local), "the agent to end")

    write("g5k", "hosts")
    local.authorize("root", "")
    assert local.host.address in lab.deploy(status=3).stderr
    assert len(grid.api.jobs) == 1 and grid.api.live_jobs() == []
    assert "holds no nodes" in lab.run("status").stdout


def test_results_are_saved_before_the_job_expires(lab, grid):
    lab.write(workflow=[{"hosts": "all", "launch": [{"shell": "echo half > ~/data; sleep 600"}],
                         "finalize": [{"fetch": {"src": "~/data", "dest": "{{ working_dir }}/data",
                                                 "flat": True}}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    (job,) = grid.api.jobs
    job["started_at"] = int(time.time()) - 3600 + 360 + 5  # the default margin is 5 s away
    assert "results are partial" in lab.deploy("--destroy", status=1).stderr
    assert [path.read_text() for path in lab.directory.rglob("data")] == ["half\n"]
    assert json.loads((lab.result / "run.json").read_text())["stopped_by"] == "walltime"
    assert job["is_deleted"] and grid.api.jobs == [job]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_run_that_was_stopped_in_the_queue_is_resumed(lab, mixed, number):
    grid, local, write = mixed
    write("hosts", "g5k")
    grid.api.holds_jobs = True
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: grid.api.find_requests("GET", r"/jobs/\d+"), "the job to be followed")
    process.send_signal(number)
    process.communicate()
    grid.api.holds_jobs = False
    lab.run("resume", lab.scenario)
    assert lab.get_debug_output("gros-1.nancy.grid5000.fr") == ["root n1"]
    assert lab.get_debug_output(local.host.address) == ["root n2"]
    assert len(lab.results) == 1 and len(grid.api.jobs) == 1


def test_a_duration_past_the_walltime_is_reported_before_reserving(lab, grid):
    lab.write(create_scenario(walltime="2:00"))
    assert "--duration needs 2 h" in lab.deploy("--duration=3600", "--repeat=1", status=2).stderr
    assert grid.api.requests == []
    lab.write(create_scenario())
    grid.api.inject("POST", "/jobs", status=500, body=create_oar_error(500, NO_RESOURCES))
    assert "default walltime of 1 h" in lab.deploy("--duration=3500", status=3).stderr


# Faults

@pytest.mark.parametrize("fault", [
    {"acts": True, "drop": True}, {"acts": True, "status": 504}, {"acts": True, "status": 201},
    {"status": 503}], ids=["lost", "504", "garbled", "503"])
def test_a_failed_submission_makes_one_job(lab, grid, fault):
    grid.api.inject("POST", "/jobs", **fault)
    lab.deploy()
    assert len(grid.api.jobs) == 1
    destroy_and_check(lab, grid)


def test_transient_faults_elsewhere_are_retried(lab, grid):
    api = grid.api
    api.inject("GET", "/sites", status=307, headers={"Location": "/stable/sites"})
    api.inject("GET", "/clusters", status=502)
    api.inject("GET", r"/jobs/\d+", drop=True)
    api.inject("POST", "/deployments", acts=True, drop=True)
    api.inject("GET", "/deployments/.*", status=500, times=2)
    api.inject("DELETE", r"/jobs/\d+", acts=True, status=503)
    lab.deploy()
    assert len(api.deployments) == 1
    destroy_and_check(lab, grid)
    assert all(fault.times == 0 for fault in api.faults)


POINTS = {"submitting": ("POST", "/jobs"), "waiting": ("GET", r"/jobs/\d+"),
          "deploying": ("POST", "/deployments"), "connecting": ("GET", "/nodes")}


@pytest.mark.parametrize("point, number, then", [
    ("submitting", signal.SIGKILL, "deploy"), ("submitting", signal.SIGKILL, "destroy"),
    ("submitting", signal.SIGINT, "destroy"), ("waiting", signal.SIGINT, "deploy"),
    ("deploying", signal.SIGKILL, "deploy"), ("connecting", signal.SIGKILL, "deploy")])
def test_a_stopped_command_loses_no_job(lab, grid, point, number, then):
    fault = grid.api.inject(*POINTS[point], acts=True, hold=True)
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(fault.reached.is_set, point)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert len(grid.api.live_jobs()) == 1
    if then == "deploy":
        lab.deploy()
        assert len(grid.api.deployments) == 1
    destroy_and_check(lab, grid)
    assert len(grid.api.jobs) == 1


def test_a_request_that_outlives_its_command_is_waited_for(lab, grid):
    fault = grid.api.inject("POST", "/jobs", hold=True)
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(fault.reached.is_set, "the submission")
    process.kill()
    process.wait()
    process = lab.start("destroy", lab.scenario)
    wait_until(lambda: len(grid.api.find_requests("GET", "/jobs")) > 2, "e2c to look for the job")
    fault.released.set()
    assert process.wait() == 0
    assert len(grid.api.jobs) == 1 and grid.api.live_jobs() == []


def test_when_a_site_rejects_the_others_are_released(lab, start_grid):
    grid = start_grid(TWO_SITES)
    grid.api.inject("POST", "/lyon/jobs", status=500, body=create_oar_error(500, NO_RESOURCES))
    lab.write(create_scenario("gros", "nova"), workflow=REPORT)
    assert json.loads(lab.deploy("--json", status=3).stdout)["error_kinds"] == ["no_resources"]
    assert len(grid.api.jobs) == 1 and grid.api.live_jobs() == []
    assert len(grid.api.find_requests("POST", "/lyon/jobs")) == 1

    later = format_paris_time(time.time() + 4000)
    grid.api.inject("POST", "/lyon/jobs", status=400, body=create_oar_error(
        400, f"Reservation not valid --> KO (This reservation could run at {later})"))
    lab.deploy()
    assert [job["reservation"] for job in grid.api.live_jobs()] == [later, later]


def test_a_site_that_fails_after_a_kill_also_releases_the_others(lab, start_grid):
    grid = start_grid(TWO_SITES)
    fault = grid.api.inject("POST", "/nancy/jobs", acts=True, hold=True)
    lab.write(create_scenario("gros", "nova"), workflow=REPORT)
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(fault.reached.is_set, "the first submission")
    process.kill()
    process.wait()
    grid.api.node("nova-1").hard = "dead"
    lab.deploy(status=3)
    assert len(grid.api.jobs) == 1 and grid.api.live_jobs() == []


def test_a_slow_request_is_awaited_and_not_sent_again(lab, grid):
    slow = grid.api.inject("POST", "/jobs", hold=True)
    first = lab.start("deploy", lab.scenario, lab.artifacts)
    assert slow.reached.wait(30)
    first.kill()
    first.wait()
    second = lab.start("deploy", lab.scenario, lab.artifacts)
    output = next(line for line in second.stderr if "may still make a job" in line)
    assert int(output.split()[-2]) > 270
    slow.released.set()
    assert second.wait(60) == 0
    assert len(grid.api.jobs) == 1
    destroy_and_check(lab, grid)


def test_a_job_that_a_late_request_made_is_deleted(lab, grid):
    grid.write_credentials(timeout=2)
    late = grid.api.inject("POST", "/jobs", hold=True)
    lab.deploy()
    late.released.set()
    wait_until(lambda: len(grid.api.live_jobs()) == 2, "the late job")
    destroy_and_check(lab, grid)


def test_a_short_timeout_does_not_forget_a_request_that_the_api_still_has(lab, grid):
    grid.write_credentials(timeout=2)
    late = grid.api.inject("POST", "/jobs", hold=True, times=3)
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    assert late.reached.wait(30)
    process.kill()
    process.wait()
    assert "may still make a job" in lab.run("destroy", lab.scenario, status=3).stderr
    late.released.set()
    wait_until(grid.api.live_jobs, "the late job")
    destroy_and_check(lab, grid)


def test_a_wait_shows_the_state_and_ends_with_the_job(lab, grid):
    date = f"{time.gmtime().tm_year + 1}-07-14 03:00:00"
    grid.api.holds_jobs = True
    lab.write(create_scenario(reservation=date))
    (lab.home / ".ssh/known_hosts").write_text("")
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: len(grid.api.find_requests("GET", r"/jobs/\d+")) > 1,
               "the job to be followed")
    grid.api.end_job(grid.api.jobs[0], "an administrator removed it")
    output = "".join(process.communicate())
    assert f"job 1000 at nancy is waiting; expected to start at {date}" in output
    assert "fix the login on the gateway" in output
    assert "an administrator removed it" in output and process.returncode == 3


def test_only_failed_nodes_are_installed_again(lab, start_grid):
    grid = start_grid({"nancy": {"gros": 2}})
    lab.write(create_scenario({"cluster": "gros", "quantity": 2}), workflow=REPORT)
    grid.api.failures = {"gros-2": 4}
    failure = lab.deploy(status=3).stderr
    assert "could not be installed on gros-2" in failure and "without queueing" in failure
    lab.deploy()
    assert [len(each["nodes"]) for each in grid.api.deployments] == [2, 1, 1, 1, 1]
    assert len(grid.api.jobs) == 1


def test_a_job_that_is_over_or_short_of_nodes_is_not_used(lab, grid):
    lab.deploy()
    grid.api.end_job(grid.api.jobs[0])
    error_message = lab.run("workflow", lab.scenario, "launch", status=3).stderr
    assert "the reservation on g5k has ended: job 1000" in error_message
    (lease,) = get_status(lab)["leases"]
    assert (lease["state"], lease["seconds_left"]) == ("ended", 0)
    lab.deploy()
    assert len(grid.api.jobs) == 2
    destroy_and_check(lab, grid)
    grid.api.loses_a_node = True
    assert "too few nodes" in lab.deploy(status=3).stderr
    assert grid.api.live_jobs() == []


def test_a_job_cancelled_during_the_run_is_not_reported_to_be_reserved(lab, grid):
    cancel = "touch cancel; until test -e cancelled; do sleep 0.05; done"
    lab.write(create_scenario(), workflow=[{"hosts": "all", "launch": [
        {"shell": f"cd {lab.directory}; {cancel}", "delegate_to": "localhost"}]}])
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until((lab.directory / "cancel").exists, "the launch")
    with grid.api.lock:
        grid.api.jobs[0]["state"] = "finishing"
    (lab.directory / "cancelled").touch()
    output = "".join(process.communicate())
    assert "the reservation on g5k has ended: job 1000 at nancy" in output
    assert "still reserved" not in output and "e2c destroy" in output


def test_more_time_is_counted_only_once_granted(lab, grid):
    lab.deploy()
    lab.run("extend", lab.scenario, "1:30")
    assert grid.api.jobs[0]["walltime"] == 9000
    grid.api.grant = 600
    grid.api.inject("POST", "/walltime", status=504, acts=True)
    assert "only 10 min" in get_output(lab.run("extend", lab.scenario, "1:00", status=None))
    grid.api.grant = 0
    grid.write_credentials(timeout=2)
    assert "pending" in lab.run("extend", lab.scenario, "1:00", status=3).stderr


def test_a_changed_gateway_key_is_rejected_and_does_not_cost_the_job(lab, grid):
    other = make_key(lab.directory / "other")
    (lab.home / ".ssh/known_hosts").write_text(f"{grid.gateway.address} {other}")
    assert "has changed" in lab.deploy("--destroy-on-fail", status=3).stderr
    assert len(grid.api.jobs) == 1 and grid.api.live_jobs() == []
    assert "without queueing" in lab.deploy(status=3).stderr
    assert grid.gateway_logins() == 0

    (lab.home / ".ssh/known_hosts").write_text(f"{grid.gateway.address} {grid.ssh.host_key}")
    lab.deploy()
    assert len(grid.api.jobs) == 2 and len(grid.api.deployments) == 2
    destroy_and_check(lab, grid)


def test_bad_access_reserves_nothing_and_shows_no_secret(lab, grid):
    outputs = []

    def refused(error_message, status, error_kind=None, **credentials):
        grid.write_credentials(**credentials)
        completed = lab.deploy("--json", status=status)
        outputs.append(get_output(completed))
        assert error_message in outputs[-1]
        assert error_kind is None or error_kind in json.loads(completed.stdout)["error_kinds"]

    refused("`password`", 3, "http_status", password="wrong")
    refused("no Grid'5000 credentials", 2, password=None)
    refused("`verify_ssl`", 3, "certificate", verify_ssl=False)
    refused("only for loopback", 2, uri="http://192.0.2.1/stable")
    grid.api.inject("GET", "/sites", status=302, headers={"Location": "https://localhost:1/"})
    refused("another host", 3)
    grid.api.inject("POST", "/jobs", status=403, body="You must be authenticated")
    refused("status 403: You must be authenticated", 3)
    echo = grid.api.requests[-1].headers["Authorization"]
    grid.api.inject("GET", "/sites", status=400, body=f"you sent {echo}, or {PASSWORD}")
    refused("you sent Basic ***", 3)
    (lab.home / ".python-grid5000.yaml").write_text(f"username: {USER}\npassword: {PASSWORD}\n")
    outputs.append(get_output(lab.deploy(status=2)))
    assert ".python-grid5000.yaml:2" in outputs[-1]
    assert grid.api.jobs == []
    assert_no_secret(lab, *outputs)


def test_errors_are_found_before_reserving(lab, start_grid):
    grid = start_grid(TWO_SITES, tls=False)
    for layers_services, error_message in [
        (create_scenario("gross"), "did you mean 'gros'"),
        (create_scenario("gros' or 1=1"), "not a cluster's name"),
        (create_scenario({}), "has no cluster"),
        (create_scenario({"cluster": "gros", "quantity": 2}), "than the 1 it has"),
        (create_scenario({"servers": ["gros-1.lyon.grid5000.fr"]}), "gros is at nancy"),
        (create_scenario(queue="production"), "not in the queue"),
        (create_scenario(reservation="2031-02-30 10:00:00"), "not a date"),
        (create_scenario(key_name="~/.ssh/id_ed25519"), "not a public SSH key"),
        (create_scenario(firewall_rules=[{"services": ["cloud"], "ports": [0]}]),
         "from 1 to 65535"),
        ({**create_scenario(), "kwollect": {"metrics": ["all"], "step": "lunch"}},
         "prepare, launch or"),
    ]:
        lab.write(layers_services, workflow=REPORT)
        assert error_message in lab.deploy(status=2).stderr
    lab.write(create_scenario(), workflow=REPORT.replace("all", "cloud.defalt.*"))
    assert "workflow.yaml:1" in lab.deploy(status=2).stderr
    lab.write(network="networks: [{src: cloud.defalt.*, dst: cloud, delay: 1ms}]", workflow=REPORT)
    assert "network.yaml:1" in lab.deploy(status=2).stderr
    (lab.scenario / "network.yaml").unlink()
    grid.api.inject("GET", "/lyon/clusters", status=503, times=3)
    lab.write(create_scenario("nova"), workflow=REPORT)
    assert "does not answer: lyon" in lab.deploy(status=3).stderr
    assert grid.api.find_requests("POST", "") == []


def test_plan_shows_the_request_and_contacts_nothing(lab, grid):
    lab.write("""
        environment: {walltime: 12:00:00, g5k: {job_type: allow_classic_ssh}}
        layers: [{name: a, services: [{name: Default, servers: [gros-1.nancy.grid5000.fr]}]}]
        """)
    displayed = lab.run("plan", lab.scenario).stdout
    assert f"POST {grid.api.url}/stable/sites/nancy/jobs" in displayed
    assert "{network_address in ('gros-1.nancy.grid5000.fr')}/nodes=1,walltime=12:00:00" \
        in displayed
    assert grid.api.requests == []
