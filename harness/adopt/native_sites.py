"""Find the constants in the CUDA and HIP source that a file keeps in its strings."""

import ast
import re
from collections.abc import Iterator, Sequence

from harness.adopt.roles import role_of
from harness.adopt.sites import UNLISTED, Kind, Left, Site, Source, Span, snake_case
from harness.cases import Case
from harness.variants.slots import matches

_NUMBER = r"(?P<value>0|[1-9][0-9]{0,17})[uUlL]{0,3}"
_IS_NATIVE = re.compile(r"#\s*(?:include|define)\b|__global__|__device__|constexpr\s+\w+\s+\w+")
_COMMENT = re.compile(r"//.*?(?=\\n|\n|$)|/\*.*?(?:\*/|$)", re.S)
_DEFINE = re.compile(rf"#\s*define[ \t]+(?P<name>\w+)[ \t]+\(?{_NUMBER}\)?[ \t]*(?:\\n|[\n'\"])")
_FLAG = re.compile(rf"(?<![\w-])-D(?P<name>\w+)={_NUMBER}(?=[\s'\"])")
_DECLARATION = re.compile(
    r"\b(?P<constant>constexpr\s+)?(?:(?:const|static|unsigned)\s+){0,3}"
    r"(?:int|unsigned|long|size_t|u?int(?:32|64)_t|auto)\s+(?=\w+\s*=)(?P<list>[^;{}()]{1,500});"
)
_DECLARATOR = re.compile(rf"(?:^|,)\s*(?P<name>\w+)\s*=\s*{_NUMBER}\s*(?=,|$)")
_TEMPLATE = re.compile(
    r"template\s*<(?P<parameters>[^<>;]{1,1000})>(?:__launch_bounds__\s*\([^;{]{0,200}?\)|[^;{(])"
    r"{0,300}?\b(?!__launch_bounds__)(?P<name>\w+)\s*[({]"
)
_INSTANCE = re.compile(r"\b(?P<name>\w+)\s*<(?P<arguments>[^<>;(){}]{1,500})>")
_MACRO = re.compile(r"#\s*define[ \t]+(?P<name>\w+)\((?P<parameters>[\w\s,]{1,500})\)")
_MACRO_USE = re.compile(r"\b(?P<name>\w+)\s*\((?P<arguments>[^;(){}]{1,500})\)")
_ARGUMENT = re.compile(rf"\s*{_NUMBER}\s*")
_DIM3 = re.compile(r"\bdim3\s+(?P<name>\w+)\s*\((?P<sizes>[0-9\s,]{1,40})\)")
_LITERAL_BLOCK = re.compile(r"<<<[^<>;,]{1,200},\s*[0-9]{2,}\s*[,>]")


def native_sites(source: Source, shapes: Sequence[Case]) -> list[Site | Left]:
    """The settings in every string. Each is searched as it is written, so its places are exact."""
    found: list[Site | Left] = []
    for node in source.nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if not isinstance(node, ast.expr) or not (is_text or isinstance(node, ast.JoinedStr)):
            continue
        # A docstring is not compiled, and the pieces of an f-string are searched as one.
        if isinstance(source.parents[node], ast.Expr) or source.in_f_string(node):
            continue
        span = source.span(node)
        text = _COMMENT.sub(_blanked, source.text[span.start : span.end])
        found += _Text(text, span, shapes).sites()
    return found


def _blanked(comment: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", comment[0])


class _Text:
    def __init__(self, text: str, span: Span, shapes: Sequence[Case]) -> None:
        self._text, self._span, self._shapes = text, span, shapes

    def sites(self) -> Iterator[Site | Left]:
        yield from map(self._constant, _FLAG.finditer(self._text))
        if not _IS_NATIVE.search(self._text):
            return
        yield from map(self._constant, _DEFINE.finditer(self._text))
        for declaration in _DECLARATION.finditer(self._text):
            for found in _DECLARATOR.finditer(declaration["list"]):
                # A plain variable that starts at 0 or 1 is a counter, whatever it is called.
                is_setting = role_of(snake_case(found["name"])) and int(found["value"]) > 1
                if declaration["constant"] or is_setting:
                    yield self._constant(found, declaration.start("list"))
        yield from self._arguments(_TEMPLATE, _INSTANCE)
        yield from self._arguments(_MACRO, _MACRO_USE)
        yield from self._block_sizes()
        for found in _LITERAL_BLOCK.finditer(self._text):
            reason = "the block size has no name, so adopt cannot tell what else depends on it"
            yield Left(self._line(found.start()), "<<<...>>>", reason)

    def _arguments(
        self, definition: re.Pattern[str], use: re.Pattern[str]
    ) -> Iterator[Site | Left]:
        """The numbers that a template or a macro is given, named by its parameters."""
        parameters = {
            found["name"]: [
                snake_case("".join(parameter.partition("=")[0].split()[-1:]))
                for parameter in found["parameters"].split(",")
            ]
            for found in definition.finditer(self._text)
        }
        for used in use.finditer(self._text):
            offset, owner, numbers = used.start("arguments"), used["name"], {}
            arguments = used["arguments"].split(",")
            for name, argument in zip(parameters.get(owner, []), arguments, strict=False):
                if found := _ARGUMENT.fullmatch(argument):
                    numbers[name] = self._place(found, offset), int(found[1])
                offset += len(argument) + 1
            # One that is given a size of the shape, as `LAUNCH(K, BLOCK)` is, is a table's row.
            row = {
                key: numbers[key.lower()][1] for key in self._shapes[0] if key.lower() in numbers
            }
            kind = Kind.TABLE if row else Kind.SETTING
            is_listed = any(matches(row, shape) for shape in self._shapes)
            for name, (span, value) in numbers.items():
                if role_of(name):
                    site = Site(span, value, name, kind, owner, row=row)
                    yield site if is_listed else Left(span.line, owner, UNLISTED)

    def _block_sizes(self) -> Iterator[Site]:
        """The numbers in `dim3 block(16, 16)`, where the grid is computed from `block.x`."""
        for block in _DIM3.finditer(self._text):
            name, offset = block["name"], block.start("sizes")
            for axis, found in zip("xyz", _ARGUMENT.finditer(block["sizes"]), strict=False):
                if f"{name}.{axis}" in self._text and (size := int(found[1])) > 1:
                    yield Site(
                        self._place(found, offset), size, f"threads_{axis}", Kind.SETTING, name
                    )

    def _constant(self, found: re.Match[str], offset: int = 0) -> Site:
        name = snake_case(found["name"])
        return Site(self._place(found, offset), int(found["value"]), name, Kind.CONSTANT, "cpp")

    def _place(self, found: re.Match[str], offset: int) -> Span:
        start, end = (offset + index for index in found.span("value"))
        return Span(self._span.start + start, self._span.start + end, self._line(start))

    def _line(self, offset: int) -> int:
        return self._span.line + self._text.count("\n", 0, offset)
