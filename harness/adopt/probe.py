"""Watch which shapes reach the settings in a file's functions, and what is in scope there."""

import ast
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.adopt.sites import Function, Site, Source, Span, is_kernel
from harness.cases import Case, format_spec, shape_of
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.targets import Target
from harness.variants.regions import when_for

_PATIENCE_S = 60
"""After this long, only ranked shapes are still followed, and only if all has gone well."""
# One expression, since a setting may be evaluated before anything that we could define.
_WATCHED = "(exec({log!r}, {{'index': {index}, 'path': {path!r}, 'scope': locals()}}) or {text})"
_NO_KERNEL = "().__class__.__class__('', (), {'__getitem__': lambda *_: lambda *a, **k: None})()"
_LOG = """
numbers, inside = {name: x for name, x in scope.items() if type(x) is int}, dict(scope)
for name, x in scope.items():
    if type(x) in (dict, tuple) and len(x) < 50:
        items = x.items() if type(x) is dict else enumerate(x)
        inside |= {f"{name}[{key!r}]": item for key, item in items if type(key) in (int, str)}
for name, x in inside.items():
    if type(x) is int and name.endswith("']"):
        numbers[name] = x
    elif isinstance(x, __import__("torch").Tensor):
        numbers |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(x.shape)}
with open(path, "a", encoding="utf-8") as log:
    print(repr((index, numbers)), file=log)
"""


@dataclass
class Reach:
    sightings: dict[Span, list[tuple[Case, dict[str, int]]]] = field(default_factory=dict)
    """For each place, the shapes that evaluated it, each with the whole numbers in scope.

    A number is named by Python that gives it there, such as `m` or `a.shape[0]`.
    """
    obstacle: str | None = None
    """Why some shape's call was not followed to its end."""

    def shapes_at(self, spans: Sequence[Span]) -> list[Case]:
        return [shape for span in spans for shape, _ in self.sightings.get(span, [])]


def watch(target: Target, source: Source, sites: Sequence[Site], timeout: float | None) -> Reach:
    """Call the file once on each listed shape as `kettle check` does, running no kernel."""
    places = {span for one in sites for span in (one.spans if one.function else one.lookups)}
    spans = sorted(places, key=lambda span: span.start)
    problem = target.problem
    if not spans or problem.rules.unsupported:
        return Reach(obstacle=problem.rules.unsupported if spans else None)
    reach = Reach(defaultdict(list))
    cases = {format_spec(shape_of(case)): case for case in (*problem.ranked, *problem.cases)}
    ranked, deadline = list(map(shape_of, problem.ranked)), time.monotonic() + _PATIENCE_S
    with Session(problem, target.gpu, timeout, device="cpu") as session:
        for number, (spec, case) in enumerate(cases.items()):
            if time.monotonic() > deadline and (reach.obstacle or shape_of(case) not in ranked):
                reach.obstacle = reach.obstacle or f"it took over {_PATIENCE_S} s"
                break
            # Each shape gets a copy of its own, or the file's caches would hide its settings.
            log = session.folder / f"seen-{number}"
            log.touch()
            result = session.trace(session.snapshot(_watched(source, spans, log).encode()), case)
            for line in dict.fromkeys(log.read_text("utf-8").splitlines()):
                index, scope = ast.literal_eval(line)
                reach.sightings[spans[index]].append((when_for(case), scope))
            if result.verdict != Verdict.PASS:
                fault = next(one for one in result.findings if one.severity.verdict != Verdict.PASS)
                reach.obstacle = reach.obstacle or f"[{fault.code}] on ({spec})"
                if not reach.sightings:
                    break
    return reach


def _watched(source: Source, spans: Sequence[Span], path: Path) -> str:
    """The file, made to log each of these places. It skips launches, which are slow to compile."""
    text = source.text
    edits = dict.fromkeys(_plain_launches(source), _NO_KERNEL)
    for index, span in enumerate(spans):
        own = text[span.start : span.end]
        edits[span] = _WATCHED.format(log=_LOG, index=index, path=str(path), text=own)
    for span in sorted(edits, key=lambda span: -span.start):
        text = text[: span.start] + edits[span] + text[span.end :]
    return text


def _plain_launches(source: Source) -> Iterator[Span]:
    """The kernel's name in each launch of the file's own kernels whose result is not used."""
    kernels = {node.name for node in source.nodes if isinstance(node, Function) and is_kernel(node)}
    for node in source.nodes:
        match node:
            case ast.Expr(ast.Call(ast.Subscript(ast.Name() as kernel))) if kernel.id in kernels:
                yield source.span(kernel)
