"""Record what an H100 gives for the instructions on matrices, and for cuBLAS's fp16 products.

Run `python -m tests.ptx.record_matrices` on that card, with ptxas on the PATH. It keeps a digest of
each case's results.
"""

import json

import torch

from harness.problems.checks import cublas_bits
from tests.ptx import matrix_cases
from tests.ptx.record import on_the_gpu


def main():
    assert "H100" in torch.cuda.get_device_name()
    record = {}
    for threads, (cases, ptx) in matrix_cases.families().items():
        zeros = matrix_cases.empty_results(cases, threads)
        shape = (matrix_cases.BLOCKS, 1, 1), (threads, 1, 1)
        results = on_the_gpu(ptx, "run", matrix_cases.operands(), zeros, *shape)
        record |= zip(cases, map(matrix_cases.digest, results), strict=True)
    torch.use_deterministic_algorithms(True)  # as the board's reference does
    for shape in cublas_bits.SHAPES_IN_ONE_SUM:
        a, b = (torch.from_numpy(x).cuda() for x in matrix_cases.factors(*shape))
        record[f"cuBLAS {shape}"] = matrix_cases.digest((a @ b).cpu().numpy())
    matrix_cases.RECORD.write_text(json.dumps(record, indent=0) + "\n")


if __name__ == "__main__":
    main()
