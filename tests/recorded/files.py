"""Files with graphs or `torch.compile`, right and wrong. Each should double a 16 by 16 matrix."""

import textwrap
from pathlib import Path

_TRITON = """
import triton, triton.language as tl

@triton.jit
def double(source, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(source + at))

configs = [triton.Config({"BLOCK": size}) for size in (64, 256)]
tuned = triton.autotune(configs, key=[])(double)
grid = lambda meta: (256 // meta["BLOCK"],)
"""
_GRAPH = """
kept = {{}}
side = torch.cuda.Stream()

def work(s):
    main = torch.cuda.current_stream()
{work}
    return y

def custom_kernel(x):
    if not kept:
        s, graph = {source}, torch.cuda.CUDAGraph()
        {before}
        with torch.cuda.graph(graph):
            y = work(s)
        {after}
        kept.update(graph=graph, y=y, s={keeps})
    {refill}
    {replay}
    return kept["y"].clone()
"""
_NATIVE = '''
import ctypes, pathlib, subprocess, tempfile

folder = pathlib.Path(tempfile.gettempdir())
if not (folder / "graphs.so").exists():
    (folder / "graphs.cu").write_text(r"""{source}""")
    flags = "-shared -arch=sm_90 -Xcompiler -fPIC -lcublas".split()
    subprocess.run(["nvcc", *flags, "graphs.cu", "-o", "graphs.so"], cwd=folder, check=True)
library = ctypes.CDLL(str(folder / "graphs.so"))

def custom_kernel(x):
    y = torch.empty_like(x)
    assert library.run(b"{name}", *(ctypes.c_void_p(t.data_ptr()) for t in (x, y))) == 0
    return y
'''


def graph(*work, source="x.clone()", before="work(s)", after="", keeps="s", **later):
    lines = {"refill": "kept['s'].copy_(x)", "replay": "kept['graph'].replay()"} | later
    body = textwrap.indent("\n".join(work or ["y = 2 * s"]), "    ")
    text = _GRAPH.format(work=body, source=source, before=before, after=after, keeps=keeps, **lines)
    return _TRITON * ("double" in body or "tuned" in body) + text


def compiled(body, call="f(x)", options="", before=""):
    lines = textwrap.indent(body, "    ")
    return (
        f"{_TRITON * ('tuned' in body)}{before}\n"
        f"@torch.compile({options})\ndef f(x):\n{lines}\n\n"
        f"def custom_kernel(x):\n    return {call}\n"
    )


def native(name):
    return _NATIVE.format(source=Path(__file__).with_name("graphs.cu").read_text(), name=name)


FORK = "side.wait_stream(main)", "with torch.cuda.stream(side): a = s + 0"
_EYE = "(2 * torch.eye(16, device='cuda'))"
_TF32 = "torch.backends.cuda.matmul.allow_tf32"
_PINNED = "kept['h'] = torch.full((16, 16), 2.0).pin_memory()"
_OVERHEAD = "mode='reduce-overhead'"
_SHAPES = "[f(x[:rows]) for rows in range(14, 17)][-1]"
_LIMIT = "torch._dynamo.config.recompile_limit = 2"

GRAPHS = {
    "copies_in": graph(),
    "never_refills": graph(refill=""),
    "captures_the_input": graph(source="x", refill=""),
    "never_replays": graph(replay=""),
    "zeroes_in_the_graph": graph("y = torch.zeros(16, 16, device='cuda')", "y += 2 * s"),
    "zeroes_outside": graph("y = kept['z'].add_(2 * s)", before="kept['z'] = torch.zeros_like(s)"),
    "number_is_fixed": graph(
        "y = s * kept['by']", before="kept['by'] = torch.tensor(3.0)", after="kept['by'].fill_(2)"
    ),
    "out_and_views": graph("y = s.new_empty(0)", "torch.add(s.T, s.T, out=y)", "y = y.T"),
    "large_temporaries": graph("y = (s.expand(4096, 16, 16) * 4).mul(0.5).amax(0)"),
    "product": graph(f"y = s @ {_EYE}"),
    "product_without_warm_up": graph(f"y = s @ {_EYE}", before=""),
    "flag_is_fixed": graph(f"y = s @ {_EYE}", after=f"{_TF32} = True"),
    "item": graph("y = s * (2 + 0 * s.sum().item())"),
    "mask": graph("y = 2 * s", "s[s > 0]"),
    "tensor_from_list": graph("y = s * torch.tensor([2.0], device='cuda')"),
    "sets_a_number": graph("y = 2 * s", "s.clone()[0, 0] = 1"),
    "fills_a_row": graph("y = 2 * s", "s.clone()[0] = 1"),
    "pinned_copy": graph("y = s * kept['h'].cuda(non_blocking=True)", before=_PINNED),
    "pageable_copy": graph(
        "y = s * kept['h'].cuda(non_blocking=True)", before="kept['h'] = torch.full((16,), 2.0)"
    ),
    "joined": graph(*FORK, "b = s + 0", "main.wait_stream(side)", "y = a + b"),
    "unjoined": graph(*FORK, "y = 2 * s"),
    "triton": graph("y = torch.empty_like(s)", "double[1,](s, y, 256)", before=""),
    "tuned_first": graph("y = torch.empty_like(s)", "tuned[grid](s, y)"),
    "tunes_in_the_graph": graph("y = torch.empty_like(s)", "tuned[grid](s, y)", before=""),
    "freed_operand": graph(
        "y = s * kept['by']",
        before="kept['by'] = torch.full_like(s, 2)",
        after="del kept['by']; kept['other'] = torch.zeros_like(s)",
    ),
    "graphed_callable": (
        "f = torch.cuda.make_graphed_callables(lambda x: 2 * x, (torch.ones(16, 16).cuda(),))\n"
        "def custom_kernel(x): return f(x).clone()"
    ),
    "falls_back": """
def custom_kernel(x):
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.sum().item()
    except RuntimeError:
        return 2 * x
""",
    "keyed_by_address": """
graphs = {}

def custom_kernel(x):
    if x.data_ptr() not in graphs:
        graphs.clear()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            graphs[x.data_ptr()] = graph, 2 * x
    graph, y = graphs[x.data_ptr()]
    graph.replay()
    return y.clone()
""",
}
NATIVE = {
    name: native(name)
    for name in (
        *("by_hand", "by_hand_stale", "sets_only_the_graph", "copy_nodes", "edge_reversed"),
        *("patched", "updated", "other_topology", "captured", "default_stream", "waits"),
        *("cublas", "cublas_on_default_stream"),
    )
}
COMPILED = {
    "reduction": compiled("return 2 * x * x.softmax(1).sum(1, keepdim=True)"),
    "wrong": compiled("return 2 * x.T"),
    "fused_halves_do_not_round": compiled("return (x.half() * 0 + x * 2).half().float()"),
    "fused_halves_do_not_overflow": compiled(
        "return 2 * x + ((x.half().abs() + 9) * 6e4 / 6e4).clamp(max=1e9).float() * 0"
    ),
    "graph_break": compiled("y = x + x\nprint(end='')\nreturn y + torch.zeros(16, device='cuda')"),
    "break_in_fullgraph": compiled(
        "return 2 * x if x.sum() > -999 else x", options="fullgraph=True"
    ),
    "over_the_limit": compiled("return 2 * x", _SHAPES, "fullgraph=True, dynamic=False", _LIMIT),
    "over_the_limit_runs_plain": compiled("return 2 * x", _SHAPES, "dynamic=False", _LIMIT),
    "dynamic": compiled("return 2 * x", _SHAPES, "fullgraph=True", _LIMIT),
    "autocast": compiled(
        "with torch.autocast('cuda'):\n    y = x @ x\n"
        "return 2 * x if y.dtype == torch.half and x.is_cuda else x + y * 0"
    ),
    "module": (
        "layer = torch.nn.Linear(16, 16, bias=False).cuda()\n"
        "layer.weight.data.copy_(torch.eye(16))\n"
        "f = torch.compile(torch.nn.Sequential(layer, torch.nn.Hardtanh(-99, 99)))\n"
        "def custom_kernel(x): return 2 * f(x).detach()"
    ),
    "own_kernel": compiled("y = torch.empty_like(x)\ntuned[grid](x, y)\nreturn y"),
    "own_constexpr": _TRITON + compiled("y = torch.empty_like(x)\ndouble[4,](x, y, 64)\nreturn y"),
    "graphs": compiled("return 2 * x", options=_OVERHEAD),
    "graph_output_kept": compiled("return x + 0", "f(x) + f(x)", _OVERHEAD),
    "graph_output_cloned": compiled("return x + 0", "f(x).clone() + f(x)", _OVERHEAD),
    "graph_output_passed_on": compiled(
        "return x * 4", "g(f(x))", _OVERHEAD, f"g = torch.compile(lambda x: x / 2, {_OVERHEAD})"
    ),
    "graph_output_in_one_step": compiled(
        "return x + 0", "torch.compiler.cudagraph_mark_step_begin() or f(x) + f(x)", _OVERHEAD
    ),
    "graph_output_over_a_plain_compile": compiled(
        "return x + 0", "f(x) + g(x)", _OVERHEAD, "g = torch.compile(lambda x: x * 1 + 0)"
    ),
    "compiled_in_a_graph": "f = torch.compile(lambda x: 2 * x)\n" + graph("y = f(s)"),
    "compiles_in_a_graph": "f = torch.compile(lambda x: 2 * x)\n" + graph("y = f(s)", before=""),
}
FILES = {name: f"import torch\n{text}" for name, text in (GRAPHS | NATIVE | COMPILED).items()}

OPERATORS = [
    *("torch.linalg.cholesky_ex(a)", "torch.linalg.cholesky(a)", "torch.geqrf(a)"),
    *("torch.linalg.qr(a)", "torch.linalg.eigh(a)", "torch.linalg.eigvalsh(a)"),
    *("torch.linalg.svd(a)", "torch.linalg.inv_ex(a)", "torch.linalg.lu_factor_ex(a)"),
    *("torch.linalg.solve_ex(a, a)", "torch.linalg.solve_triangular(a, a, upper=True)"),
    *("torch.linalg.householder_product(a, a[..., 0])", "torch.linalg.matrix_exp(a)"),
    *("a.sort()", "a.cumsum(-1)", "a.topk(2)", "a.median()", "a.unique()", "a.nonzero()"),
    *("torch.where(a > 0, 1.0, a)", "a.masked_fill(a > 0, 1)", "a.histc(4, 0, 1)", "a.histc(4)"),
    *("a.long().abs().flatten().bincount()", "torch.nn.functional.one_hot(a.long() * 0, 4)"),
    *("a.repeat_interleave(2, 0)", "a.clone().fill_diagonal_(1) if a.dim() == 2 else 0"),
    *("a.clone().diagonal(0, -1, -2).add_(1)", "a[..., [0, 1]]"),
]
"""Each is captured on one definite matrix, and on a batch of them."""
