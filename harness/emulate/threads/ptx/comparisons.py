"""PTX's comparisons and selections."""

from harness.emulate.threads.ptx.floats import BRAIN, HALF
from harness.emulate.threads.ptx.forms import Form, Operation, bits_of
from harness.emulate.threads.ptx.integers import BITS, INTEGER
from harness.emulate.threads.ptx.values import class_of, pack, value_of

_ORDERED = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNORDERED = "{0} != {0} || {1} != {1}"
_TESTS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _ORDERED.items()},
    **{f"{name}u": f"{{0}} {sign} {{1}} || {_UNORDERED}" for name, sign in _ORDERED.items()},
    "ne": "{0} < {1} || {0} > {1}",
    "neu": "{0} != {1}",
    "num": f"!({_UNORDERED})",
    "nan": _UNORDERED,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_JOINS = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "!!__builtin_isinf({0})",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "__builtin_issubnormal({0})",
}
_JOIN, _ON_FLOATS = "|".join(_JOINS) + "?", "|".join(_TESTS)
_ON_WORDS = [
    ("eq|ne", BITS),
    ("eq|ne|lt|le|gt|ge", INTEGER),
    ("lo|ls|hi|hs", "u16|u32|u64"),
    (f"{_ON_FLOATS}.ftz?", "f32"),
    (_ON_FLOATS, "f64"),
]
_ON_HALVES = [(f"{_ON_FLOATS}.ftz?", HALF), (_ON_FLOATS, BRAIN)]


def _tests(it: Operation) -> list[str]:
    """Return the comparison, or for a pair of values that of each half."""
    name, type = it.which("|".join(_TESTS | _UNSIGNED)), it.types[-1]
    half = type.removesuffix("x2")
    halves = [
        [value_of(f"{it.at(index)} >> {shift}", half, it.modifiers) for index in (1, 2)]
        for shift in ((0,) if half == type else (0, 16))
    ]
    return [f"({_TESTS[_UNSIGNED.get(name, name)].format(*values)})" for values in halves]


def _joined(test: str, it: Operation) -> str:
    return f"({test} {_JOINS[x]} ({it.at(3)} & 1))" if (x := it.which("and|or|xor")) else test


def _set_predicate(it: Operation) -> str:
    first, *second = _tests(it)
    tests = [_joined(test, it) for test in [first, *(second or [f"!{first}"])]]
    targets = it.elements(0)
    sets = (f"{target} = holds[{index}];" for index, target in enumerate(targets))
    holds = ", ".join(f"bool({test})" for test in tests[: len(targets)])
    return f"bool holds[] = {{{holds}}}; {' '.join(sets)}"


def _set(it: Operation) -> str:
    to, tests = it.types[0], _tests(it)
    true = f"{class_of(to.removesuffix('x2'))}::put(1.0)" if "f" in to else "~0ul"
    parts = [f"({_joined(test, it)} ? {true} : 0)" for test in tests]
    return f"{it.at(0)} = {pack(parts, bits_of(to) // len(parts))};"


def _classify(it: Operation) -> str:
    test = _CLASSES[it.modifiers[0]].format(value_of(it.at(1), it.types[0]))
    return f"{it.at(0)} = {test};"


def _select(it: Operation) -> str:
    return f"{it.at(0)} = {it.at(3)} & 1 ? {it.at(1)} : {it.at(2)};"


FORMS = [
    *(
        Form(f"setp.{tests}.{_JOIN}.{types}", "p:pred a a a:pred?", _set_predicate)
        for tests, types in _ON_WORDS + _ON_HALVES
    ),
    *(Form(f"set.{x}.{_JOIN}.u32|s32|f32.{y}", "d a a a:pred?", _set) for x, y in _ON_WORDS),
    *(Form(f"set.{x}.{_JOIN}.u16|u32|{y}.{y}", "d a a a:pred?", _set) for x, y in _ON_HALVES),
    Form(f"testp.{'|'.join(_CLASSES)}.f32|f64", "d:pred a", _classify),
    Form(f"selp.{BITS}|{INTEGER}|f32|f64", "d a a a:pred", _select),
]
