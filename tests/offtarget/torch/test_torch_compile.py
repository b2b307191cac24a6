import pytest
import torch

from harness import trace
from harness.offtarget import devices
from tests.offtarget.triton.test_launches import copy
from tests.patched import findings, patched


def on_gpu(*shape):
    return torch.ones(*shape, device="cuda")


@patched()
def test_with_no_gpu_it_is_traced_runs_once_and_is_unchecked_once_called():
    calls = []

    @torch.compile(mode="max-autotune", fullgraph=True)
    def double(x):
        assert x.is_cuda
        calls.append(1)
        out = torch.empty(x.shape, device="cuda")
        return out.copy_(x.add_(1) * torch.full((3,), 2, device=x.device))

    assert not findings()
    assert (double(on_gpu(3)).tolist(), calls) == ([4, 4, 4], [1])
    message = findings()["torch-compile"]
    assert "one graph" in message and "whether Inductor builds it" in message
    assert "pickle" in message


@patched()
def test_torchs_old_tensor_types_are_traced():
    torch.compile(lambda x: x.type(torch.FloatTensor), fullgraph=True)(torch.ones(3).half())
    assert "one graph" in findings()["torch-compile"]


@patched()
def test_a_graph_break_fails_only_where_one_graph_is_demanded():
    def signed(x):
        return x if x.sum() > 0 else -x

    place = f"{__file__}:{signed.__code__.co_firstlineno + 1}"
    torch.compile(signed)(on_gpu(3))
    assert f"first graph ends at {place}" in findings()["torch-compile"]
    torch.compile(signed, fullgraph=True)(on_gpu(3))
    assert findings()["graph-break"].startswith(place)


@patched()
def test_a_break_in_a_stand_in_is_not_the_files_fault():
    torch.compile(lambda x: x + torch.cuda.is_available(), fullgraph=True)(on_gpu(3))
    assert list(findings()) == ["torch-compile"]


@patched()
def test_modules_and_nested_functions_are_traced_whole():
    inner = torch.compile(lambda x: x + 1)

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return inner(super().forward(x))

    layer = torch.compile(Layer(3, 2, device="cuda"), fullgraph=True)
    assert layer(on_gpu(3)).shape == layer.bias.shape
    assert all("one graph" in found.message for found in trace.collect().findings)


@patched()
def test_autocast_and_triton_kernels_are_traced():
    @torch.compile(fullgraph=True)
    def product(x):
        copied = torch.empty_like(x)
        copy[(1,)](x, copied, 4, 4)
        with torch.autocast("cuda", dtype=torch.float16):
            return copied @ x

    assert product(on_gpu(2, 2)).dtype == torch.float16
    assert "one graph" in findings()["torch-compile"]


@patched()
def test_a_wrong_option_raises_as_on_the_board():
    with pytest.raises(RuntimeError, match="mode"):
        torch.compile(abs, mode="fastest")


@patched("any", "H100")
def test_on_the_vendors_card_it_compiles_and_passes():
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "is_on_target", lambda: True)

        @torch.compile(backend=backend, fullgraph=True)
        def double(x):
            return torch.empty_like(x).copy_(2 * x)

    assert (double(on_gpu(2)).tolist(), len(graphs)) == ([2, 2], 1)
    seen = trace.collect()
    assert [launch.name for launch in seen.launches] == ["torch.compile:double"]
    assert not (seen.findings or seen.emulated)
