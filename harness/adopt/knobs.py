"""Gather the sites that make one knob, and give it a name and a value on each shape."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.adopt.probe import Reach
from harness.adopt.roles import Role, role_of
from harness.adopt.sites import Kind, Left, Site, Span, snake_case
from harness.cases import Case, format_spec
from harness.variants.slots import matches, parts_of
from harness.variants.user_template import is_knob_name

_UNREACHED = "no test or benchmark shape reaches it"
_TEMPLATE_WORDS = ("at", "by_shape", "row", "here", "self", "range", "true", "false", "none")


@dataclass(eq=False)
class Knob:
    sites: list[Site]
    values: list[tuple[Case, Any]] = field(default_factory=list)
    """The author's value by shape, each shape with the keys that tell it apart. Empty if shared."""
    variables: dict[str, str] = field(default_factory=dict)
    """For a knob in a function, the author's variable for each of those keys."""
    parts: dict[Site, list[Case]] = field(default_factory=dict)
    """For a knob in a function, the shapes that each site serves."""
    name: str = ""
    range: list[Any] = field(default_factory=list)
    formula: str | None = None

    @property
    def word(self) -> str:
        """The author's word for it, which other knobs may have too."""
        return self.sites[0].name

    @property
    def lines(self) -> list[int]:
        return sorted({span.line for site in self.sites for span in site.spans})

    @property
    def used(self) -> list[Any]:
        return list(dict.fromkeys(site.value for site in self.sites))

    @property
    def overrides_configs(self) -> bool:
        """Whether it is None until it is set, and each autotune config keeps its own value."""
        return self.sites[0].kind == Kind.AUTOTUNE and len(self.used) > 1

    @property
    def default(self) -> Any:
        values = [value for _, value in self.values] or self.used
        if self.overrides_configs:
            return None
        # Shapes that never read a split have the default too, and 1 meets every constraint.
        is_unsplit = role_of(self.word) == Role.SPLIT and "1" in map(repr, values)
        return 1 if is_unsplit else Counter(values).most_common(1)[0][0]

    def reaches(self, shape: Case) -> bool:
        return not self.values or any(matches(part, shape) for part, _ in self.values)

    def on(self, shape: Case) -> Any:
        return next((value for part, value in self.values if matches(part, shape)), self.default)


def gather(sites: Sequence[Site], reach: Reach, shapes: Sequence[Case]) -> list[Knob | Left]:
    """Make knobs of the sites, given the listed shapes and what was seen of their calls."""
    constants = {(site.name, site.value) for site in sites if site.owner == "cpp"}
    groups: dict[tuple[Any, ...], list[Site]] = defaultdict(list)
    for site in sorted(sites, key=lambda site: site.span.start):
        if site.kind == Kind.CONSTANT or (
            site.kind == Kind.SETTING and (site.name, site.value) in constants
        ):
            groups[site.name, repr(site.value)].append(site)
        else:
            groups[site.kind, site.function, site.owner, site.name].append(site)
    found = [one for group in groups.values() for one in _knobs_of(group, reach, shapes)]
    return [_if_of_one_type(one) if isinstance(one, Knob) else one for one in found]


def _knobs_of(sites: list[Site], reach: Reach, shapes: Sequence[Case]) -> Iterator[Knob | Left]:
    if any(site.kind in (Kind.CONSTANT, Kind.AUTOTUNE) for site in sites):
        yield Knob(sites)
    elif sites[0].kind == Kind.TABLE:
        unread = [site for site in sites if not _may_be_read(site, reach, shapes)]
        yield from (Left(site.span.line, site.name, _UNREACHED) for site in unread)
        sites = [site for site in sites if site not in unread]
        for run in _without_overlap(
            sites, lambda site: [x for x in shapes if matches(site.row, x)]
        ):
            yield Knob(run, [(site.row, site.value) for site in run])
    else:
        seen = [site for site in sites if all(span in reach.sightings for span in site.spans)]
        shared = [site for site in sites if site not in seen]
        reaching = reach.shapes_at([site.span for site in seen])
        if sites[0].function and (not reach.obstacle or all(one in reaching for one in shapes)):
            yield from (Left(site.span.line, site.name, _UNREACHED) for site in shared)
            shared = []
        for run in _without_overlap(seen, lambda site: reach.shapes_at([site.span])):
            if knob := _per_shape(run, reach, shapes):
                yield knob
            else:
                shared += run
        # Two uses of one kernel may have to agree. Two dicts of settings need not.
        alike: dict[tuple[str, Span | None], list[Site]] = defaultdict(list)
        for site in shared:
            alike[repr(site.value), site.dictionary].append(site)
        yield from map(Knob, alike.values())


def _may_be_read(site: Site, reach: Reach, shapes: Sequence[Case]) -> bool:
    """Whether one of these shapes may look up the site's row of its table."""
    if site.lookups and not reach.obstacle:
        shapes = [shape for shape in shapes if shape in reach.shapes_at(site.lookups)]
    return any(matches(site.row, shape) for shape in shapes)


def is_used_on(shapes: Sequence[Case], knob: Knob, reach: Reach) -> bool:
    """Whether the knob may be in force on one of these shapes."""
    if knob.sites[0].kind == Kind.TABLE:
        return any(_may_be_read(site, reach, shapes) for site in knob.sites)
    if reach.obstacle or not all(site.function for site in knob.sites):
        return True
    return any(shape in shapes for shape in reach.shapes_at([site.span for site in knob.sites]))


def _without_overlap(
    sites: list[Site], shapes_of: Callable[[Site], list[Case]]
) -> list[list[Site]]:
    """Part the sites so that no shape gets two values from one part."""
    runs: list[tuple[list[Site], dict[str, str]]] = []
    for site in sites:
        own = dict.fromkeys(map(format_spec, shapes_of(site)), repr(site.value))
        run = next((run for run in runs if own | run[1] == run[1] | own), None)
        if run is None:
            runs.append(run := ([], {}))
        run[0].append(site)
        run[1].update(own)
    return [run for run, _ in runs]


def _per_shape(sites: list[Site], reach: Reach, shapes: Sequence[Case]) -> Knob | None:
    """A knob with a value for each shape, if the function has the shape in its variables."""
    sightings = [seen for site in sites for span in site.spans for seen in reach.sightings[span]]
    keys = [key for key in shapes[0] if len({shape.get(key) for shape in shapes}) > 1]
    variables = {key: name for key in keys if (name := _variable_for(key, sightings))}
    values: dict[str, tuple[Case, Any]] = {}
    parts = {site: parts_of(reach.shapes_at([site.span]), list(variables)) for site in sites}
    for site in sites:
        for part in parts[site]:
            if values.setdefault(format_spec(part), (part, site.value))[1] != site.value:
                return None
    if len({repr(site.value) for site in sites}) == 1:
        # Another knob may send a shape from one of these sites to the other.
        parts = {site: [part for part, _ in values.values()] for site in sites}
    return Knob(sites, list(values.values()), variables, parts) if variables else None


def _variable_for(key: str, sightings: Sequence[tuple[Case, dict[str, int]]]) -> str | None:
    """The variable that always held the case key's value, unless that may be chance."""
    equal = [
        name
        for name in sightings[0][1]
        if name[0].isidentifier() and not role_of(snake_case(name))
        if all(name in scope and scope[name] == shape.get(key) for shape, scope in sightings)
    ]
    alike = [name for name in equal if _letters(name.rpartition("[")[2]) == _letters(key)]
    varies = len({shape.get(key) for shape, _ in sightings}) > 1
    return next(iter(alike or (equal if varies else [])), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _if_of_one_type(knob: Knob) -> Knob | Left:
    types = {type(site.value) for site in knob.sites} - {type(None)}
    if bool in types and len(types) > 1:
        return Left(knob.lines[0], knob.word, "it is a flag in one place and not in another")
    return knob


def give_names(knobs: Sequence[Knob], keys: Sequence[str]) -> None:
    """Name each knob by the author's word. Where that is taken, its owner's name comes first."""
    taken = {*keys, *_TEMPLATE_WORDS}
    # A table's column is what its author turns most, so it gets the plain word.
    for knob in sorted(knobs, key=lambda knob: knob.sites[0].kind != Kind.TABLE):
        owner = snake_case(knob.sites[0].owner).removesuffix("_kernel") or "file"
        word = knob.word if knob.word.isascii() and knob.word.isidentifier() else "value"
        long = f"{owner}_{word}" if owner.isascii() and is_knob_name(owner) else f"own_{word}"
        long = long if is_knob_name(long) else f"own_{long}"
        names = itertools.chain([word, long], (f"{long}_{n}" for n in itertools.count(2)))
        knob.name = next(name for name in names if name not in taken and is_knob_name(name))
        taken.add(knob.name)
