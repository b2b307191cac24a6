"""PTX's asynchronous copies: those of a thread, those in bulk, and those by a tensor map."""

from harness.code.ptx.operands import Address, Number, Vector
from harness.emulate.threads import tensor_maps
from harness.emulate.threads.program import Site, Unmodelled
from harness.emulate.threads.ptx.forms import Form, Operation, bits_of, nothing
from harness.emulate.threads.ptx.memory import PREFETCH, SCOPE, address_of, updated
from harness.emulate.threads.ptx.warp import among

_REDUCTIONS = "add|min|max|inc|dec|and|or|xor"
_MAPS_TYPES = {
    2: "u32",
    3: "s32",
    4: "u64",
    5: "s64",
    6: "f16",
    7: "f32",
    8: "f32",
    9: "f64",
    10: "bf16",
}
_FIELDS = "global_address|rank|elemtype|interleave_layout|swizzle_mode|swizzle_atomicity|fill_mode"
_FIELDS_BY_AXIS = "box_dim|global_dim|global_stride|element_stride"


def _site(it: Operation) -> int:
    return it.site(Site(is_asynchronous=True, operation=it.which(_REDUCTIONS)))


def _copy_later(it: Operation) -> str:
    to, source, size, *rest = it.sources(0)
    read = size
    if len(rest) > it.has("L2::cache_hint"):
        ignores = it.context.is_predicate(it.operands[3])
        read = f"({rest[0]} & 1 ? 0 : {size})" if ignores else rest[0]
    return f"kettle_copy_later(in_shared({to}), {source}, {size}, {read}, {_site(it)});"


def _reduction(it: Operation) -> str:
    """Return a `Reduction`, for the instruction's own type or for each that a map can have."""
    operation = it.which(_REDUCTIONS)

    def loop(type: str, flags: list[str]) -> str:
        word = f"u{bits_of(type)}"
        value = updated(operation, type, [f"(({word}*)to)[at]", f"(({word}*)from)[at]"], flags)
        return f"for (u32 at = 0; at < bytes / sizeof({word}); ++at) (({word}*)to)[at] = {value};"

    if it.types:
        body = loop(it.types[0], [])
    else:
        takes_floats = operation in ("add", "min", "max")
        cases = (
            f"case {code}: {loop(type, ['ftz'] * (code == 8))} return;"
            for code, type in _MAPS_TYPES.items()
            if takes_floats or "f" not in type
        )
        body = f"switch (type) {{ {' '.join(cases)} }} kettle_stop(UNMODELLED, {it.site()});"
    return f"[](u32 type, u8* to, const u8* from, u32 bytes) {{ {body} }}"


def _start(it: Operation, fields: dict[str, object]) -> str:
    if it.which(_REDUCTIONS):
        fields["reduction"] = _reduction(it)
    sets = " ".join(f"copy.{name} = {value};" for name, value in fields.items())
    return f"BulkCopy copy{{}}; {sets} kettle_copy_in_bulk(copy, {_site(it)});"


def _end(it: Operation, index: int, fields: dict[str, object]) -> str:
    """Return the address of one end of a copy, and add any coordinates to the fields."""
    operand = it.operands[index]
    assert isinstance(operand, Address)
    for group in operand.rest:
        coordinates = group.items if isinstance(group, Vector) else [group]
        for axis, coordinate in enumerate(coordinates):
            fields[f"coordinates[{axis}]"] = it.context.bits(coordinate, "s32")
        fields["rank"] = it.which(_RANKS)[0]
        fields["picks_rows"] = int(it.has("tile::gather4", "tile::scatter4"))
    address = it.context.bits(operand.base, "u64")
    space = [word for word in it.modifiers if word.startswith(("global", "shared"))][index]
    return address if space == "global" else f"in_shared({address})"


def _copy_in_bulk(it: Operation) -> str:
    fields: dict[str, object] = {}
    fields.update({"to": _end(it, 0, fields), "from": _end(it, 1, fields)})
    rest = it.sources(2)
    if not it.has("tensor"):
        fields["bytes"] = rest.pop(0)
    if it.has(_SIGNALS):
        fields.update(mbarrier=rest.pop(0), may_signal_peer=int(it.has("cta_group::2")))
    if it.has("multicast::cluster"):
        fields.update(is_multicast=1, blocks=rest.pop(0))
    return _start(it, fields)


def _send(it: Operation, word: str, values: list[str], fields: dict[str, object]) -> str:
    """Copy values from registers to a block's shared memory."""
    listed = ", ".join(f"{word}({value})" for value in values)
    fields |= {"to": f"in_shared({it.at(0)})", "values": "words", "bytes": "sizeof words"}
    return f"{word} words[] = {{{listed}}}; {_start(it, fields)}"


def _store_later(it: Operation) -> str:
    return _send(it, f"u{bits_of(it.types[0])}", it.elements(1), {"mbarrier": it.at(2)})


def _try_cancel(it: Operation) -> str:
    fields: dict[str, object] = {"mbarrier": it.at(1)}
    if it.has("multicast::cluster::all"):
        size = " * ".join(f"it.cluster_size[{axis}]" for axis in range(3))
        fields.update(is_multicast=1, blocks=f"low_bits({size})")
    return _send(it, "u128", ["kettle_cancel_cluster()"], fields)


def _query_cancel(it: Operation) -> str:
    """The answer has a block's three coordinates, and above them whether there is one."""
    first = 3 if it.has("is_canceled") else max("xyz".find(it.modifiers[1][-1]), 0)
    targets = enumerate(it.elements(0), first)
    return " ".join(f"{target} = u32({it.at(1)} >> {32 * index});" for index, target in targets)


def _replace(it: Operation) -> str:
    field = it.which(f"{_FIELDS}|{_FIELDS_BY_AXIS}")
    *axis, given = it.operands[1:]
    value = f"({it.sources()[-1]} - {int(field in tensor_maps.COUNTS)})"
    if isinstance(given, Number) and field == "elemtype":
        value = str(tensor_maps.stored_type(int(given.value)))
    if isinstance(given, Number) and field == "swizzle_mode" and given.value > 3:
        raise Unmodelled("a swizzle of 96 bytes")
    places = tensor_maps.places_of(field, *(int(x.value) for x in axis if isinstance(x, Number)))
    address, site = address_of(it, 0), it.site()
    return " ".join(
        f"replace_bits({address}, {x.start}, {x.width}, u64({value}) >> {x.shift}, {site});"
        for x in places
    )


def _publish_map(it: Operation) -> str:
    """Each lane of the warp copies a word."""
    meet, lane = f"{among(it, '~0u')}.meet();", "it.lane * 4"
    word = f"kettle_load_4(in_shared({it.at(1)}) + {lane}, {it.site()})"
    # A tiled map has 16 words, and CuTe DSL leaves the rest unset.
    store = f"kettle_store_4({it.at(0)} + {lane}, it.lane < 16 ? {word} : &none, {it.site()});"
    return f"const u32 none = 0; {meet} {store} {meet} kettle_fence(GPU, false, true);"


def _commit(*queues: str) -> str:
    return " ".join(f"kettle_commit_operations({queue});" for queue in queues)


def _await_bulk(it: Operation) -> str:
    queues = _BULK[: 1 if it.has("read") else 2]
    return " ".join(f"kettle_await_operations({queue}, {it.at(0)});" for queue in queues)


_BULK = ("BULK_READS", "BULK_WRITES")
_RANKS = "1d|2d|3d|4d|5d"
_SIGNALS = "mbarrier::complete_tx::bytes"
_HINT = "L2::cache_hint?"
_OWN = "shared::cta|shared"
_LOADS = f"shared::cluster|{_OWN}.global.{_SIGNALS}.multicast::cluster?.{_HINT}"
_STORES = f"global.{_OWN}.bulk_group.{_HINT}"
_TO_A_BLOCK = f"shared::cluster.{_OWN}.{_SIGNALS}"
_INTEGERS = "b32|u32|s32|b64|u64|s64"
_CANCEL = "clusterlaunchcontrol.query_cancel"
FORMS = [
    Form(f"cp.async.ca|cg.{_OWN}.global.{_HINT}.{PREFETCH}?", "m m i a? a?", _copy_later),
    Form("cp.async.commit_group", "", lambda _: _commit("COPIES")),
    Form("cp.async.wait_group", "i", lambda it: f"kettle_await_operations(COPIES, {it.at(0)});"),
    Form(
        "cp.async.wait_all",
        "",
        lambda _: f"{_commit('COPIES')} kettle_await_operations(COPIES, 0);",
    ),
    Form(f"cp.async.bulk.{_LOADS}", "m m a m a? a?", _copy_in_bulk),
    Form(f"cp.async.bulk.{_TO_A_BLOCK}", "m m a m", _copy_in_bulk),
    Form(f"cp.async.bulk.{_STORES}", "m m a a?", _copy_in_bulk),
    Form(f"cp.reduce.async.bulk.{_TO_A_BLOCK}.{_REDUCTIONS}.{_INTEGERS}", "m m a m", _copy_in_bulk),
    Form(
        f"cp.reduce.async.bulk.{_STORES}.{_REDUCTIONS}.noftz?.{_INTEGERS}|f16|bf16|f32|f64",
        "m m a a?",
        _copy_in_bulk,
    ),
    Form(
        f"cp.async.bulk.tensor.{_RANKS}.tile|tile::gather4?.cta_group::1|cta_group::2?.{_LOADS}",
        "m m m a? a?",
        _copy_in_bulk,
    ),
    Form(f"cp.async.bulk.tensor.{_RANKS}.tile|tile::scatter4?.{_STORES}", "m m a?", _copy_in_bulk),
    Form(
        f"cp.reduce.async.bulk.tensor.{_RANKS}.tile?.{_STORES}.{_REDUCTIONS}",
        "m m a?",
        _copy_in_bulk,
    ),
    Form("cp.async.bulk.commit_group", "", lambda _: _commit(*_BULK)),
    Form("cp.async.bulk.wait_group.read?", "i", _await_bulk),
    Form(
        f"st.async.weak|cluster?.shared::cluster?.{_SIGNALS}.v2|v4?.{_INTEGERS}|f32|f64",
        "m v m",
        _store_later,
    ),
    Form(
        f"red.async.relaxed.cluster.shared::cluster?.{_SIGNALS}.{_REDUCTIONS}.b32|u32|s32|u64",
        "m a m",
        _store_later,
    ),
    Form(f"tensormap.replace.tile.{_FIELDS}.global|{_OWN}?.b1024.b32|b64", "m a", _replace),
    Form(
        f"tensormap.replace.tile.{_FIELDS_BY_AXIS}.global|{_OWN}?.b1024.b32|b64", "m i a", _replace
    ),
    Form(
        f"tensormap.cp_fenceproxy.global.{_OWN}.tensormap::generic.release.{SCOPE}.sync.aligned",
        "m m a",
        _publish_map,
    ),
    Form(
        f"clusterlaunchcontrol.try_cancel.async.{_OWN}?.{_SIGNALS}.multicast::cluster::all?.b128",
        "m m",
        _try_cancel,
    ),
    Form(f"{_CANCEL}.is_canceled.pred.b128", "d a", _query_cancel),
    Form(f"{_CANCEL}.get_first_ctaid.v4.b32.b128", "w a", _query_cancel),
    Form(
        f"{_CANCEL}.get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z.b32.b128",
        "d a",
        _query_cancel,
    ),
    # Hints to the caches.
    Form(f"cp.async.bulk.prefetch.L2.global.{_HINT}", "m a a?", nothing),
    Form(f"cp.async.bulk.prefetch.tensor.{_RANKS}.L2.global.tile?.{_HINT}", "m a?", nothing),
    Form("prefetch.const|param?.tensormap", "m", nothing),
]
