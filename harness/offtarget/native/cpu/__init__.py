"""Runs HIP and CUDA on a CPU, with a check at every access.

What runs is the GPU compiler's own output: PTX, or LLVM's optimised IR for an AMD GPU. Each is
translated for the CPU, and the C++ in engine/ schedules its threads and watches its memory. The
host code runs as it was compiled, against `runtime` in place of the vendor's library.
"""
