"""A CUDA file for any board, with a kernel that has the board's tensors as its arguments."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.errors import UsageError
from harness.forms import Form
from harness.parsing import parse_quietly

_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "at::Half",
    "bfloat16": "at::BFloat16",
    "bool": "bool",
    "complex64": "float2",
    "complex128": "double2",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
"""By dtype. The rest are kinds of fp8 and packed fp4, which a kernel reads as bytes."""
_TAKEN = re.compile(
    r"i|size|kernel|run|THREADS|(expected|result).*|and|auto|bool|case|char|const|default|delete|do"
    r"|double|float|half|int|long|new|operator|short|signed|switch|template|this|union|void|_.*"
)


@dataclass(frozen=True)
class _Tensor:
    name: str
    form: Form
    source: str
    """The Python that gives it."""

    @property
    def type(self) -> str:
        return _TYPES.get(self.form.name, "uint8_t")

    @property
    def expected(self) -> str:
        return self.name.replace("result", "expected")


def cuda_files(
    board: str, name: str, reference: str, forms: tuple[Form, Form], paths: tuple[str, str]
) -> tuple[str, str]:
    """Return the template and the kernel's source. `paths` are the kernel's and the reference's."""
    data, output = forms
    inputs = list(_inputs(data, _unpacked_names(reference)))
    leaves = list(output.leaves("expected"))
    if not leaves or any(form.kind != "tensor" for _, form in leaves):
        raise UsageError(f"{board} does not return tensors, so Kettle has no CUDA start for it.")
    outputs = [
        _Tensor("result" if source == "expected" else f"result_{number}", form, source)
        for number, (source, form) in enumerate(leaves)
    ]
    names = [one.name for one in inputs] + [x for one in outputs for x in (one.expected, one.name)]
    slots = {
        "board": board,
        "extension": "ext_" + re.sub(r"\W", "_", name, flags=re.ASCII),
        "kernel": paths[0],
        "reference": paths[1],
        "inputs": inputs,
        "outputs": outputs,
        "declaration": f"void run({', '.join(f'torch::Tensor {one}' for one in names)})",
        "result": _rebuilt(output, (one.name for one in outputs)),
    }
    jinja = Environment(
        loader=PackageLoader(__package__, "cuda"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    host, kernel = (jinja.get_template(x).render(slots) for x in ("host.py.j2", "kernel.cu.j2"))
    return host, kernel


def _inputs(data: Form, names: list[str]) -> Iterator[_Tensor]:
    """Yield the tensors that every case has. A list within the inputs may differ in length."""
    if data.kind == "tensor":
        yield _Tensor("input", data, "data")
    named = dict(enumerate(names)) if len(set(names)) == len(data.parts) else {}
    for number, (key, part) in enumerate(data.parts):
        name = named.get(number, "")
        is_usable = name.isascii() and name and not _TAKEN.fullmatch(name)
        if part.kind == "tensor":
            yield _Tensor(name if is_usable else f"input_{number}", part, f"data[{key!r}]")


def _unpacked_names(reference: str) -> list[str]:
    """Return what the reference calls its inputs, as in `a, b, c = data`."""
    for function in parse_quietly(reference).body:
        if isinstance(function, ast.FunctionDef) and function.name == "ref_kernel":
            parameters = [parameter.arg for parameter in function.args.args]
            for node in ast.walk(function):
                match node:
                    case ast.Assign([ast.Tuple(items)], ast.Name(whole)) if whole in parameters:
                        # Where one name serves several, each is `_`, and so gets a number.
                        names = (getattr(item, "id", "_") for item in items)
                        return [x if x != "_" else f"_{n}" for n, x in enumerate(names)]
    return []


def _rebuilt(form: Form, names: Iterator[str]) -> str:
    """Return Python for a value of this form, with the names in place of its tensors."""
    if form.kind == "tensor":
        return next(names)
    parts = [(key, _rebuilt(part, names)) for key, part in form.parts]
    if form.kind == "mapping":
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in parts) + " }"
    items = ", ".join(part for _, part in parts)
    return f"[{items}]" if form.name == "list" else f"({items}{',' * (len(parts) == 1)})"
