"""Kernels that each try some PTX instructions, for a GPU and for the engine alike.

A kernel takes a pointer to operands and one to results. Instructions on registers get their kernels
from the engine's own table of forms. The others are in programs.cu.
"""

import itertools
import random
import re
import struct
import subprocess
from pathlib import Path

import numpy as np

from harness.emulate.threads.ptx.forms import bits_of, split_opcode
from harness.emulate.threads.ptx.table import ON_REGISTERS

HERE = Path(__file__).parent
RECORD = HERE / "h100.npz"
THREADS = 256
PROGRAM_GRID, PROGRAM_BLOCK, PROGRAM_RESULTS = (2, 2, 1), (16, 2, 2), 48
_MOST_OF_A_FORM = 48
_OPERANDS = 4


def _singles(*values):
    return [struct.unpack("I", struct.pack("f", value))[0] for value in values]


def _doubles(*values):
    return [struct.unpack("Q", struct.pack("d", value))[0] for value in values]


# Each pair of a type's twelve awkward values is tried, and then random ones.
_AWKWARD = {
    "f32": [*_singles(0, -0.0, 1, -1.5, 41, 1e-30, 65520, np.inf),
            1, 0x807FFFFF, 0x7F7FFFFF, 2**32 - 1],
    "f64": [*_doubles(0, -0.0, 1, -2.5, 3, 1e-30, 2**63, 2**31 - 0.5, -np.inf, 1.7e308),
            1, 2**64 - 1],
    "f16": [0, 0x8000, 0x3C00, 0xBE00, 0x4100, 1, 0x83FF, 0x0400, 0x1001, 0x7BFF, 0x7C00, 0xFFFF],
    "bf16": [0, 0x8000, 0x3F80, 0xBFC0, 0x4020, 1, 0x807F, 0x0080, 0x3B81, 0x7F7F, 0x7F80, 0xFFFF],
    "int": [0, 1, 7, 31, 32, 33, 264, 0x8421, 2**31 - 1, 2**64 - 2**31, 2**63, 2**64 - 1],
}  # fmt: skip
TABLES = [*_AWKWARD]


def operands():
    """Return the operands as [table, operand, thread]. A narrow value is packed with another."""
    chance, tables = random.Random(20), []
    for name, awkward in _AWKWARD.items():
        rows = [
            [awkward[i], awkward[j], awkward[(i * 7 + j * 3 + 5) % 12], awkward[(i + j * 5) % 12]]
            for i, j in itertools.product(range(12), repeat=2)
        ]
        rows += [[_random(name, chance) for _ in range(_OPERANDS)] for _ in range(THREADS - 144)]
        table = np.array(rows, np.uint64).T
        tables.append(table | table[:, ::-1] << np.uint64(16) if "16" in name else table)
    return np.ascontiguousarray(tables)


def _random(table, chance):
    if table == "int":
        return chance.getrandbits(chance.choice([6, 16, 64]))
    value = chance.uniform(-1, 1) * 2 ** chance.randint(-8, 9)
    if table == "f16":
        return int(np.float16(value).view(np.uint16))
    return _doubles(value)[0] if table == "f64" else _singles(value)[0] >> 16 * (table == "bf16")


def table_of(type):
    return TABLES.index(half if (half := type.removesuffix("x2")) in TABLES else "int")


def opcodes_of(form):
    """Return a form's opcodes. If it has many, return some with each of its choices."""
    places = [[*choice.words, *[""] * choice.is_optional] for choice in form.choices]
    every = [".".join(filter(None, [form.name, *x])) for x in itertools.product(*places)]
    random.Random(form.opcodes).shuffle(every)
    if form.name == "cvt":
        return sorted(every)
    with_word = ([x for x in every if word in x.split(".")] for place in places for word in place)
    return sorted({*every[:_MOST_OF_A_FORM], *(x for some in with_word for x in some[:4])})


def case_of(form, opcode):
    """Return an instruction with the types of its operands, such as `abs.s32 s32, s32`."""
    modifiers, types = split_opcode(opcode)
    is_joined = bool({"and", "or", "xor"} & set(modifiers))
    slots = [slot for slot in form.slots if is_joined or not slot.is_optional]
    return f"{opcode} " + ", ".join("0xB8" if x.kind == "i" else x.type_among(types) for x in slots)


def all_cases():
    return [case_of(form, opcode) for form in ON_REGISTERS for opcode in opcodes_of(form)]


def ptx_of(cases, target="sm_90a"):
    """Return a module whose kernel `run` has one line for each case, from its tenth line on."""
    registers = "".join(f".reg .b{bits} r{bits}_<5>; " for bits in (8, 16, 32, 64, 128))
    head = f""".version 8.8
.target {target}
.address_size 64
.visible .entry run(.param .u64 operands, .param .u64 results) {{
{registers}.reg .pred r1_<5>, other; .reg .b64 from, to, wide; .reg .b32 narrow;
ld.param.u64 from, [operands]; ld.param.u64 to, [results];
mov.u32 narrow, %tid.x;
mad.wide.u32 from, narrow, 8, from;
mad.wide.u32 to, narrow, 8, to;
"""
    return head + "".join(f"{_line(case, row)}\n" for row, case in enumerate(cases)) + "ret;\n}\n"


def _line(case, row):
    opcode, *types = re.split(",? ", case)
    names = [x if x[0] == "0" else f"r{bits_of(x)}_{index}" for index, x in enumerate(types)]
    steps = []
    for index, (name, type) in enumerate(zip(names[1:], types[1:], strict=True)):
        place = f"[from+{(table_of(type) * _OPERANDS + index) * THREADS * 8}]"
        if type == "pred":
            steps += [f"ld.global.b32 narrow, {place}", "and.b32 narrow, narrow, 1"]
            steps.append(f"setp.ne.b32 {name}, narrow, 0")
        elif type == "b128":
            steps += [f"ld.global.b64 wide, {place}", f"mov.b128 {name}, {{wide, wide}}"]
        elif name != type:
            steps.append(f"ld.global.b{bits_of(type)} {name}, {place}")
    has_carry = ".cc" in opcode or re.match("(add|sub|mad)c", opcode)
    if has_carry:
        steps += [f"ld.global.b32 narrow, [from+{(4 * _OPERANDS + 3) * THREADS * 8}]"]
        steps += [f"{'sub' if 'sub' in opcode else 'add'}.cc.u32 narrow, narrow, 0x80000000"]
    is_pair = opcode.startswith("setp") and not opcode.endswith("f16")
    steps.append(f"{opcode} {names[0]}{'|other' * is_pair}, {', '.join(names[1:])}")
    result, bits = names[0], bits_of(types[0])
    if has_carry:  # The carry goes into the result's lowest bits, times three.
        steps += [f"{'subc' if 'sub' in opcode else 'addc'}.u{bits} r{bits}_4, 0, 0"]
        steps += [f"mad.lo.u{bits} {result}, r{bits}_4, 3, {result}"]
    if types[0] == "pred":
        steps += [
            f"selp.b32 narrow, 1, 0, {result}",
            *["@other add.u32 narrow, narrow, 2"] * is_pair,
        ]
        result, bits = "narrow", 32
    return "; ".join([*steps, f"st.global.b{min(bits, 64)} [to+{row * THREADS * 8}], {result};"])


def programs_ptx(nvcc, arch):
    command = [nvcc, "-ptx", "-w", "-std=c++17", f"-arch={arch}", HERE / "programs.cu", "-o", "-"]
    return subprocess.check_output(command, text=True)


def program_names():
    text = "".join((HERE / name).read_text() for name in ("programs.cu", "asynchronous.cuh"))
    return re.findall(r"^PROGRAM\((\w+)", text, re.MULTILINE)
