"""PTX's instructions between the lanes of a warp."""

from harness.emulate.threads.program import Site
from harness.emulate.threads.ptx.forms import Form, Operation
from harness.emulate.threads.ptx.values import value_of

_COMBINATIONS = {
    "add": "{0} + {1}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
_VOTES = {
    "ballot": "lanes.yes",
    "any": "lanes.yes != 0",
    "all": "lanes.yes == lanes.all",
    "uni": "!lanes.yes || lanes.yes == lanes.all",
}


def among(it: Operation, mask: str | None = None) -> str:
    """Return the C++ for a collective of the lanes in a mask, or with none of those in lockstep."""
    if not mask:
        it.context.note_lockstep()
    site = it.site(Site(is_loose=not mask and not it.has("sync")))
    return f"Among{{u32({mask or 0}), {site}}}"


def _with_results(it: Operation, start: str, *results: str) -> str:
    sets = zip(it.elements(0), results, strict=False)
    return " ".join([start, *(f"{target} = {result};" for target, result in sets)])


def _shuffle(it: Operation) -> str:
    *operands, mask = it.sources()
    mode = it.which("up|down|bfly|idx").upper()
    start = f"auto got = {among(it, mask)}.shuffle(Among::{mode}, {', '.join(operands)});"
    return _with_results(it, start, "got.value", "got.is_in_range")


def _vote(it: Operation) -> str:
    start = f"auto lanes = {among(it, it.at(2))}.match({it.at(1)} & 1, 1);"
    return _with_results(it, start, _VOTES[it.which("|".join(_VOTES))])


def _match(it: Operation) -> str:
    value = value_of(it.at(1), it.types[0])
    start = f"auto lanes = {among(it, it.at(2))}.match({value}, {value});"
    if it.has("any"):
        return _with_results(it, start, "lanes.yes")
    return _with_results(it, start, f"{_VOTES['all']} ? lanes.all : 0", _VOTES["all"])


def _reduce(it: Operation) -> str:
    values = [value_of(name, it.types[0]) for name in "ab"]
    combined = _COMBINATIONS[it.which("|".join(_COMBINATIONS))].format(*values)
    combine = f"[](u64 a, u64 b) {{ return u64({combined}); }}"
    return f"{it.at(0)} = {among(it, it.at(2))}.reduce({it.at(1)}, {combine});"


def _elect(it: Operation) -> str:
    start = f"u32 leader = __builtin_ctz({among(it, it.at(1))}.match(0, 0).all);"
    return _with_results(it, start, "leader", "leader == kettle_position.lane")


FORMS = [
    Form("shfl.sync.up|down|bfly|idx.b32", "p a a a a", _shuffle),
    Form("vote.sync.any|all|uni.pred", "d a a:b32", _vote),
    Form("vote.sync.ballot.b32", "d a:pred a", _vote),
    Form("match.any|all.sync.b32|b64", "p a a", _match),
    Form("redux.sync.add|min|max.u32|s32", "d a a", _reduce),
    Form("redux.sync.and|or|xor.b32", "d a a", _reduce),
    Form("elect.sync", "p a", _elect),
    Form("activemask.b32", "d", lambda it: f"{it.at(0)} = {among(it)}.match(0, 0).all;"),
    Form("bar.warp.sync", "a", lambda it: f"{among(it, it.at(0))}.meet();"),
]
