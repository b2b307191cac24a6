"""What a worker does around native code on a card. The driver is played by the tests."""

import ctypes
import shutil
import struct

import pytest
from triton import knobs

from harness import trace
from harness.code.tools import ToolFailed, run_tool
from harness.offtarget import devices, launch
from harness.offtarget.native import card_build, cupti, on_card
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.units import Unit
from tests.compilers import needs_nvcc

pytestmark = needs_nvcc

SOURCE = """
#include <cstdio>
namespace {
__global__ void scale(float* x, int size) {
    BODY
}
}
extern "C" void run(float* x) { scale<<<BLOCKS, 64>>>(x, 64); }
"""
NINJA = """
rule cuda_compile
  command = {nvcc} --generate-dependencies-with-compile --dependency-output $out.d $
    -DTORCH_EXTENSION_NAME={name} -arch=sm_90 --compiler-options '-fPIC' -c $in -o $out
rule link
  command = c++ $in -shared -o $out
build cuda.cuda.o: cuda_compile {folder}/cuda.cu
build {name}.so: link cuda.cuda.o
"""


def unit_of(body, blocks="1"):
    text = SOURCE.replace("BODY", body).replace("BLOCKS", blocks)
    return Unit("cuda.cu", text, True, ("-arch=sm_90", "-std=c++20"))


@pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")
def test_an_edit_to_a_kernel_compiles_no_host_code(tmp_path, monkeypatch):
    monkeypatch.setenv("KETTLE_CACHE_DIR", str(tmp_path / "cache"))
    goals = []

    def counting(*command, **options):
        goals.extend(word for word in command if command[0] == "env" and word in ("-c", "-fatbin"))
        return run_tool(*command, **options)

    def built(name, unit):
        goals.clear()
        (folder := tmp_path / name).mkdir()
        (folder / "cuda.cu").write_text(unit.text)
        ninja = NINJA.format(nvcc=tools.nvcc(), name=name, folder=folder)
        (folder / "build.ninja").write_text(ninja)
        card_build.build(folder, [unit])
        return run_tool(knobs.nvidia.cuobjdump.path, "-ptx", folder / f"{name}.so")

    monkeypatch.setattr(card_build, "run_tool", counting)
    first = unit_of("x[threadIdx.x] = 111 * size;")
    assert ", 111;" in built("first", first) and goals == ["-c"]
    assert ", 111;" in built("again", first) and goals == []
    longer = '__shared__ int s[2];\ns[size] = 222 * size;\nprintf("%d", s[1]);\n'
    edited = built("edited", unit_of(longer))
    assert ", 222;" in edited and ", 111;" not in edited and goals == ["-fatbin"]
    assert ", 333;" in built("host", unit_of("x[0] = 333 * size;", blocks="2")) and goals == ["-c"]
    with pytest.raises(ToolFailed, match='"typo" is undefined'):
        built("typo", unit_of("x[0] = typo;"))


class FakeCupti:
    def __init__(self):
        self.callback, self.is_taken = None, False

    def cuptiSubscribe(self, subscriber, callback, user):
        self.callback = None if self.is_taken else callback
        return 39 * self.is_taken

    def cuptiEnableCallback(self, enable, subscriber, domain, call):
        return 0

    def cuptiUnsubscribe(self, subscriber):
        self.callback = None


def address_of(content, kept=[]):  # noqa: B006, as the memory must last
    kept.append(ctypes.create_string_buffer(content))
    return ctypes.addressof(kept[-1])


def driver_call(fake, call, symbol, parameters, module="submission"):
    data = struct.pack("i4Q", 0, 0, address_of(parameters), 0, address_of(symbol.encode()))
    names = {"__name__": module, "callback": fake.callback, "call": call, "at": address_of(data)}
    exec("callback(None, 1, call, at)", names)


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(cupti, "_library", lambda made=FakeCupti(): made)  # noqa: B008
    monkeypatch.setattr(cupti, "_is_attached", False)
    monkeypatch.setattr(devices, "local_vendor", lambda: "nvidia")
    monkeypatch.setattr(trace, "mode", trace.HookSettings("cuda", "H100"))
    return cupti._library()


@pytest.fixture
def submission(fake, tmp_path):
    (path := tmp_path / "submission.py").write_text("")
    with on_card.watching(path, is_import=True):
        assert on_card.compile_for_target([unit_of("x[threadIdx.x] = size;")]) is None
    return path


def test_a_call_has_the_launches_that_the_driver_was_given(fake, submission):
    symbol = "_ZN34_GLOBAL__N__0123abcd_7_cuda_cu_run5scaleEPfi"
    values = (struct.pack("Q", 0x7F00 << 32), struct.pack("i", 48))
    arguments = address_of(struct.pack("2Q", *map(address_of, values)))
    plain = struct.pack("Q7I2Q", 0, 3, 2, 1, 64, 1, 1, 512, 0, arguments)
    attributes = struct.pack("I4x3I52x", 4, 2, 1, 1) + struct.pack("I4x3I52x", 6, 1, 0, 0)
    config = struct.pack("7I2QI", 8, 1, 1, 32, 1, 1, 0, 0, address_of(attributes), 2)
    with launch.recording() as seen, on_card.watching(submission, is_import=False):
        driver_call(fake, 307, symbol, plain)
        driver_call(fake, 652, symbol, struct.pack("3Q", address_of(config), 0, arguments))
        driver_call(fake, 307, "one_of_torchs", plain, module="torch")
        driver_call(fake, 307, "one_of_cublas", plain)
        driver_call(fake, 514, "", b"", module="torch")
    own, clustered, library, graph = seen.launches
    assert (own.name, own.grid, own.block) == ("scale", (3, 2, 1), (64, 1, 1))
    assert own.arguments == {"0": "pointer", "1": 48} and own.compiled.shared_bytes == 512
    assert clustered.cluster == (2, 1, 1) and clustered.arguments["attribute 6"] == 1
    assert [(x.name, *x.arguments) for x in (library, graph)] == [
        ("one_of_cublas", "file"),
        ("graph", "file"),
    ]
    assert fake.callback is None


def test_beside_a_profiler_two_files_never_count_as_the_same(fake, submission):
    fake.is_taken = True
    with launch.recording() as seen, on_card.watching(submission, is_import=False):
        pass
    assert [(x.name, x.grid, *x.arguments) for x in seen.launches] == [("scale", None, "file")]
