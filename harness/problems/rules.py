"""How each of GPU MODE's evaluators calls, checks and times a submission."""

from dataclasses import dataclass, field

from harness.files import content_hash
from harness.problems.timers import Clock, Flush, Timer


@dataclass(frozen=True)
class Rules:
    timer: Timer = field(default_factory=Timer)
    runs_in_pool: bool = True
    """Calls are made in a `multiprocessing` pool, whose workers cannot start processes."""
    clones_inputs: bool = True
    """False if the board's check reads the very tensors that the submission was given."""
    passes_buffers: bool = True
    """An input may be an unset buffer for the result, so writing to it is expected."""
    batch: int = 1
    """A timed sample calls the submission on this many inputs, and only then checks the outputs.

    Where it is more than 1, every sample passes the same tensors.
    """
    batch_bytes: float = float("inf")
    """A batch is cut short once its inputs are this large."""
    captures_graph: bool = False
    """After one plain call, the next is captured in a CUDA graph, and the replay is checked."""
    pairs_seeds: bool = True
    """A ranked upload is run again with a secret number mixed into each seed."""
    environment: tuple[tuple[str, str], ...] = ()
    """Variables that the evaluator sets before it imports the submission."""
    needs_cublas_bits: bool = False
    """The tolerance is under one rounding, so only cuBLAS's own order of summation passes."""
    unsupported: str | None = None
    """Why Kettle cannot run the board at all."""

    def batch_size(self, input_bytes: int) -> int:
        """Return the number of calls in one timed sample, given the size of one call's inputs."""
        return max(1, int(min(self.batch, self.batch_bytes / max(1, input_bytes))))


UNKNOWN_EVALUATOR = Rules(runs_in_pool=False)
SEVERAL_GPUS = "the board runs on several GPUs at once, and Kettle uses one"

BEHIND_LONG_FLUSH = Timer(flush=Flush.LONG_RANDOM)
_BY_HOST_CLOCK = Timer(Clock.HOST, Flush.NONE)
_LINALG_BYTES = 256 << 20
_NO_CUTE_CACHE = (("CUTE_DSL_DISABLE_FILE_CACHING", "1"),)
# By `fingerprint`, as of reference-kernels f83cb92.
EVALUATORS = {
    "ef222aa9ef565a67": Rules(_BY_HOST_CLOCK),  # amd
    "2bdf7c79fbcb9b0f": Rules(
        _BY_HOST_CLOCK, runs_in_pool=False, pairs_seeds=False
    ),  # amd/mla-decode
    "ace43791fdcba169": Rules(BEHIND_LONG_FLUSH),  # amd_202602
    "8e25c63d4e70826e": Rules(BEHIND_LONG_FLUSH, clones_inputs=False),  # amd_202602/moe-mxfp4
    "2402dbeca3d03083": Rules(unsupported=SEVERAL_GPUS),  # amd_distributed
    "e08f30de8275aff3": Rules(Timer(flush=Flush.NONE)),  # trimul
    "a60beddc8bf81bc2": Rules(  # helion
        Timer(Clock.GRAPH), captures_graph=True, environment=(("HELION_DISALLOW_AUTOTUNING", "1"),)
    ),
    "9efdf9eeba9412e7": Rules(runs_in_pool=False, batch=50, batch_bytes=_LINALG_BYTES),  # cholesky
    "07f621a49f226db0": Rules(batch=50, batch_bytes=_LINALG_BYTES),  # eigh
    "3180250c73ebb9a3": Rules(batch=50, batch_bytes=_LINALG_BYTES),  # qr and qr_v2
    "e6a6f459009397a9": Rules(Timer(flush=Flush.RANDOM)),  # nvfp4_gemv
    "4b37605a611c5164": Rules(  # nvfp4_gemm and the dual GEMMs
        BEHIND_LONG_FLUSH, batch=50, environment=_NO_CUTE_CACHE
    ),
    "48763d57dee1f741": Rules(  # nvfp4_group_gemm
        BEHIND_LONG_FLUSH, batch=15, environment=_NO_CUTE_CACHE
    ),
    "c96485925abc4d43": Rules(
        Timer(Clock.HOST, Flush.NONE, warm_up_s=0.2, enough_error=0.01),
        runs_in_pool=False,
        clones_inputs=False,
        pairs_seeds=False,
    ),  # pmpp
    "b7a99301c2b430a6": Rules(),  # pmpp_v2
    "5d90422161865bc6": Rules(  # princeton
        unsupported="the board calls a forward and a backward function, not custom_kernel"
    ),
}
NEED_CUBLAS_BITS = ("matmul", "matmul_v2")
"""These boards compare fp16 products at a relative tolerance of 1e-5."""


def has_known_cublas_bits(rules: Rules, gpu: str) -> bool:
    """Whether the board wants cuBLAS's bits, and a CPU knows them for this GPU."""
    return rules.needs_cublas_bits and gpu == "H100"


def fingerprint(evaluator: bytes) -> str:
    """Identify an eval.py, whatever line endings it was checked out with."""
    return content_hash(b" ".join(evaluator.split()))[:16]
