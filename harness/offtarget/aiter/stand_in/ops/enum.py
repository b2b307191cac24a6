"""aiter's two C++ enums. They convert to int but never equal one."""

import enum


class _NativeEnum(enum.Enum):
    def __index__(self) -> int:
        return self.value


class ActivationType(_NativeEnum):
    No = -1
    Silu = 0
    Gelu = 1
    Swiglu = 2


class QuantType(_NativeEnum):
    No = 0
    per_Tensor = 1
    per_Token = 2
    per_1x32 = 3
    per_1x128 = 4
    per_128x128 = 5
