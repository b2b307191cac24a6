"""Empty the functions that only the GPU runs, for the host's pass.

clang's headers lack many of nvcc's device functions, and the host's object needs none of them.
It then also stays the same while a kernel is edited. Whatever is in doubt is left as it is.
"""

import re
from collections.abc import Iterator, Mapping

_STRING = r'R"(?P<mark>\w*)\([\s\S]*?\)(?P=mark)"|"(?:\\[\s\S]|[^"\\\n])*"' + r"|'(?:\\.|[^'\\\n])'"
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(?P<comment>//(?:\\\n|.)*|/\*[\s\S]*?\*/)")
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_MACRO = re.compile(r"^[ \t]*#\s*define\s+(\w+)((?:\\\n|.)*)", re.MULTILINE)
_FOR_DEVICE = re.compile(r"\b(__global__|__device__|(C10|CUTE|CUTLASS)_DEVICE)\b")
# The host's side may need such a body: to run it, for its value or for its type.
_NEEDED = re.compile(r"__host__|HOST|\b(conste(xpr|val)|auto|decltype)\b|\]\s*__device__")
_FUNCTION_END = re.compile(r"\)\s*(const\s*)?(noexcept\s*)?$")
_NOT_ONE_BODY = re.compile(r"\b__global__\b|#\s*include")


def emptied(files: Mapping[str, str]) -> dict[str, str]:
    """Return the files without comments and device code. Each line keeps its number."""
    files = {name: _STRING_OR_COMMENT.sub(_without_comment, text) for name, text in files.items()}
    macros: dict[str, list[str]] = {}
    for name, value in _MACRO.findall("\n".join(files.values())):
        macros.setdefault(name, []).append(value)
    meanings = {name: _meaning(values) for name, values in macros.items()}
    return {name: _emptied(text, meanings) for name, text in files.items()}


def _without_comment(found: re.Match[str]) -> str:
    # The backslashes keep a directive that holds the comment in one piece.
    return " " + "\\\n" * found[0].count("\n") if found["comment"] else found[0]


def _meaning(values: list[str]) -> str:
    """Return the qualifier that a macro stands for, whichever of its definitions holds."""
    if any(_NEEDED.search(value) for value in values):
        return "__host__"
    is_qualifier = all(_FOR_DEVICE.search(x) and not re.search("[;{]", x) for x in values)
    return "__device__" if is_qualifier else ""


def _emptied(text: str, meanings: Mapping[str, str]) -> str:
    pieces, done = [], 0
    for start, end in _bodies(text, meanings):
        pieces += [text[done:start], _directives_of(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _bodies(text: str, meanings: Mapping[str, str]) -> Iterator[tuple[int, int]]:
    """Yield the span between the braces of each function that only the GPU runs."""
    code = _DIRECTIVE.sub(_blanked, re.sub(_STRING, _blanked, text))
    head_start, body_start, depth = 0, 0, 0
    for mark in re.finditer("[;{}]", code):
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            if not depth and not _NOT_ONE_BODY.search(text, body_start, mark.start()):
                yield body_start, mark.start()
        elif mark[0] == "{":
            head = slice(head_start, mark.start())
            if _is_for_device(code[head], text[head], meanings):
                body_start, depth = mark.end(), 1
        head_start = mark.end()


def _is_for_device(head: str, as_written: str, meanings: Mapping[str, str]) -> bool:
    head = head.replace("\\", " ")
    if re.search(r"#\s*(if|el|endif)", as_written[len(head) - len(head.lstrip()) :]):
        return False
    head = re.sub(r"\w+", lambda word: meanings.get(word[0]) or word[0], head)
    return bool(_FOR_DEVICE.search(head) and _FUNCTION_END.search(head)) and not (
        _NEEDED.search(head) and "__global__" not in head
    )


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\n\\]", " ", found[0])


def _directives_of(body: str) -> str:
    """Return a body's line ends, and the directives that later code may depend on."""
    lines = [""] * (body.count("\n") + 1)
    for found in _DIRECTIVE.finditer(body):
        if not re.match(r"\s*#\s*pragma\b", found[0]):
            first = body.count("\n", 0, found.start())
            lines[first : first + found[0].count("\n") + 1] = found[0].split("\n")
    return "\n".join(lines)
