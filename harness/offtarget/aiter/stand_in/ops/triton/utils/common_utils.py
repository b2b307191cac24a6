"""Configs cross aiter's operator boundary as JSON text."""

import json
from typing import Any


def serialize_dict(d: dict[str, Any]) -> str:
    return json.dumps(d)


def deserialize_str(s: str) -> dict[str, Any]:
    return json.loads(s)
