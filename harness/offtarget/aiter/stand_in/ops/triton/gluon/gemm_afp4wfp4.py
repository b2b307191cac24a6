"""The reduction of a split K, in its Gluon version."""

from harness.offtarget.aiter.triton_gemm import gluon_reduce_kernel

_gemm_afp4wfp4_reduce_kernel = gluon_reduce_kernel()
