"""The product of each routed row and its expert's gate and up weights, then the activation."""

from harness.offtarget.aiter.triton_moe import wrapper

fused_moe_mxfp4_silu = wrapper("_fused_moe_kernel_mxfp4_silu", is_gated=True)
