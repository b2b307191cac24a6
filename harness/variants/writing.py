"""Write a small variant, such as the result of a search."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.errors import Location, UsageError
from harness.files import write_new_file
from harness.problems import reference_to
from harness.problems.base import Problem
from harness.variants.loading import SUFFIXES, build_variant, read_fields
from harness.variants.model import SCHEMA_FILE
from harness.variants.nodes import Node
from harness.variants.regions import when_for
from harness.variants.variant import ShapePins, Variant
from harness.workspace import Workspace


def write_variant(
    path: Path,
    extends: Variant | None,
    notes: str,
    pins: ShapePins,
    *,
    workspace: Workspace,
    problem: Problem | None = None,
    gpu: str | None = None,
    env: Mapping[str, str | None] | None = None,
    default: Mapping[str, Any] | None = None,
) -> Variant:
    """Write a variant if it is valid, never over a file. With no parent, give `problem`."""
    if path.suffix not in SUFFIXES:
        raise UsageError(f"a variant's file must end in .yaml, and {path} does not.")
    spelled = extends.spelled if extends else dict
    rules = [{"when": when_for(shape), **spelled(settings)} for shape, settings in pins]
    for_all = spelled(default or {})
    while rules and not rules[0]["when"]:
        for_all |= {key: value for key, value in rules.pop(0).items() if key != "when"}
    document = {
        "problem": problem and reference_to(problem, path.parent, workspace),
        "extends": extends and _parent_reference(extends, path, workspace),
        "gpu": gpu,
        "notes": notes,
        "env": dict(env or {}),
        "default": for_all,
        "shapes": rules,
    }
    document = {key: value for key, value in document.items() if value}
    fields = read_fields(Node.of(document, Location(path, 1)))
    text = "".join(map(_entry, document, document.values()))
    if (path.parent / SCHEMA_FILE).is_file():
        text = f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}"
    path.parent.mkdir(parents=True, exist_ok=True)
    variant = build_variant(path, fields, extends, workspace)
    try:
        write_new_file(path, text.encode())
    except FileExistsError:
        raise UsageError(f"{path} already exists. Choose another name.") from None
    return variant


def _entry(key: str, value: Any) -> str:
    """One top-level key as YAML. Only mappings within it get braces, so that lines can be added."""
    flow = False if isinstance(value, str) else None
    return yaml.safe_dump(
        {key: value}, sort_keys=False, allow_unicode=True, default_flow_style=flow
    )


def _parent_reference(parent: Variant, path: Path, workspace: Workspace) -> str:
    folder = parent.path.parent.resolve()
    if folder == path.parent.resolve() == workspace.variants.resolve():
        return parent.name
    return os.path.relpath(folder / parent.path.name, path.parent.resolve())
