"""The JSON Schema that gives completion in editors.

`python -m harness.variants.schema` rewrites the committed copy.
"""

import json
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from harness.backends import all_backends
from harness.files import write_atomically
from harness.gpus import GPUS
from harness.problems import built_in_problems
from harness.variants.model import SCHEMA_FILE, Scalar, VariantFile
from harness.variants.regions import COMPARISON
from harness.workspace import BUNDLED

Condition = int | list[Scalar] | Annotated[str, Field(pattern=f"^{COMPARISON}$")] | Scalar


def schema_text() -> str:
    schema = VariantFile.model_json_schema()
    properties, definitions = schema["properties"], schema["$defs"]
    problems = built_in_problems()
    properties["problem"]["examples"] = sorted(problems)
    properties["gpu"]["examples"] = list(GPUS)
    knobs = _knob_schemas(definitions)
    settings = {"backend": {"enum": sorted(all_backends())}, **knobs}
    condition = TypeAdapter(Condition).json_schema()
    when = {
        "description": "Case keys, each with a number, a list or a comparison such as '>=4096'.",
        "type": "object",
        "properties": {key: condition for one in problems.values() for key in one.shape_keys},
    }
    definitions["Settings"] = {"type": "object", "properties": settings}
    definitions["Rule"] = {
        "allOf": [{"$ref": "#/$defs/Settings"}],
        "properties": {"when": when},
        "required": ["when"],
    }
    properties["default"]["anyOf"][0] = {"$ref": "#/$defs/Settings"}
    properties["shapes"]["anyOf"][0]["items"] = {"$ref": "#/$defs/Rule"}
    properties["tune"]["anyOf"][0]["properties"] = {
        name: {"type": ["array", "null"], "items": {"$ref": f"#/$defs/Settings/properties/{name}"}}
        for name in knobs
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(header | schema, indent=1, ensure_ascii=False) + "\n"


def _knob_schemas(definitions: dict[str, Any]) -> dict[str, Any]:
    """Each knob's schema: what any backend allows, since a rule's may come from another file."""
    knobs: dict[str, Any] = {}
    for name, backend in sorted(all_backends().items()):
        schema = backend.knobs.model_json_schema()
        definitions.update(schema.get("$defs", {}))
        for key, field in schema["properties"].items():
            knob = knobs.setdefault(key, {"description": "", "anyOf": [{"type": "null"}]})
            line = f"{name}: {field.pop('description', '')}"
            knob["description"] = f"{knob['description']}\n\n{line}".strip()
            knob["anyOf"].append({word: item for word, item in field.items() if word != "title"})
    return knobs


if __name__ == "__main__":
    write_atomically(BUNDLED / "variants" / SCHEMA_FILE, schema_text().encode())
