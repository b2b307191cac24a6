"""What the hooks take from inside torch and Triton, and the versions that Kettle is tested with.

A private name is imported from here by its key in `PRIVATE_NAMES`, and loaded only then. Those
that the Triton engine needs are in `emulate/tiles/internals.py`.
"""

import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

TESTED = {"torch": ("2.10", "2.11", "2.12", "2.13", "2.14"), "triton": ("3.6", "3.7", "3.8")}

PRIVATE_NAMES = {
    "BackendCompilerFailed": "torch._dynamo.exc:BackendCompilerFailed",
    "ConvertFrameReturn": "torch._dynamo.types:ConvertFrameReturn",
    "CudaInterface": "torch._dynamo.device_interface:CudaInterface",
    "DynamoError": "torch._dynamo.exc:TorchDynamoException",
    "FrameAction": "torch._dynamo.types:FrameAction",
    "FrameExecStrategy": "torch._dynamo.types:FrameExecStrategy",
    "GridExpr": "torch._inductor.runtime.triton_heuristics:GridExpr",
    "OverRecompileLimit": "torch._dynamo.exc:FailOnRecompileLimitHit",
    "RestartAnalysis": "torch._dynamo.exc:RestartAnalysis",
    "SkipFrame": "torch._dynamo.exc:SkipFrame",
    "choose_gpu_driver": "torch._inductor.runtime.triton_helpers:set_driver_to_gpu",
    "compile_graph": "torch:_TorchCompileInductorWrapper.__call__",
    "constant_types": "torch._dynamo.utils:common_constant_types",
    "convert_frame": "torch._dynamo.convert_frame:CatchErrorsWrapper.__call__",
    "current_step": "torch._inductor.cudagraph_trees:CUDAGraphTreeManager.get_curr_generation",
    "device_guard": "torch.cuda:_DeviceGuard",
    "empty_on_gpu": "torch._C._dynamo.guards:_empty_strided_cuda",
    "guard_modes": "torch._dynamo.guards:GuardBuilder.TORCH_FUNCTION_STATE",
    "inductor_settings": "torch._inductor.config",
    "lacks_autocast": "torch.cuda.amp.common:amp_definitely_not_available",
    "precompile_kernel": "torch._inductor.runtime.triton_heuristics:CachingAutotuner.precompile",
    "run_kernel": "torch._inductor.runtime.triton_heuristics:CachingAutotuner.run",
    "with_graphs": "torch._inductor.compile_fx:cudagraphify",
    "with_graph_trees": "torch._inductor.cudagraph_trees:cudagraphify_impl",
    "FakeTensorConverter": "torch._subclasses.fake_tensor:FakeTensorConverter",
    "GraphBreak": "torch._dynamo.exc:Unsupported",
    "UserError": "torch._dynamo.exc:UserError",
    "has_triton": "torch.utils._triton:has_triton",
    "mode_count": "torch._C:_len_torch_function_stack",
    "modes_are_on": "torch._C:_is_torch_function_mode_enabled",
    "pop_mode": "torch._C:_pop_torch_function_stack",
    "push_mode": "torch._C:_push_on_torch_function_stack",
    "DispatchKey": "torch._C:DispatchKey",
    "DispatchKeySet": "torch._C:DispatchKeySet",
    "DisableAutocast": "torch._C:_DisableAutocast",
    "DisableTorchDispatch": "torch._C:_DisableTorchDispatch",
    "DisableTorchFunction": "torch._C:DisableTorchFunction",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "Generator": "torch._C:Generator",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "ScriptFunction": "torch._C:ScriptFunction",
    "ScriptMethod": "torch._C:ScriptMethod",
    "StorageBase": "torch._C:StorageBase",
    "TensorBase": "torch._C:TensorBase",
    "build_extension": "torch.utils.cpp_extension:_jit_compile",
    "extension_folder": "torch.utils.cpp_extension:_get_build_directory",
    "make_subclass": "torch:Tensor._make_subclass",
    "precompile_extension_header": (
        "torch.utils.cpp_extension:_check_and_build_extension_h_precompiler_headers"
    ),
    "use_idle_device_guard": "torch._C:_ensureCUDADeviceGuardSet",
    "compile_cuda_kernel": "torch.cuda:_compile_kernel",
    "cuda_driver_library": "torch.cuda._utils:_get_gpu_runtime_library",
    "nvrtc_wrapper": "torch.cuda._utils",
    "cuda_arch_flags": "torch.utils.cpp_extension:_get_cuda_arch_flags",
    "default_device": "torch.utils._device",
    "device_constructors": "torch.utils._device:_device_constructors",
    "flop_formulas": "torch.utils.flop_counter:flop_registry",
    "from_capsule": "torch._C:_from_dlpack",
    "has_kernel_for": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "has_storage": "torch._C:_has_storage",
    "operator_names": "torch._C:_dispatch_get_all_op_names",
    "pytree": "torch.utils._pytree",
    "raw_stream": "torch._C:_cuda_getCurrentRawStream",
    "register_script_builtin": "torch.jit._builtins:_register_builtin",
    "registrations_for": "torch._C:_dispatch_get_registrations_for_dispatch_key",
    "run_ninja": "torch.utils.cpp_extension:_run_ninja_build",
    "set_deterministic": "torch._C:_set_deterministic_algorithms",
    "start_cuda": "torch.cuda:_lazy_init",
    "storage_use_count": "torch._C:_storage_Use_Count",
    "traced_convolution": "torch:ops.aten._convolution",
    "GluonASTSource": "triton.experimental.gluon._runtime:GluonASTSource",
    "bench_config": "triton.runtime.autotuner:Autotuner._bench",
    "libtriton": "triton._C.libtriton",
    "load_modifier": "triton.language.semantic:TritonSemantic._str_to_load_cache_modifier",
    "pack_args": "triton.runtime.jit:JITFunction._pack_args",
    "scratch_allocator": "triton.runtime._allocation:_allocator",
    "triton_type_of": "triton._utils:canonicalize_dtype",
}


def __getattr__(name: str) -> Any:
    """Look a private name up. Until it is replaced, that gives the library's own value."""
    if name not in PRIVATE_NAMES:
        raise AttributeError(name)
    library = import_module(re.split("[.:]", PRIVATE_NAMES[name])[0])
    if reason := why_untested(library):
        raise RuntimeError(reason)
    return pkgutil.resolve_name(PRIVATE_NAMES[name])


def replace(name: str, value: Any) -> None:
    """Patch a private name where its library keeps it."""
    module, _, path = PRIVATE_NAMES[name].partition(":")
    holder, _, attribute = path.rpartition(".")
    setattr(pkgutil.resolve_name(f"{module}:{holder}"), attribute, value)


def dispatch_mode() -> type:
    """Return a base for dispatch modes that does not import Dynamo, which takes seconds."""
    members = {"_should_skip_dynamo": classmethod(lambda cls: False)}
    return type("DispatchMode", (__getattr__("TorchDispatchMode"),), members)


def body_of(operator: Any) -> Callable | None:
    """Return the Python that runs a higher-order operator, unless autocast has a rule for it."""
    keys = __getattr__("DispatchKey")
    if keys.AutocastCUDA in operator.py_kernels:
        return None
    return operator.py_kernels.get(keys.CompositeExplicitAutograd)


def storage_id(tensor: Any) -> int:
    """A number that all views of one allocation share."""
    return tensor.untyped_storage()._cdata


def generator_id(generator: Any) -> int:
    """Return a number that is the same for all Python objects of one generator."""
    return generator._cdata


def storage_users(storage: Any) -> int:
    """Return how many tensors are on a storage. Its Python object counts as one more."""
    return __getattr__("storage_use_count")(storage._cdata)


def arguments_of(operator: Any, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that an operator was given, by their names in its schema."""
    names = (parameter.name for parameter in operator._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


@cache
def composite_of(operator: Any) -> Callable[..., Any] | None:
    """Return the code of an operator that only calls others, as `matmul` calls `mm`.

    Autograd runs that before a mode sees the call. In inference mode nothing does.
    """
    keys, has_kernel = __getattr__("DispatchKey"), __getattr__("has_kernel_for")
    own = keys.CPU, keys.CompositeExplicitAutograd, keys.CompositeExplicitAutogradNonFunctional
    if operator.namespace != "aten" or not has_kernel(
        operator.name(), keys.CompositeImplicitAutograd
    ):
        return None
    if any(has_kernel(operator.name(), key) for key in own):
        return None
    return partial(operator._op_dk, keys.CompositeImplicitAutograd)


def written_by(operator: Any) -> set[str]:
    """Return the names of the arguments that an operator writes to."""
    return {parameter.name for parameter in operator._schema.arguments if parameter.is_write}


def set_launcher(kernel: Any, launcher: Callable[..., None]) -> None:
    """Make a compiled Triton kernel count as loaded, and launch through `launcher`."""
    kernel._run = launcher


def release_of(version: str) -> str:
    """`3.6` for `3.6.0+git1234`."""
    return ".".join(version.split(".")[:2])


def why_untested(library: ModuleType) -> str | None:
    """Return the reason to refuse this version of torch or Triton, if there is one."""
    name, tested = library.__name__, TESTED[library.__name__]
    if release_of(library.__version__) in tested:
        return None
    return (
        f"this Python has {name} {library.__version__}, and Kettle is tested only with "
        f"{tested[0]} to {tested[-1]}. Install `torch>={TESTED['torch'][0]},"
        f"<={TESTED['torch'][-1]}.99`, which brings its own Triton."
    )


def on_import(name: str, patch: Callable[[ModuleType], object]) -> None:
    """Call `patch` on a module once it is imported. Some are too slow to import just in case."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _PatchOnImport(name, patch))


@dataclass
class _PatchOnImport(MetaPathFinder):
    name: str
    patch: Callable[[ModuleType], object]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self.name else None
        if spec and spec.loader:
            self._patch_after(spec.loader)
        return spec

    def _patch_after(self, loader: Loader) -> None:
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            self.patch(module)

        loader.exec_module = execute_and_patch  # type: ignore[method-assign]
