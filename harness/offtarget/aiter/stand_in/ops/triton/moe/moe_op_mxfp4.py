"""The product of each routed row and its expert's plain MXFP4 weights."""

from harness.offtarget.aiter.triton_moe import wrapper

fused_moe_mxfp4 = wrapper("_fused_moe_kernel_mxfp4", is_gated=False)
