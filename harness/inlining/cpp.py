"""C++ with its local headers in place of their `#include` lines, and with values for its macros."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from pathlib import Path

from harness.errors import Location, UsageError, nearest, shortlist
from harness.inlining.lines import Line, read_lines, text_of, tidy, too_long
from harness.preflight.size import MAX_BYTES

SUFFIXES = (".cu", ".cuh", ".hip", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl", ".inc")

_DEEPEST = 100
_NOT_CODE = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) | R"([^()\s]{0,16})\(.*?\)\1"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n]){1,4}'""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)")
_HEADER = re.compile(r'\s*(?:"(?P<quoted>[^"]+)"|<(?P<bracketed>[^>]+)>)')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_GUARD = re.compile(r"\s*#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]+)(\w+)[\s)]*#\s*define\s+\1\b")
_OPENING = re.compile(r"\s*(?:#\s*(?:include|pragma)\b.*)?")
# People write these in quotes too.
_LIBRARY_HEADER = re.compile(
    r"(?:ATen|c10|torch|pybind11|cutlass|cute|cub|thrust|cuda|cooperative_groups|nvtx3|hip\w*|roc\w+"
    r"|ck|ck_tile|sys)/.*|(?:cuda|cuda_(?:runtime|fp|bf|pipeline|awbarrier|profiler|occupancy)\w*"
    r"|cudaTypedefs|cublas\w*|cudnn\w*|cufft\w*|curand\w*|cusolver\w*|cusparse\w*|cuComplex|nvrtc|mma"
    r"|cooperative_groups|device_launch_parameters|device_functions|vector_types|math_constants"
    r"|driver_types|Python|std(?:io|lib|int|def|bool|arg)|assert|float|inttypes|limits|math|string"
    r"|time|unistd|dlfcn)\.h|[a-z_]+"
)
_TYPE = r"(?:int|unsigned|long|short|bool|float|double|auto|\w+_t|typename|class|struct|enum)"
_NUMBER_OR_FLAG = r"[-+]?\.?\d[\w.']*|true|false"


def with_headers(path: Path, folders: Sequence[Path]) -> list[Line]:
    """Return a file's lines, with each header that lies beside it or in one of the folders."""
    return list(_Includer(folders).lines(path))


class _Includer:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._open: dict[Path, Path] = {}
        """The files that are being read, outermost first, by their real paths."""
        self._done: list[set[Path]] = [set()]
        """The guarded files that have been read: for certain, and within each open `#if`."""
        self._guards: dict[Path, str] = {}
        """Macros in place of `#pragma once`, for headers that an `#if` may have kept out."""
        self._size = 0

    def lines(self, path: Path) -> Iterator[Line]:
        identity, lines = path.resolve(), read_lines(path)
        code = _code_of(lines)
        has_pragma, has_guard = any(map(_PRAGMA_ONCE.match, code)), _has_guard(code)
        if has_pragma and len(self._done) > 1:
            self._guards.setdefault(identity, f"INLINED_HEADER_{len(self._guards) + 1}")
        if guard := self._guards.get(identity):
            yield from (Line(f"#{word} {guard}", lines[0].where) for word in ("ifndef", "define"))
        if has_pragma or has_guard:
            self._done[-1].add(identity)
        self._open[identity] = path
        yield from self._body(zip(lines, code, strict=True), int(has_guard))
        del self._open[identity]
        if guard:
            yield Line("#endif", lines[-1].where)

    def _body(self, lines: Iterable[tuple[Line, str]], guard_depth: int) -> Iterator[Line]:
        depth = 0
        for line, code in lines:
            self._size += len(line.text) + 1
            if self._size > MAX_BYTES:
                raise too_long(line.where)
            word = directive[1] if (directive := _DIRECTIVE.match(code)) else ""
            ends_branch = word.startswith(("el", "endif"))
            if ends_branch and depth > guard_depth:
                self._done.pop()
            depth += _nesting(code)
            if word.startswith(("if", "el")) and depth > guard_depth:
                self._done.append(set())
            if once := _PRAGMA_ONCE.match(code):
                end = once.end()
            elif (
                directive
                and word == "include"
                and (named := _HEADER.match(line.text, directive.end()))
                and (header := self._find(named, line.where))
            ):
                end = named.end()
                yield from self._included(header, line.where)
            else:
                yield line
                continue
            # A comment may end before the directive, or begin after it.
            before, after = line.text[: code.index("#")], line.text[end:].lstrip()
            if rest := (before + after * (not after.startswith("//"))).strip():
                yield replace(line, text=rest)

    def _included(self, header: Path, where: Location) -> Iterator[Line]:
        identity = header.resolve()
        if any(identity in done for done in self._done):
            return
        if identity in self._open:
            chain = [*self._open.values(), header][list(self._open).index(identity) :]
            raise UsageError(
                f"a circular include: {shortlist(list(map(str, chain)), ' -> ')}. "
                "Remove it, or start each header with `#pragma once`.",
                where,
            )
        if len(self._open) > _DEEPEST:
            raise UsageError(f"headers are nested deeper than the limit of {_DEEPEST}.", where)
        yield from self.lines(header)

    def _find(self, named: re.Match[str], where: Location) -> Path | None:
        """Return the user's own header that an `#include` names, or None for a library's."""
        name = named["quoted"] or named["bracketed"]
        folders = [where.path.parent, *self._folders] if named["quoted"] else self._folders
        if named["bracketed"] and _LIBRARY_HEADER.fullmatch(name):
            return None
        for folder in folders:
            if (folder / name).is_file():
                return tidy(folder / name)
        if named["bracketed"] or _LIBRARY_HEADER.fullmatch(name):
            return None
        close = nearest(name, (path.name for path in where.path.parent.iterdir()))
        searched = shortlist(list(dict.fromkeys(f"{folder}/" for folder in folders)))
        raise UsageError(
            f'there is no header "{name}" in {searched}. '
            + (f"Did you mean '{close}'? " if close and close != where.path.name else "")
            + f"For a header that the board has, write <{name}>.",
            where,
        )


def _code_of(lines: Sequence[Line]) -> list[str]:
    """Return each line with spaces in place of its comments and strings."""
    blanked = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text_of(lines))
    return blanked.split("\n")[:-1]


def _nesting(code: str) -> int:
    """Return 1 for a line that opens a conditional part, -1 for one that closes it, or else 0."""
    word = directive[1] if (directive := _DIRECTIVE.match(code)) else ""
    return (word in ("if", "ifdef", "ifndef")) - (word == "endif")


def _has_guard(code: Sequence[str]) -> bool:
    """Whether all of a file lies between `#ifndef X`, `#define X` and their `#endif`."""
    code = [line for line in code if line.strip() and not _PRAGMA_ONCE.match(line)]
    depths = list(accumulate(map(_nesting, code)))
    return bool(_GUARD.match("\n".join(code[:2]))) and 0 not in depths[:-1]


def macros_read(lines: Sequence[Line], names: Iterable[str]) -> set[str]:
    """Return those of the names to which `with_macros` can give a value."""
    code = "\n".join(_code_of(lines))
    return {
        name
        for name in names
        if re.search(rf"\b{name}\b", code) and (_values(code, name) or not _declares(code, name))
    }


def with_macros(lines: Sequence[Line], values: Mapping[str, str]) -> list[Line]:
    """Give each name its value: where the text defines it, or else in a new `#define`."""
    code_lines = _code_of(lines)
    code, text = "\n".join(code_lines), text_of(lines)
    spans = {name: _values(code, name) for name in values}
    edits = sorted(((*span, values[name]) for name in spans for span in spans[name]), reverse=True)
    for start, end, value in edits:
        text = text[:start] + value + text[end:]
    changed = [replace(a, text=b) for a, b in zip(lines, text.split("\n"), strict=False)]
    # Below the libraries' headers, which use names such as BLOCK_THREADS for things of their own.
    opening = len(list(takewhile(_OPENING.fullmatch, code_lines)))
    top = max((n + 1 for n in range(opening) if _ends_as_code(lines[n], code_lines[n])), default=0)
    where = lines[min(top, len(lines) - 1)].where if lines else Location(Path(), 1)
    defines = [Line(f"#define {name} {values[name]}", where) for name in values if not spans[name]]
    return [*changed[:top], *defines, *changed[top:]]


def _ends_as_code(line: Line, code: str) -> bool:
    return bool(code.strip()) and "/*" not in line.text and not line.text.endswith("\\")


def _values(code: str, name: str) -> list[tuple[int, int]]:
    """Return where the text gives the name a value: in a `#define`, or as a constant's literal."""
    defined = rf"^[ \t]*#[ \t]*define[ \t]+{name}[ \t]+(\S(?:[^\n]*\S)?)(?<!\\)[ \t]*$"
    constant = rf"\bconst(?:expr)?\b[^;(){{}}<>\n]*\b{name}\s*=\s*({_NUMBER_OR_FLAG})\s*[,;]"
    return [x.span(1) for one in (defined, constant) for x in re.finditer(one, code, re.MULTILINE)]


def _declares(code: str, name: str) -> bool:
    return bool(re.search(rf"\b(?:{_TYPE}|define)[ \t]+{name}\b|\b{name}\s*=(?!=)", code))
