"""A PTX module: its variables, its functions, and the source line of each statement."""

import re
from dataclasses import dataclass
from functools import cached_property

from harness.code.lines import Line, OwnFile
from harness.code.ptx.statements import (
    SourceLine,
    Statement,
    Variable,
    parse_statement,
    statement_texts,
)

_TOP_LEVEL = re.compile(
    r"^[ \t]*(?:\.(?:visible|extern|weak|common)\s+)*"
    r"(?:\.(?P<kind>entry|func)\b(?P<head>[^{;]*)(?P<opens>[{;])"
    r"|(?P<variable>\.(?:global|const|shared)\b[^;]*);)",
    re.MULTILINE,
)
_NAME = re.compile(r"(?<![\w$.])[%$a-zA-Z_][\w$]*")
_VARIES_BY_BUILD = re.compile(
    r"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=_INTERNAL_)\w{8}|(?<=_GLOBAL__N__)\w{8}"
)


@dataclass(frozen=True)
class Function:
    head: str
    body: str
    is_kernel: bool

    @property
    def parameters(self) -> list[Variable]:
        """Its result, if it has one, and then its arguments."""
        return [Variable.parse(text) for text in re.findall(r"\.param[^,)]*", self.head)]

    @cached_property
    def statements(self) -> list[Statement]:
        return [one for one in map(parse_statement, statement_texts(self.body)) if one]

    def sizes(self, directive: str) -> tuple[int, ...] | None:
        """Return the three sizes of a directive such as `maxntid`, if it has that one."""
        found = re.search(rf"\.{directive}\s+(\d[\d, ]*)", self.head)
        return (*map(int, found[1].split(",")), 1, 1)[:3] if found else None


class Module:
    def __init__(self, text: str) -> None:
        self.files = {int(n): path for n, path in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', text)}
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Function] = {}
        text, position = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text), 0
        self._header = re.findall(r"^\.(?:version|target|address_size)\b.*", text, re.MULTILINE)
        self._declarations: list[tuple[str, str]] = []
        while found := _TOP_LEVEL.search(text, position):
            position = found.end()
            if found["variable"]:
                variable = Variable.parse(found["variable"])
                self.variables[name := variable.name] = variable
            else:
                name = _NAME.findall(re.sub(r"\([^)]*\)", " ", found["head"]))[0]
            if found["opens"] == "{":
                position = _closing_brace(text, position) + 1
                body = text[found.end() : position - 1]
                self.functions[name] = Function(found["head"], body, found["kind"] == "entry")
            self._declarations.append((name, text[found.start() : position]))

    @property
    def target(self) -> int:
        """The architecture that it was written for, such as 90."""
        return int(re.findall(r"\.target\s+sm_(\d+)", "\n".join(self._header))[0])

    def reached_from(self, symbol: str) -> list[str]:
        """Return a function, and then every function and variable that it comes to."""
        names, declared = [symbol], {name for name, _ in self._declarations}
        for name in names:
            used = _NAME.findall(self.functions[name].body) if name in self.functions else []
            if name in self.variables:
                used = _NAME.findall(" ".join(self.variables[name].values))
            names += [x for x in dict.fromkeys(used) if x in declared and x not in names]
        return names

    def text_of(self, symbol: str) -> str:
        """Return a module with only this kernel and what it needs, without line numbers."""
        reached = self.reached_from(symbol)
        parts = [*self._header, *(text for name, text in self._declarations if name in reached)]
        return re.sub(r"^\s*(\.loc\b.*)?\n", "", "\n".join(parts) + "\n", flags=re.MULTILINE)

    def plain_code(self, symbol: str) -> str:
        """Return a kernel's code in a form that is the same for two builds of the same code."""
        code = " ".join(self.text_of(symbol).split()).replace(symbol, "kernel")
        return _VARIES_BY_BUILD.sub("", code)


class LineTracker:
    """Follows `.loc` directives. Inside a header it stays at the user's line that led there."""

    def __init__(self, module: Module, own_file: OwnFile) -> None:
        self._own = {number: own_file(path) for number, path in module.files.items()}
        self._callers: dict[tuple[int, ...], Line | None] = {}
        self.line: Line | None = None

    def follow(self, directive: SourceLine) -> None:
        places = directive.places
        own = [(name, line) for file, line, _ in places if line and (name := self._own.get(file))]
        if own or len(places) > 1:
            self.line = own[0] if own else self._callers.get(places[-1], self.line)
        self._callers[places[0]] = self.line


def source_line(text: str, number: int, own_file: OwnFile) -> Line | None:
    """Return the user's line that a line of PTX comes from."""
    tracker = LineTracker(Module(text), own_file)
    for line in text.split("\n")[:number]:
        if re.match(r"\s*\.loc\b", line):
            tracker.follow(SourceLine.parse(line))
    return tracker.line


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(text)
