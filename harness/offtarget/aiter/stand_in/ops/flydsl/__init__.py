from .moe_kernels import flydsl_moe_stage2
from .utils import is_flydsl_available

__all__ = ["flydsl_moe_stage2", "is_flydsl_available"]
