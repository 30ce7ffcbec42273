"""The JSON Schemas of the scenario files."""
import functools
import json
from pathlib import Path

import jsonschema
import yaml

DIRECTORY = Path(__file__).resolve().parents[2] / "docs/schemas"
STEMS = sorted(path.name.split(".")[0] for path in DIRECTORY.glob("*.schema.json"))


class EditorLoader(yaml.CSafeLoader):
    """Editors read dates as strings and ignore tags."""


EditorLoader.add_constructor("tag:yaml.org,2002:timestamp", EditorLoader.construct_yaml_str)
EditorLoader.add_multi_constructor("!", lambda loader, tag, node: None)


@functools.cache
def load_validator(stem):
    return jsonschema.Draft7Validator(json.loads((DIRECTORY / f"{stem}.schema.json").read_text()))


def find_errors(scenario):
    """Returns the schema errors in a scenario's files."""
    matches = []
    for stem in STEMS:
        for path in Path(scenario).glob(f"{stem}.y*ml"):
            content = yaml.load(path.read_bytes(), EditorLoader)
            matches += [f"{path.name}: {error.json_path}: {error.message}"
                        for error in load_validator(stem).iter_errors(content)]
    return matches
