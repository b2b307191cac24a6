import pytest

from harness.code.listing import Kind, read_listing
from harness.gpus import GPUS
from harness.speed.costs import costs_of
from harness.speed.loops import find_loops, scalar_part, trip_counts
from harness.speed.workload import execution_of, hot_code
from harness.trace import Compiled, Launch

AMD = """
other:
\tv_mov_b32 v0, 0
.Lfunc_end0:
kernel: ; @kernel
\tglobal_load_dwordx4 v[0:3], v4, s[0:1]
.LBB0_1: ; =>This Inner Loop Header
\t.loc 1 7 3
\ts_waitcnt vmcnt(0)
\tbuffer_load_ubyte v5, v4, s[4:7], 0 offen
\tv_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[0:3], a[0:3]
\tscratch_store_dword off, v1, off
\ts_cbranch_scc1 .LBB0_1
\ts_endpgm
.Lfunc_end1:
"""
PTX = """
.visible .entry kernel(.param .u64 x)
{
\t.reg .b32 %r<9>;
\tld.param.u64 %rd1, [x];
$L__BB0_1: // a comment; with a semicolon
\t@%p2 ld.global.nc.v2.b32 { %r1, %r2 }, [ %rd1 + 0 ];
\tcp.async.cg.shared.global [ %r3 + 0 ], [ %rd2 + 0 ], 0x10, %r4;
\tld.shared::cta.b32 %r5, [%r3];
\t{ mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 { %r1 }, { %r2 }; }
\t@!%p1 bra $L__BB0_1;
\tret;
}
"""
SASS = """S2R R0, SR_TID.X
LDG.E.U16 R1, desc[UR4][R2.64]
LDG.E.128.CONSTANT R4, desc[UR4][R2.64]
HMMA.16816.F32 R8, R4, R6, R8
IADD3 R2, R2, 0x10, RZ
@P0 BRA 0x10
EXIT
BRA 0x70"""
IR = """
    %c0 = arith.constant 0 : i32 loc(#loc1)
    %c63 = arith.constant 63 : i32 loc(#loc1)
    %c64 = arith.constant 64 : i32 loc(#loc1)
    %c1 = arith.constant {ttg.partition = array<i32: 0>} 1 : i32 loc(#loc1)
    %zeros = arith.constant dense<0> : tensor<64xi32, #blocked> loc(#loc1)
    %0 = arith.addi %K, %c63 : i32 loc(#loc2)
    %1 = arith.divsi %0, %c64 : i32 loc(#loc2)
    %sum:2 = scf.for %k = %c0 to %1 step %c1 iter_args(%a = %zeros) -> (i32)  : i32 {
"""


def built(assembly, target, **more):
    return Compiled(target, "", assembly, 32, 0, 0, 8, threads=256, **more)


@pytest.mark.parametrize(
    ("compiled", "widths"),
    [
        (built(AMD, "gfx950", symbol="kernel"), [1]),
        (built(PTX, "sm_90"), [8, 16]),
        (built(SASS, "sm_90"), [2, 16]),
    ],
    ids=["AMDGCN", "PTX", "SASS"],
)
def test_the_hot_loop_of_each_kind_of_assembly(compiled, widths):
    code = hot_code(compiled)
    assert (code.is_loop, code.load_widths, code.others_per_matrix) == (True, widths, 4)


def test_a_branch_back_from_a_block_set_aside_is_no_loop():
    text = "s_cbranch_scc1 .Aside\n.Back:\nv_mov_b32 v0, 0\ns_endpgm\n.Aside:\ns_branch .Back"
    listing = read_listing(built(text, "gfx950"))
    assert [one.kind for one in listing.instructions].count(Kind.BRANCH) == 2
    assert find_loops(listing) == []


def test_a_label_that_inline_assembly_repeats_names_the_nearest_place():
    wait = "{ waitLoop: mbarrier.try_wait.shared.b64 done, [%r1]; @!done bra.uni waitLoop; }"
    kernel = f".entry kernel() {{ {wait} add.s32 %r1, %r1, 8; {wait} ret; }}"
    listing = read_listing(built(kernel, "sm_100"))
    assert find_loops(listing) == [{0, 1}, {3, 4}]


def test_trips_follow_the_arguments_and_the_grid():
    strided = """
    %pid = tt.get_program_id x : i32 loc(#loc3)
    %all = tt.get_num_programs x : i32 loc(#loc3)
    scf.for %tile = %pid to %K step %all  : i32 {
    %length = tt.load %lengths : !tt.ptr<i32> loc(#loc3)
    scf.for %row = %c0 to %length step %c1  : i32 {
    """
    assert trip_counts(scalar_part(IR + strided), {"K": 130}, (50,)) == [3, 3, None]


@pytest.mark.parametrize("trips", [3, 100])
def test_a_warp_executes_a_loop_once_for_each_trip(trips):
    compiled = built(AMD, "gfx950", symbol="kernel", scalar_ir=scalar_part(IR))
    launch = Launch("triton", "kernel", {"K": 64 * trips}, (512,), compiled)
    execution = execution_of(launch)
    assert (execution.instructions, execution.scratch_operations) == (2 + 5 * trips, trips)
    assert execution.round_trips == pytest.approx(trips) and execution.is_complete
    # Two blocks of four waves on each compute unit: two waves on each SIMD.
    assert costs_of([launch], GPUS["MI355X"]).kilo_instructions == 2 * (2 + 5 * trips) / 1000


def test_only_compiled_triton_launches_have_costs():
    assert costs_of([Launch("aiter", "gemm", grid=(4,))], GPUS["MI355X"]) is None
    assert costs_of([], GPUS["MI355X"]) is None
