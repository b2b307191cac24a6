"""Submissions made of C++ source."""

import ast
import re

from tests.paths import ROOT

CASES = ROOT / "tests/data/cases"
ROW_NORM = str(ROOT / "examples/row-norm")
ROW_NORM_CASE = {"rows": 33, "columns": 1000, "seed": 2}
KERNELS = ROOT / "tests/data/small-kernels"

_BY_NAME = '''\
import ctypes, pathlib, subprocess, tempfile
import torch

SOURCE = r"""
{source}"""
folder = pathlib.Path(tempfile.mkdtemp())
(folder / "kernels.cu").write_text(SOURCE)
subprocess.run([*{command!r}, "-shared", "kernels.cu", "-o", "k.so"], cwd=folder, check=True)
library = ctypes.CDLL(str(folder / "k.so"))
library.run.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p]


def custom_kernel(data):
    name, x = data
    out = torch.zeros_like(x)
    library.run(name.encode(), x.data_ptr(), out.data_ptr())
    return out
'''
_COMMANDS = {
    ".cu": ["nvcc", "-std=c++17", "-Xcompiler=-fPIC"],
    ".hip": ["hipcc", "--offload-arch=gfx950", "-fPIC"],
}


def by_name(file, arch="sm_90a"):
    """Return a submission for the problem in KERNELS that holds a source file and its headers."""
    path = KERNELS / file
    source = path.read_text()
    while found := re.search(r'#include "(.*)"\n', source):
        header = next(x for x in (path.parent / found[1], KERNELS / found[1]) if x.exists())
        source = source.replace(found[0], header.read_text())
    flags = [f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"] * (path.suffix == ".cu")
    return _BY_NAME.format(source=source, command=_COMMANDS[path.suffix] + flags)


def names_in(file):
    return re.findall(r"^(?:KERNEL|HOST)\((\w+)", (KERNELS / file).read_text(), re.MULTILINE)


def table(name):
    """Return a literal of reference.py, which only a worker can import."""
    pattern = re.compile(rf"^{name} = (\{{.*?\}})", re.MULTILINE | re.DOTALL)
    return ast.literal_eval(pattern.search((KERNELS / "reference.py").read_text())[1])


def message(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


def line_with(text, part):
    return text[: text.index(part)].count("\n") + 1
