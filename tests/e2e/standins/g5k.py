"""A stand-in for Grid'5000: its API, its gateway and its nodes. Needs root.

    with Grid5000(lab, {"nancy": {"gros": 2}, "lyon": {"nova": 1}}) as grid:
        lab.write(layers({"g5k": {"cluster": "gros"}}, cloud=2))
        lab.deploy()
        assert len(grid.api.live_jobs()) == 1

The nodes are sshlab hosts behind a gateway with `MaxStartups 3`. As on the testbed, a node lets in
the owner of its running job, and root only after a deployment or sudo-g5k. A deployment, like the
end of a job, ends its processes and shaping, empties /tmp and /root and changes its host key.
"""
import base64
import itertools
import json
import re
import shutil
import time
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any, Optional
from zoneinfo import ZoneInfo

from sshlab import ACCOUNTS, PATH, Host, SshLab, make_key
from standins.server import HttpError, Request, StandIn, route

USER = "alice"
PASSWORD = "s3cret: p@ss"
PARIS = ZoneInfo("Europe/Paris")
DATE = "%Y-%m-%d %H:%M:%S"
SITE = r"/stable/sites/(\w+)"
JOB = SITE + r"/jobs/(\d+)"
OVER = ("terminated", "error")
JOB_KEYS = {"resources", "command", "name", "types", "queue", "project", "reservation"}
ENVIRONMENTS = ["debian9-big", "debian11-min", "debian11-nfs", "ubuntu2204-min"]
NO_RESOURCES = "There are not enough resources for your request"
NODE_SSHD = f"AuthorizedKeysFile .ssh/authorized_keys\nSetEnv PATH=/run/bin:{PATH}"
UNSHAPE = """tc qdisc del dev eth0 clsact || true; tc qdisc del dev eth0 root || true
for device in /sys/class/net/e2c*w; do ip link del ${device##*/} || true; done"""


def format_paris_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, PARIS).strftime(DATE)


def parse_duration(duration: str) -> int:
    assert re.fullmatch(r"\d+:\d\d(:\d\d)?", duration), duration
    return sum(int(part) * unit for part, unit in zip(duration.split(":"), (3600, 60, 1)))


def create_oar_error(status: int, message: str) -> str:
    """The body of a scheduler's error, as the API passes it on."""
    return (f"Request to https://frontend/oarapi/jobs.json failed with status {status}: "
            + json.dumps({"code": status, "title": "Error", "message": message}))


def create_collection(items: list[Any], query: Optional[dict[str, str]] = None) -> tuple[int, Any]:
    """Paged if there is a query."""
    offset = int(query.get("offset", 0)) if query else 0
    limit = int(query.get("limit", 50)) if query else len(items)
    assert not query or limit <= 500
    return 200, {"total": len(items), "offset": offset, "items": items[offset:offset + limit],
                 "links": []}


class Node:
    def __init__(self, site: str, cluster: str, number: int, host: Host, directory: Path) -> None:
        self.site, self.cluster, self.host = site, cluster, host
        self.uid = f"{cluster}-{number}"
        self.name = f"{self.uid}.{site}.grid5000.fr"
        self.etc = directory / host.name / "etc"
        self.hard = "alive"
        self.bookings: list[dict[str, Any]] = []  # other people's, as the status route gives them
        self.environment: Optional[str] = None
        self.image = ""  # a script that puts back what the installed system holds
        self.description = {"uid": self.uid, "network_adapters": [
            {"device": "bmc", "interface": "Ethernet", "management": True, "mounted": False},
            {"device": "eth0", "name": "eno1", "interface": "Ethernet", "management": False,
             "mounted": False},
            {"device": "eth1", "name": "eno2", "interface": "Ethernet", "management": False,
             "mounted": True, "ip": host.address, "rate": 25_000_000_000}]}
        host.path("/run/bin").mkdir()
        self.add_program("sudo-g5k", 'exec sudo "$@"')

    def add_program(self, name: str, script: str) -> None:
        path = self.host.path(f"/run/bin/{name}")
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def authorize(self, user: str, key: str) -> None:
        directory = self.host.path("/root/.ssh" if user == "root" else f"/home/{user}/.ssh")
        directory.mkdir(exist_ok=True)
        (directory / "authorized_keys").write_text(key)

    def wipe(self, host_key: bytes) -> None:
        for user in ACCOUNTS:
            self.authorize(user, "")
        target_pids = [str(pid) for pid, line in self.host.processes().items()
                       if pid != 1 and line != "cat" and "[listener]" not in line]
        if target_pids:
            self.host.run(f"kill -9 {' '.join(target_pids)}", check=False)
        if any(self.host.path("/tmp").glob(".e2c-*/shaping*")):
            self.host.run(UNSHAPE)
        for entry in [*self.host.path("/tmp").iterdir(), *self.host.path("/root").iterdir()]:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink(missing_ok=True)
        self.authorize("root", "")
        (self.etc / "ssh/lab_key").write_bytes(host_key)
        self.environment = None


class Api(StandIn):
    """Jobs and deployments advance when they are queried, so nothing depends on time. An advance
    reservation also starts immediately, unless `holds_jobs`."""

    def __init__(self, ssh: SshLab, nodes: list[Node], namespace: Any, tls: bool) -> None:
        self.ssh, self.nodes = ssh, nodes
        self.clusters = {node.cluster: {
            "uid": node.cluster, "queues": ["admin", "default"], "exotic": False,
            "nodes_count": sum(other.cluster == node.cluster for other in nodes)} for node in nodes}
        self.jobs: list[dict[str, Any]] = []
        self.deployments: list[dict[str, Any]] = []
        self.openings: list[Any] = []
        self.samples: Optional[list[Any]] = None  # in place of made-up ones
        self.is_frontend = False  # callers need no credentials
        self.holds_jobs = False
        self.holds_deployments = False
        self.loses_a_node = False  # jobs start with one node too few
        self.failures: dict[str, int] = {}  # how many deployments each node fails
        self.grant: Optional[int] = None  # the most that an extension gives; 0 leaves it pending
        self.keys = itertools.count()
        super().__init__(ssh.directory, namespace, tls)

    def live_jobs(self) -> list[dict[str, Any]]:
        with self.lock:
            return [job for job in self.jobs if job["state"] not in OVER]

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if name in (node.name, node.uid))

    def end_job(self, job: dict[str, Any], reason: str = "User alice requested to frag it") -> None:
        with self.lock:
            if job["state"] == "running":
                self._wipe(job["assigned_nodes"])
            job.update(state="error", stopped_at=int(time.time()), events=[{"description": reason}])

    def _wipe(self, names: list[str]) -> None:
        key = self.ssh.directory / f"node_key{next(self.keys)}"
        make_key(key)
        for name in names:
            self.node(name).wipe(key.read_bytes())

    def admit(self, request: Request) -> None:
        assert request.headers["Accept"] == "application/json"
        expected = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        provided = request.headers["Authorization"]
        if provided != expected and (provided or not self.is_frontend):
            raise HttpError(401, "Unauthorized")

    # Hardware

    def _nodes_of(self, site: str, cluster: Optional[str] = None) -> list[Node]:
        matches = [node for node in self.nodes
                   if node.site == site and cluster in (None, node.cluster)]
        if not matches:
            raise HttpError(404, "Cannot find resource")
        return matches

    @route("GET", "/stable/sites")
    def list_sites(self, request: Request) -> Any:
        return create_collection([{"uid": site}
                                  for site in sorted({node.site for node in self.nodes})])

    @route("GET", SITE + "/clusters")
    def list_clusters(self, request: Request, site: str) -> Any:
        assert request.query == {"queues": "all"}
        return create_collection([self.clusters[name] for name in
                                  sorted({node.cluster for node in self._nodes_of(site)})])

    @route("GET", SITE + r"/clusters/(\w+)/nodes")
    def list_nodes(self, request: Request, site: str, cluster: str) -> Any:
        return create_collection([node.description for node in self._nodes_of(site, cluster)])

    @route("GET", SITE + r"/clusters/(\w+)/status")
    def show_status(self, request: Request, site: str, cluster: str) -> Any:
        return 200, {"nodes": {
            node.name: {"hard": node.hard, "soft": "free", "reservations": node.bookings}
            for node in self._nodes_of(site, cluster)}}

    @route("GET", SITE + "/environments")
    def list_environments(self, request: Request, site: str) -> Any:
        return create_collection([{"uid": f"{name}_x86_64_1", "name": name}
                                  for name in ENVIRONMENTS])

    # Jobs

    def _pick(self, site: str, terms: str) -> list[Node]:
        """Allocates term by term, so that a term in the wrong order takes the nodes that a later
        one names."""
        pending = {name for job in self.live_jobs() for name in job["assigned_nodes"]}
        usable = sorted((node for node in self._nodes_of(site) if node.hard != "dead"),
                        key=lambda node: node.name in pending)
        selected: list[Node] = []
        for term in terms.split("+"):
            match = re.fullmatch(r"\{(?:cluster='(\w+)'|network_address in "
                                 r"\(('[\w.-]+'(?:, '[\w.-]+')*)\))\}/nodes=(\d+)", term)
            assert match, term
            fitting = [node for node in usable if node not in selected
                       and (node.cluster == match[1] or f"'{node.name}'" in (match[2] or ""))]
            if len(fitting) < int(match[3]):
                raise HttpError(500, create_oar_error(500, NO_RESOURCES))
            selected += fitting[:int(match[3])]
        return selected

    @staticmethod
    def _check_start(date: str, walltime: int, nodes: list[Node]) -> int:
        if date == "now":
            return int(time.time())
        start = int(datetime.strptime(date, DATE).replace(tzinfo=PARIS).timestamp())
        if start < time.time():
            raise HttpError(400, create_oar_error(400, "Reservation too old"))
        for booking in (each for node in nodes for each in node.bookings):
            end = booking["started_at"] + booking["walltime"]
            if (booking["queue"] != "besteffort" and booking["started_at"] < start + walltime
                    and end > start):
                raise HttpError(
                    500, create_oar_error(500, "Reservation not valid --> KO (This reservation "
                                          f"could run at {format_paris_time(end)})"))
        return start

    @route("POST", SITE + "/jobs")
    def submit(self, request: Request, site: str) -> Any:
        body = request.json
        assert set(body) <= JOB_KEYS and re.fullmatch(r"sleep \d{6,}", body["command"])
        assert re.fullmatch(r"[\w.-]{1,100}", body["name"])
        assert all(re.fullmatch("deploy|exotic|night|monitor=.+", each) for each in body["types"])
        terms, walltime = body["resources"].split(",walltime=")
        nodes = self._pick(site, terms)
        for cluster in (self.clusters[node.cluster] for node in nodes):
            assert body["queue"] in cluster["queues"]
            assert not cluster["exotic"] or "exotic" in body["types"]
        start = self._check_start(body.get("reservation", "now"), parse_duration(walltime), nodes)
        job = {**body, "uid": 1000 + len(self.jobs), "site": site, "user": USER, "events": [],
               "state": "waiting", "walltime": parse_duration(walltime), "started_at": 0,
               "scheduled_at": start, "pending": 0,
               "assigned_nodes": [node.name for node in reversed(nodes)]}
        self.jobs.append(job)
        return 201, self._view(job), {"Location": f"/3.0/sites/{site}/jobs/{job['uid']}"}

    def _advance(self, job: dict[str, Any]) -> None:
        busy = {name for other in self.jobs if other["state"] == "running"
                for name in other["assigned_nodes"]}
        if job.get("is_deleted") and job["state"] not in OVER:
            self.end_job(job)
        elif job["state"] == "running" and time.time() > job["started_at"] + job["walltime"]:
            self.end_job(job, "The walltime is over")
        elif (job["state"] in ("waiting", "launching") and not self.holds_jobs
              and not busy.intersection(job["assigned_nodes"])):
            job["state"] = "launching" if job["state"] == "waiting" else "running"
            if job["state"] == "running":
                self._start(job)

    def _start(self, job: dict[str, Any]) -> None:
        job["started_at"] = int(time.time())
        if self.loses_a_node:
            job["assigned_nodes"].pop()
        for node in map(self.node, job["assigned_nodes"]):
            node.authorize("root", "")
            node.authorize(USER, "" if "deploy" in job["types"] else self.ssh.public_key)

    @staticmethod
    def _view(job: dict[str, Any]) -> dict[str, Any]:
        view = {key: job[key] for key in ("uid", "user", "name", "state", "queue", "types",
                                          "walltime", "events", "started_at", "scheduled_at")}
        forecast = [f"forecast-1.{job['site']}.grid5000.fr"]
        return {**view, "assigned_nodes": job["assigned_nodes"] if job["started_at"] else forecast}

    def _job(self, site: str, uid: str) -> dict[str, Any]:
        for job in self.jobs:
            if (job["site"], job["uid"]) == (site, int(uid)):
                return job
        raise HttpError(404, "Couldn't find OAR::Job")

    @route("GET", JOB)
    def show_job(self, request: Request, site: str, uid: str) -> Any:
        self._advance(job := self._job(site, uid))
        return 200, self._view(job)

    @route("GET", SITE + "/jobs")
    def list_jobs(self, request: Request, site: str) -> Any:
        assert set(request.query) <= {"name", "user", "limit", "offset"}
        assert "user" in request.query, "other people's jobs would match"
        views = [self._view(job) for job in reversed(self.jobs) if job["site"] == site
                 and all(request.query.get(key, job[key]) == job[key] for key in ("name", "user"))]
        for view in views:
            del view["assigned_nodes"]
        return create_collection(views, request.query)

    @route("DELETE", JOB)
    def delete_job(self, request: Request, site: str, uid: str) -> Any:
        job = self._job(site, uid)
        if job["state"] in OVER or job.get("is_deleted"):
            raise HttpError(400, create_oar_error(400, "This job was already killed"))
        job["is_deleted"] = True
        if job["state"] != "running":
            self.end_job(job)
        return 202, None

    @route("POST", JOB + "/walltime")
    def request_walltime(self, request: Request, site: str, uid: str) -> Any:
        job = self._job(site, uid)
        if job["state"] != "running":
            raise HttpError(403, create_oar_error(403, f"Job {uid} is not running"))
        assert set(request.json) == {"walltime"} and request.json["walltime"][0] == "+"
        job["pending"] = parse_duration(request.json["walltime"][1:])
        return 202, f"Walltime change request updated for job {uid}, it will be handled shortly"

    @route("GET", JOB + "/walltime")
    def show_walltime(self, request: Request, site: str, uid: str) -> Any:
        job = self._job(site, uid)
        reply = {key: f"{job[key] // 3600}:{job[key] // 60 % 60}:{job[key] % 60}"
                 for key in ("walltime", "pending")}
        if self.grant != 0:
            job["walltime"] += min(job["pending"], self.grant or job["pending"])
            job["pending"] = 0
        return 200, {**reply, "possible": "UNLIMITED"}

    @route("POST", JOB + "/firewall")
    def open_firewall(self, request: Request, site: str, uid: str) -> Any:
        job = self._job(site, uid)
        for opening in request.json:
            assert set(opening) == {"addr", "port", "proto"}
            assert all("-ipv6." in name and name.replace("-ipv6", "") in job["assigned_nodes"]
                       for name in opening["addr"])
        self.openings += request.json
        return 200, request.json

    # Deployments

    @route("POST", SITE + "/deployments")
    def deploy(self, request: Request, site: str) -> Any:
        body = request.json
        assert set(body) == {"nodes", "environment", "key"} and "PRIVATE" not in body["key"]
        allowed = {name for job in self.jobs for name in job["assigned_nodes"]
                   if (job["site"], job["state"]) == (site, "running") and "deploy" in job["types"]}
        if not body["nodes"] or not allowed.issuperset(body["nodes"]):
            raise HttpError(400, "You do not have sufficient rights to perform the operation")
        assert not any(set(other["nodes"]) & set(body["nodes"]) for other in self.deployments
                       if other["status"] in ("waiting", "processing")), "already being deployed"
        self._wipe(body["nodes"])
        self.deployments.append({**body, "uid": f"D-{uuid.uuid4()}", "site_uid": site,
                                 "user_uid": USER, "status": "waiting"})
        return 201, {**self.deployments[-1], "key": "https://api.invalid/files/key"}

    def _finish(self, deployment: dict[str, Any]) -> None:
        environment = deployment["environment"]
        if environment not in ENVIRONMENTS and not environment.startswith("https://"):
            deployment.update(status="error", output=f"The environment {environment} is unknown")
            return
        deployment.update(status="terminated", result={})
        for node in map(self.node, deployment["nodes"]):
            fails = self.failures.get(node.uid, 0) > 0
            deployment["result"][node.name] = {"state": "KO" if fails else "OK"}
            if fails:
                self.failures[node.uid] -= 1
            else:
                node.environment = environment
                if node.image:
                    node.host.run(node.image)
                node.authorize("root", deployment["key"])

    def _deployment(self, site: str, uid: str) -> dict[str, Any]:
        return next(each for each in self.deployments
                    if (each["site_uid"], each["uid"]) == (site, uid))

    @route("GET", SITE + r"/deployments/([\w-]+)")
    def show_deployment(self, request: Request, site: str, uid: str) -> Any:
        deployment = self._deployment(site, uid)
        if deployment["status"] == "waiting":
            deployment["status"] = "processing"
        elif deployment["status"] == "processing" and not self.holds_deployments:
            self._finish(deployment)
        return 200, deployment

    @route("GET", SITE + "/deployments")
    def list_deployments(self, request: Request, site: str) -> Any:
        assert request.query["user"] == USER
        return create_collection([each for each in reversed(self.deployments)
                                  if each["site_uid"] == site], request.query)

    @route("DELETE", SITE + r"/deployments/([\w-]+)")
    def cancel_deployment(self, request: Request, site: str, uid: str) -> Any:
        self._deployment(site, uid)["status"] = "canceled"
        return 202, None

    @route("GET", SITE + "/metrics")
    def list_metrics(self, request: Request, site: str) -> Any:
        query = request.query
        assert set(query) - {"metrics"} == {"nodes", "start_time", "end_time"}
        assert set(query["nodes"].split(",")) <= {node.uid for node in self._nodes_of(site)}
        return 200, self.samples if self.samples is not None else [
            {"timestamp": datetime.fromtimestamp(int(query[edge]), PARIS).isoformat(),
             "device_id": node, "metric_id": metric, "value": 98.5, "labels": {"port": "a,b"}}
            for node in query["nodes"].split(",") for edge in ("start_time", "end_time")
            for metric in query.get("metrics", "bmc_node_power_watt").split(",")]


class Grid5000:
    """`sites` maps each site to its clusters and their sizes. The harness Lab `lab` becomes a
    laptop with credentials and a key, or with `frontend` a machine inside that needs neither."""

    def __init__(self, lab: Any, sites: dict[str, dict[str, int]], *, frontend: bool = False,
                 two_devices: bool = False, tls: bool = True) -> None:
        self.lab = lab
        placements = [(site, cluster, number) for site, clusters in sites.items()
                      for cluster, size in clusters.items() for number in range(1, size + 1)]
        self.ssh = SshLab(lab.directory, len(placements), gateway=True, two_devices=two_devices,
                          user=USER, sshd_config=NODE_SSHD, gateway_config="MaxStartups 3")
        try:
            self.gateway: Any = self.ssh.gateway
            self.nodes = [Node(*position, host, self.ssh.directory)
                          for position, host in zip(placements, self.ssh.hosts)]
            names = "".join(f"{node.host.address} {node.name} {node.uid}\n" for node in self.nodes)
            for etc in [self.ssh.directory / "gw/etc", *(node.etc for node in self.nodes)]:
                with open(etc / "hosts", "a") as hosts:
                    hosts.write(names)
            self.api = Api(self.ssh, self.nodes, self.gateway if frontend else self.ssh.controller,
                           tls)
            self._set_up_user(frontend)
        except BaseException:
            self.ssh.close()
            raise

    def _set_up_user(self, frontend: bool) -> None:
        lab = self.lab
        lab.env["E2C_CACHE_DIR"] = str(lab.home / "cache")
        (lab.home / ".ssh").mkdir(exist_ok=True)
        for suffix in ("", ".pub"):
            shutil.copy(f"{self.ssh.key}{suffix}", lab.home / f".ssh/id_ed25519{suffix}")
        (lab.home / ".ssh/known_hosts").write_text(f"{self.gateway.address} {self.ssh.host_key}")
        addresses = {"access.grid5000.fr": self.gateway.address}
        lab.prefix = self.ssh.prefix
        self.write_credentials()
        if frontend:
            addresses = {node.name: node.host.address for node in self.nodes}
            lab.prefix = [*self.gateway.network_prefix, "unshare", "--uts", "sh", "-c",
                          'hostname fnancy.nancy.grid5000.fr && exec "$@"', "sh"]
            lab.env["USER"] = USER
            self.api.is_frontend = True
            self.write_credentials(username=None, password=None)
        (lab.home / ".ssh/config").write_text(
            "".join(f"Host {name}\n  HostName {address}\n" for name, address in addresses.items()))

    def write_credentials(self, **changes: Any) -> None:
        """A change to None leaves the key out."""
        keys = {"uri": f"{self.api.url}/stable", "verify_ssl": str(self.api.ca_file),
                "username": USER, "password": PASSWORD, **changes}
        path = self.lab.home / ".python-grid5000.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()
                                if value is not None))
        path.chmod(0o600)

    def gateway_logins(self) -> int:
        return int(self.gateway.log().count("Accepted publickey"))

    def close(self) -> None:
        """Also ends the lab's commands and forgets its state, while the namespaces still exist."""
        for process in self.lab.started:
            process.kill()
        shutil.rmtree(self.lab.scenario / ".e2c", ignore_errors=True)
        try:
            self.api.close()
        finally:
            self.ssh.close()

    def __enter__(self) -> "Grid5000":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
