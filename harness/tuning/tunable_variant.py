"""A variant, as the tuner sees it. The result is a small variant that extends it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from harness.cases import Case, format_spec, shape_of
from harness.gpus import nearest_gpu
from harness.results.ledger import Run, template_hash
from harness.targets import Target, origins_of
from harness.tuning.naming import free_path, write_new
from harness.tuning.side_effects import alters_libraries
from harness.tuning.tunable import Axis, Changes, Settings, Tunable
from harness.variants import Variant, render_source
from harness.workspace import Workspace

_AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")
"""Launch options that only Triton's AMD backend reads."""


class TunableVariant(Tunable):
    def __init__(self, saved: Variant, workspace: Workspace, gpu: str | None = None) -> None:
        self._saved, self._workspace = saved, workspace
        # Adding no pins validates the variant for that GPU.
        self._start = replace(saved, gpu=gpu).with_pins([]) if gpu else saved
        self.name, self.problem, self.gpu = saved.name, saved.problem, self._start.gpu
        self.changes_process = any(policy.backend.changes_process for _, policy in saved.rows())
        self.is_users_code = saved.template is not None
        if self.is_users_code:
            self.changes_process = alters_libraries(render_source(self._start, workspace))

    def axes(self, case: Case) -> list[Axis]:
        variant, shape = self._start, shape_of(case)
        policy = variant.policy(case)
        now = policy.knobs.model_dump(mode="json")
        if variant.ranges:
            ranges = {knob: values for knob, values in variant.ranges.items() if knob in now}
        else:
            ranges = policy.backend.search_space(shape, variant.gpu)
            ranges = {knob: values for knob, values in ranges.items() if knob not in variant.tune}
        choices = {
            knob: sorted(dict.fromkeys([now[knob], *given]), key=_numbers_first)
            for knob, given in ranges.items()
            if self._scope(knob, shape) is not None
        }
        for knob in choices if variant.template else ():
            choices[knob] = self._feasible(knob, choices, shape | now)
        return [
            Axis(knob, self._scope(knob, shape) or {}, values, now[knob])
            for knob, values in choices.items()
            if len(values) > 1
        ]

    def _feasible(self, knob: str, choices: dict[str, list[Any]], start: Settings) -> list[Any]:
        """A knob's values, less those that break a constraint whatever the other knobs are."""
        values, template = choices[knob], self._start.template
        # An axis that several shapes share must be the same for each of them.
        if not template or knob in template.shared_knobs or knob in dict(template.ties):
            return values
        for rule in (rule for rule in template.constraints if knob in rule.names):
            others = {name: choices[name] for name in rule.names if name in choices}
            values = [x for x in values if rule.can_hold(start, others | {knob: [x]})]
        return values

    def _scope(self, knob: str, shape: Case) -> Case | None:
        """The keys that a knob is set for on this shape, or None if it does nothing there."""
        if not (template := self._start.template):
            return shape
        if any(option in knob for option in _AMD_OPTIONS) and nearest_gpu(self.gpu).vendor != "amd":
            return None
        return template.scope(knob, shape)

    def settings(self, changes: Changes, cases: Sequence[Case]) -> list[Settings]:
        changed = self._start.with_pins(changes)
        return [changed.policy(case).values() for case in cases]

    def recorded_settings(self, run: Run) -> dict[str, Settings]:
        if run.env != self._start.env:
            return {}
        template = template_hash(self._start)
        return {
            format_spec(shape_of(record.case)): {"backend": policy.backend, **policy.knobs}
            for record in run.cases
            if (policy := record.policy) and policy.template == template
        }

    def source(self, changes: Changes) -> bytes:
        return render_source(self._start.with_pins(changes), self._workspace).encode()

    def target(self, changes: Changes, out: Path, notes: str) -> Target:
        variant = self._start
        if changes:
            path = free_path(out, self._workspace)
            variant = replace(
                variant.with_pins(changes), path=path, parent=self._saved, notes=notes
            )
        source = render_source(variant, self._workspace).encode()
        path = self._workspace.submissions / f"{variant.name}.py"
        home, origins = self._workspace, origins_of(variant, self._workspace)
        return Target(variant.name, path, source, self.problem, self.gpu, variant, home, origins)

    def write(self, changes: Changes, out: Path, notes: str, numbered: bool = False) -> Path:
        return write_new(
            out,
            self._workspace,
            always_numbered=numbered,
            extends=self._saved,
            notes=notes,
            pins=changes,
            gpu=None if self.gpu == self._saved.gpu else self.gpu,
        )

    def on_gpu(self, gpu: str) -> Self:
        return type(self)(self._saved, self._workspace, gpu)


def _numbers_first(value: Any) -> tuple[float, str]:
    return (value if isinstance(value, int | float) else float("inf"), str(value))
