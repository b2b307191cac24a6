"""From a knob's text to its value, or to a message with the nearest valid choice."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, get_args

from pydantic import ValidationError

from harness.backends.base import Backend, Knobs
from harness.errors import UsageError, suggest
from harness.variants.nodes import Node

NONE = "None"
"""How a rule gives a knob Python's None, since null restores the default."""

_WHOLE = re.compile(r"([+-]?[0-9]{1,30})(?:\.0*)?")
_FRACTION = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")


def typed(text: str) -> bool | int | float | str:
    """What a scalar looks like, quoted or not. Numbers are decimal."""
    word = text.strip()
    if whole := _WHOLE.fullmatch(word):
        return int(whole[1])
    if _FRACTION.fullmatch(word):
        return float(word)
    return {"true": True, "false": False}.get(word.lower(), word)


def shown(value: Any) -> str:
    """A value as it is written in a variant."""
    return value if isinstance(value, str) and value else json.dumps(value)


def listing(values: Iterable[Any]) -> str:
    return ", ".join(map(shown, values))


def takes_none(knobs: type[Knobs], key: str) -> bool:
    return key in knobs.model_fields and type(None) in get_args(knobs.model_fields[key].annotation)


def knob_value(backend: Backend, key: str, node: Node) -> Any:
    """The value of one knob, checked on its own. Null gives None."""
    fields = backend.knobs.model_fields
    if formula := getattr(backend, "derived", {}).get(key):
        raise UsageError(
            f"'{key}' is derived, as `{formula.text}`. Set the knobs in that instead.", node.where
        )
    if key not in fields:
        choices = [*fields, "backend"]
        raise UsageError(f"{backend.name} has no knob '{key}'. {suggest(key, choices)}", node.where)
    if node.value is None or (node.value == NONE and takes_none(backend.knobs, key)):
        return None
    readings = [_reading(node, numbers=True), _reading(node, numbers=False)]
    model: type = backend.knobs
    objections = [_objection(model, key, json.dumps(value)) for value in readings]
    if None in objections:
        return readings[objections.index(None)]
    schema = backend.knobs.model_json_schema()["properties"][key]
    advice = _advice(schema, readings[0]) or f"{objections[0]}."
    raise UsageError(f"{key} cannot be {shown(readings[1])}. {advice}", node.where)


def _reading(node: Node, numbers: bool) -> Any:
    if isinstance(node.value, list):
        return [_reading(item, numbers) for item in node.value]
    if isinstance(node.value, dict):
        return {key: _reading(item, numbers) for key, item in node.value.items()}
    if node.value is None:
        return None
    # `true` stays text, which a flag accepts and a count does not.
    value = typed(node.value)
    return value if numbers and not isinstance(value, bool) else node.value


@lru_cache(maxsize=4096)
def _objection(knobs: type[Knobs], key: str, value_json: str) -> str | None:
    try:
        knobs.model_validate({key: json.loads(value_json)})
    except ValidationError as error:
        own = [found["msg"] for found in error.errors() if found["loc"][:1] == (key,)]
        return own[0].removeprefix("Value error, ").rstrip(".") if own else None
    return None


def _advice(schema: dict[str, Any], value: Any) -> str:
    choices: list[Any] = []
    kinds: list[str] = []
    for option in schema.get("anyOf", [schema]):
        if "enum" in option or "const" in option:
            choices += option.get("enum") or [option["const"]]
        elif option.get("type") == "boolean":
            choices += [True, False]
        elif option.get("type") == "integer" and "minimum" in option:
            low, high = option["minimum"], option.get("maximum")
            if type(value) is int and low <= value <= (value if high is None else high):
                return ""
            kinds.append(f"a whole number from {low}" + ("" if high is None else f" to {high}"))
        elif option.get("type") != "null":
            return ""
    if kinds:
        return f"It takes {' or '.join(kinds + [shown(choice) for choice in choices])}."
    numbers = [choice for choice in choices if type(choice) is int]
    if numbers and isinstance(value, int | float):
        below = [number for number in numbers if number < value]
        above = [number for number in numbers if number > value]
        return f"Nearest valid: {listing(sorted(below)[-1:] + sorted(above)[:1])}."
    return suggest(shown(value), map(shown, choices))
