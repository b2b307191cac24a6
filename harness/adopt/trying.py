"""Try other values of each knob, so that a search is not given one that cannot change alone."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from harness.cases import Case, shape_of
from harness.errors import UsageError
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.session import Session
from harness.findings import Finding, Severity
from harness.problems.base import Problem
from harness.tuning.side_effects import alters_libraries
from harness.variants import Variant, render_source
from harness.variants.values import shown
from harness.workspace import Workspace

PATIENCE_S: float = 120
MOST_KNOBS = 24
"""Each takes two copies of the file, and more than these would not fit in that time."""


@dataclass(frozen=True)
class KnobTrial:
    knob: str
    case: Case
    sources: dict[str, bytes]
    """The file with each of the values next to the author's, by that value."""


@dataclass
class Tried:
    stuck: dict[str, str] = field(default_factory=dict)
    """The knobs with which every value that was tried fails, each with the first failure."""
    untried: list[str] = field(default_factory=list)


def try_knobs(variant: Variant, workspace: Workspace, host: Host, timeout: float | None) -> Tried:
    trials, later = list(_trials(variant, workspace)), list(variant.ranges)[MOST_KNOBS:]
    start = render_source(variant, workspace)
    with suppress(HostLost):
        if trials and not variant.problem.rules.unsupported:
            setting = variant.problem, variant.gpu, timeout, alters_libraries(start)
            tried = host.run(run_trials, start.encode(), trials, *setting)
            return Tried(tried.stuck, tried.untried + later)
    return Tried(untried=[*(trial.knob for trial in trials), *later])


def _trials(variant: Variant, workspace: Workspace) -> Iterator[KnobTrial]:
    assert variant.template
    for knob, values in islice(variant.ranges.items(), MOST_KNOBS):
        for case in variant.problem.tests + variant.problem.ranked:
            if (scope := variant.template.scope(knob, shape_of(case))) is None:
                continue
            own = getattr(variant.policy(case).knobs, knob)
            middle = values.index(own) if own in values else 0
            sources = {}
            for side in (values[:middle][::-1], values[middle:]):
                for value in (value for value in side if value != own):
                    with suppress(UsageError):  # It breaks a constraint, so no search tries it.
                        changed = variant.with_pins([(scope, {knob: value})])
                        sources[shown(value)] = render_source(changed, workspace).encode()
                        break
            if sources:
                yield KnobTrial(knob, case, sources)
                break


def run_trials(
    start: bytes,
    trials: list[KnobTrial],
    problem: Problem,
    gpu: str,
    timeout: float | None,
    changes_process: bool,
) -> Tried:
    """Run each source on a test case. A ranked case may take a CPU hours, so is only compiled."""
    tried, deadline = Tried(), time.monotonic() + PATIENCE_S
    with Session(problem, gpu, timeout, device="cpu") as session:

        def error_of(source: bytes, case: Case) -> str | None:
            path = session.snapshot(source)
            is_test = case in problem.tests
            result = session.verify(path, case, calls=1) if is_test else session.trace(path, case)
            if changes_process:
                session.restart()
            errors = (one for one in result.findings if one.severity == Severity.ERROR)
            return next(map(_gist, errors), None)

        for trial in trials:
            if time.monotonic() > deadline:
                tried.untried.append(trial.knob)
                continue
            failures = []
            for value, source in trial.sources.items():
                if not (error := error_of(source, trial.case)):
                    break
                failures.append(f"with {value}, {error}")
            else:
                if error_of(start, trial.case):  # Then the knob is not to blame.
                    tried.untried.append(trial.knob)
                else:
                    tried.stuck[trial.knob] = failures[0]
    return tried


def _gist(finding: Finding) -> str:
    """Return a finding's first line without its place, which is in a copy that no user sees."""
    message = finding.message
    for place in finding.places:
        message = message.replace(f"{place}: ", "").replace(str(place), "another line")
    return f"[{finding.code}] " + message.partition("\n")[0][:200].rstrip(".")
