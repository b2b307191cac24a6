"""The instructions on matrices against what an H100 gave, which record_matrices.py records."""

import json
import math

import numpy as np
import pytest
import torch

from harness.emulate.threads.ptx.program import PtxModule
from harness.problems.checks import cublas_bits
from tests.compilers import needs_nvcc
from tests.ptx import matrix_cases
from tests.ptx.test_instructions import NoLines, run

pytestmark = needs_nvcc

H100 = json.loads(matrix_cases.RECORD.read_text())


def results_of(cases, ptx, threads):
    zeros, module = matrix_cases.empty_results(cases, threads), PtxModule(ptx, NoLines())
    shape = (matrix_cases.BLOCKS, 1, 1), (threads, 1, 1)
    operands = matrix_cases.operands().view(np.uint64)
    words = run(module, "run", zeros.nbytes // 2048, *shape, operands=operands)
    return words.view(zeros.dtype).reshape(zeros.shape)


@pytest.mark.parametrize("threads", [32, 128], ids=["warp", "warpgroup"])
def test_each_case_has_an_h100s_bits(threads):
    cases, ptx = matrix_cases.families()[threads]
    results = results_of(cases, ptx, threads)
    assert results.any((2, 3)).all()
    digests = zip(cases, map(matrix_cases.digest, results), strict=True)
    assert [case for case, digest in digests if digest != H100[case]] == []


@pytest.mark.parametrize(
    "shape", [shape for shape in cublas_bits.SHAPES_IN_ONE_SUM if math.prod(shape) <= 2**30]
)
def test_one_sum_along_k_has_the_bits_of_an_h100s_cublas(shape):
    product = cublas_bits.product(*map(torch.from_numpy, matrix_cases.factors(*shape)))
    assert matrix_cases.digest(product.numpy()) == H100[f"cuBLAS {shape}"]
