"""Whether two submissions would make the GPU do anything different on a shape."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest

from harness.cases import Case, format_spec, shape_of
from harness.evaluate import file_run
from harness.evaluate.hosts.base import Host
from harness.evaluate.records import CaseResult
from harness.evaluate.stages import plan
from harness.findings import Code, Finding, Severity, Verdict
from harness.speed.changes import figure_changes
from harness.targets import Target
from harness.trace import Launch
from harness.variants import Variant, render_source

IDLE_CHANGE = Code(
    "idle-change",
    Severity.WARNING,
    "A knob that differs from the parent's leads to the same code and the same launches.",
    "Save the upload: any difference in its time would be noise.",
)


@dataclass(frozen=True)
class Difference:
    case: Case
    policy: list[str]
    """Knobs that differ, or for hand-written files the constants of their launches."""
    code: list[str]
    same_code: bool | None
    """None if one side could not be traced in full."""
    figures: list[str] = field(default_factory=list)
    """What changed in the registers, the instructions and the limits of the kernels."""


def difference(
    a: CaseResult, b: CaseResult, variants: tuple[Variant, Variant] | None
) -> Difference:
    code = _code_changes(a, b)
    if variants:
        policy = _changes(*(variant.policy(a.case).values() for variant in variants))
    else:
        pairs = zip(a.launches, b.launches, strict=False)
        policy = [change for x, y in pairs for change in _changes(x.constants, y.constants)]
    complete = a.verdict == b.verdict == Verdict.PASS
    same_code = not code if complete else None
    figures = figure_changes(a.launches, b.launches) if code and complete else []
    return Difference(a.case, list(dict.fromkeys(policy)), code, same_code, figures)


def env_changes(a: CaseResult, b: CaseResult) -> list[str]:
    """List the environment flags that differ. They change no code, but may change the time."""
    return _changes(a.env, b.env)


def idle_changes(
    host: Host, target: Target, results: list[CaseResult], timeout: float | None
) -> list[Finding]:
    """Trace the parent on each shape whose policy the variant changed."""
    variant = target.variant
    if not variant or not variant.parent:
        return []
    parent = variant.parent
    changed = [
        result
        for result in results
        if result.verdict == Verdict.PASS
        and variant.policy(result.case).values() != parent.policy(result.case).values()
    ]
    if not changed:
        return []
    source = render_source(parent, target.workspace).encode()
    stages = plan(target.problem, [result.case for result in changed])
    traced = host.run(file_run.trace, replace(target, source=source), stages, timeout)
    findings = []
    for before, result in zip(traced.cases, changed, strict=True):
        found = difference(before, result, (parent, variant))
        if found.same_code:
            findings.append(
                IDLE_CHANGE(
                    f"on {format_spec(shape_of(result.case))}, {', '.join(found.policy)} gives "
                    f"the same code and launches as {parent.name}."
                )
            )
    return findings


def _code_changes(a: CaseResult, b: CaseResult) -> list[str]:
    changes = []
    for x, y in zip_longest(a.launches, b.launches):
        if x and y and x.kind == y.kind:
            changes += [f"{y.name}: {change}" for change in _launch_changes(x, y)]
        else:
            changes.append(f"{x.name if x else 'no launch'} -> {y.name if y else 'no launch'}")
    if a.torch_calls != b.torch_calls:
        changes.append("the calls of torch differ")
    return changes


def _launch_changes(a: Launch, b: Launch) -> list[str]:
    changes = _changes(_geometry(a), _geometry(b))
    if a.compiled and b.compiled:
        if a.compiled.code_hash != b.compiled.code_hash:
            return ["other code", *changes]
        # The same code may call its parameters by other names.
        if list(_arguments(a).values()) == list(_arguments(b).values()):
            return changes
    else:
        changes += _changes({"name": a.name} | a.constants, {"name": b.name} | b.constants)
    return changes + _changes(_arguments(a), _arguments(b))


def _geometry(launch: Launch) -> dict[str, object]:
    names = ("grid", "block", "dynamic_shared", "cluster", "is_cooperative")
    return {name.replace("_", " "): getattr(launch, name) for name in names}


def _arguments(launch: Launch) -> dict[str, str]:
    """As text, in which 1 differs from 1.0 and NaN equals itself."""
    return {name: str(value) for name, value in launch.arguments.items()}


def _changes(a: dict, b: dict) -> list[str]:
    keys = dict.fromkeys([*a, *b])
    return [f"{key} {a.get(key)} -> {b.get(key)}" for key in keys if a.get(key) != b.get(key)]
