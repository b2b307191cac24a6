"""PTX's instructions for Blackwell's tensor core and its tensor memory."""

from harness.code.ptx.operands import Address, Vector
from harness.emulate.threads.program import Site
from harness.emulate.threads.ptx.forms import Form, Operation, nothing
from harness.emulate.threads.ptx.warp import among

_SHAPES = {
    "32x32b": "OF_32x32",
    "16x64b": "OF_16x64",
    "16x128b": "OF_16x128",
    "16x256b": "OF_16x256",
    "16x32bx2": "OF_16x32x2",
}
_SPREADS = {"warpx2::02_13": "TO_02_AND_13", "warpx2::01_23": "TO_01_AND_23", "warpx4": "TO_ALL"}
_PLAIN_KINDS = "kind::f16|kind::tf32|kind::f8f6f4|kind::i8"
_SCALED_KINDS = "kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4"


def _site(it: Operation) -> int:
    return it.site(Site(is_asynchronous=True))


def _blocks(it: Operation) -> int:
    return 1 + it.has("cta_group::2")


def _allocate(it: Operation) -> str:
    function = "kettle_allocate_columns" if it.has("alloc") else "kettle_free_columns"
    return f"{function}({it.at(0)}, {it.at(1)}, {_blocks(it)}, {it.site()});"


def _fragment(it: Operation, registers: int, second_column: str) -> str:
    shape, packs = _SHAPES[it.which("|".join(_SHAPES))], it.has("pack::16b", "unpack::16b")
    return f"{{Fragment::{shape}, {registers}, {int(packs)}, u32({second_column})}}"


def _load(it: Operation) -> str:
    targets, (address, *second) = it.elements(0), it.sources()
    fragment = _fragment(it, len(targets), "".join(second))
    load = f"kettle_load_columns(words, {address}, {fragment}, {it.site()});"
    results = (f"{target} = words[{index}];" for index, target in enumerate(targets))
    return " ".join([f"u32 words[{len(targets)}];", load, *results])


def _store(it: Operation) -> str:
    values = it.elements(len(it.operands) - 1)
    fragment = _fragment(it, len(values), it.at(1) if it.has("16x32bx2") else "")
    words = f"u32 words[] = {{{', '.join(f'u32({value})' for value in values)}}};"
    return f"{words} kettle_store_columns(words, {it.at(0)}, {fragment}, {_site(it)});"


def _wait(it: Operation) -> str:
    ends = "kettle_commit_operations(TENSOR_STORES); kettle_await_operations(TENSOR_STORES, 0); "
    return f"{ends * it.has('wait::st')}{among(it)}.meet();"


def _copy(it: Operation) -> str:
    row_bytes = 32 if it.has("128x256b") else 16
    spread = _SPREADS.get(it.which("|".join(_SPREADS)), "ONCE")
    figures = f"{row_bytes}, Spread::{spread}, {_blocks(it)}, {_site(it)}"
    return f"kettle_copy_to_columns({it.at(0)}, {it.at(1)}, {figures});"


def _multiply(it: Operation) -> str:
    kind = it.which(f"{_PLAIN_KINDS}|{_SCALED_KINDS}").removeprefix("kind::").upper()
    check, scales = "", ""
    if it.has("block_scale"):
        accumulates, block = it.at(6), 16 if it.has("scale_vec::4X", "block16") else 32
        scales = f", u32({it.at(4)}), u32({it.at(5)}), {block}"
    else:
        # Lanes that are left as they are, and a scale for the accumulator, are not modelled.
        masks = it.elements(4) if isinstance(it.operands[4], Vector) else []
        accumulates, *shift = it.sources(4 + bool(masks))
        unusual = " | ".join([*masks, *shift, "0"])
        check = f"if (u32({unusual})) kettle_stop(UNMODELLED, {it.site()}); "
    fields = [
        *(f"MmaKind::{kind}", str(_blocks(it)), f"u32({it.at(0)})", it.at(1), it.at(2)),
        *(str(int(isinstance(it.operands[1], Address))), f"u32({it.at(3)})"),
        f"bool({accumulates} & 1){scales}",
    ]
    return f"{check}kettle_start_mma({{{', '.join(fields)}}}, {_site(it)});"


def _commit(it: Operation) -> str:
    mbarrier, blocks = [*it.sources(0), "0"][:2]
    return f"kettle_commit_mmas({mbarrier}, {blocks}, {it.site()});"


_GROUP = "cta_group::1|cta_group::2"
_COLLECTOR = "|".join(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard"))
_SCALE_BLOCKS = "scale_vec::1X|scale_vec::2X|scale_vec::4X|block16|block32"
_MOVED = f"sync.aligned.{'|'.join(_SHAPES)}.{'|'.join(f'x{2**power}' for power in range(8))}"
FORMS = [
    Form(f"tcgen05.alloc.{_GROUP}.sync.aligned.shared::cta?.b32", "m a", _allocate),
    Form(f"tcgen05.dealloc.{_GROUP}.sync.aligned.b32", "a a", _allocate),
    Form(
        f"tcgen05.relinquish_alloc_permit.{_GROUP}.sync.aligned",
        "",
        lambda _: "kettle_give_up_allocating();",
    ),
    Form(f"tcgen05.ld.{_MOVED}.pack::16b?.b32", "w m i?", _load),
    Form(f"tcgen05.st.{_MOVED}.unpack::16b?.b32", "m v v?", _store),
    Form("tcgen05.wait::ld|wait::st.sync.aligned", "", _wait),
    Form(
        f"tcgen05.cp.{_GROUP}.128x256b|128x128b|64x128b|32x128b.{'|'.join(_SPREADS)}?", "m a", _copy
    ),
    *(
        form
        for a in "am"
        for form in (
            Form(
                f"tcgen05.mma.{_GROUP}.{_PLAIN_KINDS}.{_COLLECTOR}?",
                f"m {a} a a v a? i?",
                _multiply,
            ),
            Form(
                f"tcgen05.mma.{_GROUP}.{_SCALED_KINDS}.block_scale.{_SCALE_BLOCKS}?.{_COLLECTOR}?",
                f"m {a} a a m m a",
                _multiply,
            ),
        )
    ),
    Form(
        f"tcgen05.commit.{_GROUP}.mbarrier::arrive::one.shared::cluster?.multicast::cluster?.b64",
        "m a?",
        _commit,
    ),
    # NVIDIA's tutorials and Triton leave these out, so nothing depends on them.
    Form("tcgen05.fence::before_thread_sync|fence::after_thread_sync", "", nothing),
]
