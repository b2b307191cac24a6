"""Write the author's text as a Jinja template, with a slot where each knob's value stood."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.adopt.knobs import Knob
from harness.adopt.sites import Kind, Site, Span
from harness.cases import Case
from harness.variants.slots import parts_of
from harness.variants.templating import literal

# A brace at the end would make one of these with the slot that follows.
_OPENER = re.compile(r"\{[{%#]|\{\Z")
_BEFORE_ENDRAW = re.compile(r"(?<=\{)(?=%[-+]?\s*endraw)")


@dataclass(frozen=True)
class _Slot:
    span: Span
    expression: str
    binding: str | None = None
    """The assignment that must be in force there."""


def template_text(text: str, knobs: Sequence[Knob], shapes: Sequence[Case]) -> str:
    slots = [
        _Slot(span, *_slot(knob, site, shapes))
        for knob in knobs
        for site in knob.sites
        for span in site.spans
    ]
    pieces, position, in_force = [], 0, None
    for slot in sorted(slots, key=lambda slot: slot.span.start):
        before = text[position : slot.span.start]
        if slot.binding in (None, in_force):
            pieces.append(_as_text(before))
        elif "\n" in before:  # Jinja drops a line that has only a tag.
            above, _, line = before.rpartition("\n")
            indent = line.removesuffix(line.lstrip(" \t"))
            pieces += [_as_text(above + "\n"), f"{indent}{{% {slot.binding} %}}\n", _as_text(line)]
        else:
            pieces += [_as_text(before), f"{{%+ {slot.binding} %}}"]
        pieces.append(f"{{{{ {slot.expression} }}}}")
        position, in_force = slot.span.end, slot.binding or in_force
    return "".join([*pieces, _as_text(text[position:])])


def _slot(knob: Knob, site: Site, shapes: Sequence[Case]) -> tuple[str, str | None]:
    quoting = " | literal" if any(isinstance(x, str) for x in (*knob.used, *knob.range)) else ""
    if knob.overrides_configs:
        return f"{knob.name} | or_else({literal(site.value)})", None
    if not knob.values:
        return knob.name + quoting, None
    if site.kind == Kind.TABLE:
        return f"row.{knob.name}{quoting}", f"set row = at({_keywords(site.row)})"
    parts = knob.parts[site]
    arguments = _keywords(knob.variables)
    if len(parts) < len(parts_of(shapes, list(knob.variables))):
        rows = [tuple(part.values()) for part in parts]
        arguments = f"{literal([row if row[1:] else row[0] for row in rows])}, {arguments}"
    return f"here.{knob.name}({literal(site.value)})", f"set here = by_shape({arguments})"


def _keywords(values: Case) -> str:
    return ", ".join(f"{key}={literal(value)}" for key, value in values.items())


def _as_text(text: str) -> str:
    """Jinja that renders to this very text. Lines with braces of Jinja's go into a raw block."""
    openers = list(_OPENER.finditer(text))
    if not openers:
        return text
    start = text.rfind("\n", 0, openers[0].start()) + 1
    end = text.find("\n", openers[-1].end()) + 1 or len(text)
    raw = _BEFORE_ENDRAW.sub("{% endraw %}{% raw %}", text[start:end])
    closing = "{% endraw %}\n" if raw.endswith("\n") else "{%+ endraw +%}"
    return f"{text[:start]}{{% raw %}}{raw}{closing}{text[end:]}"
