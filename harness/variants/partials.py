"""The source of a table's `partial(...)` values: short, and with shared arguments written once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

LINE_LENGTH = 100


@dataclass(frozen=True)
class Partial:
    """A function and the keyword arguments that are bound to it, all as source."""

    function: str
    arguments: dict[str, str]

    def source(self, before: str, after: str) -> str:
        """The call, over several lines if one is too short for it between these two texts."""
        parts = [self.function, *(f"{name}={value}" for name, value in self.arguments.items())]
        call = f"partial({', '.join(parts)})"
        if len(before + call + after) <= LINE_LENGTH:
            return call
        indent = before.removesuffix(before.lstrip())
        lines = [f"{indent}    {self.function},"]
        for part in parts[1:]:
            if len(f"{lines[-1]} {part},") > LINE_LENGTH:
                lines.append(f"{indent}    {part},")
            else:
                lines[-1] += f" {part},"
        return "\n".join(["partial(", *lines, f"{indent})"])


class CommonSettings:
    """For each function, the arguments that most of its rows have alike, under a name."""

    def __init__(self, rows: Sequence[Partial]) -> None:
        functions = list(dict.fromkeys(row.function for row in rows))
        self._by_function: dict[str, tuple[str, Partial]] = {}
        for function in functions:
            arguments = _majority([row for row in rows if row.function == function])
            if len(arguments) > 1:  # A name for one argument would hide more than it saves.
                name = "COMMON" if len(functions) == 1 else f"COMMON_{function.upper()}"
                self._by_function[function] = name, Partial(function, arguments)

    def definitions(self) -> list[str]:
        """The statements that bind those names."""
        return [
            f"{name} = {common.source(f'{name} = ', '  # fmt: skip')}  # fmt: skip"
            for name, common in self._by_function.values()
        ]

    def source(self, row: Partial, before: str, after: str) -> str:
        """As `row.source`, stating only what differs from the common settings."""
        if row.function not in self._by_function:
            return row.source(before, after)
        name, common = self._by_function[row.function]
        own = dict(pair for pair in row.arguments.items() if pair not in common.arguments.items())
        return Partial(name, own).source(before, after) if own else name


def _majority(rows: Sequence[Partial]) -> dict[str, str]:
    """The value that over half of the rows give an argument, for each argument that has one.

    Every row must state the argument, since one that relies on the default would lose it.
    """
    shared = {}
    for name in rows[0].arguments:
        if all(name in row.arguments for row in rows):
            [(value, count)] = Counter(row.arguments[name] for row in rows).most_common(1)
            if count > max(1, len(rows) / 2):
                shared[name] = value
    return shared
