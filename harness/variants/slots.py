"""`at` and `by_shape`, by which a user's template writes a knob for some shapes only."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jinja2 import StrictUndefined, nodes

from harness.cases import Case, format_spec
from harness.errors import UsageError, suggest
from harness.variants.templating import literal

Rows = Sequence[tuple[Case, Mapping[str, Any]]]
"""Each listed shape with the values of its knobs."""


def matches(part: Case, shape: Case) -> bool:
    """Whether the shape has these values for some of its keys."""
    return all(key in shape and shape[key] == value for key, value in part.items())


def parts_of(shapes: Sequence[Case], keys: Sequence[str]) -> list[Case]:
    """The shapes with only these keys, each once."""
    parts = ({key: shape.get(key) for key in keys} for shape in shapes)
    return list({format_spec(part): part for part in parts}.values())


class Slots:
    """The template's functions. Their results have one attribute for each knob."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def at(self, /, **part: Any) -> "_Attributes":
        """The knobs of the listed shapes that have these keys."""
        found = [values for shape, values in self._rows if matches(part, shape)]
        if not found:
            raise UsageError(f"no test or benchmark shape has ({format_spec(part)})")
        hint = f"differs between the shapes with ({format_spec(part)})"
        return _Attributes(
            {
                knob: value
                if all(other[knob] == value for other in found)
                else StrictUndefined(f"'{knob}' {hint}")
                for knob, value in found[0].items()
            }
        )

    def by_shape(self, only: Sequence[Any] | None = None, /, **variables: str) -> "_Attributes":
        """For each knob, a function from the other shapes' value to Python that picks the knob's.

        `variables` has the Python for each case key. `only` lists values of those keys.
        """
        parts = _named_parts(only, list(variables), [shape for shape, _ in self._rows])
        rows = [(_key(list(map(literal, part.values()))), self.at(**part)) for part in parts]

        def lookup(knob: str) -> Callable[[Any], str]:
            def source(otherwise: Any) -> str:
                rest = literal(otherwise)
                values = ((key, literal(row[knob])) for key, row in rows)
                entries = ", ".join(f"{key}: {value}" for key, value in values if value != rest)
                wanted = _key(list(variables.values()))
                return f"{{{entries}}}.get({wanted}, {rest})" if entries else rest

            return source

        return _Attributes({knob: lookup(knob) for knob in self._rows[0][1]})


class _Attributes:
    """Knobs by name. A dict would answer `row.items` with its method."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, knob: str) -> Any:
        if knob not in self._values:
            raise UsageError(f"there is no knob '{knob}'. {suggest(knob, self._values)}")
        return self._values[knob]


def written_parts(tree: nodes.Template, listed: Sequence[Case]) -> dict[str, list[Case]]:
    """For each knob that a template reads from `at` or `by_shape`, the shapes that it does so for.

    A shape here has only the keys that the template names.
    """
    bound: dict[str, list[Case]] = {}
    parts: dict[str, list[Case]] = defaultdict(list)
    for node in tree.find_all((nodes.Assign, nodes.Getattr)):
        if isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
            bound[node.target.name] = list(_parts_of_call(node.node, listed))
        elif isinstance(node, nodes.Getattr):
            owner = node.node
            found = bound.get(owner.name, []) if isinstance(owner, nodes.Name) else []
            parts[node.attr] += [*found, *_parts_of_call(owner, listed)]
    return {knob: found for knob, found in parts.items() if found}


def _parts_of_call(node: nodes.Node, listed: Sequence[Case]) -> Iterator[Case]:
    if not isinstance(node, nodes.Call) or not isinstance(node.node, nodes.Name):
        return
    try:
        keywords = {keyword.key: keyword.value.as_const() for keyword in node.kwargs}
        arguments = [argument.as_const() for argument in node.args]
    except nodes.Impossible:
        return
    if node.node.name == "at":
        yield keywords
    elif node.node.name == "by_shape":
        yield from _named_parts(next(iter(arguments), None), list(keywords), listed)


def _named_parts(only: Sequence[Any] | None, keys: list[str], listed: Sequence[Case]) -> list[Case]:
    if not keys:
        raise UsageError('by_shape needs the Python for some case keys, as in by_shape(m="M")')
    if only is None:
        return [part for part in parts_of(listed, keys) if None not in part.values()]
    rows = [row if isinstance(row, tuple | list) else [row] for row in only]
    if any(len(row) != len(keys) for row in rows):
        raise UsageError(f"each shape in by_shape's list needs a value for {', '.join(keys)}")
    return [dict(zip(keys, row, strict=True)) for row in rows]


def _key(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"
