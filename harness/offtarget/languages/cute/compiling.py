"""Keep the PTX of what CuTe DSL compiles, with the user's lines, and reuse earlier compiles."""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from harness.code import tools
from harness.code.lines import Line
from harness.findings import Place
from harness.offtarget.callers import running_place
from harness.offtarget.native.runtime import images

_PTX_OPTION = re.compile(r"dump-ptx-path='(.*?)'")
# Code that was moved out of a loop has line 0. It gets the next line, which is in that loop.
_HOISTED = re.compile(rb"\.loc\s+\d+ 0 \d+(?=(?s:.*?)(\.loc\s+\d+ [1-9]\d* \d+))")
_TOUCHES_FILES = re.compile(r"(dump-cubin-path|link-libraries)='")


def patch() -> None:
    compiler, dsl = (import_module(f"cutlass.base_dsl.{name}") for name in ("compiler", "dsl"))
    compiler.Compiler.compile = _keeping_ptx(compiler.Compiler.compile)
    compiler.CompileOptions.generate_line_info = True
    # Its own cache on disk has no PTX, and its key takes a hash of the whole installation.
    for name in ("load_cache_from_path", "dump_cache_to_path"):
        setattr(dsl, name, lambda *_args, **_kwargs: None)
    front_end = import_module("cutlass.cutlass_dsl.cutlass").CutlassBaseDSL
    front_end.get_version = lambda _self: hashlib.sha256()


def binary_of(module: Any) -> bytes | None:
    """Return a compiled module's device code, if it has any."""
    for operation in module.body.operations:
        attributes = operation.attributes
        if "sym_name" in attributes and attributes["sym_name"].value == "kernels_binary":
            return attributes["value"].value_bytes
    return None


class _PythonLines:
    """The `SourceMap` of traced code. Each operation has the line of the user's that made it."""

    def own_file(self, path: str) -> str | None:
        return None if "nvidia_cutlass_dsl" in Path(path).parts else Path(path).name

    def place(self, line: Line | None) -> Place:
        return Place(*line) if line else running_place() or Place("a CuTe DSL kernel", 1)


def _keeping_ptx(run_passes: Callable) -> Callable:
    def compile_once(compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> None:
        if "cute-to-nvvm{" not in pipeline:
            run_passes(compiler, module, pipeline, *args, **kwargs)
            return
        wanted = _PTX_OPTION.search(pipeline)
        pipeline = _PTX_OPTION.sub("", pipeline).replace("line-info=false", "line-info=true")
        # The hook adds TVM FFI's entry point, which is no part of the key.
        unhooked = type(compiler)(compiler.passmanager, compiler.execution_engine)

        def compile_into(folder: Path) -> None:
            dumping = pipeline.replace("{", f"{{dump-ptx-path='{folder}/code' ", 1)
            run_passes(unhooked, module, dumping, *args, **kwargs)
            # The host code needs no lines, and LLVM refuses some that it is given.
            run_passes(unhooked, module, "builtin.module(strip-debuginfo)")
            module.operation.write_bytecode(written := io.BytesIO())
            (folder / "module").write_bytes(written.getvalue())

        with tempfile.TemporaryDirectory() as scratch:
            if _TOUCHES_FILES.search(pipeline):
                compile_into(folder := Path(scratch))
            else:
                folder = tools.cached(_key(module, pipeline), compile_into)
                _replace_body(module, (folder / "module").read_bytes())
            for file in folder.glob("code*.ptx"):
                ptx = _HOISTED.sub(rb"\1", file.read_bytes())
                images.remember(binary_of(module) or b"", ptx, _PythonLines())
                if wanted:
                    shutil.copy(file, wanted[1] + file.name.removeprefix("code"))
        if compiler._post_compile_hook:
            compiler._post_compile_hook(module)

    return compile_once


def _key(module: Any, pipeline: str) -> tuple[str, ...]:
    """Return all that decides a compile. Tracing runs each time, so Python's state is in it."""
    text = module.operation.get_asm(enable_debug_info=True)
    if place := running_place():  # Each run has its copy of the file in a new folder.
        text = text.replace(place.file, Path(place.file).name)
    return text, pipeline, metadata.version("nvidia-cutlass-dsl"), Path(__file__).read_text()


def _replace_body(module: Any, bytecode: bytes) -> None:
    compiled = type(module).parse(bytecode, module.context)
    for operation in list(module.body.operations):
        operation.erase()
    for operation in list(compiled.body.operations):
        module.body.append(operation)
