"""The calls that a CPU takes and a GPU refuses, for an operand's device or type."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.torch.host_tensors import ADVICE, is_in_host_memory, tensors_in

GPU_DTYPES = Path(__file__).with_name("dtypes_not_on_gpu.json")
"""By operator, the dtypes that only a CPU takes. `make tables` writes it."""
_CPU_ONLY = {
    *("histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts"),
    *("_histogramdd_from_bin_tensors", "_add_relu", "_spdiags", "to_mkldnn"),
    *("_dyn_quant_matmul_4bit", "_weight_int4pack_mm_for_cpu"),
}
"""The operators with no GPU kernel, but for those that torch itself picks on a CPU."""
_OF_ONE_DTYPE = ("native_layer_norm", "native_group_norm")
"""On a CPU these also take fp32 weights for 16-bit values."""
_TAKES_NO_HOST_SCALAR = {
    *(
        "addbmm",
        "addmm",
        "addmv",
        "baddbmm",
        "bucketize",
        "cat",
        "stack",
        "equal",
        "gather",
        "isin",
    ),
    *("index_add", "index_copy", "index_reduce", "index_select", "masked_scatter", "masked_select"),
    *("put", "scatter", "scatter_add", "scatter_reduce", "searchsorted", "take"),
}
"""These check every tensor's device. Others take a host tensor of no dimensions as a number."""
_NEVER_A_HOST_SCALAR = {
    "addcmul": ("self", "tensor1"),
    "clamp": ("min", "max"),
    "index_fill": ("self", "index"),
    "masked_fill": ("mask",),
}
_LENGTHS = ("input_lengths", "target_lengths")
_MAY_BE_ON_HOST = {
    **dict.fromkeys(("copy", "_foreach_copy"), ("self", "src")),
    **dict.fromkeys(("index", "index_put", "_index_put_impl"), ("indices",)),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), ("batch_sizes",)),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), ("targets", *_LENGTHS)),
    **{f"{view}_scatter": ("src",) for view in ("slice", "select", "diagonal", "as_strided")},
    "fill": ("self",),
    "_pack_padded_sequence": ("lengths",),
    "is_same_size": ("self", "other"),
    "resize_as": ("self", "the_template"),
}
"""By operator, the arguments that may be on the host while another is on the GPU."""


def refuse_host_operands(operator: Any, args: tuple, kwargs: dict) -> None:
    """Raise if an operator on the GPU is given a host tensor that it cannot take."""
    name = operator.overloadpacket.__name__
    if operator.namespace != "aten" or "nested" in name:  # these keep their sizes on the host
        return
    plain_name = name.removesuffix("_")
    allowed, takes_scalars = (
        _MAY_BE_ON_HOST.get(plain_name, ()),
        plain_name not in _TAKES_NO_HOST_SCALAR,
    )
    no_scalars = {*compat.written_by(operator), *_NEVER_A_HOST_SCALAR.get(plain_name, ())}
    for parameter, value in compat.arguments_of(operator, args, kwargs).items():
        for tensor in filter(is_in_host_memory, tensors_in(value)):
            is_scalar = not tensor.dim() and takes_scalars and parameter not in no_scalars
            if parameter not in allowed and not is_scalar:
                raise RuntimeError(f"one tensor of {name} is on the GPU, but another {ADVICE}")


def refuse_missing_kernel(operator: Any, args: tuple, operands: list[torch.Tensor]) -> None:
    """Raise if a GPU has no kernel of an operator, or none for its tensors' dtypes."""
    name, first = operator.overloadpacket.__name__, operands[0]
    if operator.namespace != "aten":
        return
    if name.removesuffix("_") in _CPU_ONLY:
        raise RuntimeError(f"torch has no GPU kernel of {name}")
    if name in _OF_ONE_DTYPE and (others := {x.dtype for x in operands} - {first.dtype}):
        mixed = f"{first.dtype} with weights of {others.pop()}"
        raise RuntimeError(f"torch has no GPU kernel of {name} for {mixed}. Convert the one.")
    if not (lacking := _dtypes_not_on_gpu().get(name.removesuffix("_"))):
        return
    promotes = torch.Tag.pointwise in operator.tags and len(args) == 2
    dtype = str(torch.result_type(*args) if promotes else first.dtype).removeprefix("torch.")
    if dtype in lacking:
        raise RuntimeError(f"torch has no GPU kernel of {name} for {dtype}. Convert the operands.")


@cache
def _dtypes_not_on_gpu() -> dict[str, list[str]]:
    return json.loads(GPU_DTYPES.read_text())
