import pytest
import torch
import triton
import triton.language as tl

from harness import trace
from harness.offtarget import devices
from tests.patched import findings, patched


def on_gpu(*shape):
    return torch.ones(*shape, device="cuda")


@patched(gpu="H100")
def test_with_no_gpu_inductors_kernels_are_compiled_for_the_board_and_run():
    calls = []

    @torch.compile(mode="max-autotune-no-cudagraphs", fullgraph=True)
    def double(x):
        assert x.is_cuda and torch.cuda.is_available()
        assert torch.cuda.get_device_properties(0).multi_processor_count == 132
        calls.append(1)
        out = torch.empty(x.shape, device="cuda")
        return out.copy_(x.add_(1) * torch.tensor([2, 2, 3], device=x.device))

    given = on_gpu(3)
    assert (double(given).tolist(), given.tolist(), calls) == ([4, 4, 6], [2, 2, 2], [1])
    seen = trace.collect()
    assert {launch.compiled.target for launch in seen.launches} == {"sm_90"}
    assert [finding.code for finding in seen.findings] == ["inductor-not-tuned"]


@patched()
def test_it_writes_for_an_amd_gpu_too():
    assert torch.compile(lambda x: x.sum(1) + 1)(on_gpu(2, 99)).tolist() == [100, 100]
    assert [launch.compiled.target for launch in trace.current.launches] == ["gfx950"]


@patched(gpu="H100")
def test_a_graph_break_fails_only_where_one_graph_is_demanded():
    def signed(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(RuntimeError):
        torch.compile(signed, fullgraph=True)(on_gpu(3))
    assert findings()["graph-break"].startswith(f"{__file__}:{signed.__code__.co_firstlineno + 1}")
    assert torch.compile(signed)(-on_gpu(3)).tolist() == [1, 1, 1]


@patched(gpu="H100")
def test_a_break_in_a_stand_in_is_not_the_files_fault():
    def draws(x):
        return x + torch.Generator("cuda").initial_seed() * 0

    torch.compile(draws, fullgraph=True)(on_gpu(3))
    assert list(findings()) == ["torch-compile"]


@patched(gpu="H100")
def test_a_graph_that_inductor_cannot_write_here_runs_uncompiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch._inductor.compile_fx.compile_fx", None)
        assert torch.compile(lambda x: x + torch.ones(1, device="cuda"))(on_gpu(1)).item() == 2
    assert "ran uncompiled" in findings()["torch-compile"]


def through_a_kernel(reach):
    @triton.jit
    def increment(x, out, reach: tl.constexpr):
        index = tl.arange(0, reach)
        tl.store(out + index, tl.load(x + index) + 1)

    def function(x):
        out = torch.empty_like(x)
        increment[(1,)](x, out, reach)
        return out

    return function


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@patched(gpu="H100")
def test_a_triton_kernel_runs_in_a_graph_of_another_backend(backend):
    x = on_gpu(4)
    assert torch.compile(through_a_kernel(4), backend=backend)(x).tolist() == [2] * 4
    seen = trace.collect()
    assert ([launch.name for launch in seen.launches], seen.findings) == (["increment"], [])


@patched(gpu="H100")
def test_and_it_is_checked_there():
    torch.compile(through_a_kernel(1024), backend="eager")(on_gpu(4))
    assert set(findings()) == {"read-outside-tensor", "write-outside-tensor"}


@patched(gpu="H100")
def test_cond_takes_the_branch_that_a_gpu_tensor_chooses():
    def signed(x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))

    results = signed(on_gpu(2)), signed(-on_gpu(2))
    assert [result.tolist() for result in results] == [[2, 2], [-2, -2]]
    assert not findings()


@patched(gpu="H100")
def test_a_failed_backend_is_named_with_its_own_error():
    def backend(_graph, _inputs):
        raise KeyError("op6")

    assert torch.compile(lambda x: x + 1, backend=backend)(on_gpu(1)).item() == 2
    assert "(KeyError: 'op6')" in findings()["torch-compile"]


@patched(gpu="H100")
def test_modules_nested_functions_and_autocast_around_them():
    inner = torch.compile(lambda x: x + 1)

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return inner(super().forward(x))

    layer = Layer(3, 2, device="cuda")
    with torch.autocast("cuda"):
        compiled = torch.compile(layer, fullgraph=True)(on_gpu(4, 3))
        plain = torch.nn.Linear.forward(layer, on_gpu(4, 3)) + 1
    torch.testing.assert_close(compiled, plain, rtol=2e-3, atol=2e-3)
    assert compiled.dtype == torch.float16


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
        patch.setattr(devices, "on_cpu", lambda: False)

        @torch.compile(backend=backend, fullgraph=True)
        def double(x):
            return torch.empty_like(x).copy_(2 * x)

        doubled = double(torch.ones(2))
    assert (doubled.tolist(), len(graphs)) == ([2, 2], 1)
    seen = trace.collect()
    assert [launch.name for launch in seen.launches] == ["torch.compile:double"]
    assert not (seen.findings or seen.emulated)
