"""Calls of cuBLAS, cuBLASLt, cuSOLVER and the runtime's capture, right and wrong.

They go through ctypes, so the very same code runs on a GPU and against Kettle. Each gives a list of
statuses, and the tensors that it wrote.
"""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from itertools import product

import numpy as np
import torch

N, T = 0, 1
LOWER, UPPER = LEFT, RIGHT = 0, 1
TYPES = {
    "f16": (2, torch.float16),
    "bf16": (14, torch.bfloat16),
    "f32": (0, torch.float32),
    "f64": (1, torch.float64),
    "i8": (3, torch.int8),
    "i32": (10, torch.int32),
    "e4m3": (28, torch.float8_e4m3fn),
    "e5m2": (29, torch.float8_e5m2),
}
COMPUTE = {
    **{"16F": 64, "32F": 68, "32F_PEDANTIC": 69, "FAST_16F": 74, "FAST_16BF": 75},
    **{"FAST_TF32": 77, "EMULATED": 78, "64F": 70, "32I": 72},
}
_SCALES = {"16F": "f16", "64F": "f64", "32I": "i32"}
_FILES = {
    "cublasLt": "libcublasLt.so.13",
    "cublas": "libcublas.so.13",
    "cusolver": "libcusolver.so.12",
    "cuda": "libcudart.so.13",
}
CALLS = {}


@cache
def _library(file):
    return ctypes.CDLL(file)


def call(name, *arguments):
    def plain(value):
        if isinstance(value, torch.Tensor):
            return c_void_p(value.data_ptr())
        return c_int64(value) if isinstance(value, int) else value

    file = next(file for prefix, file in _FILES.items() if name.startswith(prefix))
    return getattr(_library(file), name)(*map(plain, arguments))


def made(name, *arguments):
    thing = c_void_p()
    assert call(name, byref(thing), *arguments) == 0, name
    return thing


def blas(mode=0):
    handle = made("cublasCreate_v2")
    assert call("cublasSetMathMode", handle, mode) == 0
    return handle


def values(count, kind="f32", seed=0):
    drawn = torch.tensor(np.random.RandomState(seed + count).randn(count))
    dtype = TYPES[kind][1]
    return (drawn if dtype.is_floating_point else 9 * drawn).float().to(dtype).cuda()


def workspace(count, kind="f32"):
    return torch.empty(count, dtype=TYPES[kind][1], device="cuda")


def number(value, kind="f32"):
    raw = torch.tensor([value]).to(TYPES[kind][1]).view(torch.uint8).tolist()
    return (ctypes.c_ubyte * 8)(*raw)


def pointers(tensor, count):
    return torch.tensor([part.data_ptr() for part in tensor.view(count, -1)]).cuda()


def cases(function, **named):
    for name, options in named.items():
        CALLS[f"{function.__name__} {name}"] = partial(function, **options)


def gemm(
    kind="f32", ops=(N, N), m=128, n=96, k=64, pads=(0, 0, 0), alpha=1.5, beta=0.5, mode=0,
    nan="", offset=0, on_device=False, null_handle=False, suffix="", size=1,
):  # fmt: skip
    lds = [
        rows + pad
        for rows, pad in zip((k if ops[0] else m, n if ops[1] else k, m), pads, strict=True)
    ]
    a, b, c = (values(20000, kind, seed) for seed in range(3))
    a *= size
    for tensor in [a] * ("a" in nan) + [c] * ("c" in nan):
        tensor.fill_(torch.nan)
    handle, scalars = None if null_handle else blas(mode), [number(x, kind) for x in (alpha, beta)]
    if on_device:
        call("cublasSetPointerMode_v2", handle, 1)
        scalars = [torch.tensor([x], device="cuda") for x in (alpha, beta)]
    name = {"f32": "cublasSgemm_v2", "f64": "cublasDgemm_v2", "f16": "cublasHgemm"}[kind] + suffix
    operands = a[offset:], lds[0], b, lds[1], scalars[1], c, lds[2]
    return [call(name, handle, *ops, m, n, k, scalars[0], *operands)], [c[: max(1, m * n)]]


cases(
    gemm,
    nn={},
    nt={"ops": (N, T)},
    tn={"ops": (T, N)},
    tt={"ops": (T, 2)},
    padded={"pads": (3, 5, 7)},
    wide={"suffix": "_64"},
    double={"kind": "f64"},
    half={"kind": "f16"},
    beta_zero={"beta": 0, "nan": "c"},
    alpha_zero={"alpha": 0, "nan": "a"},
    no_k={"k": 0, "pads": (0, 1, 0)},
    no_k_zero_ld={"k": 0},
    no_m={"m": 0, "pads": (1, 0, 1)},
    short_lda={"pads": (-1, 0, 0)},
    short_ldb={"pads": (0, -1, 0)},
    short_ldc={"pads": (0, 0, -1)},
    negative={"n": -1},
    no_such_op={"ops": (7, N)},
    null_handle={"null_handle": True},
    device_scalars={"on_device": True},
    tf32={"mode": 3},
    tf32_tn={"mode": 3, "ops": (T, N)},
    tf32_odd={"mode": 3, "m": 127, "n": 95, "k": 63},
    tf32_unaligned={"mode": 3, "offset": 1},
    tf32_small={"mode": 3, "m": 16, "n": 16, "k": 16},
    tf32_vector={"mode": 3, "n": 1},
    tensor_op={"mode": 1},
    tensor_op_beyond_halves={"mode": 1, "size": 2**20},
    pedantic={"mode": 2},
    emulated={"mode": 4},
)


def batched_gemm(strides=(4096, 4096, 4096), count=3, by_pointers=False, mode=0):
    a, b, c = (values(3 * 4096, seed=seed) for seed in range(3))
    start = blas(mode), N, T, 64, 64, 64, number(1)
    if by_pointers:
        x, y, z = (pointers(tensor, 3) for tensor in (a, b, c))
        return [call("cublasSgemmBatched", *start, x, 64, y, 64, number(1), z, 64, count)], [c]
    rest = a, 64, strides[0], b, 64, strides[1], number(1), c, 64, strides[2], count
    return [call("cublasSgemmStridedBatched", *start, *rest)], [c]


cases(
    batched_gemm,
    strided={},
    shared_a={"strides": (0, 4096, 4096)},
    overlapping_b={"strides": (4096, 64, 4096)},
    none={"count": 0},
    negative={"count": -1},
    pointers={"by_pointers": True},
    tf32={"mode": 3},
)


def gemm_ex(a="f16", c="f16", compute="32F", b=None, algo=-1, mode=0, form="", ops=(T, N), pad=0):
    x, y, z = values(2 * 8400, a), values(2 * 8400, b or a, 1), values(2 * 128 * 96, c, 2)
    alpha, beta = (number(value, _SCALES.get(compute, "f32")) for value in (2, 1))
    lda, ldb = (64 if ops[0] else 128) + pad, 96 if ops[1] else 64
    x_, y_, z_ = (pointers(one, 2) if form == "Batched" else one for one in (x, y, z))
    step = (lambda tensor: [len(tensor) // 2]) if form == "StridedBatched" else (lambda _: [])
    arguments = [blas(mode), *ops, 128, 96, 64, alpha, x_, TYPES[a][0], lda, *step(x)]
    arguments += [y_, TYPES[b or a][0], ldb, *step(y), beta, z_, TYPES[c][0], 128, *step(z)]
    if form == "S":
        return [call("cublasSgemmEx", *arguments)], [z[: 128 * 96]]
    ending = [2] * bool(form) + [COMPUTE.get(compute, compute), algo]
    return [call(f"cublasGemm{form}Ex", *arguments, *ending)], [z if form else z[: 128 * 96]]


_PAIRS = [
    *(("f16", "f16"), ("f16", "f32"), ("f16", "bf16"), ("bf16", "bf16"), ("bf16", "f32")),
    *(("f32", "f32"), ("f32", "f16"), ("f64", "f64"), ("i8", "i32"), ("i8", "f32")),
    ("e4m3", "f16"),
]
cases(
    gemm_ex,
    **{
        f"{a}_{c}_{how}": {"a": a, "c": c, "compute": how}
        for (a, c), how in product(_PAIRS, COMPUTE)
    },
    mixed={"b": "f32", "c": "f32"},
    batched={"form": "Batched"},
    strided={"form": "StridedBatched", "c": "f32"},
    single={"form": "S", "c": "f32"},
    odd_ld={"pad": 1},
    old_compute_type={"c": "f32", "compute": 0},
    no_such_algo={"algo": 77},
    tensor_op_algo={"a": "f32", "c": "f32", "algo": 99},
    tf32_mode={"a": "f32", "c": "f32", "mode": 3},
    tf32_in_pedantic_mode={"a": "f32", "c": "f32", "compute": "FAST_TF32", "mode": 2},
    int8_nn={"a": "i8", "c": "i32", "compute": "32I", "ops": (N, N)},
    int8_odd_ld={"a": "i8", "c": "i32", "compute": "32I", "pad": 1},
)


def definite(size, count=1, kind="f32"):
    """Return matrices whose other triangle differs, so that it shows which one is read."""
    noise = values(count * size * size, kind).view(count, size, size)
    return noise / 8 + torch.diag(torch.arange(size, device="cuda") + 4.0)


def triangular(name="trsm", side=LEFT, fill=LOWER, op=N, unit=0, lda=None, mode=0):
    size = 32 if side == LEFT else 24
    a, b = definite(size, 2), values(2 * 32 * 24, seed=1)
    x, y = (pointers(one, 2) if "Batched" in name else one for one in (a, b))
    start = blas(mode), side, fill, op, unit, 32, 24, number(2), x, lda or size, y, 32
    ending = {"trsm": (), "trsmBatched": (2,), "trmm": (b, 32)}[name]
    return [call(f"cublasS{name}{'' if 'Batched' in name else '_v2'}", *start, *ending)], [b]


cases(
    triangular,
    **{
        f"{side}{fill}{op}": {"side": side, "fill": fill, "op": op}
        for side, fill, op in product((0, 1), repeat=3)
    },
    unit={"unit": 1},
    tf32={"mode": 3},
    batched={"name": "trsmBatched", "fill": UPPER},
    product={"name": "trmm", "side": RIGHT, "op": T},
    short_lda={"lda": 31},
    no_such_fill={"fill": 5},
)


def routine(name, arguments, mode=0):
    """`arguments` picks from three operands, and from a result on the host."""
    a, b, c = (values(4096, seed=seed) for seed in range(3))
    result = c_float()
    status = call(f"cublasS{name}", blas(mode), *arguments(a, b, c, byref(result)))
    return [status], [c, torch.tensor([result.value])]


_2, _3 = byref(c_float(2)), byref(c_float(3))
for _name, _arguments in {
    "syrk_v2 lower": lambda a, b, c, _: (LOWER, N, 64, 32, _2, a, 64, _3, c, 64),
    "syrk_v2 upper": lambda a, b, c, _: (UPPER, T, 64, 32, _2, a, 32, _3, c, 64),
    "syrk_v2 short": lambda a, b, c, _: (UPPER, N, 64, 32, _2, a, 32, _3, c, 64),
    "syr2k_v2": lambda a, b, c, _: (LOWER, N, 64, 32, _2, a, 64, b, 64, _3, c, 64),
    "symm_v2": lambda a, b, c, _: (RIGHT, UPPER, 64, 32, _2, a, 32, b, 64, _3, c, 64),
    "geam": lambda a, b, c, _: (T, N, 64, 32, _2, a, 32, _3, b, 64, c, 64),
    "geam in_place": lambda a, b, c, _: (T, N, 64, 64, _2, c, 64, _3, b, 64, c, 64),
    "gemv_v2": lambda a, b, c, _: (N, 64, 32, _2, a, 64, b, 2, _3, c, 1),
    "gemv_v2 turned": lambda a, b, c, _: (T, 64, 32, _2, a, 64, b, 1, _3, c, 3),
    "gemv_v2 no_step": lambda a, b, c, _: (N, 64, 32, _2, a, 64, b, 0, _3, c, 1),
    "gemvStridedBatched": lambda a, b, c, _: (T, 8, 9, _2, a, 8, 80, b, 1, 8, _3, c, 1, 9, 40),
    "symv_v2": lambda a, b, c, _: (LOWER, 64, _2, a, 64, b, 1, _3, c, 1),
    "ger_v2": lambda a, b, c, _: (64, 32, _2, a, 1, b, 2, c, 64),
    "axpy_v2": lambda a, b, c, _: (2000, _2, a, 2, c, 1),
    "scal_v2": lambda a, b, c, _: (2000, _2, c, 2),
    "copy_v2": lambda a, b, c, _: (2000, a, 1, c, 2),
    "dot_v2": lambda a, b, c, out: (2000, a, 1, b, 2, out),
    "nrm2_v2": lambda a, b, c, out: (2000, a, 2, out),
    "asum_v2": lambda a, b, c, out: (2000, a, 1, out),
}.items():
    CALLS[f"routine {_name}"] = partial(routine, _name.split()[0], _arguments)
    if _name in ("syrk_v2 lower", "gemv_v2"):
        CALLS[f"routine {_name} tf32"] = partial(routine, _name.split()[0], _arguments, mode=3)


def batched_factors(name, pivots=True):
    a, tau, info = values(3 * 256), values(3 * 16), c_int(9)
    order, infos = (torch.full((size,), 9, dtype=torch.int32).cuda() for size in (48, 3))
    a += 0 if pivots else 9 * torch.eye(16, device="cuda").repeat(3, 1).view(-1)
    matrices, taus = pointers(a, 3), pointers(tau, 3)
    if name == "geqrf":
        status = call("cublasSgeqrfBatched", blas(), 16, 16, matrices, 16, taus, byref(info), 3)
        return [status, info.value], [a, tau]
    ending = order if pivots else None, infos, 3
    return [call("cublasSgetrfBatched", blas(), 16, matrices, 16, *ending)], [a, order, infos]


cases(
    batched_factors,
    qr={"name": "geqrf"},
    lu={"name": "getrf"},
    lu_unpivoted={"name": "getrf", "pivots": False},
)


def set_attribute(kind, thing, attribute, value):
    return call(f"cublasLt{kind}SetAttribute", thing, attribute, byref(value), ctypes.sizeof(value))


def _layout(kind, rows, columns, order, pad, count):
    layout = made(
        "cublasLtMatrixLayoutCreate", TYPES[kind][0], rows, columns, (rows, columns)[order] + pad
    )
    set_attribute("MatrixLayout", layout, 1, c_int(order))
    set_attribute("MatrixLayout", layout, 5, c_int(count))
    set_attribute("MatrixLayout", layout, 6, c_int64(16384))
    return layout


def lt(
    a="f16", d="f16", compute="32F", b=None, c=None, scale=None, ops=(T, N), orders=(0, 0, 0),
    pads=(0, 0, 0), counts=(1, 1, 1), k=64, other_k=0, epilogue=1, bias=None, settings=(),
    asks=True, beta=1, offset=0, n=96, lacks="",
):  # fmt: skip
    b, c, scale = b or a, c or d, scale or _SCALES.get(compute, "f32")
    x, y, z, out = (values(32768, kind, seed) for seed, kind in enumerate((a, b, c, d)))
    shapes = (128, k)[:: 1 - 2 * ops[0]], (other_k or k, n)[:: 1 - 2 * ops[1]], (128, n)
    forms = list(zip(shapes, orders, pads, counts, strict=True))
    layouts = [
        _layout(kind, *shape, *rest)
        for kind, (shape, *rest) in zip((a, b, c, d), [*forms, forms[-1]], strict=True)
    ]
    handle, operation = made("cublasLtCreate"), c_void_p()
    if status := call(
        "cublasLtMatmulDescCreate", byref(operation), COMPUTE[compute], TYPES[scale][0]
    ):
        return [status], []
    extra, biases = values(256).abs() + 0.5, values(256, bias or d)
    given = {3: c_int(ops[0]), 4: c_int(ops[1]), 7: c_int(epilogue)}
    given |= {8: c_void_p(biases.data_ptr())} if epilogue & 4 else {}
    given |= {26: c_int(TYPES[bias][0])} if bias else {}
    for attribute, value in settings:
        given[attribute] = c_void_p(extra[value:].data_ptr()) if type(value) is int else value
    statuses = [max(set_attribute("MatmulDesc", operation, *setting) for setting in given.items())]
    found, count, room = (ctypes.c_ubyte * 96)(), c_int(), workspace(1 << 20)
    if asks:
        wishes = made("cublasLtMatmulPreferenceCreate")
        set_attribute("MatmulPreference", wishes, 1, c_size_t(room.nbytes))
        search = handle, operation, *layouts, wishes, 1, found, byref(count)
        statuses += [call("cublasLtMatmulAlgoGetHeuristic", *search), count.value]
        if not count.value:
            return statuses, []
    operands = x[offset:], layouts[0], y, layouts[1], number(beta, scale), z, layouts[2], out
    ending = layouts[3], found if asks else None, room, room.nbytes, None
    arguments = [handle, operation, number(2, scale), *operands, *ending]
    if lacks:
        position = {"c": 8, "algorithm": 12, "workspace": 13}[lacks]
        arguments[position] = (ctypes.c_ubyte * 96)() if lacks == "algorithm" else None
    status = call("cublasLtMatmul", *arguments)
    return [*statuses, status], [out[: 128 * n if counts[2] == 1 else None], extra]


_FP8 = {"a": "e4m3", "d": "bf16"}
cases(
    lt,
    **{
        f"{a}_{d}_{how}": {"a": a, "d": d, "compute": how}
        for (a, d), how in product(_PAIRS, COMPUTE)
    },
    nn={"ops": (N, N)},
    nt_padded={"ops": (N, T), "pads": (1, 3, 5)},
    row_major={"ops": (N, N), "orders": (1, 1, 1)},
    mixed_orders={"orders": (1, 0, 1)},
    mixed_types={"b": "bf16"},
    other_c_type={"c": "f32"},
    batched={"counts": (2, 2, 2)},
    one_a_for_all={"counts": (1, 2, 2)},
    too_few_outputs={"counts": (2, 2, 1)},
    no_heuristic={"asks": False},
    other_k={"other_k": 32},
    other_k_unasked={"other_k": 32, "asks": False},
    short_ld={"pads": (-8, 0, 0)},
    short_ld_unasked={"pads": (0, 0, -8), "asks": False},
    half_scale={"scale": "f16"},
    float_scale_for_half={"compute": "16F", "scale": "f32"},
    unaligned={"offset": 1},
    unaligned_unasked={"offset": 1, "asks": False},
    wrong_size={"settings": [(15, c_int64(0))]},
    no_c={"lacks": "c", "beta": 0},
    blank_algorithm={"lacks": "algorithm"},
    no_workspace={"lacks": "workspace"},
    float_unaligned={"a": "f32", "d": "f32", "offset": 1},
    tf32_unaligned={"a": "f32", "d": "f32", "compute": "FAST_TF32", "offset": 1},
    aligned_to_16={"offset": 8},
    relu={"epilogue": 2},
    bias={"epilogue": 4},
    relu_bias={"epilogue": 6, "a": "f32", "d": "f32"},
    gelu={"epilogue": 32, "d": "f32"},
    gelu_bias={"epilogue": 36},
    float_bias={"epilogue": 4, "bias": "f32"},
    half_bias={"epilogue": 4, "bias": "f16", "d": "f32"},
    null_bias={"epilogue": 4, "settings": [(8, c_void_p())]},
    row_major_bias={"epilogue": 4, "orders": (1, 1, 1)},
    row_major_relu={"epilogue": 2, "orders": (1, 1, 1)},
    scaled_halves={"settings": [(17, 0)]},
    fp8=_FP8,
    fp8_float=_FP8 | {"d": "f32"},
    fp8_e5m2=_FP8 | {"b": "e5m2"},
    fp8_both_e5m2=_FP8 | {"a": "e5m2"},
    fp8_nn=_FP8 | {"ops": (N, N)},
    fp8_odd_k=_FP8 | {"k": 56},
    fp8_odd_n=_FP8 | {"n": 95},
    fp8_odd_ldc=_FP8 | {"pads": (0, 0, 4)},
    fp8_row_major=_FP8 | {"ops": (N, T), "orders": (1, 1, 1)},
    fp8_scaled=_FP8 | {"settings": [(17, 0), (18, 4), (25, ctypes.c_int8(1))], "epilogue": 4},
    fp8_out=_FP8 | {"c": "bf16", "d": "e4m3", "settings": [(20, 8), (21, 0)], "beta": 0},
    fp8_out_and_in=_FP8 | {"d": "e4m3"},
    fp8_by_rows=_FP8 | {"settings": [(17, 0), (18, 128), (31, c_int(3)), (32, c_int(3))]},
    fp8_by_blocks=_FP8 | {"settings": [(17, 0), (18, 0), (31, c_int(2)), (32, c_int(2))]},
)


def solver(name, fill=LOWER, kind="f32", size=24, lda=24, spoilt=False, vectors=1, room=None):
    letter, code = "SD"[kind == "f64"], TYPES[kind][0]
    a, w, b = definite(24, 2, kind), values(48, kind), values(24 * 8, kind)
    a[0, 5, 5] *= -1 if spoilt else 1
    infos, order = (torch.full((count,), 9, dtype=torch.int32).cuda() for count in (2, 24))
    handle, needed, space = made("cusolverDnCreate"), c_int(), workspace(1 << 21, kind)
    results = [a, w, b, infos, order]

    def run(routine, asked, given, ending=()):
        status = call(
            f"cusolverDn{letter}{routine}_bufferSize", handle, *asked, byref(needed), *ending[:1]
        )
        assert needed.value <= len(space)
        work = [space] + [needed.value if room is None else room] * (routine != "getrf")
        work += [order if vectors else None] * (routine == "getrf")
        return [status, call(f"cusolverDn{letter}{routine}", handle, *given, *work, infos, *ending)]

    def run_64(routine, given, ending=()):
        sizes, on_host = (c_size_t(), c_size_t()), (ctypes.c_ubyte * (1 << 20))()
        start = handle, made("cusolverDnCreateParams"), *given, code
        status = call(f"cusolverDnX{routine}_bufferSize", *start, *map(byref, sizes), *ending)
        assert sizes[0].value <= space.nbytes and sizes[1].value <= len(on_host)
        work = space, sizes[0].value, on_host, sizes[1].value, infos
        return [status, call(f"cusolverDnX{routine}", *start, *work, *ending)]

    square, tall, eigen = (fill, size, a, lda), (24, 16, a, lda), (vectors, fill, size, a, lda, w)
    if name in ("potrf", "potrs"):
        statuses = run("potrf", square, square)
        if name == "potrs":
            statuses += [call("cusolverDnSpotrs", handle, fill, 24, 8, a, 24, b, 24, infos)]
    elif name == "potrfBatched":
        matrices = pointers(a, 2)
        statuses = [call("cusolverDnSpotrfBatched", handle, fill, 24, matrices, 24, infos, 2)]
        results[:1] = a[int(spoilt) :].triu(), a[int(spoilt) :].tril(-1)
    elif name == "getrf":
        statuses = run(name, tall, tall)
    elif name in ("geqrf", "orgqr", "ormqr"):
        statuses = run("geqrf", tall, (*tall, w))
        rest = {"orgqr": (24, 16, 16, a, 24, w), "ormqr": (LEFT, T, 24, 8, 16, a, 24, w, b, 24)}
        statuses += run(name, rest[name], rest[name]) if name in rest else []
    elif name == "syevd":
        statuses = run(name, eigen, eigen)
    elif name in ("syevj", "syevjBatched"):
        settings = made("cusolverDnCreateSyevjInfo")
        statuses = [call("cusolverDnXsyevjSetTolerance", settings, c_double(1e-7))]
        ending = [settings] + [2] * (name != "syevj")
        statuses += [call(f"cusolverDnS{name}_bufferSize", handle, *eigen, byref(needed), *ending)]
        statuses += [
            call(f"cusolverDnS{name}", handle, *eigen, space, needed.value, infos, *ending)
        ]
    else:
        typed = vectors, fill, 24, code, a, 24, code, w
        given = {"Xpotrf": (fill, 24, code, a, 24), "Xgeqrf": (24, 16, code, a, 24, code, w)}
        statuses = run_64(name[1:], given.get(name, typed), [2] * ("Batched" in name))
    if "syev" in name:
        results[0] = a.abs() * vectors  # An eigenvector's sign is open.
    return statuses, results[spoilt and name == "potrf" :]


_ROUTINES = "potrf potrs potrfBatched getrf geqrf orgqr ormqr syevd syevj syevjBatched"
cases(
    solver,
    **{name: {"name": name} for name in f"{_ROUTINES} Xpotrf Xgeqrf Xsyevd XsyevBatched".split()},
    upper={"name": "potrf", "fill": UPPER},
    double={"name": "potrf", "kind": "f64"},
    indefinite={"name": "potrf", "spoilt": True},
    one_indefinite={"name": "potrfBatched", "spoilt": True},
    batched_upper={"name": "potrfBatched", "fill": UPPER},
    short_lda={"name": "potrf", "lda": 23},
    no_such_fill={"name": "potrf", "fill": 4},
    no_room={"name": "geqrf", "room": 0},
    unpivoted={"name": "getrf", "vectors": 0},
    only_values={"name": "syevd", "vectors": 0, "fill": UPPER},
)


def captured(action, flags=1, mode=0):
    """Do something in a capture. The statuses are its own, the capture's and the launch's."""
    own, other = made("cudaStreamCreateWithFlags", flags), made("cudaStreamCreateWithFlags", 1)
    early, inside, x = made("cudaEventCreate"), made("cudaEventCreate"), values(4096)
    handle, graph, executable = blas(), c_void_p(), c_void_p()
    host, spare = (ctypes.c_float * 64)(*range(64)), made("cudaMalloc", 64)
    call("cublasSetStream_v2", handle, own)
    solving, info = made("cusolverDnCreate"), torch.zeros(1, dtype=torch.int32).cuda()
    call("cusolverDnSetStream", solving, own)
    a, space = definite(16), workspace(1 << 18)
    call("cudaEventRecord", early, other)
    call("cudaDeviceSynchronize")
    statuses = [call("cudaStreamBeginCapture", None if action == "default" else own, mode)]
    call("cudaMemsetAsync", x, 0, 1024, own)
    call("cudaEventRecord", inside, own)
    fork = [("cudaStreamWaitEvent", other, inside, 0), ("cudaMemsetAsync", x[256:], 0, 4096, other)]
    steps = {
        "device_sync": [("cudaDeviceSynchronize",)],
        "own_sync": [("cudaStreamSynchronize", own)],
        "other_sync": [("cudaStreamSynchronize", other)],
        "early_event_sync": [("cudaEventSynchronize", early)],
        "inside_event_sync": [("cudaEventSynchronize", inside)],
        "malloc": [("cudaMalloc", byref(c_void_p()), 64)],
        "malloc_host": [("cudaMallocHost", byref(c_void_p()), 64)],
        "malloc_async": [("cudaMallocAsync", byref(c_void_p()), 64, own)],
        "free": [("cudaFree", spare)],
        "default_memset": [("cudaMemsetAsync", x[2048:], 0, 2048, None)],
        "blocking_copy": [("cudaMemcpy", x[2048:], host, 256, 1)],
        "blocking_read": [("cudaMemcpy", host, x[2048:], 256, 2)],
        "pageable_copy": [("cudaMemcpyAsync", x[2048:], host, 256, 1, own)],
        "pageable_read": [("cudaMemcpyAsync", host, x[2048:], 256, 2, own)],
        "unrecorded_wait": [("cudaStreamWaitEvent", own, made("cudaEventCreate"), 0)],
        "early_wait": [("cudaStreamWaitEvent", own, early, 0)],
        "default_joins": [("cudaStreamWaitEvent", None, inside, 0)],
        "unjoined": fork,
        "idle_fork": fork[:1],
        "joined": [
            *fork,
            ("cudaEventRecord", early, other),
            ("cudaStreamWaitEvent", own, early, 0),
        ],
        "twice": [("cudaStreamBeginCapture", own, 0)],
        "scal": [("cublasSscal_v2", handle, 4096, _2, x, 1)],
        "dot_to_host": [("cublasSdot_v2", handle, 64, x, 1, x, 1, host)],
        "new_handle": [("cublasCreate_v2", byref(c_void_p()))],
        "new_lt_handle": [("cublasLtCreate", byref(c_void_p()))],
        "potrf": [("cusolverDnSpotrf", solving, 0, 16, a, 16, space, len(space), info)],
        "geqrf": [("cusolverDnSgeqrf", solving, 16, 16, a, 16, x, space, len(space), info)],
        "syevd": [("cusolverDnSsyevd", solving, 0, 0, 16, a, 16, x, space, len(space), info)],
    }
    statuses += [call(*step) for step in steps.get(action, ())]
    statuses += [call("cudaStreamEndCapture", own, byref(graph))]
    if not statuses[-1]:
        call("cudaDeviceSynchronize")
        statuses += [call("cudaGraphInstantiate", byref(executable), graph, 0)]
        statuses += [call("cudaGraphLaunch", executable, own)]
    call("cudaDeviceSynchronize")
    call("cudaGetLastError")
    return statuses, [x]


_UNSAFE = [
    *("other_sync", "early_event_sync", "device_sync"),
    *("malloc", "malloc_host", "free", "new_handle"),
]
_ACTIONS = [
    *("nothing", "default", "twice", "own_sync", "inside_event_sync", "malloc_async"),
    *("default_memset", "blocking_copy", "blocking_read", "pageable_copy", "pageable_read"),
    *("unrecorded_wait", "early_wait", "default_joins", "unjoined", "idle_fork", "joined"),
    *("scal", "dot_to_host", "new_lt_handle", "potrf", "geqrf", "syevd"),
]
cases(
    captured,
    **{action: {"action": action} for action in _ACTIONS + _UNSAFE},
    **{f"relaxed_{action}": {"action": action, "mode": 2} for action in _UNSAFE},
    blocking_default_memset={"action": "default_memset", "flags": 0},
)


def scaled_mm(scales="tensor", out=torch.bfloat16, bias=False, fast=False):
    a, b = values(32 * 64, "e4m3").view(32, 64), values(48 * 64, "e4m3").view(48, 64).T
    shapes = {"tensor": ((), ()), "rows": ((32, 1), (1, 48)), "flat": ((32,), (48,))}
    shapes |= {"one_side": ((32, 1), ()), "ones": ((1, 1), (1, 1))}
    pair = [values(int(np.prod(x)), seed=3).abs().view(x) + 0.5 for x in shapes[scales]]
    biases = values(48).to(out) if bias else None
    try:
        return [0], [torch._scaled_mm(a, b, *pair, biases, out_dtype=out, use_fast_accum=fast)]
    except (RuntimeError, ValueError):
        return [1], []


cases(
    scaled_mm,
    tensor={},
    tensor_float={"out": torch.float32},
    tensor_bias={"bias": True},
    float_bias={"out": torch.float32, "bias": True},
    rows={"scales": "rows"},
    rows_bias={"scales": "rows", "bias": True, "fast": True},
    rows_half={"scales": "rows", "out": torch.float16},
    rows_float={"scales": "rows", "out": torch.float32},
    flat={"scales": "flat"},
    one_side={"scales": "one_side"},
    ones={"scales": "ones"},
)


def with_out_dtype(name, dtype=torch.float16, out=torch.float32):
    a, b = (values(2048, seed=seed).to(dtype).view(2, 32, 32) for seed in range(2))
    operands = {"mm": (a[0], b[0]), "bmm": (a, b), "addmm": (a[1], a[0], b[0])}
    operands["baddbmm"] = b.to(out), a, b
    try:
        return [0], [getattr(torch, name)(*operands[name], out_dtype=out)]
    except RuntimeError:
        return [1], []


cases(
    with_out_dtype,
    **{name: {"name": name} for name in ("mm", "bmm", "addmm", "baddbmm")},
    same={"name": "mm", "out": torch.float16},
    narrower={"name": "mm", "dtype": torch.float32, "out": torch.float16},
    other_half={"name": "mm", "out": torch.bfloat16},
)


def outcome(name):
    """Return a call's statuses, and of each tensor some elements and the sum of all sizes."""
    statuses, tensors = CALLS[name]()
    torch.cuda.synchronize()
    flat = [tensor.flatten().cpu().float().nan_to_num(1e9).double() for tensor in tensors]
    picked = [[*x[:: max(1, len(x) // 11) | 1].tolist(), x.abs().mean().item()] for x in flat]
    return {"statuses": statuses, "values": [[float(f"{y:.7g}") for y in x] for x in picked]}
