"""Hopper's `wgmma`, the product that four warps start together and later wait for."""

from harness.code.ptx.operands import Vector
from harness.emulate.threads.program import Site
from harness.emulate.threads.ptx.forms import Form, Operation, nothing
from harness.emulate.threads.ptx.matrices import element, shape_of


def _multiply(it: Operation) -> str:
    (d, a, b), sums = it.types, it.elements(0)
    in_registers = isinstance(it.operands[1], Vector)
    accumulates, *options = it.sources(3)
    signs, transposes = options[:2] or ["1"] * 2, ["0", "0", *options[2:]][-2:]
    factors = [
        f"{{{element(type)}, {descriptor}, int({sign}) < 0, bool({transposed})}}"
        for type, descriptor, sign, transposed in zip(
            (a, b), ["0" if in_registers else it.at(1), it.at(2)], signs, transposes, strict=True
        )
    ]
    flags = [str(int(in_registers)), f"bool({accumulates} & 1)", str(int(it.has("satfinite")))]
    product = ", ".join([str(shape_of(it.modifiers).n), *factors, element(d), *flags])
    given = [*sums, *(it.elements(1) if in_registers else [])]
    start = f"u32 registers[] = {{{', '.join(f'u32({register})' for register in given)}}};"
    site = it.site(Site(is_asynchronous=True))
    call = f"u64 mark = kettle_start_wgmma({{{product}}}, registers, {len(given)}, {site});"
    return " ".join([start, call, *(f"{x} = mark | registers[{at}];" for at, x in enumerate(sums))])


def _form(k: int, types: str, options: str = "") -> Form:
    shapes = "|".join(f"m64n{n}k{k}" for n in range(8, 257, 8))
    return Form(f"wgmma.mma_async.sync.aligned.{shapes}.{types}", f"w v a a {options}", _multiply)


FORMS = [
    _form(16, "f16|f32.f16.f16", "i i i i?"),
    _form(16, "f32.bf16.bf16", "i i i i?"),
    _form(8, "f32.tf32.tf32", "i i"),
    _form(32, "f16|f32.e4m3|e5m2.e4m3|e5m2", "i i"),
    _form(32, "s32.s8|u8.s8|u8.satfinite?"),
    # Where this is missing, ptxas adds it.
    Form("wgmma.fence.sync.aligned", "", nothing),
    Form("wgmma.commit_group.sync.aligned", "", lambda _: "kettle_commit_wgmmas();"),
    Form(
        "wgmma.wait_group.sync.aligned",
        "i",
        lambda it: f"kettle_await_wgmmas({it.at(0)}, {it.site()});",
    ),
]
