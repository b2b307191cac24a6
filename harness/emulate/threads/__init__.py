"""Runs CUDA and HIP kernels on a CPU, thread by thread, with a check at every access.

What runs is the GPU compiler's own output: PTX, or LLVM's optimised IR for an AMD GPU. `ptx/` and
`amdgpu/` translate it for the CPU, and the C++ in `engine/` schedules its threads and watches their
memory. `device.py` is the GPU as host code sees it.
"""
