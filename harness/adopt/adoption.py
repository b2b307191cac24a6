"""Write a file's template and variant, and prove that they give the file's own code."""

import ast
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock

from harness.adopt.plan import Plan, plan_for
from harness.adopt.sites import Source
from harness.adopt.trying import Tried, try_knobs
from harness.errors import Location, UsageError, shortlist
from harness.evaluate.hosts.base import Host
from harness.parsing import parse_quietly
from harness.preflight.size import MAX_BYTES
from harness.preflight.upload import check_file
from harness.results.store import prepare_folder
from harness.starter.new_variant import require_free_name, write_new_variant
from harness.targets import Target
from harness.variants import Variant, load_variant, render_source
from harness.workspace import Workspace

_MOST_NAMES = 1000
_OPENING = re.compile(r"\A(?:(?:#.*)?\n)+")
"""The comments and blank lines above the code."""

Proof = Literal["text", "syntax"]
"""What the variant's file shares with the author's: its very text, or its syntax tree."""


@dataclass(frozen=True)
class Adoption:
    variant: Variant
    proof: Proof
    files: list[Path]
    plan: Plan | None
    """None if an earlier command adopted this file."""
    tried: Tried = field(default_factory=Tried)


def adopt_file(
    target: Target, name: str | None, timeout: float | None, host: Host, say: Callable[[str], None]
) -> Adoption:
    """Adopt a hand-written file, unless a variant of that name gives its code already."""
    workspace, source = target.workspace, _read(target)
    prepare_folder(workspace)
    # Processes that share a search all adopt its file.
    with FileLock(workspace.results / "adopt.lock"):
        earlier, name = _earlier_or_free(target, source, name)
        if earlier:
            return earlier
        plan = plan_for(target, source, timeout, host)

        def write(home: Workspace) -> tuple[Variant, list[Path]]:
            return write_new_variant(
                target.problem, home, name, target.gpu, plan.settings(), plan.template
            )

        with tempfile.TemporaryDirectory() as folder:
            draft = write(scratch := Workspace(Path(folder)))[0]
            if not (proof := _proof(draft, source, target)):
                raise UsageError(
                    f"{target.path} cannot be adopted: its template would not give the same "
                    "code. That is a fault in Kettle."
                )
            if draft.ranges:
                say(f"Trying other values of {shortlist(list(draft.ranges))}.")
            tried = try_knobs(draft, scratch, host, timeout)
        plan = plan.holding(tried.stuck)
        variant, files = write(workspace)
    return Adoption(variant, proof, files, plan, tried)


def _read(target: Target) -> Source:
    path, content = target.path, target.source
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} has {len(content):,} bytes. No board takes over {MAX_BYTES:,}.")
    try:
        source = Source(re.sub(r"\r\n?", "\n", content.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        where = Location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise UsageError("save the file as UTF-8.", where) from None
    except SyntaxError as error:
        raise UsageError(
            f"invalid Python: {error.msg}.", Location(path, error.lineno or 1)
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"Python cannot read {path}: {error}.") from None
    if "custom_kernel" not in source.text:
        raise UsageError(f"{path} has no `custom_kernel`, so it is no submission.")
    return source


def _earlier_or_free(
    target: Target, source: Source, wanted: str | None
) -> tuple[Adoption | None, str]:
    """The variant that this file was adopted as, if any, or else a name for a new one."""
    for name in _names_for(target) if wanted is None else [wanted]:
        with suppress(UsageError):
            variant = load_variant(name, target.workspace)
            if proof := _proof(variant, source, target):
                return Adoption(variant, proof, [], None), name
        if wanted is not None or not (target.workspace.variants / f"{name}.yaml").exists():
            try:
                require_free_name(name, target.problem, target.workspace)
                return None, name
            except UsageError:
                if wanted is not None:
                    raise
    raise UsageError(f"every name for {target.path} is taken. Choose one with --name.")


def _names_for(target: Target) -> list[str]:
    stem = re.sub(r"[^\w-]+", "-", target.name).strip("-")[:80]
    if not stem or check_file(f"{stem}.py", b"pass", target.problem.name):
        stem = "adopted"  # The board would refuse the file's own name.
    return [stem, *(f"{stem}-{number}" for number in range(2, _MOST_NAMES))]


def _proof(variant: Variant, source: Source, target: Target) -> Proof | None:
    """How the variant is known to give the file's code, or None if it does not."""
    if (variant.problem.address, variant.gpu) != (target.problem.address, target.gpu):
        return None
    rendered = render_source(variant, target.workspace)
    if _OPENING.sub("", rendered).rstrip("\n") == _OPENING.sub("", source.text).rstrip("\n"):
        return "text"  # This spares a long file the comparison of its trees.
    if _statements(parse_quietly(rendered)) != _statements(source.tree):
        return None
    own = re.sub(r"(?m)^#!POPCORN.*\n", "", source.text).strip("\n")
    return "text" if rendered.rstrip("\n").endswith(own) else "syntax"


def _statements(tree: ast.Module) -> list[str]:
    """A module's nodes, with its `__future__` imports first, where rendering puts them.

    `ast.dump` would overflow the stack on a long sum of strings.
    """
    ordered = sorted(tree.body, key=lambda node: getattr(node, "module", None) != "__future__")
    return [
        repr([type(node), *(_outline(value) for _, value in ast.iter_fields(node))])
        for statement in ordered
        for node in ast.walk(statement)
    ]


def _outline(field: object) -> object:
    if isinstance(field, list):
        return list(map(_outline, field))
    return type(field) if isinstance(field, ast.AST) else field
