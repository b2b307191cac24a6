"""aiter's short names for torch's dtypes, as they are on gfx950."""

import torch

bf16 = torch.bfloat16
fp16 = torch.float16
fp32 = torch.float32
fp8 = torch.float8_e4m3fn
fp8_e8m0 = torch.float8_e8m0fnu
fp4x2 = torch.float4_e2m1fn_x2
i4x2 = torch.int4  # type: ignore[attr-defined]
i8 = torch.int8
i16 = torch.int16
i32 = torch.int32
u32 = torch.uint32
