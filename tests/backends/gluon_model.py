"""Runs Gluon kernels with numpy, since Triton's interpreter cannot. Only what fused-moe uses.

Layouts and threads are left out, so this checks indices, arithmetic and the order of copies and
waits, not barriers. Asynchronous work is as hostile as it may be: a copy spoils its destination at
once and lands only when waited for, and a wgmma reads shared memory only when waited for.
"""

import builtins
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import triton

BFLOAT16 = "bfloat16"
"""Held as the float32 of the same value."""


class Inert(SimpleNamespace):
    """Stands for what has no effect on values, such as a layout. So does all that it lacks."""

    def __getattr__(self, name):
        return INERT

    def __call__(self, *args):
        return INERT


INERT = Inert()


class Tensor(np.ndarray):
    type = INERT

    def to(self, dtype, bitcast=False):
        if dtype is BFLOAT16:
            return tensor(torch.tensor(self).bfloat16().float().numpy())
        return self.view(dtype) if bitcast else self.astype(dtype)

    def permute(self, *order):
        return self.transpose(*order)

    def __iadd__(self, other):
        return self + other


def tensor(values, dtype=None):
    return np.asarray(values, dtype).view(Tensor)


def from_bfloat16_bits(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


class Pointer:
    def __init__(self, memory, offsets=0):
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    def __add__(self, offsets):
        return Pointer(self.memory, self.offsets + offsets)

    def select(self, mask):
        offsets, mask = np.broadcast_arrays(self.offsets, mask)
        chosen = offsets[mask]
        assert ((chosen >= 0) & (chosen < self.memory.numel())).all(), "outside the tensor"
        return chosen, mask


def load(pointer, mask=True, other=0):
    chosen, mask = pointer.select(mask)
    if pointer.memory.dtype == torch.bfloat16:
        found = pointer.memory[chosen].float().numpy()
    else:
        found = pointer.memory.numpy()[chosen]
    values = np.full(mask.shape, other, found.dtype)
    values[mask] = found
    return tensor(values)


def store(pointer, values, mask=True, *, sem=None, add=False):
    chosen, mask = pointer.select(mask)
    values = torch.tensor(np.broadcast_to(values, mask.shape)[mask]).to(pointer.memory.dtype)
    pointer.memory.index_put_((torch.tensor(chosen),), values, accumulate=add)


class Shared:
    def __init__(self, cells):
        self.cells, self.shape = cells, cells.shape

    def index(self, slot):
        return Shared(self.cells[int(slot)])

    def slice(self, start, length, dim):
        return Shared(self.cells[(slice(None),) * dim + (slice(start, start + length),)])

    def permute(self, order):
        return Shared(self.cells.transpose(order))

    def load(self, layout):
        return tensor(self.cells.copy())

    def spoil(self):
        self.cells.view(np.uint32)[...] = 0xFFFFFFFF


def allocate_shared_memory(dtype, shape, layout, value=None):
    shared = Shared(np.empty(shape, np.float32 if dtype is BFLOAT16 else dtype))
    shared.spoil()
    if value is not None:
        shared.cells[...] = value
    return shared


def inline_asm_elementwise(asm, constraints, args, dtype, is_pure, pack):
    a, b = args
    if "mul.bf16x2" in asm:
        halves = ((from_bfloat16_bits(x >> shift) for x in (a, b)) for shift in (0, 16))
        return [(x * y).to(BFLOAT16) for x, y in halves]
    assert asm.startswith("lop3.b32 $0, $1, $2,")
    c, table = (np.uint32(int(word, 16)) for word in asm.rstrip(";").split(",")[3:])
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        for row in range(8)
        if table >> row & 1
    )
    return sum(terms)


class Program:
    """The state of the program that is running."""

    def start(self, number, warps):
        self.number, self.warps = number, warps
        self.copies, self.products = [[]], []

    def async_copy_global_to_shared(self, shared, pointer, mask=True):
        shared.spoil()
        self.copies[-1].append((shared, load(pointer, mask)))

    def commit_group(self):
        self.copies.append([])

    def wait_group(self, pending):
        while len(self.copies) > pending + 1:
            for shared, values in self.copies.pop(0):
                assert shared.shape == values.shape
                shared.cells[...] = values

    def warpgroup_mma(self, a, b, total, is_async):
        self.products.append((a, b, total))
        return total

    def warpgroup_mma_wait(self, pending, deps):
        while len(self.products) > pending:
            a, b, total = self.products.pop(0)
            total[...] += a @ b.cells
        return deps[0] if len(deps) == 1 else deps


class Kernel:
    def __init__(self, function, program):
        self.function, self.program = function, program

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)

    def __getitem__(self, grid):
        return partial(self.launch, *grid)

    def launch(self, programs, *args, num_warps=4, launch_pdl=False, **kwargs):
        args = [Pointer(x.view(-1)) if isinstance(x, torch.Tensor) else x for x in args]
        for number in range(programs):
            self.program.start(number, num_warps)
            with np.errstate(all="ignore"):
                self.function(*args, **kwargs)


def run_module(source):
    """The namespace of a file whose Triton and Gluon kernels run on CPU tensors."""
    program = Program()
    language = Inert(
        **{name: getattr(np, name) for name in ("int32", "int64", "uint32", "float32")},
        bfloat16=BFLOAT16,
        constexpr=lambda value: value,
        program_id=lambda axis: tensor(program.number, np.int32),
        num_warps=lambda: program.warps,
        static_range=range,
        arange=lambda start, stop, layout=None: tensor(np.arange(start, stop), np.int32),
        zeros=lambda shape, dtype, layout: tensor(np.zeros(shape, dtype)),
        abs=np.abs,
        minimum=np.minimum,
        maximum=np.maximum,
        div_rn=np.divide,
        where=lambda *args: tensor(np.where(*args)),
        max=lambda x, axis, keep_dims: x.max(axis, keepdims=keep_dims),
        sum=lambda x: tensor(x.sum(), x.dtype),
        cumsum=lambda x, axis: x.cumsum(axis, x.dtype),
        join=lambda a, b: tensor(np.stack([a, b], -1)),
        split=lambda x: (x[..., 0], x[..., 1]),
        convert_layout=lambda x, layout, assert_trivial=False: x,
        multiple_of=lambda x, hint: x,
        max_contiguous=lambda x, hint: x,
        load=load,
        store=store,
        atomic_add=partial(store, add=True),
        allocate_shared_memory=allocate_shared_memory,
        inline_asm_elementwise=inline_asm_elementwise,
    )
    program.warpgroup_mma_init = lambda total: total
    package = SimpleNamespace(
        jit=lambda function: Kernel(function, program),
        constexpr_function=lambda function: INERT,
        cdiv=triton.cdiv,
        next_power_of_2=triton.next_power_of_2,
        libdevice=SimpleNamespace(exp=lambda x: tensor(torch.tensor(x).exp().numpy())),
        language=language,
        hopper=program,
        async_copy=program,
    )
    package.gluon = package

    def import_module(name, *args):
        return package if name.startswith("triton") else builtins.__import__(name, *args)

    def loop(*bounds):
        return (tensor(index, np.int32) for index in range(*bounds))

    names = {"__builtins__": vars(builtins) | {"__import__": import_module, "range": loop}}
    exec(source, names)
    return SimpleNamespace(**names)
