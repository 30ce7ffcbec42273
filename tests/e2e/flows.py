"""Helpers shared by the tests of deploy, the step commands and the display."""
import csv
import json

from harness import create_layers, wait_until


def write_phases(lab, nodes=1, environment=None, **phases):
    """Each phase is a list of tasks, in which a string is a shell command."""
    tasks = {name: [{"shell": task} if isinstance(task, str) else task for task in phase]
             for name, phase in phases.items()}
    lab.write(create_layers(environment, cloud=nodes), workflow=[{"hosts": "cloud.*", **tasks}])


def create_fetch_task(path):
    return {"fetch": {"src": path, "dest": "{{ working_dir }}/", "flat": True}}


def get_output(completed):
    return completed.stdout + completed.stderr


def read_table(directory, name="results.csv"):
    with open(directory / name, newline="") as file:
        return list(csv.DictReader(file))


def read_run_json(directory):
    return json.loads((directory / "run.json").read_text())


def read_steps(directory):
    return [(step["step"], step["status"]) for step in read_run_json(directory)["steps"]]


def get_status(lab, scenario=None):
    [deployment] = json.loads(
        lab.run("status", scenario or lab.scenario, "--json").stdout)["deployments"]
    return deployment


def get_lease_ids(lab):
    return [lease["id"] for lease in get_status(lab)["leases"]]


def wait_for_output(lab, text):
    """Waits until some task has printed `text`."""
    wait_until(lambda: any(text in path.read_text()
                           for path in lab.scenario.glob("2*/tasks/*/*.stdout")), text)
