"""`kettle best`: on each shape, a policy that beat its parent's, or other code that beat both."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.backends import all_backends
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.problems import find_problem
from harness.results.fastest_files import File, FileTimes, Setting, ShapeWinner
from harness.results.history import Filter
from harness.results.ledger import Run, StoredPolicy, template_hash
from harness.results.statistics import Contest, Ratio, SpeedVerdict, Tally
from harness.results.store import Ledger
from harness.tuning.contenders import Contender, Contenders, Lineup, NoPolicies, policy_key
from harness.tuning.naming import write_new
from harness.tuning.space import gpu_called
from harness.variants import Variant, load_variant
from harness.variants.loading import variant_files
from harness.workspace import Workspace

_MOST_WARNINGS = 5
"""How many warnings of one kind are given in full."""


@dataclass(frozen=True)
class Winner:
    """The policy that one shape gets."""

    shape: Case
    policy: StoredPolicy
    latest: Run
    times: Tally
    gain: Ratio | None = None
    """Its time over that of the policy that it displaced, if it displaced one."""
    too_close: tuple[str, Ratio] | None = None
    """A target that had a lower time than the policy that stays, but within noise."""


@dataclass
class Best:
    problem: str
    device: str
    mode: str
    path: Path | None = None
    """The variant that was written, or None if no policy of the ledger suits one."""
    winners: list[Winner] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    files: list[ShapeWinner] = field(default_factory=list)
    """The other sources that win a shape: hand-written, or rendered from another template."""
    leader: File | None = None
    """The fastest of them as a whole, if no variant was written."""
    same_as: str | None = None
    """The parent's name, if the new variant changes nothing of it."""
    problem_address: str | None = None


def find_best(
    workspace: Workspace, ledger: Ledger, wanted: Filter, out: Path, base: Variant | None
) -> Best:
    """Write a variant with the best policies, and find the other sources that beat them."""
    files = FileTimes(workspace, ledger)
    try:
        contenders = Contenders(ledger, wanted, files.add)
    except NoPolicies:
        if not files.settings:
            raise
        return _of_files(files, files.only_setting())
    setting = contenders.problem, contenders.device, contenders.mode
    standings = _standings(contenders)
    base = base or _first_variant(workspace, contenders.problem, [name for name, _ in standings])
    leaders = {contender.spec: contender for contender in standings[0][1]}
    judge = _Judge(contenders, base)
    winners = [
        won for spec in contenders.by_shape if (won := judge.winner(spec, leaders.get(spec)))
    ]
    for run, entry in contenders.runs() if judge.has_passed_over else ():
        if any(x.policy and not _suits(x.policy, x.case, base) for x in run.timed_cases):
            files.add(run, entry)
    if not winners:
        return _of_files(files, setting)
    best = _write(workspace, contenders, winners, judge.unopposed, out, base)
    best.files = files.beating(setting, {format_spec(one.shape): one.times for one in winners})
    for index, one in enumerate(winners):
        if not one.too_close:
            lower = files.lower_than(setting, format_spec(one.shape), one.times)
            winners[index] = replace(one, too_close=lower)
    best.problem_address = winners[0].latest.problem_address
    return best


def _of_files(files: FileTimes, setting: Setting) -> Best:
    leader, won = files.winners(setting)
    warnings = _first_few(files.passed_over)
    return Best(
        *setting, warnings=warnings, files=won, leader=leader, problem_address=files.address
    )


def _write(
    workspace: Workspace,
    contenders: Contenders,
    winners: list[Winner],
    unopposed: list[str],
    out: Path,
    base: Variant | None,
) -> Best:
    """Write a variant that extends `base`, and pins what beat it."""
    problem = base.problem if base else find_problem(contenders.problem, workspace=workspace)
    warnings = _first_few(list(contenders.failed.values()))
    won_shapes = [winner.shape for winner in winners]
    warnings += [
        f"({format_spec(shape_of(case))}) has no time, so it is not pinned."
        for case in problem.ranked
        if shape_of(case) not in won_shapes
    ]
    env = _merged_env(winners, warnings)
    warnings += _first_few(unopposed)
    gpus = {winner.latest.gpu for winner in winners}
    gpu = (gpus.pop() if len(gpus) == 1 else gpu_called(contenders.device)) or winners[0].latest.gpu
    inherited = base.env if base else {}
    changed = {key: env.get(key) for key in inherited | env if env.get(key) != inherited.get(key)}
    pins = [(one.shape, own) for one in winners if (own := _pins(one, base))]
    path = write_new(
        out,
        workspace,
        extends=base,
        notes=f"The best policy for each shape in {contenders.mode} runs on {contenders.device}.",
        pins=pins,
        problem=None if base else problem,
        gpu=None if base and base.gpu == gpu else gpu,
        env=changed,
        default=None if base else {"backend": winners[0].policy.backend},
    )
    same_as = base.name if base and base.gpu == gpu and not pins and not changed else None
    setting = contenders.problem, contenders.device, contenders.mode
    return Best(*setting, path, winners, warnings, same_as=same_as)


class _Judge:
    """Chooses each shape's policy, and notes what the user should know of the choice."""

    def __init__(self, contenders: Contenders, base: Variant | None) -> None:
        self._contenders, self._base = contenders, base
        self.has_passed_over = False
        """Whether a policy was in the running that no child of the base can have."""
        self.unopposed: list[str] = []

    def winner(self, spec: str, leader: Contender | None) -> Winner | None:
        """The fastest policy that beats the parent's beyond noise, or else the parent's.

        Where the parent has no time, `leader` takes its place: the policy of the fastest file.
        """
        by_key = self._contenders.by_shape[spec]
        ranked = sorted(by_key.values(), key=lambda contender: contender.times.mean_log)
        if not (holder := self._parents(ranked[0]) or self._stand_in(leader, ranked)):
            return None
        contest = Contest([contender.times for contender in ranked])
        faster = [one for one in ranked if one.times.mean_log < holder.times.mean_log]
        verdicts = {one: contest.ratio(holder.times, one.times).outcome for one in faster}
        for won in self._usable([one for one in faster if verdicts[one] == SpeedVerdict.FASTER]):
            return replace(won, gain=contest.ratio(holder.times, won.times))
        for near in self._usable([o for o in faster if verdicts[o] == SpeedVerdict.CANNOT_TELL]):
            ratio = contest.ratio(holder.times, near.times)
            return replace(holder, too_close=(near.latest.target, ratio))
        return holder

    def _parents(self, any_on_shape: Contender) -> Winner | None:
        """The parent's policy on a shape, if it has been timed there."""
        if not (base := self._base):
            return None
        now = base.policy(self._read(any_on_shape).shape)
        knobs = now.knobs.model_dump(mode="json")
        policy = StoredPolicy(backend=now.backend.name, knobs=knobs, template=template_hash(base))
        if not (
            own := self._contenders.by_shape[any_on_shape.spec].get(policy_key(policy, base.env))
        ):
            return None
        # Its latest run may be of another variant, with the same policy on this shape.
        held = self._read(own)
        return replace(held, latest=replace(held.latest, target=base.name))

    def _stand_in(self, leader: Contender | None, ranked: list[Contender]) -> Winner | None:
        held = next(self._usable([leader, *ranked] if leader else ranked), None)
        if held and self._base:
            self.unopposed.append(
                f"{self._base.name} as it is now has no time on ({ranked[0].spec}), so the "
                "policy that is taken there may be no faster than its own."
            )
        return held

    def _usable(self, contenders: list[Contender]) -> Iterator[Winner]:
        for contender in contenders:
            found = self._read(contender)
            if _suits(found.policy, found.shape, self._base):
                yield found
            else:
                self.has_passed_over = True

    def _read(self, contender: Contender) -> Winner:
        run, shape, policy = self._contenders.record_of(contender)
        return Winner(shape, policy, run, contender.times)


def _standings(contenders: Contenders) -> list[tuple[str, Lineup]]:
    """The lineups in order: the most shapes timed, then the nearest to each shape's best time."""
    best = {
        spec: min(contender.times.mean_log for contender in by_key.values())
        for spec, by_key in contenders.by_shape.items()
    }

    def standing(named: tuple[str, Lineup]) -> tuple[int, float]:
        gaps = [contender.times.mean_log - best[contender.spec] for contender in named[1]]
        return -len(gaps), fmean(gaps)

    return sorted(contenders.lineups, key=standing)


def _first_variant(workspace: Workspace, problem: str, names: list[str]) -> Variant | None:
    """The first of these targets that is still a valid variant of the problem in variants/."""
    present = {path.stem for path in variant_files(workspace.variants)}
    for name in dict.fromkeys(name for name in names if name in present):
        with contextlib.suppress(UsageError):
            variant = load_variant(name, workspace)
            if variant.problem.name == problem:
                return variant
    return None


def _first_few(warnings: list[str]) -> list[str]:
    warnings = list(dict.fromkeys(warnings))
    more = len(warnings) - _MOST_WARNINGS
    return [*warnings[:_MOST_WARNINGS], f"and {more} more like these."] if more > 1 else warnings


def _suits(policy: StoredPolicy, case: Case, base: Variant | None) -> bool:
    """Whether a variant that extends `base` can have this policy on this case."""
    backend = (base.backends if base else all_backends()).get(policy.backend)
    if not backend or policy.template != (template_hash(base) if base else None):
        return False
    try:
        knobs = backend.knobs.model_validate(policy.knobs)
    except ValueError:
        return False
    shared = {x: getattr(base.policy(case).knobs, x) for x in base.shared_knobs} if base else {}
    return all(getattr(knobs, knob) == value for knob, value in shared.items())


def _pins(winner: Winner, base: Variant | None) -> dict[str, Any]:
    """The fewest pins that turn the base's policy into the winner's."""
    backend = (base.backends if base else all_backends())[winner.policy.backend]
    wanted = backend.knobs.model_validate(winner.policy.knobs)
    now = base.policy(winner.shape) if base else None
    if now and now.backend is backend:
        values = wanted.model_dump(mode="json")
        return {knob: value for knob, value in values.items() if now.values()[knob] != value}
    return {"backend": backend.name, **wanted.model_dump(mode="json", exclude_defaults=True)}


def _merged_env(winners: list[Winner], warnings: list[str]) -> dict[str, str]:
    """The one environment of the new file: each variable with the value that most winners had."""
    merged = {}
    for name in dict.fromkeys(name for winner in winners for name in winner.latest.env):
        values = [winner.latest.env[name] for winner in winners if name in winner.latest.env]
        merged[name] = max(values, key=values.count)
    differing = dict.fromkeys(one.latest.target for one in winners if one.latest.env != merged)
    warnings += [f"{name} was timed under another env than the merged one." for name in differing]
    return merged
