import pytest

from harness.code.tools import find_clang
from harness.offtarget.native.build.tools import find_nvcc

needs_compilers = pytest.mark.skipif(not find_clang(), reason="needs clang 20 or later")
needs_nvcc = pytest.mark.skipif(
    not (find_clang() and find_nvcc()), reason="needs clang 20 or later, and `kettle install-nvcc`"
)
