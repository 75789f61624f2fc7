"""Grafana's own schemas, from the folder `grafana` beside $LAYERWATCH_DATA."""

import json

from jsonschema import Draft7Validator

from tests.support import needs


def load(name):
    return json.loads(needs.data(f"../grafana/{name}").read_bytes())


def errors(value, schema, definition):
    """`schema` is a whole document, and `definition` one of its types."""
    validator = Draft7Validator({"$ref": f"#/definitions/{definition}", "definitions": schema["definitions"]})
    return [f"{error.json_path}: {error.message[:300]}" for error in validator.iter_errors(value)]


def check(value, name, definition):
    assert errors(value, load(f"jsonschema/{name}.jsonschema.json"), definition) == []
