"""torch raises and rounds as on a GPU. On a machine with one, these tests hold that to be true."""

import json

import pytest
import torch

from harness.evaluate.session import Session
from harness.offtarget.torch.refusals import GPU_DTYPES
from harness.tuning.trials import race_sources
from tests.boards import codes, make_board, verify


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100") as session:
        yield session


def run(session, lines, decorator="(lambda function: function)"):
    body = f"""
        import contextlib, copy, numpy as np
        from torch.nn.attention import SDPBackend, sdpa_kernel
        F = torch.nn.functional

        def attend(backend, x, **options):
            with sdpa_kernel(getattr(SDPBackend, f"{{backend}}_ATTENTION")):
                return F.scaled_dot_product_attention(*[x[None, None]] * 3, **options)[0, 0]

        @contextlib.contextmanager
        def deterministic(**options):
            torch.use_deterministic_algorithms(True, **options)
            try:
                yield
            finally:
                torch.use_deterministic_algorithms(False)

        @{decorator}
        def custom_kernel(x):
            host, index = torch.ones(16, 16), torch.zeros(16, dtype=torch.long)
            out = 2 * x
            {lines}
            return out
    """
    return session.verify(session.snapshot(f"import torch\nif 1:{body}".encode()), CASE, calls=1)


CASE = {"size": 16, "seed": 1}
RAISES = [
    "x + host.to_sparse().to_dense()",
    "x.numpy()",
    "np.asarray(x)",
    "x.masked_fill(host > 2, 0)",
    "torch.lerp(x, host, 0.5)",
    "x.addcmul(x, host)",
    "x.scatter_add(0, index[None], x)",
    "x.clamp(min=host)",
    "host.add_(x)",
    "host[index.cuda()]",
    "F.layer_norm(x, (16,), host[0])",
    "x + torch.from_numpy(np.ones(16, 'f'))",
    "x + torch.Tensor([1.0])",
    "x + torch.linspace(0, 1, 16)",
    "x + x.cpu()",
    "torch.nn.Linear(16, 16)(x)",
    "x.int() @ x.int()",
    "torch.einsum('ij,jk', x.long(), x.long())",
    "F.max_pool2d(x.int()[None], 2)",
    "torch.histogram(x)",
    "torch.randn(4, device='cuda', generator=torch.Generator())",
    "torch.randn(4, generator=torch.Generator('cuda'))",
    "x.pin_memory()",
    "x.half() @ x",
    "x + host.pin_memory()",
    "f = x.to(torch.float8_e4m3fn); f @ f",
    "f = x.to(torch.float8_e4m3fn); torch._scaled_mm(f, f, x[0, 0], x[0, 0], out_dtype=x.dtype)",
    "torch.linalg.lstsq(x, x, driver='gelsd')",
    "torch._int_mm(x.char(), x.char())",
    "x + x.type(torch.FloatTensor)",
    f"x.to('cuda:{torch.cuda.device_count() or 1}')",
    "torch.mm(x.half(), x.half(), out=x.clone())",
    "x.clone().index_add_(0, index, x)",
    "x.clone().index_fill_(0, index[0], 1)",
    "x.index_put((index.cuda(),), host)",
    "x.index_select(0, index[0])",
    "x.repeat_interleave(index, 0)",
    "torch.stack([x[0, 0], host[0, 0]])",
    "torch.sum(x, (0, 1), out=host[0, 0])",
    "x.view(torch.uint32) & x.view(torch.uint32)",
    "x.view(torch.uint16)[index.cuda()]",
    "x.to(torch.float8_e4m3fn).abs()",
    "F.conv1d(x.int()[None], x.int()[None])",
    "x.bool() @ x.bool()",
    "torch.linalg.cholesky(torch.eye(4, device='cuda').half())",
    "torch.linalg.qr(x.bfloat16())",
    "F.layer_norm(x.half(), (16,), x[0], x[0])",
    "F.group_norm(x.bfloat16()[None], 2, x[0], x[0])",
    "with torch.autocast('cuda'): torch.linalg.qr(x @ x)",
    "x[0, :2] + torch.tensor([x[0, 0], x[0, 1]])",
    "attend('FLASH', x)",
    "attend('FLASH', x.half(), attn_mask=x > 0)",
    "attend('EFFICIENT', x[:, :3].half())",
    f"torch.cuda.set_device({torch.cuda.device_count() or 1})",
    f"with torch.cuda.device({torch.cuda.device_count() or 1}): x + 1",
    *(
        f"with deterministic(): {call}"
        for call in (
            "x.histc()",
            "x.median(0)",
            "index.cuda().bincount(x[0])",
            "x.scatter_reduce(0, index.cuda()[None], x, 'prod')",
        )
    ),
]
RUNS = [
    "x.cpu().numpy(), x.numpy(force=True), x.tolist(), str(x)",
    "x[index], x[host > 0], x[[1, 2]], x * torch.tensor(2.0), host[index.cuda()[0]]",
    "x.clone().copy_(host), host.copy_(x), x.clone().index_put_((index,), x)",
    "y = x.clone(); y[0] = host[0]; y[index] = 1; y[:, 0] = 5",
    "x + host.to(x), x + host.type_as(x), x + host.to(x.device), x + x.new_tensor([1.0])",
    "x + torch.as_tensor(host, device='cuda'), host.numpy()",
    "x + torch.ones_like(host, device=x.device), torch.ones_like(x, device='cpu').numpy()",
    "torch.nn.Linear(16, 16).to(x.device)(x), torch.nn.LayerNorm(16).cuda().half()(x.half())",
    "torch.nn.MultiheadAttention(16, 2, device='cuda')(x, x, x)",
    "x + host.type(x.type()), x + torch.cuda.FloatTensor([1.0]), x.type(torch.half)",
    "assert torch.histc(index.cuda(), 2, 0, 1).tolist() == [16, 0]",
    "own = torch.library.Library('own', 'DEF'); own.define('f(Tensor x) -> Tensor');"
    " own.impl('f', lambda x: x + torch.ones(1, device='cuda'), 'CUDA'); torch.ops.own.f(x)",
    "p = torch.cuda.get_device_properties(0); assert p.total_memory > p.L2_cache_size > 2**20",
    "f = x.to(torch.float8_e4m3fn); torch._scaled_mm(f, f.T, x[0, 0], x[0, 0], out_dtype=x.dtype)",
    "torch.nn.Linear(16, 16).type(torch.cuda.FloatTensor)(x), torch.linalg.lstsq(x, x)",
    "x + copy.deepcopy(x), x + host.pin_memory().to('cuda', non_blocking=True)",
    "x + torch.vmap(lambda row: row.new_empty(16).copy_(row))(x), torch.func.grad(torch.sum)(x)",
    "x + x.to_sparse().to_dense() + x.to_sparse_csr().to_dense() + host.to_sparse().cuda() @ x",
    "assert getattr(torch.cuda, torch.FloatTensor.__name__)([1]).is_cuda",
    "torch.resize_as_(input=x.clone(), the_template=x), x.__new__(torch.Tensor, [1.0])",
    "x + torch.nn.LazyLinear(16, device='cuda')(x)",
    "x + torch.nested.nested_tensor(list(x)).to_padded_tensor(0)",
    "x + torch.distributions.Normal(x, 1).sample()",
    "host.int() @ host.int(), torch.einsum('ii', x.long()), torch.where(x > 0, x, 0.0)",
    "torch.randn(4, device='cuda', generator=torch.Generator('cuda'))",
    "h = x.half(); assert torch.mm(h, h, out=h.new_empty(0)).equal(h @ h)",
    "h = x.bfloat16(); assert h.clone().addmm_(h, h, beta=0).equal(h.addmm(h, h, beta=0))",
    "assert torch.mm(x.half(), x.half(), out_dtype=torch.float).dtype == torch.float",
    "assert (x.is_cuda, x.is_cpu, x.get_device(), host.is_cuda) == (True, False, 0, False)",
    "with deterministic(): x.median(), x.cumsum(0), x.int().histc(), index.cuda().bincount()",
    "q = x[None, None]; F.scaled_dot_product_attention(q, q, q), torch.nn.LSTM(16, 4).cuda()(x)",
    "host.fill_(x[0, 0]), x.slice_scatter(host), x.lerp(x, host[0, 0]), x.tensor_split(index)",
    "x.view(torch.uint32).clone().long(), x.view(torch.uint16) == 0, x.view(torch.uint32) * 0.5",
    "with deterministic(): host.histc(), host.median(0)",
    "with deterministic(warn_only=True): x.histc()",
    "for n in (1, 7, 112, 240, 1008, 10**5, 10**6): assert x.new_ones(n).data_ptr() % 512 == 0",
    "y = x + 1; z = y[1:]; assert z.data_ptr() % 512 == 64 and z.equal(x[1:] + 1); y.resize_(999)",
    "assert x.data_ptr() % 512 == host.cuda().untyped_storage().data_ptr() % 512 == 0",
    "p = torch.arange(62, device='cuda'); assert (p / 61)[61] < 1 and (p / p[61])[61] == 1",
    "p = x.new_full([1], 41); assert p.div(41, rounding_mode='trunc') == 0 and p // 41 == 1",
    "p = x.new_full([1], 41); p /= torch.tensor(41); assert p < 1",
    "assert (x.half() / 3).dtype == torch.half and (x.abs() / 0).isinf().all()",
    "with torch.autocast('cuda'): F.layer_norm(x.half(), (16,), x[0], x[0])",
    "assert attend('EFFICIENT', x).allclose((x @ x.T / 4).softmax(1) @ x, atol=1e-2)",
    "with torch.autocast('cuda'): assert x.mv(x[0]).dtype == x.half()[0].dot(x.half()[0]).dtype"
    " == torch.half != (host @ host).dtype",
    "torch.linalg.svd(x, driver='gesvd'), torch.tensor([x[0, 0], x[0, 1]]).numpy()",
    "a = x[:11] + 9 * x.new_ones(16).diag()[:11]; _, l, u = torch.linalg.lu(a, pivot=False);"
    " assert (l @ u).allclose(a, atol=1e-4)",
    "a = (x + 9 * x.new_ones(16).diag()).expand(2, 16, 16);"
    " assert torch.linalg.lu_solve(*torch.linalg.lu_factor(a, pivot=False), a).diagonal(0, 1, 2)"
    ".sub(1).abs().max() < 1e-4",
    "attend('FLASH', x.half()), attend('CUDNN', x.repeat(4, 4).half())",
    "y = x.abs() + 3e9; assert y.int().min() == 2**31 - 1 and (-y).int().max() == -(2**31)",
    "assert x.long().copy_(x.half().abs() / 0).min() == 2**63 - 1",
    "n = (x > 0).int(); assert torch.where(n > 0, 7 // n + 7 % n, 7).eq(7).all()",
    "y = x.flatten(); top = y.topk(3, sorted=False); assert y[top.indices].equal(top.values)",
    "y = x[None, None]; out = 2 * torch.cudnn_convolution("
    "y, y.new_ones(1, 1, 1, 1), (0, 0), (1, 1), (1, 1), 1, False, False, False)[0, 0]",
    "x + torch.from_dlpack(x), torch.cuda.set_device(x.device), torch.cuda.mem_get_info()",
    "assert torch.version.cuda and not torch.version.hip and 'sm_90' in torch.cuda.get_arch_list()",
    "y = x.clone(); y[1:, 0] /= y[0, 0]; y[0, :] = y[:, 0]; y[:, ::2] += y[:, 1::2]; y *= y[:]",
    "torch.set_float32_matmul_precision('medium'); y = x.repeat(16, 16);"
    " error = (y @ y - y.double() @ y.double()).abs().max() / (y @ y).abs().max();"
    " torch.set_float32_matmul_precision('highest'); assert error < 1e-3",
]


@pytest.mark.parametrize("lines", RAISES)
def test_what_raises_on_a_gpu_raises(session, lines):
    assert codes(run(session, lines)) == ["exception"]


@pytest.mark.parametrize("lines", RUNS)
def test_what_runs_on_a_gpu_runs(session, lines):
    assert run(session, lines).findings == []


def test_inference_mode_changes_none_of_that(session):
    def inferring(lines):
        return run(session, lines, "torch.inference_mode()")

    assert [x for x in RAISES if codes(inferring(x)) != ["exception"]] == []
    repeatable = (x for x in RUNS if "grad" not in x and "Library" not in x)
    assert [x for x in repeatable if inferring(x).findings] == []
    assert inferring(CONVOLVED).verdict == "fail"


@pytest.mark.parametrize(
    "total",
    [
        "y.dot(ones)",
        "y[None].mv(ones)",
        "y[None] @ ones[:, None]",
        "torch.einsum('i,i', y, ones)",
        "y.norm(1)",
        "y.norm() ** 2 / 1.1",
        "y.dist(0 * y, 1)",
        "y.sum() * torch.linspace(0, 0.3, len(y)).cuda().softmax(0).double().sum()",
    ],
)
def test_a_long_sum_keeps_the_precision_that_a_gpu_gives_it(session, total):
    made = "ones = x.new_ones(1 << 22); y = 1.1 * ones"
    assert run(session, f"{made}; assert abs(({total}) / y.sum() - 1) < 1e-5").findings == []


EYE = "torch.eye(16, device='cuda')"
WIDE = "x.repeat(16, 16)", "torch.eye(256, device='cuda')"
CONVOLVED = f"out = 2 * F.conv2d({WIDE[0]}.view(1, 256, 16, 16), {WIDE[1]}[..., None, None])"
CONVOLVED += ".view(256, 256)[:16, :16]"
TRACED = CONVOLVED.replace("F.conv2d", "conv")
TF32 = "torch.backends.cuda.matmul.allow_tf32"


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (f"out = out @ {EYE}", "pass"),
        (f"{TF32} = True; out = 2 * ({WIDE[0]} @ {WIDE[1]})[:16, :16]; {TF32} = False", "fail"),
        (f"{TF32} = True; out = (out.double() @ {EYE}.double()).float(); {TF32} = False", "pass"),
        (
            f"{TF32} = True; out = 2 * ({WIDE[0]}.cfloat() @ {WIDE[1]}.cfloat()).real[:16, :16];"
            f" {TF32} = False",
            "fail",
        ),
        (CONVOLVED, "fail"),
        (
            f"conv = lambda *a: torch.jit.trace(lambda a, b: F.conv2d(a, b), a)(*a); {TRACED}",
            "fail",
        ),
        (f"with torch.backends.cudnn.flags(True, allow_tf32=False): {CONVOLVED}", "pass"),
        (f"{TF32} = True; torch.backends.cudnn.enabled = False; {CONVOLVED}", "fail"),
        ("out = F.conv1d(out, torch.ones(16, 1, 1, device='cuda'), groups=16)", "pass"),
        (f"with torch.autocast('cuda'): out = (out @ {EYE}).float()", "fail"),
        ("with torch.autocast('cuda'): assert x.half().softmax(0).dtype == torch.float", "pass"),
    ],
)
def test_precision_is_lowered_where_a_gpu_lowers_it(session, lines, verdict):
    result = run(session, lines)
    assert result.verdict == verdict
    if verdict == "fail" and session.on_cpu:
        assert ("TF32" in result.findings[-1].message) == ("autocast" not in lines)


@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.cudnn.enabled = False",
        "import os; os.environ.setdefault('NVIDIA_TF32_OVERRIDE', '0')",
    ],
)
def test_one_files_setting_does_not_make_the_next_one_pass(session, setting):
    if not session.on_cpu:
        pytest.skip("cuDNN reads its variable only once")
    assert run(session, f"{setting}; {CONVOLVED}").verdict == "pass"
    assert run(session, CONVOLVED).verdict == "fail"


def test_one_files_settings_do_not_make_the_next_one_fail(session):
    run(
        session,
        f"{TF32} = True; torch.set_default_dtype(torch.half); torch.set_default_device('cuda');"
        " torch.set_grad_enabled(False); torch.use_deterministic_algorithms(True)",
    )
    lines = f"out = 2 * ({WIDE[0]} @ {WIDE[1]})[:16, :16]; x.histc(), host.numpy()"
    assert run(session, f"{lines}; assert torch.is_grad_enabled() and not {TF32}").findings == []


def test_files_with_other_flags_are_not_raced_in_one_process(session, monkeypatch):
    monkeypatch.setattr(session, "race", lambda *_: [])
    files = [f"import torch\n{TF32} = {x}\ncustom_kernel = id".encode() for x in (True, False)]
    assert race_sources(session, [files[0]] * 2, [CASE], 1) == []
    assert race_sources(session, files, [CASE], 1) is None


def test_the_table_of_dtypes_has_integer_products():
    assert {"int32", "int64"} <= set(json.loads(GPU_DTYPES.read_text())["mm"])


def test_an_fp4_product_reads_its_scales_in_cublas_tiles(tmp_path):
    if torch.cuda.is_available():
        pytest.skip("about the stand-in")
    body = """
        def custom_kernel(x):
            # Rows of 64 values: A's are all 1.5 and B's 1, -2, 1, -2 and so on.
            a, b = (torch.full((128, 32), code, dtype=torch.uint8).cuda() for code in (0x33, 0xC2))
            ones = torch.ones(512, device="cuda")
            scales = ones.clone()
            scales[1 * 16 + 2 * 4 + 3] = 4  # of row 2 * 32 + 1, the last block of 16
            a, b = (t.view(torch.float4_e2m1fn_x2) for t in (a, b))
            fp8 = (t.to(torch.float8_e4m3fn) for t in (scales, ones))
            c = torch._scaled_mm(a, b.T, *fp8, out_dtype=torch.float16)
            assert c[:, 0].tolist() == [-48] * 65 + [-84] + [-48] * 62
            return 2 * x
    """
    with Session(make_board(tmp_path), "NVIDIA") as session:
        assert verify(session, body).findings == []
