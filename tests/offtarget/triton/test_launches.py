"""What a launch leaves in the trace: figures, compile errors, stray accesses and gaps."""

import pytest
import torch
import triton
import triton.language as tl

from harness import trace
from harness.gpus import GPUS
from harness.offtarget.stray_reads import confirm_stray_reads
from harness.offtarget.triton.hook import compile_launch
from tests.offtarget.triton.test_values import plain_dot, scaled_dot, tile
from tests.patched import findings, line_of, patched


@triton.jit
def copy(source, out, N, BLOCK_N: tl.constexpr):
    i = tl.arange(0, BLOCK_N)
    tl.store(out + i, tl.load(source + i), mask=i < N)


@triton.jit
def renamed(x, y, count, WIDTH: tl.constexpr):
    lanes = tl.arange(0, WIDTH)
    # The same code as `copy`, on other lines.
    tl.store(y + lanes, tl.load(x + lanes), mask=lanes < count)


def scaled_dot_arguments():
    codes, scales = torch.zeros(32, 128, dtype=torch.uint8), torch.zeros(32, 8, dtype=torch.uint8)
    return codes, scales, codes, scales, torch.zeros(16, 32), 16, "e2m1"


@patched()
def test_a_launch_is_recorded_with_its_gfx950_figures():
    scaled_dot[(1,)](*scaled_dot_arguments(), num_warps=2, waves_per_eu=2)
    seen = trace.collect()
    (launch,) = seen.launches
    assert (launch.name, launch.grid, launch.arguments["out"]) == (
        "scaled_dot",
        (1,),
        trace.TensorType("float32", (16, 32)),
    )
    assert launch.constants == {"M": "16", "FORMAT": "e2m1", "num_warps": "2", "waves_per_eu": "2"}
    compiled = launch.compiled
    assert compiled.target == "gfx950" and compiled.fp4_matrix and not compiled.inlines_stand_in
    assert f".vgpr_count:     {compiled.registers}" in compiled.assembly
    assert (compiled.spills, compiled.occupancy) == (0, 2)
    assert seen.emulated and not seen.skipped and not seen.findings


@pytest.mark.parametrize("gpu", ["MI355X", "H100"])
@patched()
def test_the_code_hash_follows_the_code_alone(gpu):
    def code_hash(kernel, width):
        x = torch.zeros(8)
        return compile_launch(kernel, (x, x, 7, width), {}, GPUS[gpu])[0].figures.code_hash

    assert code_hash(copy, 8) == code_hash(renamed, 8) != code_hash(copy, 512)


@patched()
def test_amd_options_do_not_change_the_nvidia_cache_key():
    plain, tuned = (
        compile_launch(scaled_dot, scaled_dot_arguments(), options, GPUS["H100"])[0]
        for options in ({}, {"waves_per_eu": 2, "matrix_instr_nonkdim": 16, "kpack": 1})
    )
    assert plain.kernel.hash == tuned.kernel.hash
    assert plain.figures.target == "sm_90" and 16 < plain.figures.registers <= 255


@patched()
def test_an_amd_kernel_is_not_given_tf32_on_nvidia():
    x = torch.zeros(32, 32)
    assert "tf32" not in compile_launch(plain_dot, (x, x, x), {}, GPUS["H100"])[0].figures.assembly


@patched(gpu="B200_Other")
def test_an_unknown_gpu_is_unchecked_and_an_nvidia_target_saturates():
    out = torch.zeros(1, dtype=torch.uint8)
    copy[(1,)](torch.tensor([-3.0]), out, 1, 1)
    assert out == 0 and trace.current.launches[0].compiled.target == "sm_100"
    assert "B200_Other" in findings()["unknown-gpu"]


@patched()
def test_nothing_runs_without_execute_and_nothing_is_recorded_without_observe():
    source, out = torch.ones(8), torch.zeros(8)
    trace.mode.execute = False
    copy[(1,)](source, out, 7, 8)
    assert trace.collect().skipped and out.sum() == 0
    trace.mode.execute, trace.mode.observe = True, False
    copy[(1,)](source, out, 7, 8)
    assert not trace.collect().launches and out.sum() == 7


@patched("any")
def test_a_compiled_kernel_can_be_launched_directly():
    source, out = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    kernel = copy.warmup(source, out, 7, 8, grid=(1,))
    assert not trace.current.launches
    kernel[(1, 1, 1)](source, out, 3, 8)
    assert out.sum() == 3 and len(trace.current.launches) == 1


@triton.jit
def load_once(pointer):
    return tl.load(pointer, cache_modifier=".cs")


@triton.jit
def bad_modifier(x):
    tl.store(x, load_once(x))


@triton.jit
def shuffled_scales(x, BLOCK_K: tl.constexpr):
    scales = tl.load(tile(x, 1, BLOCK_K)).reshape(BLOCK_K // 256, 4, 16, 2, 2).reshape(32, 8)
    codes = tl.load(tile(x, 32, BLOCK_K // 2))
    tl.dot_scaled(codes, scales, "e2m1", codes.T, scales, "e2m1")


@triton.jit
def deep_pipeline(x, steps):
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        total = tl.dot(tl.load(tile(x + step * 16, 64, 256)), tl.load(tile(x, 256, 64)), total)
    tl.store(tile(x, 64, 64), total)


def refusal(kernel, *args, **kwargs):
    with pytest.raises(Exception):  # noqa: B017 - the type is Triton's business
        kernel[(1,)](*args, **kwargs)
    return findings()


@patched()
def test_compile_errors_name_the_line_and_the_cause():
    x = torch.zeros(4096, dtype=torch.uint8)
    message = refusal(bad_modifier, x)["triton-compile"]
    assert line_of(load_once, ".cs") in message and "A load takes .ca, .cg or .cv" in message
    message = refusal(shuffled_scales, x, 128)["triton-compile"]
    assert line_of(shuffled_scales, "reshape") in message and "at least 256" in message
    assert "num_wraps" in refusal(copy, x, x, 7, 8, num_wraps=4)["triton-compile"]
    assert "BLOCK_N" in refusal(copy, x, x, 7)["triton-compile"]
    small_tile = *scaled_dot_arguments()[:5], 4, "e2m1"
    assert "matrix_instr_nonkdim=16" in refusal(scaled_dot, *small_tile)["triton-compile"]
    shuffled_scales[(1,)](x, 256)


@triton.jit
def too_new(x, FEATURE: tl.constexpr):
    if FEATURE == "a name":
        tl.store(x, tl.expect_zero(tl.load(x), True))
    elif FEATURE == "a shallow product":
        tl.store(tile(x, 16, 16), tl.dot(tl.load(tile(x, 16, 8)), tl.load(tile(x, 8, 16))))
    else:
        halves = tl.load(tile(x, 16, 16)).to(tl.float16)
        tl.store(tile(x, 16, 16), tl.dot(halves, halves, halves))


@pytest.mark.parametrize("feature", ["a name", "a shallow product", "a sum in fp16"])
@patched(gpu="H100")
def test_what_only_a_newer_triton_than_the_boards_has_does_not_compile(feature):
    assert list(refusal(too_new, torch.zeros(256), feature)) == ["triton-compile"]


@patched()
def test_too_much_lds_or_too_many_threads_is_an_error():
    x = torch.zeros(8, dtype=torch.float16)
    message = refusal(deep_pipeline, x, 9, num_warps=8, num_stages=7)["triton-resources"]
    assert "bytes of LDS" in message and "163,840" in message
    assert "2,048 threads" in refusal(copy, x, x, 7, 8, num_warps=32)["triton-resources"]


@triton.jit
def crowded(x):
    i = tl.arange(0, 8192)
    values = tl.load(x + i, volatile=True)
    tl.debug_barrier()
    tl.store(x + i, values - tl.max(values))


@patched()
def test_spills_warn():
    crowded[(1,)](torch.zeros(8192), num_warps=1, waves_per_eu=8)
    assert "crowded spills" in findings()["triton-spills"]


@pytest.mark.parametrize("dtype", [torch.float4_e2m1fn_x2, torch.float8_e8m0fnu])
@patched()
def test_an_fp4_tensor_is_an_error(dtype):
    x = torch.zeros(8, dtype=torch.uint8)
    assert ".view(torch.uint8)" in refusal(copy, x.view(dtype), x, 7, 8)["triton-fp4-tensor"]


@patched()
def test_a_stray_write_is_an_error_and_leaves_its_neighbour_alone():
    memory = torch.zeros(12)
    out = torch.from_numpy(memory.numpy()[:4])
    copy[(1,)](torch.ones(8), out, 7, 8)
    message = findings()["write-outside-tensor"]
    assert message.startswith(f"{line_of(copy, 'tl.store')}: copy writes outside out")
    assert memory.tolist() == [1] * 4 + [0] * 8


@triton.jit
def wander(first, second, out, distance):
    addresses = tl.where(tl.arange(0, 2) == 0, (first + distance).to(tl.int64), second.to(tl.int64))
    pointers = addresses.to(tl.pointer_type(tl.float32))
    tl.store(out + tl.arange(0, 2), tl.load(pointers))


@patched()
def test_a_pointer_is_judged_by_its_own_tensor_even_inside_another():
    memory = torch.arange(8.0).numpy()
    first, second = torch.from_numpy(memory[:4]), torch.from_numpy(memory[4:])
    out = torch.zeros(2)
    wander[(1,)](first, second, out, 3)
    assert out.tolist() == [3, 4] and not findings()
    wander[(1,)](first, second, out, 5)
    assert "outside first, past the end" in findings()["read-outside-tensor"]
    wander[(1,)](first, second, out, -2)
    assert "outside first, before the start" in findings()["read-outside-tensor"]


@patched()
def test_a_pointer_to_a_view_reaches_all_of_its_storage():
    memory, out = torch.arange(12.0), torch.zeros(2)
    for distance, value in ((1, 5), (6, 10), (-4, 0)):
        wander[(1,)](memory[4:8], out[1:], out, distance)
        assert out[0] == value and not findings()
    wander[(1,)](memory[4:8], out[1:], out, 8)
    assert "past the end: element 8 of a [4] tensor" in findings()["read-outside-tensor"]
    copy[(1,)](torch.ones(8), memory[4:6], 7, 8)
    assert memory.tolist() == [0, 1, 2, 3, *[1] * 7, 11]


@triton.jit
def largest(source, out, N, BLOCK_N: tl.constexpr):
    tl.store(out, tl.max(tl.load(source + tl.arange(0, BLOCK_N))))


def findings_after_review(kernel, source, stored):
    out = torch.zeros(8, dtype=source.dtype)

    def call():
        kernel[(1,)](source, out, stored, 8)
        return out

    first = call().clone()
    confirm_stray_reads(out, call)
    assert torch.equal(first, out)
    return findings()


@patched()
def test_a_stray_read_is_an_error_only_if_it_reaches_the_result():
    codes = torch.ones(6, dtype=torch.uint8)
    unused = findings_after_review(copy, codes, 6)
    assert list(unused) == ["read-outside-tensor"]
    assert "BLOCK_N=8 does not divide N=6" in unused["read-outside-tensor"]
    assert list(findings_after_review(copy, codes, 7)) == ["read-outside-tensor-used"]
    # NaN would hide here, since the maximum ignores it.
    assert list(findings_after_review(largest, torch.ones(6), 6)) == ["read-outside-tensor-used"]


@triton.jit
def other_assembly(x):
    tl.store(
        x, tl.inline_asm_elementwise("v_bfrev_b32 $0, $1", "=v,v", [tl.load(x)], tl.int32, True, 1)
    )


@triton.jit
def through_table(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.int32)), 1)


@patched()
def test_what_the_interpreter_cannot_do_is_unchecked_by_name():
    x = torch.zeros(1, dtype=torch.int32)
    for kernel, argument, name in (
        (other_assembly, x, "v_bfrev_b32"),
        (through_table, torch.tensor([x.data_ptr()]), "no tensor argument"),
    ):
        kernel[(2,)](argument)
        assert trace.current.skipped
        assert name in findings()["triton-interpreter"]
    assert x == 0


@patched("cuda")
def test_a_kernel_that_only_the_target_can_run_is_unchecked():
    other_assembly[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))
    if not torch.version.hip:
        assert trace.current.skipped and "v_bfrev_b32" in findings()["triton-local-card"]


@triton.jit
def accumulate(out, N, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK >= 8)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + i, 1.0, mask=None if EVEN else i < N)


def tuned_sum(**options):
    configs = [triton.Config({"BLOCK": block}) for block in (4, 8, 16)]
    kernel = triton.heuristics({"EVEN": lambda args: args["N"] % args["BLOCK"] == 0})(accumulate)
    kernel = triton.autotune(configs, key=["N"], **options)(kernel)
    out = torch.zeros(20, device="cuda")
    kernel[lambda meta: (triton.cdiv(20, meta["BLOCK"]),)](out, 20)
    seen = trace.collect()
    assert len(seen.launches) == 1 and not seen.findings
    assert [len(untried) for untried in seen.untried_configs["accumulate"].values()] == [1]
    return out


@patched("any")
def test_autotune_passes_over_bad_configs_and_spoils_sums_as_on_a_gpu():
    assert (tuned_sum(reset_to_zero=["out"]) == 1).all()
    assert (tuned_sum() > 1).all()


@patched()
def test_cuda_means_the_cpu():
    generator = torch.Generator(device="cuda").manual_seed(1)
    x = torch.randn(4, device="cuda:0", generator=generator).cuda().to("cuda", torch.float16)
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.current_stream()):
        y = torch.nn.Identity().cuda().to("cuda")(torch.ones(4, device=x.device).to(0))
    torch.cuda.synchronize()
    assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
    assert y.cpu().numpy().sum() == 4 and isinstance(generator, torch.Generator)
    assert torch.cuda.get_device_properties(0).multi_processor_count == 256


@patched()
def test_what_needs_a_gpu_is_unchecked_by_name():
    with pytest.raises(NotImplementedError):
        torch._cslt_compress(torch.ones(4, 4))
    assert "_cslt_compress" in findings()["needs-gpu"]


@patched("any")
def test_uninitialised_memory_is_poisoned_only_while_observing():
    x = torch.zeros(2, 3, device="cuda")
    strided = torch.empty_strided((2, 2), (4, 1), device="cuda")
    for fresh in (torch.empty(5, device="cuda"), torch.empty_like(x), x.new_empty(4), strided):
        assert fresh.isnan().all()
    trace.mode.observe = False
    torch.zeros(1 << 24, device="cuda")  # on a GPU the next allocation takes its place
    assert not torch.empty(1 << 24, device="cuda").isnan().all()
