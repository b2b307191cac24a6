"""The MXFP4 number format, in plain torch. Codes and scales are uint8 tensors throughout."""

from harness.mxfp4.layouts import (
    POISON,
    round_up,
    shuffle_scales,
    shuffle_weight,
    unshuffle_scales,
    unshuffle_weight,
)
from harness.mxfp4.quantisers import (
    E2M1_VALUES,
    GROUP,
    MOE_ACTIVATIONS,
    MOE_WEIGHTS,
    REFERENCE,
    Rounding,
    decode_codes,
    decode_scales,
    dequantise,
    draw_normal,
    multiply,
    quantise,
)

__all__ = [
    "E2M1_VALUES",
    "GROUP",
    "MOE_ACTIVATIONS",
    "MOE_WEIGHTS",
    "POISON",
    "REFERENCE",
    "Rounding",
    "decode_codes",
    "decode_scales",
    "dequantise",
    "draw_normal",
    "multiply",
    "quantise",
    "round_up",
    "shuffle_scales",
    "shuffle_weight",
    "unshuffle_scales",
    "unshuffle_weight",
]
