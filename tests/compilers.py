import shutil

import pytest

from harness.offtarget.native.target import find_compiler

needs_compilers = pytest.mark.skipif(
    not (find_compiler("gfx950") and shutil.which("g++")),
    reason="needs g++, and hipcc or clang 20 or later for gfx950",
)
