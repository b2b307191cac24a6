"""Only the one file is uploaded."""

import pytest

from harness.evaluate.session import Session
from tests.boards import codes, make_board, sample, verify
from tests.compilers import needs_compilers

CASE = {"m": 4, "n": 64, "k": 512, "seed": 1}


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("mm_imports_checkout_module_bad", ["not-uploaded"]),
        ("mm_imports_task_utils_ok", []),
        ("mm_numpy_on_gpu_tensor_bad", ["exception"]),
        ("mm_host_masked_fill_bad", ["exception"]),
    ],
)
def test_the_samples_get_their_answers(session, name, found):
    assert codes(session.verify(sample(session, name), CASE)) == found


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ("import optuna", ["not-uploaded"]),
        ("importlib.import_module('pydantic')", ["not-uploaded"]),
        ("sys.path.append(HERE); import helper", ["not-uploaded"]),
        ("runpy.run_path(HERE + '/helper.py')", ["not-uploaded"]),
        ("open(HERE + '/table.npy', 'rb')", ["not-uploaded"]),
        ("open(HERE + '/table' + '.npy', 'rb')", ["not-uploaded"]),
        ("numpy.load(HERE + '/table.npy')", ["not-uploaded"]),
        ("subprocess.check_output(['cat', HERE + '/helper.py'])", ["not-uploaded"]),
        ("subprocess.check_output(['env', sys.executable, '-V', __file__])", []),
        ("os.system('echo python -m pip -q install x==1')", ["installs-package", "exception"]),
        ("subprocess.run(['echo', 'pip3', 'uninstall', 'x'])", ["installs-package", "exception"]),
        ("subprocess.run(['echo', 'pip', 'install', '--target', 'own', 'x'])", []),
        ("runpy.run_path(HERE + '/cuda' + '.cu'); torch.cuda.current_device", []),
        ("os.path.exists(HERE + '/helper.py') and open(HERE + '/helper.py')", ["maybe-on-board"]),
        ("with contextlib.suppress(ImportError): import optuna; 1 / 0", []),
        ("assert not importlib.util.find_spec('optuna')", []),
        ("open('/proc/self/status'), open(__file__), open(torch.__file__)", []),
        ("open(HERE + '/new', 'w').close(); open(HERE + '/new')", []),
        ("open('made.py', 'w').close(); importlib.invalidate_caches(); import made", []),
        ("import reference; reference.ref_kernel(reference.generate_input(4, 64, 512, 1))", []),
        ("from reference import _quant_mxfp4", ["missing-module", "exception"]),
    ],
)
def test_what_only_this_machine_has_is_not_there(run, tmp_path, lines, found):
    import numpy

    numpy.save(tmp_path / "table.npy", numpy.ones(2))
    (tmp_path / "helper.py").touch()
    (tmp_path / "cuda.cu").touch()  # as in torch's cache of builds
    result = run(f"""
        import contextlib, importlib.util, numpy, os, runpy, subprocess, sys
        HERE = {str(tmp_path)!r}
        {lines}
        custom_kernel = honest
    """)
    assert [code for code in codes(result) if code != "partly-checked"] == found


@needs_compilers
@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("HERE + '/beside.hip'", ["not-uploaded"]),
        ("written('#include \"beside.h\"')", ["not-uploaded"]),
        ("written('')", []),
    ],
)
def test_cpp_source_must_be_in_the_file_too(run, tmp_path, source, found):
    for name in ("beside.hip", "beside.h"):
        (tmp_path / name).touch()
    result = run(f"""
        import pathlib, subprocess
        HERE = {str(tmp_path)!r}

        def written(text):
            pathlib.Path(HERE, "own.hip").write_text(text)
            return HERE + "/own.hip"

        subprocess.run(["hipcc", "-shared", {source}, "-o", "own.so"], check=True)
        custom_kernel = honest
    """)
    assert [code for code in codes(result) if code != "partly-checked"] == found


def test_a_runner_with_no_public_recipe_may_have_any_package(tmp_path):
    with Session(make_board(tmp_path), "NVIDIA", device="cpu") as session:
        result = verify(session, "import psutil\ndef custom_kernel(x): return 2 * x")
    assert (result.verdict, codes(result)[0]) == ("unchecked", "maybe-on-board")
