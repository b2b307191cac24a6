"""All that adopt makes of a file, before anything is written."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from harness.adopt.knobs import Knob, gather, give_names, is_used_on
from harness.adopt.native_sites import native_sites
from harness.adopt.probe import watch
from harness.adopt.python_sites import python_sites
from harness.adopt.relations import Relations
from harness.adopt.roles import Role, proposed_range, role_of
from harness.adopt.sites import Left, Site, Source
from harness.adopt.template import template_text
from harness.cases import Case, format_spec
from harness.evaluate.hosts.base import Host
from harness.targets import Target
from harness.variants.regions import when_for
from harness.variants.values import NONE

_MOST_AXES = 24
"""The most that one search of all shapes together should vary."""
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Plan:
    knobs: list[Knob]
    left: list[Left]
    constraints: list[str]
    held: list[str]
    """Knobs with a range that a search leaves alone until the user says otherwise."""
    obstacle: str | None
    """Why the file could not be followed on every shape."""
    template: str

    def holding(self, knobs: Iterable[str]) -> "Plan":
        return replace(self, held=[*self.held, *knobs])

    def settings(self) -> str:
        """The variant's YAML, but for its problem, GPU and template."""
        rules: dict[str, dict[str, Any]] = defaultdict(dict)
        for knob in (knob for knob in self.knobs if not knob.formula):
            for part, value in knob.values:
                if value != knob.default:
                    spec = json.dumps(part, sort_keys=True)
                    rules[spec].setdefault("when", part)
                    rules[spec][knob.name] = NONE if value is None else value
        sections = {
            "knobs:": [f"{_flow(knob.name)}: {_flow(_declaration(knob))}" for knob in self.knobs],
            "constraints:": [f"- {_flow(text)}" for text in self.constraints],
            "shapes:": [f"- {_flow(rule)}" for rule in rules.values()],
            "tune:  # Not searched. Remove a line to search that knob too.": [
                f"{_flow(name)}: null" for name in self.held
            ],
        }
        return "".join(
            "\n  ".join([key, *lines]) + "\n" for key, lines in sections.items() if lines
        )


def plan_for(target: Target, source: Source, timeout: float | None, host: Host) -> Plan:
    problem = target.problem
    shapes = list({format_spec(when_for(case)): when_for(case) for case in problem.cases}.values())
    found = [*python_sites(source, shapes), *native_sites(source, shapes)]
    sites = _apart([one for one in found if isinstance(one, Site)])
    reach = watch(target, source, sites, timeout, host)
    ranked = list(map(when_for, problem.ranked))
    gathered = gather(sites, reach, shapes)
    knobs = [one for one in gathered if isinstance(one, Knob)]
    knobs.sort(key=lambda knob: knob.sites[0].span.start)
    give_names(knobs, problem.shape_keys)
    relations = Relations(knobs, shapes)
    for knob in knobs:
        knob.formula = relations.formula_for(knob)
        if not knob.formula and (is_used_on(ranked, knob, reach) or _is_mixed(knob)):
            knob.range = _range(knob, shapes)
    return Plan(
        knobs,
        sorted({one for one in (*found, *gathered) if isinstance(one, Left)}),
        relations.constraints(),
        _held(knobs, ranked),
        reach.obstacle,
        template_text(source.text, knobs, shapes),
    )


def _apart(sites: list[Site]) -> list[Site]:
    """The sites without any that lies inside another, as a flag may inside a text."""
    kept: list[Site] = []
    for site in sorted(sites, key=lambda site: site.span.start):
        if not kept or site.span.start >= kept[-1].span.end:
            kept.append(site)
    return kept


def _is_mixed(knob: Knob) -> bool:
    """Whether its values have several types, which only a range can declare."""
    return len({type(value) for value in (knob.default, *knob.used)}) > 1


def _range(knob: Knob, shapes: Sequence[Case]) -> list[Any]:
    sizes_of_k = [x for shape in shapes for key, x in shape.items() if key.lower() == "k"]
    values = proposed_range(knob.word, knob.used, [k for k in sizes_of_k if type(k) is int])
    is_block_size = "block" in knob.word and role_of(knob.word) == Role.TILE
    if is_block_size and any(site.owner == "cpp" for site in knob.sites):
        values = [x for x in values if x in knob.used or x <= max(_MOST_THREADS, *knob.used)]
    return list(dict.fromkeys([None, *values])) if knob.overrides_configs else values


def _held(knobs: Sequence[Knob], ranked: Sequence[Case]) -> list[str]:
    """The knobs to leave out, where one that all shapes share would tie many others together."""
    shared = [knob for knob in knobs if knob.range and not knob.values]
    own = [knob for knob in knobs if knob.range and knob.values]
    axes = len(shared) + sum(knob.reaches(shape) for knob in own for shape in ranked)
    return [] if axes <= _MOST_AXES else [knob.name for knob in min(shared, own, key=len)]


def _declaration(knob: Knob) -> Any:
    if knob.formula:
        return {"formula": knob.formula}
    if knob.range:
        return {"default": knob.default, "range": knob.range}
    return {"default": None} if knob.default is None else knob.default


def _flow(value: Any) -> str:
    """A value as YAML on one line."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return text.strip()[1:-1]
