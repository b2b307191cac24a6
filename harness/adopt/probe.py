"""Watch which shapes reach the settings in a file's functions, and what is in scope there."""

import ast
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness.adopt.sites import Function, Site, Source, Span, is_kernel
from harness.cases import Case, format_spec, shape_of
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.problems.base import Problem
from harness.targets import Target
from harness.variants.regions import when_for

_PATIENCE_S = 60
"""After this long, only ranked shapes are still followed, and only if all has gone well."""
# One expression, since a setting may be evaluated before anything that we could define.
_WATCHED = "(exec(open({log}).read(), {{'index': {index}, 'scope': locals()}}) or {text})"
_LOGGERS_PATH = "__path_of_the_logger__"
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


@dataclass
class Seen:
    """What a host reports: for each sighting its place's index, its shape and its scope."""

    sightings: list[tuple[int, Case, dict[str, int]]] = field(default_factory=list)
    obstacle: str | None = None


def watch(
    target: Target, source: Source, sites: Sequence[Site], timeout: float | None, host: Host
) -> Reach:
    """Call the file once on each listed shape as `kettle check` does, running no kernel."""
    places = {span for one in sites for span in (one.spans if one.function else one.lookups)}
    spans = sorted(places, key=lambda span: span.start)
    problem = target.problem
    if not spans or problem.rules.unsupported:
        return Reach(obstacle=problem.rules.unsupported if spans else None)
    try:
        seen = host.run(follow, _watched(source, spans), problem, target.gpu, timeout)
    except HostLost as loss:
        return Reach(obstacle=str(loss).rstrip("."))
    reach = Reach(defaultdict(list), seen.obstacle)
    for index, shape, scope in seen.sightings:
        reach.sightings[spans[index]].append((shape, scope))
    return reach


def follow(watched: str, problem: Problem, gpu: str, timeout: float | None) -> Seen:
    """The job that calls the watched file."""
    seen = Seen()
    cases = {format_spec(shape_of(case)): case for case in (*problem.ranked, *problem.cases)}
    ranked, deadline = list(map(shape_of, problem.ranked)), time.monotonic() + _PATIENCE_S
    with Session(problem, gpu, timeout, device="cpu") as session:
        log, logger = session.folder / "seen", session.folder / "logger"
        logger.write_text(f"path = {str(log)!a}{_LOG}")
        source = watched.replace(_LOGGERS_PATH, ascii(str(logger))).encode()
        for spec, case in cases.items():
            if time.monotonic() > deadline and (seen.obstacle or shape_of(case) not in ranked):
                seen.obstacle = seen.obstacle or f"it took over {_PATIENCE_S} s"
                break
            log.write_text("")
            # Each shape gets a copy of its own, or the file's caches would hide its settings.
            result = session.trace(session.snapshot(source), case)
            for line in dict.fromkeys(log.read_text("utf-8").splitlines()):
                index, scope = ast.literal_eval(line)
                seen.sightings.append((index, when_for(case), scope))
            if result.verdict != Verdict.PASS:
                fault = next(one for one in result.findings if one.severity.verdict != Verdict.PASS)
                seen.obstacle = seen.obstacle or f"[{fault.code}] on ({spec})"
                if not seen.sightings:
                    break
    return seen


def _watched(source: Source, spans: Sequence[Span]) -> str:
    """The file, made to log each of these places. It skips launches, which are slow to compile."""
    text = source.text
    edits = dict.fromkeys(_plain_launches(source), _NO_KERNEL)
    for index, span in enumerate(spans):
        own = text[span.start : span.end]
        edits[span] = _WATCHED.format(log=_LOGGERS_PATH, index=index, text=own)
    pieces, done = [], 0
    for span in sorted(edits, key=lambda span: span.start):
        pieces += [text[done : span.start], edits[span]]
        done = span.end
    return "".join([*pieces, text[done:]])


def _plain_launches(source: Source) -> Iterator[Span]:
    """The kernel's name in each launch of the file's own kernels whose result is not used."""
    kernels = {node.name for node in source.nodes if isinstance(node, Function) and is_kernel(node)}
    for node in source.nodes:
        match node:
            case ast.Expr(ast.Call(ast.Subscript(ast.Name() as kernel))) if kernel.id in kernels:
                yield source.span(kernel)
