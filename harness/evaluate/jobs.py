"""A job is a call of one of Kettle's functions that can travel to another machine as JSON.

Any module-level function with type annotations will do. Its arguments may be plain values, bytes,
paths, enums, dataclasses, problems and targets. A parameter that is annotated as a `Callable` is a
callback, which runs at home. What a host sends back is only ever read as the annotated type.
"""

import base64
import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

from harness.files import content_hash, write_atomically
from harness.problems import built_in_problems
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem
from harness.targets import Target


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], *args: Any, **kwargs: Any) -> "Job":
        call = partial(function, *args, **kwargs)  # This also opens a function that is a partial.
        bound = inspect.signature(call.func).bind_partial(*call.args, **call.keywords)
        return cls(call.func, bound.arguments)

    def to_data(self) -> dict[str, Any]:
        callbacks = {
            name: _signature_of(self.function, name)[1] is not NoneType
            for name, value in self.arguments.items()
            if callable(value)
        }
        values = {name: x for name, x in self.arguments.items() if name not in callbacks}
        return {
            "function": _name_of(self.function),
            "arguments": pack(values),
            "callbacks": callbacks,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any], folder: Path, call_home: Callable[..., Any]) -> "Job":
        """Rebuild a job on a host. The files of its board are written under `folder`.

        A callback becomes `call_home(name, whether it gives an answer, *arguments)`.
        """
        callbacks = {name: partial(call_home, name, x) for name, x in data["callbacks"].items()}
        arguments = unpack(data["arguments"], folder) | callbacks
        return cls(pkgutil.resolve_name(data["function"]), arguments)

    def read_result(self, data: Any) -> Any:
        return _reader(_hints_of(self.function)["return"]).validate_python(data)

    def call_back(self, name: str, data: Any) -> Any:
        """Run one of the job's callbacks on the arguments that a host has sent."""
        types = tuple[*_signature_of(self.function, name)[0]]  # type: ignore[misc,valid-type]
        return self.arguments[name](*_reader(types).validate_python(data))


def dumps(message: Mapping[str, Any]) -> bytes:
    """Return a message as one line of JSON. Its dataclasses become plain objects."""
    return json.dumps(message, default=_plain, separators=(",", ":")).encode() + b"\n"


def loads(line: bytes) -> dict[str, Any]:
    def bytes_or_object(found: dict[str, Any]) -> Any:
        return base64.b64decode(found["$bytes"]) if found.keys() == {"$bytes"} else found

    return json.loads(line, object_hook=bytes_or_object)


def pack(value: Any) -> list[Any]:
    """Return a value with its types named, for the way to a host. `unpack` reverses this."""
    match value:
        case Enum():
            return ["enum", _name_of(type(value)), value.value]
        case None | bool() | int() | float() | str() | bytes():
            return ["plain", value]
        case PurePath():
            return ["path", value.as_posix()]
        case Mapping():
            return ["dict", [[pack(key), pack(item)] for key, item in value.items()]]
        case list() | tuple() | set() | frozenset():
            return [type(value).__name__, list(map(pack, value))]
        case FolderProblem():
            files = {name: path.read_bytes() for name, path in value.files.items()}
            return ["folder", files, pack(vars(value) | {"files": {}})]
        case Problem():
            return ["problem", value.name]
        case Target():  # Its variant and its workspace stay at home.
            value = replace(value, variant=None)
            return _pack_fields(value, leave_out=("workspace",))
        case _ if is_dataclass(value):
            return _pack_fields(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent to a host")


def unpack(data: Sequence[Any], folder: Path) -> Any:
    match data:
        case ["plain", value]:
            return value
        case ["enum", name, value]:
            return pkgutil.resolve_name(name)(value)
        case ["path", text]:
            return Path(text)
        case ["dict", pairs]:
            return {unpack(key, folder): unpack(item, folder) for key, item in pairs}
        case ["folder", files, attributes]:
            problem = FolderProblem.__new__(FolderProblem)
            vars(problem).update(unpack(attributes, folder), files=_stored(files, folder))
            return problem
        case ["problem", name]:
            return built_in_problems()[name]
        case ["dataclass", name, values]:
            return pkgutil.resolve_name(name)(**unpack(values, folder))
    kind, items = data
    collection = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}[kind]
    return collection(unpack(item, folder) for item in items)


def _pack_fields(value: Any, leave_out: Sequence[str] = ()) -> list[Any]:
    names = [field.name for field in fields(value) if field.init and field.name not in leave_out]
    return ["dataclass", _name_of(type(value)), pack({x: getattr(value, x) for x in names})]


def _stored(files: dict[str, bytes], folder: Path) -> dict[str, Path]:
    paths = {name: folder / content_hash(content)[:16] / name for name, content in files.items()}
    for name, path in paths.items():
        if not path.exists():
            write_atomically(path, files[name])
    return paths


def _plain(value: Any) -> Any:
    match value:
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case PurePath():
            return value.as_posix()
        case set() | frozenset():
            return list(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _name_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _signature_of(function: Callable[..., Any], callback: str) -> tuple[list[Any], Any]:
    """Return the types that a callback takes and gives. It may be declared as optional."""
    hint = _hints_of(function)[callback]
    takes, gives = get_args(next(x for x in (hint, *get_args(hint)) if get_origin(x) is Callable))
    return takes, gives or NoneType


_hints_of = cache(get_type_hints)
_reader: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
