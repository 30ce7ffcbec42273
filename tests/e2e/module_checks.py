"""Runs tasks on local nodes and returns their results."""
import json
import os
import stat

import yaml

from harness import format_yaml


def run_tasks(lab, tasks, nodes=1, **options):
    """Maps the name of each named task to its result on node0. Only named tasks may fail."""
    tasks = yaml.safe_load(format_yaml(tasks))
    names = [task["name"] for task in tasks if "name" in task]
    for task in tasks:
        if "name" in task:
            task.update(register=f"result_{names.index(task['name'])}", ignore_errors=True)
    results = [f"{{{{ result_{index} }}}}" for index in range(len(names))]
    lab.launch([*tasks, {"copy": {"content": results, "dest": "/tmp/results.json"}},
                {"fetch": {"src": "/tmp/results.json", "dest": str(lab.directory)}}], nodes,
               **options)
    return dict(zip(names, json.loads((lab.directory / "node0/tmp/results.json").read_text())))


def group_by_outcome(results):
    """Groups the task names by outcome: failed, changed or ok."""
    grouped = {"failed": [], "changed": [], "ok": []}
    for name, result in results.items():
        grouped["failed" if result.get("failed") else "changed" if result["changed"] else "ok"] \
            .append(name)
    return grouped


def assert_outcomes(results, ok=(), failed=()):
    """Asserts the `ok` and `failed` tasks; every other task must have changed something."""
    output = {name: result.get("msg") for name, result in results.items() if result.get("failed")}
    matches = group_by_outcome(results)
    assert (matches["failed"], matches["ok"]) == (list(failed), list(ok)), output


def describe_tree(root):
    """Returns the type, mode and content of everything below a directory."""
    matches = {}
    for directory, directories, files in os.walk(os.fsencode(root)):
        for name in directories + files:
            path = os.path.join(directory, name)
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            matches[os.fsdecode(os.path.relpath(path, os.fsencode(root)))] = (stat.filemode(mode),
                                                                              content)
    return matches


def make_tree(root, files):
    """A name that ends with a slash is a directory, and content that starts with "->" a link."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif content.startswith("->"):
            path.symlink_to(content[2:])
        else:
            path.write_text(content)
