"""What is kept of a file to tell later that two files run the same code on a shape."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2.meta import find_referenced_templates
from pydantic import TypeAdapter

from harness import backends
from harness.cases import Case, format_spec, shape_of
from harness.files import content_hash, write_atomically
from harness.findings import Verdict
from harness.results.store import source_path
from harness.variants.templating import environment
from harness.workspace import BUNDLED, Workspace

if TYPE_CHECKING:
    from harness.evaluate.records import CaseResult
    from harness.targets import Target
    from harness.trace import Launch

_DIGESTS = TypeAdapter(dict[str, str])


def renderer_of(target: Target) -> str | None:
    """A hash of what turned a variant's policies into code, but for a user's own template."""
    if not target.variant:
        return None
    jinja = environment(target.workspace)
    if template := target.variant.template:
        parsed = jinja.parse(template.path.read_text("utf-8-sig"))
        # Its hash leaves out the files that it includes, so such a file equals only itself.
        return target.sha256[:16] if list(find_referenced_templates(parsed)) else None
    bundled = BUNDLED / "templates"
    files = sorted(Path(backends.__file__).parent.rglob("*.py"))
    for path in sorted(bundled.rglob("*.j2")):
        own = target.workspace.templates / path.relative_to(bundled)
        files.append(own if own.is_file() else path)
    return content_hash(b"".join(path.read_bytes() for path in files))[:16]


def remember_launches(target: Target, results: Iterable[CaseResult]) -> None:
    """Keep a digest of the launches on each shape, if the ledger has this source."""
    workspace = target.workspace
    if not source_path(workspace, target.sha256).exists():
        return
    known = launch_digests(workspace, target.sha256)
    seen = {
        launch_key(target.problem.name, target.gpu, result.case): digest
        for result in results
        if (digest := _digest(target, result))
    }
    if known | seen != known:
        with suppress(OSError):  # Without them, a comparison only says less.
            content = json.dumps(known | seen, indent=1).encode()
            write_atomically(_digests_path(workspace, target.sha256), content)


def launch_digests(workspace: Workspace, sha256: str) -> dict[str, str]:
    """The source's digests, by `launch_key`."""
    try:
        return _DIGESTS.validate_json(_digests_path(workspace, sha256).read_bytes())
    except (OSError, ValueError):
        return {}


def launch_key(problem: str, gpu: str, case: Case) -> str:
    return f"{problem} on {gpu}: {format_spec(dict(sorted(shape_of(case).items())))}"


def _digests_path(workspace: Workspace, sha256: str) -> Path:
    return workspace.results / "launches" / f"{sha256}.json"


def _digest(target: Target, result: CaseResult) -> str | None:
    """A hash of the case's launches and flags, or None if they may not be all of its work."""
    # The board may pick another autotune config, and torch obeys settings that no trace shows.
    is_open = b"autotune" in target.source or result.torch_calls
    if is_open or result.verdict != Verdict.PASS or not result.launches:
        return None
    work = list(map(work_of, result.launches))
    if not all(work):
        return None
    return content_hash(json.dumps([sorted(result.env.items()), *work]).encode())[:16]


def work_of(launch: Launch) -> list[object] | None:
    """What makes two launches the same, or None if the launch's code is not known."""
    if not launch.compiled and launch.kind != "aiter":
        return None
    code = launch.compiled.code_hash if launch.compiled else [launch.name, launch.constants]
    shape = [launch.block, launch.dynamic_shared, launch.cluster] if launch.block else []
    return [code, launch.grid, list(map(str, launch.arguments.values())), *shape]
