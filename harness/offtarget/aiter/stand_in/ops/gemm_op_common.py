"""How aiter rounds M up to find a tuned row."""

from harness.aiter_facts.asm_gemm import padded_m
from harness.offtarget.aiter.builds import note_build


def get_padded_m(M: int, N: int, K: int, gl: int) -> int:
    note_build("module_gemm_common", 22)
    return padded_m(M, N, gl)
