"""A strict stand-in for CloudLab's Portal API. It hands out the hosts of an SshLab: eth0 is their
control network and eth1 the experiment's."""
import re
import time
import uuid
from datetime import datetime, timezone

from standins.server import HttpError, StandIn, route

TOKEN = "header.secret-token.signature"
PASSWORD = "secret-rpc-password"
REQUIRED = {"name", "project", "profile_name", "profile_project"}
EXPERIMENT = r"/experiments/([^/]+)"


def create_http_error(status, text):
    return HttpError(status, {"error": text, "code": status})


def format_timestamp(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def create_manifest(hosts):
    nodes = "".join(f"""
      <node client_id="node{n}">
        <interface client_id="node{n}:eth7"><ip address="{host.second_address}"/></interface>
        <host name="node{n}.example" ipv4="{host.address}"/>
        <services><login hostname="{host.address}" port="22" username="bob"/>
          <login hostname="{host.address}" port="22" username="alice"/></services>
      </node>""" for n, host in enumerate(hosts))
    members = "".join(f'<interface_ref client_id="node{n}:eth7"/>' for n in range(len(hosts)))
    return f"""<rspec xmlns="http://www.geni.net/resources/rspec/3" type="request"
      xmlns:emulab="http://www.protogeni.net/resources/rspec/ext/emulab/1">{nodes}
      <link client_id="lan">{members}</link><emulab:password>{PASSWORD}</emulab:password></rspec>"""


class Portal(StandIn):
    def __init__(self, directory, ssh):
        super().__init__(directory, ssh.controller)
        self.manifest = create_manifest(ssh.hosts)
        self.experiments = {}
        self.created = []
        self.course = ["provisioning", "provisioned", "ready"]  # one step for each look
        self.node_states = {}
        self.start_at = None
        self.longest_extension = 24  # hours

    def admit(self, request):
        assert "Authorization" not in request.headers
        if request.headers["X-Api-Token"] != TOKEN:
            raise create_http_error(401, "Bad token")

    def start(self, name, hours=1):
        created = {"id": str(uuid.uuid4()), "name": name, "project": "lab", "creator": "alice",
                   "status": "created", "url": "https://portal.invalid/status", "aggregates": None,
                   "ends": time.time() + 3600 * hours, "course": list(self.course),
                   "start_at": self.start_at and format_timestamp(self.start_at)}
        self.experiments[created["id"]] = created
        return created

    def find(self, key):
        for each in self.experiments.values():
            if key in (each["id"], f"{each['project']},{each['name']}"):
                return each
        raise create_http_error(404, "No such experiment")

    @staticmethod
    def describe_experiment(experiment):
        ends = format_timestamp(experiment["ends"])
        return {"expires_at": ends, **{key: value for key, value in experiment.items()
                                       if key not in ("ends", "course")}}

    @route("GET", "/tokens/this")
    def token(self, _):
        return 200, {"id": str(uuid.uuid4()), "user": "alice", "expires_at": None}

    @route("POST", "/experiments/")
    def create(self, request):
        body = request.json
        assert REQUIRED <= set(body) <= REQUIRED | {"group", "duration", "bindings"}
        assert re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9]{0,14}[A-Za-z0-9]", body["name"])
        assert all(isinstance(value, str) for value in body["bindings"].values())
        assert isinstance(body["duration"], int) and body["duration"] >= 1
        if any(each["name"] == body["name"] for each in self.created):
            raise create_http_error(400, "Experiment name already in use")
        self.created.append(body)
        return 201, self.describe_experiment(self.start(body["name"], body["duration"]))

    @route("GET", EXPERIMENT)
    def show(self, _, key):
        experiment = self.find(key)
        if experiment["course"]:
            experiment["status"] = experiment["course"].pop(0)
        return 200, self.describe_experiment(experiment)

    @route("GET", EXPERIMENT + "/manifests")
    def manifests(self, _, key):
        assert self.find(key)["status"] == "ready"
        return 200, {"urn:publicid:IDN+wisc.cloudlab.us+authority+cm": self.manifest}

    @route("PUT", EXPERIMENT)
    def extend(self, request, key):
        assert isinstance(request.json["extend_by"], int) and request.json["reason"]
        self.find(key)["ends"] += 3600 * min(request.json["extend_by"], self.longest_extension)
        return 200, self.describe_experiment(self.find(key))

    @route("POST", EXPERIMENT + "/nodes/reload")
    def reload(self, request, key):
        assert request.headers["Content-Length"] == "0"
        self.node_states = {}
        return 200, self.describe_experiment(self.find(key))

    @route("GET", EXPERIMENT + r"/node/(\w+)")
    def node(self, _, __, name):
        states = self.node_states.setdefault(name, ["ISUP", "RELOADING", "ISUP"])
        return 200, {"client_id": name, "status": "ready", "rawstate": states.pop(0)}

    @route("DELETE", EXPERIMENT)
    def terminate(self, _, key):
        del self.experiments[self.find(key)["id"]]
        return 204, None
