import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem


@pytest.fixture(scope="module")
def session():
    with Session(find_problem("amd-mxfp4-mm"), "MI355X") as session:
        yield session


@pytest.fixture
def run(session, gemm_source):
    def verify(body, m=8, n=64, k=512):
        path = session.snapshot(gemm_source(body).encode())
        return session.verify(path, {"m": m, "n": n, "k": k, "seed": 1})

    return verify
