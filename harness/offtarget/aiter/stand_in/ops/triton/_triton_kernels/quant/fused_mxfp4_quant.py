"""The kernel of fused_moe's quantiser."""

from harness.offtarget.aiter.triton_quant import sorting_quant_kernel

_fused_dynamic_mxfp4_quant_moe_sort_kernel = sorting_quant_kernel()
