"""`best`: one variant, or one submission, that takes the fastest on each shape."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.api.evaluating import EvaluationResult, evaluate
from harness.api.limits import require_timeout
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.evaluate.board_forms import forms_of
from harness.evaluate.file_run import Progress
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.hosts.local import can_run_here
from harness.evaluate.hosts.settings import LOCAL
from harness.forms import Form
from harness.inlining.side_by_side import Part
from harness.problems import recorded_problem
from harness.problems.base import Problem
from harness.results.fastest_files import File, ShapeWinner
from harness.results.history import Filter
from harness.results.runs import RunMode
from harness.results.store import collector_paused, scan, source_path, stored_source
from harness.targets import variant_target
from harness.tuning.best import Best, Winner, find_best
from harness.tuning.merging import InputForms, Merged, write_merged
from harness.tuning.naming import wanted_path
from harness.variants import load_variant
from harness.workspace import Workspace


@dataclass(frozen=True)
class BestResult:
    best: Best
    merged: Merged | None
    """The submission, if a file that no variant can extend wins a ranked shape."""
    evaluation: EvaluationResult | None
    """Of the merged submission."""
    skipped: list[str]
    """Lines of the ledger that could not be read."""

    @property
    def warnings(self) -> list[str]:
        return self.best.warnings + (self.merged.warnings if self.merged else [])

    @property
    def exit_status(self) -> int:
        return self.evaluation.exit_status if self.evaluation else 0

    def to_json(self) -> dict[str, Any]:
        best, merged = self.best, self.merged
        return {
            "variant": best.path and str(best.path),
            "device": best.device,
            "mode": best.mode,
            "cases": list(map(_policy_json, best.winners)),
            "files": list(map(_file_json, best.files)),
            "merged": merged and {"path": str(merged.path), "shapes": merged.shapes},
            "evaluation": self.evaluation and self.evaluation.to_json(),
            "warnings": self.warnings,
        }


def best(
    *,
    problem: str | None = None,
    device: str | None = None,
    mode: RunMode | None = None,
    extends: str | Path | None = None,
    out: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Progress | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> BestResult:
    """Write a variant with the best policy for each shape, by the ledger's times.

    If other code is faster on some shapes, also merge the files into one, and evaluate that.
    """
    require_timeout(timeout)
    home = Workspace.at(workspace)
    path = wanted_path("best" if out is None else str(out), home)
    base = load_variant(extends, home) if extends else None
    wanted = Filter(problem=base.problem.name if base else problem, device=device, mode=mode)
    with collector_paused():
        ledger = scan(home)
        found = find_best(home, ledger, wanted, path, base)

    def input_forms(board: Problem, cases: list[Case]) -> list[Form]:
        where = LOCAL if can_run_here() else on
        with opened_host(where, home, board.gpus[0], notify) as host:
            return [inputs for inputs, _ in forms_of(board, cases, host, with_results=False)]

    merged = _merge(found, f"{path.stem}-merged", home, input_forms)
    if not merged:
        return BestResult(found, None, None, ledger.skipped)
    evaluation = evaluate(
        merged.path,
        problem=recorded_problem(found.problem, found.problem_address, home).address,
        timeout=timeout,
        workspace=home.root,
        progress=progress,
        on=on,
        notify=notify,
    )
    return BestResult(found, merged, evaluation, ledger.skipped)


def _merge(found: Best, name: str, workspace: Workspace, input_forms: InputForms) -> Merged | None:
    """Write the submission, unless the variant or one file is all that the board needs."""
    if not found.files:
        return None
    try:
        problem = recorded_problem(found.problem, found.problem_address, workspace)
    except UsageError as error:
        found.warnings.append(f"nothing is merged, since the board is not known here: {error}")
        return None
    ranked = {format_spec(shape_of(case)) for case in problem.ranked}
    files = {one.spec: one.file for one in found.files if one.spec in ranked}
    needed = dict.fromkeys(filter(None, [found.leader, *files.values()]))
    parts = {file: part for file in needed if (part := _part(file, found, workspace))}
    winners = {spec: parts[file] for spec, file in files.items() if file in parts}
    if found.path:
        target = variant_target(load_variant(found.path, workspace), workspace)
        fallback, gpu = Part(found.same_as or target.name, target.source), target.gpu
    elif found.leader in parts:
        fallback, gpu = parts[found.leader], found.leader.gpu or problem.gpus[0]
    else:
        return None
    if set(winners.values()) <= {fallback}:
        return None
    return write_merged(problem, gpu, winners, fallback, name, workspace, input_forms)


def _part(file: File, found: Best, workspace: Workspace) -> Part | None:
    if file.sha256 and source_path(workspace, file.sha256).is_file():
        return Part(file.name, stored_source(workspace, file.sha256))
    found.warnings.append(
        f"{file.name} cannot be merged, since the ledger lacks its code. Import its report again "
        "with --target, or run `kettle import --from-server`."
    )
    return None


def _measures(one: Winner | ShapeWinner) -> dict[str, Any]:
    return {
        "mean_ns": one.times.typical_ns,
        "runs": one.times.count,
        "ratio": one.gain and one.gain.value,
        "too_close": one.too_close and one.too_close[0],
    }


def _policy_json(one: Winner) -> dict[str, Any]:
    policy = {"backend": one.policy.backend, "knobs": one.policy.knobs}
    return {"spec": format_spec(one.shape), "target": one.latest.target, **policy, **_measures(one)}


def _file_json(one: ShapeWinner) -> dict[str, Any]:
    file = {"target": one.file.name, "sha256": one.file.sha256, "run": one.file.run_id}
    return {"spec": one.spec, **file, **_measures(one)}
