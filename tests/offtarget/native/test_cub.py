"""cub's real headers, through nvcc and the engine, as they are built for a B200."""

import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import KERNELS, by_name, names_in


@pytest.fixture(scope="module")
def loaded():
    with Session(find_problem(str(KERNELS)), "B200", device="cpu") as session:
        yield session, session.snapshot(by_name("cub.cu", "sm_100a").encode())


@needs_nvcc
@pytest.mark.parametrize("name", names_in("cub.cu"))
def test_an_algorithm_gives_the_right_result(loaded, name):
    session, path = loaded
    assert session.verify(path, {"kernel": name, "seed": 1}, calls=1).findings == []
