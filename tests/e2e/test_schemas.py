"""The schemas agree with the parser. The harness also validates every scenario that a test deploys
against them."""
import copy
import json

import jsonschema
import pytest
import yaml

import schemas
from harness import RELEASE, ROOT, create_layers

SHAPE = dict(delay="2ms", jitter="1ms", rate="1mbit", loss=0.1, reorder="1%", duplicate="1%",
             corrupt="1%", queue=100, compensate=False)
RULE = dict(src="a", dst=["b"], rate_scope="shared", symmetric=True, optional=False, **SHAPE)
SERVICE = dict(name="Default", quantity=1, repeat=0, roles=["x"], env={"k": 1})
TASK = {"name": "n", "timeout": 5, "become": False, "become_method": "sudo", "run_once": True,
        "file": {"path": "/tmp/x", "state": "touch", "follow": True}}


def create_testbed_case(testbed, **settings):
    return "layers_services", {"environment": {testbed: {"walltime": "1:00", **settings}},
                               "layers": [{"name": "a", "services": [SERVICE]}]}


EXAMPLES = [
    ("network", {"networks": [{f"default_{key}": value for key, value in SHAPE.items()}, RULE],
                 "events": [{"at": "1s", "src": "a", "dst": "b", "cut": True}]}),
    create_testbed_case("local", internet=False, broadcast=True),
    create_testbed_case("vm", memory="1G", cpus=1, rdma=False),
    create_testbed_case("hosts", machines=["n1"], user="me", network="10.0.0.0/8", sudo=True,
                        become=True),
    create_testbed_case("slurm", partition="p", exclusive=True, job_id=1, tmp_dir="/tmp",
                        max_wait="1:00"),
    create_testbed_case("cloudlab", project="p", hardware="h", user="me", become=True),
    create_testbed_case("g5k", cluster="nova", queue="default", project="p", job_name="j",
                        env_name="e"),
    ("workflow", [{"hosts": "a", "optional": True, "strategy": "linear",
                   "depends_on": [{"service_selector": "b.*", "prefix": "b",
                                   "grouping": "asarray"}],
                   "launch": [TASK, {"block": [{"wait_for": {"port": 1}}]}]}]),
    ("workflow_env", {"small": {"size": 1}}),
    ("layers_services", {**create_layers(a=1), "tolerance": {"rate": "5%", "size": 1,
                                                             "host": "any"},
                         "monitoring": {"period": 0.5, "modules": ["cpu"], "type": "tig",
                                        "provider": "g5k"}}),
    ("e2c-sweep", {"format": 1, "targets": {"n": ["size"]}, "repeats": 2, "shuffle": True,
                   "grid": {"n": {"from": 1, "to": 4, "times": 2, "unit": "k"}}, "seed": 1,
                   "objective": {"maximize": "rate"}, "redo": "all"}),
    ("e2c-sweep", {"random": {"count": 2,
                              "parameters": {"size": {"from": 1, "to": 9, "log": True}}}}),
    ("e2c-sweep", {"list": [{"size": 1}]}),
]


def generate_mutants(content):
    """Yields copies with one invalid value, one missing key, or one unknown key."""
    for invalid_data in ("junk", -1, [["junk"]], {"junk": 1}):
        yield invalid_data
    if isinstance(content, dict):
        yield {**content, "junk": 1}
        for key, value in content.items():
            yield {other: content[other] for other in content if other != key}
            yield from ({**content, key: each} for each in generate_mutants(value))
    elif isinstance(content, list):
        for index, item in enumerate(content):
            yield from (content[:index] + [each] + content[index + 1:]
                        for each in generate_mutants(item))


@pytest.mark.parametrize("stem, example", EXAMPLES, ids=[stem for stem, _ in EXAMPLES])
def test_what_a_schema_marks_the_parser_reports(lab, stem, example):
    def findings(content):
        (lab.scenario / f"{stem}.yaml").write_text(yaml.safe_dump(copy.deepcopy(content)))
        output = lab.run(*command, status=None).stderr
        return {line.split(": ", 1)[1] for line in output.splitlines()
                if "error: " in line or "warning: " in line}

    lab.program = RELEASE
    lab.write(create_layers(a=1, b=1))
    command = ["plan", lab.scenario]
    if stem == "e2c-sweep":
        lab.write(workflow=[{"hosts": "a", "launch": [{"shell": "echo {{ size }}"}]}])
        command = ["sweep", lab.scenario, lab.artifacts, "--plan"]
    validator = schemas.load_validator(stem)
    validator.validate(example)
    usual = findings(example)
    assert not any(diagnostic.startswith("error") for diagnostic in usual), usual
    marked = {}
    for mutant in generate_mutants(example):
        if error := jsonschema.exceptions.best_match(validator.iter_errors(mutant)):
            marked.setdefault((error.json_path, error.validator), mutant)
    assert len(marked) >= 2
    assert [location for location, mutant in marked.items() if findings(mutant) <= usual] == []


@pytest.mark.parametrize("stem", schemas.STEMS)
def test_a_schema_is_well_formed(stem):
    jsonschema.Draft7Validator.check_schema(schemas.load_validator(stem).schema)


@pytest.mark.parametrize("scenario", sorted((ROOT / "scenarios").iterdir()), ids=lambda p: p.name)
def test_the_examples_fit_the_schemas(scenario):
    assert schemas.find_errors(scenario) == []


def test_the_harness_notices_a_schema_that_rejects_a_valid_scenario(lab, monkeypatch):
    monkeypatch.setattr(schemas, "load_validator", lambda stem: jsonschema.Draft7Validator(False))
    with pytest.raises(AssertionError, match="refuses a valid scenario"):
        lab.launch([{"ping": None}])


def test_the_workflow_schema_is_current(lab):
    created = json.loads(lab.run("__workflow-schema").stdout)
    assert created == schemas.load_validator("workflow").schema, "run `make schemas`"
