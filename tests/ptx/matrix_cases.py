"""Kernels that try the instructions on matrices, for a GPU and for the engine alike.

Each case is one instruction. A kernel runs its cases in four blocks, whose operands differ in kind:
ordinary numbers, a wide range of them, tiny ones, and any bits at all.
"""

import hashlib
import itertools
import random
from pathlib import Path

import numpy as np

from harness.code import ptx
from harness.emulate.threads.ptx import matrices, wgmma
from harness.emulate.threads.ptx.forms import bits_of, split_opcode

RECORD = Path(__file__).with_name("h100_matrices.json")
BLOCKS = 4
TABLE_BYTES = 8192
RESULT_BYTES = 2048
"""Of one case, for each warp."""
_FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "e4m3": (4, 3), "e5m2": (5, 2)}
_FIELDS["f64"] = 11, 52
_TABLES = [*_FIELDS, "bits"]
_MOST_OF_A_FORM = 20


def _random(name, bits):
    stream = hashlib.shake_128(name.encode()).digest(TABLE_BYTES)
    return np.frombuffer(stream, f"u{bits // 8}").astype(np.uint64)


def _table(type, block):
    name = f"{type} {block}"
    if type == "bits":
        words = _random(name, 32)
        # Sums near the ends of the range saturate.
        return (
            words >> 16 ^ 0x7FFF8000 ^ (words & 1) * 0xFFFF0000 if block == 1 else words
        ).astype("u4")
    (exponent, fraction), bits = _FIELDS[type], bits_of(type)
    codes, choices = _random(name, bits), _random(f"{name} choices", bits)
    bias = 2 ** (exponent - 1) - 1
    tiny = {"bf16": 56, "f32": 56}.get(type, 0)  # Their products are subnormal floats.
    lowest, count = [(bias - 2, 4), (bias - 6, 13), (tiny, 7), (bias - 2, 4)][block]
    ordinary = (
        codes & ~np.uint64((2**exponent - 1) << fraction) | (lowest + choices % count) << fraction
    )
    if type != "f64" and block == 3:
        infinity = np.uint64((2**exponent - 1) << fraction) | codes >> (bits - 1) << (bits - 1)
        ordinary = np.select([choices % 251 == 0, choices % 8 == 1], [infinity, codes], ordinary)
    return np.where(choices >> 4 & 15 == 0, 0, ordinary).astype(f"u{bits // 8}")


def operands():
    """Return the bytes as [block, table, byte]."""
    return np.array([[_table(x, block).view(np.uint8) for x in _TABLES] for block in range(BLOCKS)])


def table_at(type):
    type = "f32" if type == "tf32" else type
    return _TABLES.index(type if type in _TABLES else "bits") * TABLE_BYTES


def opcodes_of(form):
    """Return a form's opcodes. If it has many, return some with each pair of its choices."""
    places = [[*choice.words, *[""] * choice.is_optional] for choice in form.choices]
    every = list(itertools.product(*places))
    random.Random(form.opcodes).shuffle(every)
    chosen, seen = [], set()
    for words in every:
        pairs = set(itertools.combinations(enumerate(words), 2))
        if len(every) <= _MOST_OF_A_FORM or not pairs <= seen:
            chosen.append(".".join(filter(None, [form.name, *words])))
        seen |= pairs
    return sorted(chosen)


def warp_cases():
    return [opcode for form in matrices.FORMS for opcode in opcodes_of(form)]


def is_blackwells(opcode):
    """test_byte_matrices.py tries these."""
    return opcode.endswith(".b8")


def vector(stem, count):
    return "{" + ", ".join(f"{stem}{index}" for index in range(count)) + "}"


def _fetch(stem, count, type, part):
    """Fill registers from a table. `own` points at the thread's 64 bytes of the first."""
    word = 8 if stem.isupper() else 4
    at = table_at(type) + part * 2048
    return [f"ld.global.b{word * 8} {stem}{i}, [own+{at + i * word}]" for i in range(count)]


def keep(stem, count):
    word = 8 if stem.isupper() else 4
    return [f"st.global.b{word * 8} [to+{i * word}], {stem}{i}" for i in range(count)]


def _registers(opcode, matrix, type):
    shape = matrices.shape_of(opcode.split("."))
    if opcode.startswith("wmma") and type == "f16" and matrix in "ab":
        return 8
    elements = {"a": shape.m * shape.k, "b": shape.n * shape.k}.get(matrix, shape.m * shape.n)
    return elements * bits_of(type) // (32 * max(32, bits_of(type)))


def _product(opcode):
    d, *factors, c = split_opcode(opcode)[1]
    types = dict(zip("dabc", [d, *(factors or ["f16"] * 2), c], strict=True))
    counts = {x.upper() if d == "f64" else x: _registers(opcode, x, types[x]) for x in types}
    result, *given = counts
    fetches = [y for i, x in enumerate(given) for y in _fetch(x, counts[x], types[x.lower()], i)]
    operands = ", ".join(vector(*item) for item in counts.items())
    return [*fetches, f"{opcode} {operands}", *keep(result, counts[result])]


def _into_shared(instruction):
    """Store into zeroed shared memory, and keep all of that."""
    parts = range(0, 64, 16)
    clear = [f"st.shared.v4.b32 [mine+{2048 + at}], {{0, 0, 0, 0}}" for at in parts]
    copy = "ld.shared.v4.b32 {1}, [mine+{0}]; st.global.v4.b32 [to+{2}], {1}".format
    copies = [copy(2048 + at, vector("d", 4), at) for at in parts]
    return [*clear, "bar.warp.sync -1", instruction, "bar.warp.sync -1", *copies]


def _movement(opcode):
    words, (type,) = opcode.split("."), split_opcode(opcode)[1]
    is_shared = ".shared" in opcode
    if words[0] == "movmatrix":
        return [*_fetch("a", 1, "bits", 0), f"{opcode} d0, a0", *keep("d", 1)]
    if words[0] == "wmma":
        count = _registers(opcode, words[2], type)
        address = "tile" if is_shared else "tables" if words[1] == "load" else "results"
        stride = "" if hashlib.sha256(opcode.encode()).digest()[0] % 2 else _padded(opcode, type)
    else:
        count = int(words[4][1]) * (2 if "m16n16" in words else 1)
        address, stride = "row" if is_shared else "generic_row", ""
    if "ldmatrix" in words or "load" in words:
        return [f"{opcode} {vector('d', count)}, [{address}]{stride}", *keep("d", count)]
    fetches, registers = _fetch("a", count, "bits", 1), vector("a", count)
    if address == "results":
        return [*fetches, f"{opcode} [results], {registers}{stride}"]
    return [*fetches, *_into_shared(f"{opcode} [{address}+2048], {registers}{stride}")]


def _padded(opcode, type):
    shape, matrix = matrices.shape_of(opcode.split(".")), opcode.split(".")[2]
    sides = {"a": (shape.m, shape.k), "b": (shape.k, shape.n)}.get(matrix, (shape.m, shape.n))
    return f", {sides['.row' in opcode] + 128 // bits_of(type)}"


def kernel(setup, cases, threads, result_bytes, target="sm_90a"):
    """Return a module whose kernel `run` takes the steps of each case."""
    step = "; ".join(f"add.u64 {x}, {x}, {BLOCKS * result_bytes}" for x in ("to", "results"))
    lines = ("; ".join([*steps, step, ""]) for steps in cases)
    return f""".version 8.7
.target {target}
.address_size 64
.shared .align 1024 .b8 memory[{threads * 192}];
.visible .entry run(.param .u64 given, .param .u64 wanted) .reqntid {threads} {{
.reg .b32 a<8>, b<8>, c<8>, d<128>, lane, block, tile, mine, row;
.reg .b64 A<8>, B<4>, C<4>, D<4>, tables, own, results, to, generic_row;
.reg .pred p;
mov.u32 lane, %tid.x; mov.u32 block, %ctaid.x; mov.u32 tile, memory;
ld.param.u64 tables, [given]; mad.wide.u32 tables, block, {len(_TABLES) * TABLE_BYTES}, tables;
ld.param.u64 results, [wanted]; mad.wide.u32 results, block, {result_bytes}, results;
mad.wide.u32 own, lane, 64, tables; mad.wide.u32 to, lane, {result_bytes // threads}, results;
mad.lo.u32 mine, lane, 64, tile;
{"; ".join(setup)};
{chr(10).join(lines)}
ret;
}}
"""


def warp_ptx(opcodes, target="sm_90a"):
    copy = "ld.global.v4.b32 {0}, [own+{1}]; st.shared.v4.b32 [mine+{1}], {0}".format
    setup = [*(copy(vector("d", 4), at) for at in range(0, 64, 16)), "bar.warp.sync -1"]
    # The lanes' rows lie in no order.
    setup += ["mul.lo.u32 row, lane, 592", "and.b32 row, row, 2032", "add.u32 row, row, tile"]
    setup += ["cvt.u64.u32 generic_row, row", "cvta.shared.u64 generic_row, generic_row"]
    cases = [_product(x) if "mma" in x.split(".")[:2] else _movement(x) for x in opcodes]
    return kernel(setup, cases, 32, RESULT_BYTES, target)


def warpgroup_cases():
    """Return each opcode of `wgmma` in a few of its widths, with a seed for its options."""
    cases = []
    for form in wgmma.FORMS[:5]:
        places = [[*choice.words, *[""] * choice.is_optional] for choice in form.choices]
        shapes = places[3]
        for types in itertools.product(*places[4:]):
            for variant in range(16 if "k16" in shapes[0] else 6 if "tf32" in types else 2):
                shape = shapes[
                    31 if len(cases) % 19 == 0 and "s32" not in types else len(cases) % 4
                ]
                opcode = ".".join(filter(None, ["wgmma.mma_async.sync.aligned", shape, *types]))
                cases.append(f"{opcode} {variant}")
    return cases


def _descriptor(name, start, rows, is_transposed, chance):
    span = chance.choice([16, 32, 64, 128] if rows <= 64 else [16, 32])
    if span == 16:
        leading, stride = chance.choice([(128, 256), (rows * 16, 128)])
    else:
        leading, stride = (16 * span, 8 * span) if is_transposed else (16, 8 * span)
    # A step along k stays within the swizzle's span. The pattern may start on any line.
    line = chance.choice([0, 0, 0, 1, 6]) * (span > 16)
    start += line * 128 + (0 if is_transposed else chance.randrange(0, span, 32))
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[span]
    bits = start // 16 | leading // 16 << 16 | stride // 16 << 32 | line << 49 | mode << 62
    return [f"cvt.u64.u32 {name}, row", f"add.u64 {name}, {name}, {bits}"]


def _warpgroup_product(case):
    opcode, chance = case.split()[0], random.Random(case)
    (d, a, b), shape = split_opcode(opcode)[1], matrices.shape_of(opcode.split("."))
    in_registers, count = chance.random() < 0.3, shape.n * bits_of(d) // 64
    transposes = [shape.k == 16 and chance.random() < 0.5 for _ in "ab"]
    steps = ["bar.sync 0"]
    for part, at in itertools.product(range(3), range(0, 64, 16)):
        steps += [f"ld.global.v4.b32 {vector('c', 4)}, [own+{table_at((a, b, b)[part]) + at}]"]
        steps += [f"st.shared.v4.b32 [mine+{part * TABLE_BYTES + at}], {vector('c', 4)}"]
    steps += ["fence.proxy.async", "bar.sync 0", *_fetch("a", 4 * in_registers, a, 0)]
    steps += _fetch("d", min(count, 16), d, 0) + [
        f"mov.b32 d{i}, d{i % 15}" for i in range(16, count)
    ]
    steps += _descriptor("A0", 0, 64, transposes[0], chance)
    steps += _descriptor("B0", TABLE_BYTES, shape.n, transposes[1], chance)
    options = [chance.choice([1, 1, 0, "p"])] + [chance.choice([1, 1, -1]) for _ in "ab"] * (
        d != "s32"
    )
    options += [*map(int, transposes[in_registers:])] * (shape.k == 16)
    operands = [
        vector("d", count),
        vector("a", 4) if in_registers else "A0",
        "B0",
        *map(str, options),
    ]
    steps += ["wgmma.fence.sync.aligned", f"{opcode} {', '.join(operands)}"]
    steps += ["wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned 0"]
    steps += [f"mad.lo.u32 d{i % 16}, d{i % 16}, 3, d{i}" for i in range(16, count)]
    return steps + keep("d", min(count, 16))


def warpgroup_ptx(cases):
    setup = ["and.b32 row, tile, 0x3FFFF", "shr.u32 row, row, 4", "setp.ne.u32 p, block, 2"]
    return kernel(setup, map(_warpgroup_product, cases), 128, 4 * RESULT_BYTES)


def families():
    """Return, by its threads, the cases that an H100 can run in one kernel, and its PTX."""
    warps = [opcode for opcode in warp_cases() if not is_blackwells(opcode)]
    warpgroups = warpgroup_cases()
    return {32: (warps, warp_ptx(warps)), 128: (warpgroups, warpgroup_ptx(warpgroups))}


def modules():
    texts = warp_ptx(warp_cases(), "sm_100a"), warpgroup_ptx(warpgroup_cases())
    return list(map(ptx.Module, texts))


def empty_results(cases, threads):
    return np.zeros((len(cases), BLOCKS, threads, RESULT_BYTES // 32 // 4), np.uint32)


def factors(m, n, k):
    """Return two matrices of fp16 values between 0 and 1, as `matmul_v2` has them."""
    streams = hashlib.shake_128(b"a").digest(2 * m * k), hashlib.shake_128(b"b").digest(2 * k * n)
    a, b = ((np.frombuffer(stream, np.uint16) / 2**16).astype(np.float16) for stream in streams)
    return a.reshape(m, k), b.reshape(k, n)


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:12]
