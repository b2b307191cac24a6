"""With no GPU, stand in for torch's generators of random numbers on one."""

import struct
from typing import Any, Self
from weakref import WeakValueDictionary

import torch

from harness.offtarget import compat

_STATE = struct.Struct("<QQ")
_by_identity: "WeakValueDictionary[int, GpuGenerator]" = WeakValueDictionary()


class HostGenerator(compat.Generator):
    place = "host"


class GpuGenerator(compat.Generator):
    """Its whole state is a seed, and how far each thread's sequence has been used."""

    place = "gpu"

    def __init__(self, _device: Any = None) -> None:
        _by_identity[compat.generator_id(self)] = self
        self._offset = 0

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed)
        return self.set_offset(0)

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(_STATE.pack(self.initial_seed(), self._offset)), dtype=torch.uint8)

    def set_state(self, new_state: torch.Tensor) -> Self:
        seed, offset = _STATE.unpack(bytes(new_state.tolist()))
        return self.manual_seed(seed).set_offset(offset)


DEFAULT = GpuGenerator()


def behind(generator: Any) -> GpuGenerator | None:
    """Return the one that an operator draws from. torch hands it over in a new object."""
    return DEFAULT if generator is None else _by_identity.get(compat.generator_id(generator))


def install() -> None:
    answers = {
        "manual_seed": lambda seed: DEFAULT.manual_seed(int(seed)) and None,
        "manual_seed_all": lambda seed: DEFAULT.manual_seed(int(seed)) and None,
        "initial_seed": lambda: DEFAULT.initial_seed(),
        "get_rng_state": lambda device=None: DEFAULT.get_state(),
        "set_rng_state": lambda new_state, device=None: DEFAULT.set_state(new_state) and None,
    }
    vars(torch.cuda).update(answers)
