"""The limits of cuBLAS, cuSOLVER and cuDNN. torch states them only in the code for that GPU."""

import torch

from harness.offtarget import devices

_PLAIN_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot")
_FACTORISATIONS = (
    *("linalg_cholesky_ex", "cholesky", "cholesky_inverse", "cholesky_solve", "geqrf", "linalg_qr"),
    *("linalg_householder_product", "ormqr", "_linalg_eigh", "_linalg_svd", "linalg_inv_ex"),
    *("linalg_lu", "linalg_lu_factor_ex", "_linalg_solve_ex", "linalg_solve_triangular"),
    "triangular_solve",
)
_WITHOUT_FP8 = ("sm_75", "sm_80")


def refuse(name: str, args: tuple, kwargs: dict) -> None:
    """Raise as torch does on a GPU, for a call that a CPU would work out."""
    if name in _PLAIN_PRODUCTS and _is_fp8(args[1]):
        raise RuntimeError(f"torch has no GPU kernel of {name} for fp8. Use _scaled_mm.")
    if name in (*_PLAIN_PRODUCTS, "convolution") and _is_whole(args[1]):
        raise RuntimeError(f"torch has no GPU kernel of {name} for {args[1].dtype}")
    if name in _FACTORISATIONS and args[0].dtype in (torch.float16, torch.bfloat16):
        raise RuntimeError(f"torch has no GPU kernel of {name} for {args[0].dtype}. Use fp32.")
    if name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels"):
        raise RuntimeError("on a GPU, linalg.lstsq has only the driver 'gels'")
    if name == "_int_mm" and (len(args[0]) <= 16 or any(size % 8 for size in args[1].shape)):
        raise RuntimeError("_int_mm needs over 16 rows, and its other sizes as multiples of 8")
    if name == "_scaled_mm" and args[0].dtype == torch.float4_e2m1fn_x2 and any(args[7:8]):
        raise RuntimeError("`use_fast_accum` is not supported for Float4_e2m1fn_x2 matrices")
    if name == "_scaled_mm" and _is_fp8(args[0]):
        a, b = args[:2]
        if a.dtype == b.dtype == torch.float8_e5m2 and devices.target().vendor == "nvidia":
            raise RuntimeError("Multiplication of two Float8_e5m2 matrices is not supported")
        if devices.target().arch in _WITHOUT_FP8:
            raise RuntimeError(f"the {devices.target().name} has no fp8 products")
        if a.stride(1) != 1 or b.stride(0) != 1:
            raise RuntimeError("cuBLASLt multiplies only a row-major by a column-major matrix")
        if any(size % 16 for size in b.shape):
            raise RuntimeError(f"_scaled_mm needs multiples of 16 for mat2, not {list(b.shape)}")


def _is_whole(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _is_fp8(tensor: torch.Tensor) -> bool:
    return str(tensor.dtype).startswith("torch.float8")
