"""The faults that only CUDA and HIP kernels can have. Those of any kernel are in checks/faults."""

from harness.findings import Code, Severity

WRONG_SIDE = Code(
    "wrong-side-pointer",
    Severity.ERROR,
    "A kernel uses a pointer to the host's memory, or host code uses one to the GPU's.",
    "Copy the data across, or pass it to the kernel by value.",
)
WRONG_SPACE = Code(
    "wrong-address-space",
    Severity.ERROR,
    "An instruction for global memory, such as `__ldg`, is given a shared or a local address.",
    "Use a plain load or store there.",
)
MISALIGNED = Code(
    "misaligned-access",
    Severity.ERROR,
    "A CUDA kernel accesses an address that is no multiple of the access's size, which ends it.",
    "Use vector types only where the offset allows. Give a shared array `__align__(16)`.",
)
DIVERGENT = Code(
    "divergent-barrier",
    Severity.ERROR,
    "Threads of one warp wait at different barriers, or a mask does not name the lanes that come.",
    "Move the barrier or the shuffle out of the branch.",
)
ILLEGAL = Code(
    "illegal-operation",
    Severity.ERROR,
    "A kernel gives an mbarrier, a bulk copy or a tensor core what the hardware does not take.",
    "Fix the line that the message names.",
)
SUM_BEFORE_WAIT = Code(
    "wgmma-not-awaited",
    Severity.WARNING,
    "A kernel uses the sums of a `wgmma` before it waits for them. ptxas then adds waits of its "
    "own, often after every `wgmma`, which keeps the result right but costs time.",
    'Commit and wait first, and then pass the sums through an empty `asm volatile` with `"+f"`.',
)
OTHER_SWIZZLE = Code(
    "swizzle-differs",
    Severity.WARNING,
    "A tensor core reads a tile with another swizzle than that of the tensor map which copied it.",
    "Give both the same swizzle, unless the tensor is stored swizzled already.",
)
TRAP = Code(
    "kernel-trap",
    Severity.ERROR,
    "A kernel fails an assertion, traps, or comes to code whose behaviour is undefined.",
    "Fix the line that the message names.",
)
