"""The MXFP4 mixture-of-experts layer. `dispatch` and `kernels` import no torch."""
