"""The cloudlab provider, against a stand-in portal that allocates real SSH hosts."""
import json
import re
import time
from datetime import datetime

import pytest

from flows import get_output
from harness import (SHARED, create_layers, requires_programs, requires_root, requires_shared,
                     wait_until)
from sshlab import PROGRAMS, SshLab
from standins.cloudlab import PASSWORD, TOKEN, Portal

pytestmark = [requires_root, requires_programs(*PROGRAMS, "openssl", "tc")]

WORKFLOW = """
- hosts: edge.*
  depends_on: {service_selector: "cloud.*", grouping: round_robin, prefix: server}
  launch:
    - shell: echo $(id -un) {{ server.__address__ }} >/tmp/seen
"""


@pytest.fixture
def ssh(lab):
    with SshLab(lab.directory, 2, two_devices=True) as created:
        created.attach(lab)
        yield created
        lab.run("destroy", lab.scenario, "--force", status=None)


@pytest.fixture
def portal(lab, ssh):
    with Portal(lab.directory, ssh) as created:
        lab.env.update(PORTAL_HTTP=created.url, PORTAL_TOKEN=TOKEN,
                       SSL_CERT_FILE=str(created.ca_file))
        write_scenario(lab, project="lab")
        yield created
        lab.run("destroy", lab.scenario, status=None)


def write_scenario(lab, **settings):
    lab.write(create_layers({"cloudlab": settings}, cloud=1, edge=1), workflow=WORKFLOW)


def list_agent_pids(host):
    return {pid for pid, line in host.processes().items() if "agent" in line}


def test_a_scenario_keeps_to_the_experiment_network(lab, ssh, portal):
    write_scenario(lab, project="lab", hardware="c240g5", walltime="1:30",
                   bindings={"bestEffort": True})
    lab.write(network={"networks": [{"src": "cloud", "dst": "edge", "delay": "2ms"}]})
    completed = lab.deploy()
    order, = portal.created
    assert (order["profile_name"], order["duration"]) == ("small-lan", 2)
    assert order["bindings"] == {"nodeCount": "2", "phystype": "c240g5", "bestEffort": "True"}
    cloud, edge = ssh.hosts
    assert edge.path("/tmp/seen").read_text() == f"root {cloud.second_address}\n"
    assert "noqueue" in cloud.run("tc qdisc show dev eth0")
    assert cloud.run("tc qdisc show dev eth0").count("qdisc") == 1
    retained = "".join(path.read_text(errors="replace") for path in lab.scenario.rglob("*")
                       if path.is_file()) + completed.stdout + completed.stderr
    assert "provisioning" in retained and TOKEN not in retained and PASSWORD not in retained
    assert not (lab.home / ".ssh/known_hosts").exists()

    (lab.scenario / "network.yaml").unlink()
    lab.deploy("--fresh")
    assert len(portal.created) == len(portal.find_requests("POST", "/reload")) == 1
    portal.inject("DELETE", "/experiments/.*", status=400, body={"error": "Busy"}, times=2)
    lab.run("destroy", lab.scenario)
    assert not portal.experiments


def test_a_named_profile_is_requested_as_planned_and_extended(lab, ssh, portal):
    scenario = create_layers(
        {"cloudlab": {"project": "lab", "group": "team", "profile": "theirs,ring",
                      "bindings": {"size": 2, "fast": False}}}, cloud=1, edge=1)
    scenario["layers"][0]["services"][0]["servers"] = ["node1"]
    lab.write(scenario)
    planned, = lab.plan()["requests"]
    assert not portal.requests
    lab.deploy()
    order, = portal.created
    assert (planned["method"], planned["target"]) == ("POST", f"{portal.url}/experiments/")
    assert planned["body"] == {**order, "name": "e2c-ID"} == {
        "name": "e2c-ID", "project": "lab", "group": "team", "profile_project": "theirs",
        "profile_name": "ring", "duration": 1, "bindings": {"size": "2", "fast": "False"}}
    edge, cloud = ssh.hosts
    assert edge.path("/tmp/seen").read_text() == f"root {cloud.second_address}\n"

    lab.run("extend", lab.scenario, "1:30")
    portal.inject("PUT", "/experiments/.*", drop=True, acts=True)
    lab.run("extend", lab.scenario, "1h")
    assert [put.json["extend_by"] for put in portal.find_requests("PUT", "")] == [2, 1]
    portal.longest_extension = 1
    assert "granted only 1 h" in lab.run("extend", lab.scenario, "3h", status=3).stderr
    portal.longest_extension = 0
    portal.inject("PUT", "/experiments/.*", status=504, acts=True)
    assert "no more time" in lab.run("extend", lab.scenario, "1h", status=3).stderr
    assert re.search(r"4 h 5\d min|5 h", lab.run("status", lab.scenario).stdout)


def test_experiment_traffic_stays_off_the_control_device(lab, ssh, portal):
    lab.write(network={"networks": [{"src": "cloud", "dst": "edge", "delay": "1ms"}]}, workflow="""
        - hosts: edge.*
          depends_on: {service_selector: "cloud.*", grouping: round_robin, prefix: server}
          launch:
            - shell: |
                count() { cat /sys/class/net/eth[01]/statistics/tx_packets >>/tmp/counts; }
                count
                bash -c 'for n in {1..1000}; do echo >/dev/udp/{{ server.__address__ }}/9; done'
                sleep 0.1
                count
        """)
    lab.deploy()
    control, experiment, control_after, experiment_after = \
        map(int, ssh.hosts[1].path("/tmp/counts").read_text().split())
    assert experiment_after - experiment > 200
    assert control_after - control < 50  # SSH's own


def test_an_experiment_address_on_the_control_device_is_rejected(lab, ssh, portal):
    for host, device in zip(ssh.hosts, ("eth0", "eth1")):
        host.run(f"""mount -t tmpfs tmpfs /var; mkdir -p /var/emulab/boot /var/tmp
                     echo {device} >/var/emulab/boot/controlif""")
    assert "node1 has its experiment address on eth1, the control" in lab.deploy(status=3).stderr
    assert len(portal.created) == 1 and not portal.experiments


def test_a_key_that_comes_late_is_awaited_with_backoff(lab, ssh, portal):
    public_key = (ssh.directory / "authorized_keys").read_text()
    ssh.authorize("")
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: "[preauth]" in ssh.hosts[0].log(), "a refusal")
    refused_at = time.monotonic()
    ssh.authorize(public_key)
    assert process.wait(60) == 0
    assert time.monotonic() - refused_at > 3


def test_a_scheduled_start_is_shown(lab, portal):
    portal.course, portal.start_at = ["scheduled"], time.time() + 2.5 * 3600
    log = lab.directory / "log"
    with log.open("w") as output:
        deploy = lab.start("deploy", lab.scenario, lab.artifacts, stdout=output, stderr=output)
    wait_until(lambda: "expected to start in 2 h" in log.read_text(), "the expected start")
    assert "is scheduled" in log.read_text()
    assert "expected to start in 2 h" in lab.run("status", lab.scenario).stdout
    deploy.kill()
    deploy.wait()


def test_credentials_are_reported(lab, portal):
    def verdict():
        return re.search(r"cloudlab .*", lab.run("check-testbeds").stdout)[0]

    assert "there is a CloudLab token" in lab.run("doctor").stdout
    assert not portal.requests
    assert re.search(r" ok .*logged in as alice", verdict())
    lab.env["PORTAL_TOKEN"] = "stale"
    assert re.search(r" no .*Bad token", verdict())
    del lab.env["PORTAL_TOKEN"]
    assert re.search(r" no .*no CloudLab token", verdict())
    assert "no CloudLab token" in lab.run("doctor").stdout


@pytest.mark.parametrize("fault", [
    {"drop": True, "acts": True}, {"status": 500, "acts": True}, {"status": 429},
    {"status": 307, "headers": {"Location": "/experiments/"}}])
def test_a_failing_request_reserves_once(lab, portal, fault):
    portal.inject("POST", "/experiments/", **fault)
    lab.deploy("--destroy")
    assert len(portal.created) == 1 and not portal.experiments


def test_a_request_that_outlasts_a_proxy_is_freed(lab, portal):
    portal.inject("POST", "/experiments/", status=504)
    portal.inject("POST", "/experiments/", status=400, body={"error": "The name is in use"})
    deploy = lab.start("deploy", lab.scenario, lab.artifacts)
    wait_until(lambda: len(portal.find_requests("GET", "/experiments/lab,.*")) > 3 or deploy.poll(),
               "e2c to look again")
    with portal.lock:
        portal.start(portal.find_requests("POST", "/experiments/")[0].json["name"])
    assert deploy.wait(60) == 3
    assert not portal.experiments


def test_a_request_in_flight_at_a_kill_is_freed(lab, portal):
    fault = portal.inject("POST", "/experiments/", hold=True)
    first = lab.start("deploy", lab.scenario, lab.artifacts)
    assert fault.reached.wait(30)
    first.kill()
    first.wait()
    destroy = lab.start("destroy", lab.scenario)
    wait_until(lambda: len(portal.find_requests("GET", "/experiments/lab,.*")) > 1, "a second look")
    fault.released.set()
    assert destroy.wait(60) == 0
    assert len(portal.created) == 1 and not portal.experiments


def test_one_stray_404_does_not_forget_an_experiment(lab, portal):
    lab.deploy()
    unrelated = portal.inject("GET", "/experiments/[^/]+", status=404)
    lab.run("destroy", lab.scenario)
    assert unrelated.reached.is_set() and not portal.experiments


def test_failures_hold_nothing(lab, portal):
    portal.course = ["provisioning", "failed"]
    assert "portal.invalid/status" in lab.deploy(status=3).stderr
    assert len(portal.created) == 1 and not portal.experiments
    del lab.env["PORTAL_TOKEN"]
    assert "no CloudLab token" in lab.deploy(status=3).stderr


def test_an_attached_experiment_is_never_terminated(lab, ssh, portal):
    portal.start("mine")
    (lab.scenario / "saved.xml").write_text(portal.manifest)
    (lab.home / "token").write_text(lab.env.pop("PORTAL_TOKEN") + "\n")
    for settings in ({"experiment": "lab,mine", "token_file": "~/token"},
                     {"manifest": "saved.xml", "user": "alice"}):
        write_scenario(lab, **settings)
        lab.deploy()
        previous = list_agent_pids(ssh.hosts[0])
        assert "restarts its agents" in get_output(lab.deploy("--fresh"))
        later = list_agent_pids(ssh.hosts[0])
        assert previous and later and not previous & later
        lab.run("destroy", lab.scenario)
        assert not list(ssh.hosts[0].path("/tmp").glob(".e2c-*"))
    assert portal.experiments and not portal.created and not portal.find_requests("POST", "/reload")


@requires_shared
def test_real_replies_are_understood(lab, portal):
    ready, missing = (json.loads((SHARED / f"fixtures/cloudlab/{name}.json").read_text())
                      for name in ("experiment-ready", "error-404"))
    write_scenario(lab, experiment="myproject,myexp")
    portal.inject("GET", "/experiments/myproject,myexp", status=404, body=missing)
    assert "myproject,myexp is terminated" in lab.deploy(status=3).stderr

    # The recorded experiment expired long ago, so its end is moved, in the same notation.
    ready["expires_at"] = f"{time.gmtime().tm_year + 1}{ready['expires_at'][4:]}"
    portal.inject("GET", f"/experiments/(myproject,myexp|{ready['id']})", status=200, body=ready,
                  times=float("inf"))
    portal.inject("GET", f"/{ready['id']}/manifests", status=200,
                  body=dict.fromkeys(ready["aggregates"], portal.manifest))
    lab.deploy()
    deployment, = json.loads(lab.run("status", lab.scenario, "--json").stdout)["deployments"]
    lease, = deployment["leases"]
    assert "myproject,myexp is ready" in lease["reservation"]["text"]
    ends_at = datetime.fromisoformat(ready["expires_at"]).timestamp()
    assert time.time() + lease["seconds_left"] == pytest.approx(ends_at, abs=60)


@requires_shared
@pytest.mark.parametrize("name, host", [("small-lan-4-nodes", "c240g5-110223.wisc"),
                                        ("two-sites-two-nics", "hp159.utah")])
def test_real_manifests_lead_to_their_login_hosts(lab, ssh, name, host):
    write_scenario(lab, manifest=str(SHARED / f"fixtures/cloudlab/manifest-{name}.xml"),
                   user="alice")
    assert host in lab.deploy(status=3).stderr
