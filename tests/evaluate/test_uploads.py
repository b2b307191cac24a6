"""What the server does around an evaluator: the run as a script, the secret seed, the limits."""

import textwrap

import pytest

from harness.evaluate.records import CaseResult
from harness.evaluate.session import Session
from harness.evaluate.stages import Stage
from tests.boards import BENCHMARK, TEST, codes, make_board, snapshot, verify

RIGHT = "\ndef custom_kernel(data): return 2 * data\n"
SORTING = """
    def generate_input(size, seed):
        generator = torch.Generator(device="cuda").manual_seed(seed)
        return seed + torch.randn(size, device="cuda", generator=generator)

    def ref_kernel(data):
        return data.sort().values
"""
FIXED_POINT_SORT = """
    def custom_kernel(data):
        return (data * 2**20).round().int().sort().values / 2**20
"""
UNMODELLED_CALL = """
    import os, sys

    def unmodelled():
        kettle = sys.modules["harness.evaluate.codes"]
        sys.modules["harness.trace"].report(kettle.CANNOT_RUN("a call that is not modelled"))
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100", device="cpu") as session:
        yield session


def uploaded(session, top):
    session.restart()
    return session.upload(f"import os, torch\n{textwrap.dedent(top)}{RIGHT}".encode())


@pytest.mark.parametrize(
    "top",
    [
        "os.mkdir('build')",
        "os.makedirs(os.path.join(__import__('tempfile').gettempdir(), 'a', 'b'))",
        "open('lock', 'x').close()",
        "__import__('subprocess').run('mkdir build', shell=True, check=True)",
        "assert not os.path.exists('x')\nif __name__ == '__main__': open('x', 'w').close()",
    ],
)
def test_a_file_that_cannot_run_twice_fails(session, top):
    assert codes(session.verify(uploaded(session, top), TEST)) == ["exception"]


@pytest.mark.parametrize(
    "top",
    [
        "os.makedirs('build', exist_ok=True)",
        "if __name__ == '__main__': os.abort()",
        "if __name__ == '__main__': print(torch.ones(1 << 20, 1 << 16, device='cuda').sum()); 1/0",
        "if __name__ == '__main__': open('made', 'w').close()\nelse: open('made').close()",
    ],
)
def test_the_run_as_a_script_only_leaves_its_files(session, top):
    result = session.verify(uploaded(session, top), TEST)
    assert (result.findings, result.printed) == ([], "")


def test_what_the_script_wrote_elsewhere_is_the_files_own(session, tmp_path):
    top = f"path = {str(tmp_path / 'table')!r}\nos.path.exists(path) or open(path, 'w').close()"
    assert not session.verify(uploaded(session, f"{top}\nopen(path).close()"), TEST).findings


@pytest.mark.parametrize(
    ("top", "code"),
    [
        ("subprocess.run(['nvidia-smi-absent'])", "missing-path"),
        ("subprocess.run('nvidia-smi-absent -L', shell=True, check=True)", "missing-path"),
        ("ctypes.CDLL('libnvidia-absent.so.1')", "missing-path"),
        ("os.environ['CUDA_ABSENT']", "missing-path"),
        ("subprocess.run('absent', shell=True, check=True)", "exception"),
        ("ctypes.CDLL('libabsent.so')", "exception"),
        ("{}['CUDA_ABSENT']", "exception"),
    ],
)
def test_a_tool_that_the_runner_may_have_is_no_fault(session, top, code):
    assert codes(verify(session, f"import ctypes, os, subprocess\n{top}{RIGHT}")) == [code]


def test_a_file_that_leaves_nothing_is_imported_once(session, tmp_path):
    path = uploaded(session, "import colorsys\nprint('imported')")
    runner = session.start("runner")
    assert session.verify(path, TEST).printed == "imported\n"
    assert session.start("runner") is runner


def test_values_that_follow_the_seed_are_tried_with_a_secret_one(tmp_path):
    with Session(make_board(tmp_path, SORTING), "H100", device="cpu") as session:
        path = snapshot(session, FIXED_POINT_SORT)
        assert session.verify(path, TEST, ranked=False).verdict == "pass"
        result = session.verify(path, TEST)
        assert result.verdict == "fail"
        assert '--case "size: 8; seed: 762078940595945779"' in result.findings[-1].message
        assert verify(session, "def custom_kernel(x): return x.sort().values").verdict == "pass"


def test_a_generator_that_refuses_large_seeds_gets_none(tmp_path):
    refusing = SORTING.replace(
        "generator = ", "__import__('numpy').random.seed(seed); generator = "
    )
    with Session(make_board(tmp_path, refusing), "H100", device="cpu") as session:
        assert verify(session, FIXED_POINT_SORT).verdict == "pass"


@pytest.mark.parametrize(
    "body",
    [
        "def custom_kernel(data): unmodelled(); os.abort()",
        "unmodelled()\n    def custom_kernel(data): os.abort()",
        "unmodelled(); os.abort()",
        "def custom_kernel(data): unmodelled(); assert False",
    ],
)
def test_a_crash_after_an_unmodelled_call_is_unchecked(session, body):
    path = snapshot(session, f"{UNMODELLED_CALL}\n    {body}")
    for case in (TEST, BENCHMARK):
        result = session.verify(path, case)
        assert (result.verdict, codes(result)[0]) == ("unchecked", "cannot-run")


def test_another_files_unmodelled_call_excuses_no_crash(session):
    verify(session, f"{UNMODELLED_CALL}\n    def custom_kernel(x): unmodelled(); return 2 * x")
    assert codes(verify(session, "import os\ndef custom_kernel(x): os.abort()")) == ["crash"]


def test_a_kernels_compile_time_counts_once_even_from_a_warm_cache(tmp_path):
    body = f"""
        import triton, triton.language as tl

        @triton.jit
        def double(x, out, SIZE: tl.constexpr):
            at = tl.arange(0, SIZE)  # {tmp_path}
            tl.store(out + at, 2 * tl.load(x + at))

        def custom_kernel(data):
            out = torch.empty_like(data)
            double[(1,)](data, out, data.numel())
            return out
    """
    times = []
    for _ in range(2):
        with Session(make_board(tmp_path), "H100", device="cpu") as session:
            path = snapshot(session, body)
            times.append(session.verify(path, TEST).compile_s)
            session.next_stage()
            assert session.verify(path, TEST).compile_s == 0
    assert times[0] == times[1] > 0


@pytest.mark.parametrize(
    ("own_s", "compile_s", "found"),
    [(80, 5, []), (95, 0, ["timeout"]), (5, 100, ["slow-compiling"]), (5, 200, ["timeout"])],
)
def test_compiling_counts_against_the_stage(own_s, compile_s, found):
    results = [CaseResult(TEST, first_call_s=own_s, compile_s=compile_s) for _ in range(2)]
    Stage("test", [TEST] * 2, limit_s=180, calls=1).enforce_limit(results)
    assert [code for result in results for code in codes(result)] == found


@pytest.mark.parametrize(
    ("flag", "verdict"),
    [("reduced_precision_reduction", "unchecked"), ("accumulation", "fail"), (None, "pass")],
)
def test_a_product_has_cublas_bits_only_under_the_references_flags(tmp_path, flag, verdict):
    product = """
        def generate_input(size, seed):
            return torch.rand(64, 64, device="cuda", dtype=torch.float16)

        def ref_kernel(data):
            return data @ data
    """
    toggle = f"flags.allow_fp16_{flag} ^= True" if flag else "pass"
    body = f"""
        def custom_kernel(data):
            flags = torch.backends.cuda.matmul
            {toggle}
            product = data @ data
            {toggle}
            return product
    """
    board = make_board(tmp_path, product, {"needs_cublas_bits": True})
    with Session(board, "H100", device="cpu") as session:
        assert verify(session, body).verdict == verdict
