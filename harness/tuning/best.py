"""`kettle best`: the ledger's fastest passing policy for each shape, as one variant."""

import contextlib
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness.backends import all_backends
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.findings import Verdict
from harness.problems import find_problem
from harness.results.failures import describe_failure, failed_sources
from harness.results.history import Filter, require_one_setting
from harness.results.ledger import Run, StoredPolicy, ranked_cases, template_hash
from harness.results.store import Ledger
from harness.tuning.naming import write_new
from harness.tuning.space import gpu_called
from harness.variants import Variant, load_variant
from harness.workspace import Workspace


@dataclass(frozen=True)
class Contender:
    """One policy on one shape."""

    shape: Case
    policy: StoredPolicy
    latest: Run
    times_ns: list[float]

    @property
    def time_ns(self) -> float:
        """Over all its runs, so that one lucky run does not win."""
        return geometric_mean(self.times_ns)


@dataclass
class Merged:
    path: Path
    winners: list[Contender]
    warnings: list[str] = field(default_factory=list)


def merge_best(
    workspace: Workspace, ledger: Ledger, wanted: Filter, out: Path, base: Variant | None
) -> Merged:
    """`base` gives the policy of the shapes that have no time. By default it is the fastest."""
    runs, warnings = _without_failed_sources(ledger, _usable_runs(ledger, wanted))
    contenders = _contenders(runs)
    base = base or _fastest_variant(workspace, runs, contenders)
    setting = runs[0]
    if base is None and any(one[0].policy.template for one in contenders.values()):
        raise UsageError("the runs are of a template. Name a variant that uses it with --extends.")
    problem = base.problem if base else find_problem(setting.problem)
    winners = []
    for spec, ranked in contenders.items():
        for contender in ranked:
            if not (obstacle := _obstacle(contender.policy, contender.shape, base)):
                winners.append(contender)
                break
            warnings.append(f"{contender.latest.target} is passed over on ({spec}): {obstacle}.")
    if not winners:
        raise UsageError(f"no recorded policy can be used. {warnings[-1]}")
    won = [winner.shape for winner in winners]
    warnings += [
        f"({format_spec(shape_of(case))}) has no time, so it is not pinned."
        for case in ranked_cases(problem)
        if shape_of(case) not in won
    ]
    env = _merged_env(winners, warnings)
    gpus = {winner.latest.gpu for winner in winners}
    gpu = (gpus.pop() if len(gpus) == 1 else gpu_called(setting.device)) or winners[0].latest.gpu
    inherited = base.env if base else {}
    path = write_new(
        out,
        workspace,
        extends=base,
        notes=f"The fastest policy for each shape in {setting.mode} runs on {setting.device}.",
        pins=[(one.shape, pins) for one in winners if (pins := _pins(one, base))],
        problem=None if base else problem,
        gpu=None if base and base.gpu == gpu else gpu,
        env={key: env.get(key) for key in inherited | env if env.get(key) != inherited.get(key)},
        default=None if base else {"backend": winners[0].policy.backend},
    )
    return Merged(path, winners, warnings)


def _usable_runs(ledger: Ledger, wanted: Filter) -> list[Run]:
    entries, runs = [], []
    for entry in replace(wanted, verdict=Verdict.PASS).apply(ledger.entries):
        for run in ledger.load([entry]):
            if timed := [replace(case, samples_ns=[]) for case in run.timed_cases if case.policy]:
                entries.append(entry)
                runs.append(replace(run, cases=timed))
    if not runs:
        raise UsageError(
            wanted.misspelling(ledger.entries)
            or "no passing, timed run of a variant matches. `kettle eval` on a GPU and "
            "`kettle submit --mode benchmark` record them; a hand-written file has no policy."
        )
    require_one_setting(entries)
    return runs


def _without_failed_sources(ledger: Ledger, runs: list[Run]) -> tuple[list[Run], list[str]]:
    """A file may pass the benchmark, and fail the tests or the ranked stage. Says which did."""
    failed = failed_sources(ledger, runs[0].device)
    warnings = {
        run.sha256: f"{run.target} is passed over: {describe_failure(failed[run.sha256])}"
        for run in runs
        if run.sha256 in failed
    }
    if not (runs := [run for run in runs if run.sha256 not in failed]):
        raise UsageError(f"no recorded policy can be used. {warnings.popitem()[1]}")
    return runs, list(warnings.values())


def _contenders(runs: list[Run]) -> dict[str, list[Contender]]:
    """By shape, fastest first."""
    found: dict[str, dict[str, Contender]] = defaultdict(dict)
    for run in runs:
        for record in run.cases:
            assert record.policy and record.mean_ns
            shape = shape_of(record.case)
            known = found[format_spec(shape)]
            key = json.dumps([asdict(record.policy), run.env], sort_keys=True)
            times = known[key].times_ns if key in known else []
            times.append(record.mean_ns)
            known[key] = Contender(shape, record.policy, run, times)
    return {spec: sorted(by.values(), key=lambda one: one.time_ns) for spec, by in found.items()}


def _fastest_variant(
    workspace: Workspace, runs: list[Run], contenders: dict[str, list[Contender]]
) -> Variant | None:
    """Of those still in variants/: the most shapes timed, then the nearest to the best times."""

    def standing(run: Run) -> tuple[int, float]:
        gaps = [
            (record.mean_ns or 0) / contenders[format_spec(shape_of(record.case))][0].time_ns
            for record in run.cases
        ]
        return -len(gaps), geometric_mean(gaps)

    for name in dict.fromkeys(run.target for run in sorted(runs, key=standing)):
        with contextlib.suppress(UsageError):
            variant = load_variant(name, workspace)
            if variant.problem.name == runs[0].problem:
                return variant
    return None


def _obstacle(policy: StoredPolicy, shape: Case, base: Variant | None) -> str | None:
    if policy.template != (template_hash(base) if base else None):
        return "it ran another template"
    backend = (base.backends if base else all_backends()).get(policy.backend)
    if backend is None:
        return f"there is no backend {policy.backend} now"
    try:
        knobs = backend.knobs.model_validate(policy.knobs)
    except ValueError:
        return f"{policy.backend} no longer takes those knobs"
    for knob in sorted(base.shared_knobs) if base else ():
        if base and getattr(knobs, knob) != getattr(base.policy(shape).knobs, knob):
            return f"its {knob} is not that of {base.name}, and all shapes share one"
    return None


def _pins(winner: Contender, base: Variant | None) -> dict[str, Any]:
    """The least that turns the base's policy into the winner's."""
    backend = (base.backends if base else all_backends())[winner.policy.backend]
    wanted = backend.knobs.model_validate(winner.policy.knobs)
    now = base.policy(winner.shape) if base else None
    if now and now.backend is backend:
        values = wanted.model_dump(mode="json")
        return {knob: value for knob, value in values.items() if now.values()[knob] != value}
    return {"backend": backend.name, **wanted.model_dump(mode="json", exclude_defaults=True)}


def _merged_env(winners: list[Contender], warnings: list[str]) -> dict[str, str]:
    """One file has one environment, so each variable takes the value that most winners had."""
    merged = {}
    for name in dict.fromkeys(name for winner in winners for name in winner.latest.env):
        values = [winner.latest.env[name] for winner in winners if name in winner.latest.env]
        merged[name] = max(values, key=values.count)
    differing = dict.fromkeys(one.latest.target for one in winners if one.latest.env != merged)
    warnings += [f"{name} was timed under another env than the merged one." for name in differing]
    return merged
