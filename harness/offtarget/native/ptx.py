"""Read PTX: its variables, its functions, and the source line of each statement."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from harness.offtarget.native.build.lines import Line
from harness.offtarget.native.build.units import Unit

_DECLARATION = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\b(?P<qualifiers>[^;=\[]*?)"
    r"\s(?P<name>[\w$%]+)\s*(?P<sizes>(?:\[\d*\])*)\s*(?:=\s*(?P<values>[^;]*))?$"
)
_TOP_LEVEL = re.compile(
    r"^(?:\.(?:visible|extern|weak|common)\s+)*"
    r"(?:\.(?:entry|func)\b(?P<head>[^{;]*)(?P<opens>[{;])|(?P<variable>\.(?:global|const|shared)\b[^;]*);)",
    re.MULTILINE,
)
_STATEMENT = re.compile(r"\s*(\.loc\b[^\n]*|[{}]|[\w$]+\s*:(?!:)|[^;]*;)")
NAME = re.compile(r"(?<![\w$.])[%$a-zA-Z_][\w$]*")


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    type: str
    count: int | None
    """None for dynamic shared memory."""
    is_array: bool
    values: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Variable":
        if not (found := _DECLARATION.search(text.strip())):
            raise ValueError(f"no PTX variable: {text}")
        sizes = re.findall(r"\[(\d*)\]", found["sizes"])
        return cls(
            found["space"],
            found["name"],
            "".join(re.findall(r"\.([busf]\d+)\b", found["qualifiers"])) or "b64",
            None if "" in sizes else prod(map(int, sizes)),
            bool(sizes),
            tuple(re.findall(r"[^\s,{}]+", found["values"] or "")),
        )

    @property
    def element_bytes(self) -> int:
        return int(self.type[1:]) // 8

    @property
    def bytes(self) -> int:
        return self.element_bytes * (self.count or 0)


@dataclass(frozen=True)
class Function:
    head: str
    body: str

    @property
    def parameters(self) -> list[Variable]:
        """Its result, if it has one, and then its arguments."""
        return [Variable.parse(text) for text in re.findall(r"\.param[^,)]*", self.head)]

    def statements(self) -> Iterator[str]:
        """Yield each directive, brace, label and instruction, without its semicolon."""
        return (" ".join(text.rstrip(";").split()) for text in _STATEMENT.findall(self.body))


class Module:
    def __init__(self, text: str) -> None:
        self.files = _files_in(text)
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Function] = {}
        text, position = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text), 0
        while found := _TOP_LEVEL.search(text, position):
            position = found.end()
            if found["variable"]:
                variable = Variable.parse(found["variable"])
                self.variables[variable.name] = variable
            elif found["opens"] == "{":
                position = _closing_brace(text, position)
                name = NAME.findall(re.sub(r"\([^)]*\)", " ", found["head"]))[0]
                self.functions[name] = Function(found["head"], text[found.end() : position])

    def reached_from(self, symbol: str) -> list[str]:
        """Return a function, and then every function and variable that it comes to."""
        names = [symbol]
        for name in names:
            used = NAME.findall(self.functions[name].body) if name in self.functions else []
            known = [x for x in dict.fromkeys(used) if x in self.functions or x in self.variables]
            names += [x for x in known if x not in names]
        return names

    def plain_code(self, symbol: str) -> str:
        """Return a kernel's code and data, without line numbers or names that vary by build."""
        parts = []
        for name in self.reached_from(symbol):
            if function := self.functions.get(name):
                parts += [
                    function.head,
                    *(x for x in function.statements() if x[:4] != ".loc" or x[:6] == ".local"),
                ]
            else:
                parts.append(repr(self.variables[name]))
        code = "\n".join(parts).replace(symbol, "kernel")
        return re.sub(
            r"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=_INTERNAL_)\w{8}|(?<=_GLOBAL__N__)\w{8}",
            "",
            code,
        )


class LineTracker:
    """Follows `.loc` directives. Inside a header it stays at the unit's line that led there."""

    def __init__(self, unit: Unit, files: dict[int, str]) -> None:
        self._own = {number: unit.own_file(path) for number, path in files.items()}
        self._callers: dict[tuple[int, ...], Line | None] = {}
        self.line: Line | None = None

    def follow(self, directive: str) -> None:
        places = [tuple(map(int, x)) for x in re.findall(r"(\d+)\s+(\d+)\s+(\d+)", directive)]
        own = [(name, line) for file, line, _ in places if line and (name := self._own.get(file))]
        if own or len(places) > 1:
            self.line = own[0] if own else self._callers.get(places[-1], self.line)
        self._callers[places[0]] = self.line


def source_line(unit: Unit, lines: list[str], number: int) -> Line | None:
    """Return the unit's line that a line of its PTX comes from."""
    tracker = LineTracker(unit, _files_in("\n".join(lines)))
    for line in lines[:number]:
        if re.match(r"\s*\.loc\b", line):
            tracker.follow(line)
    return tracker.line


def _files_in(text: str) -> dict[int, str]:
    return {int(number): path for number, path in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', text)}


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(text)
