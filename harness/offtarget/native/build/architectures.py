"""Which GPUs nvcc's flags build for, and which of those builds a GPU loads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_OPTIONS = {
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-code", "--gpu-code"), "code"),
    **dict.fromkeys(("-gencode", "--generate-code"), "gencode"),
}
_NVCC_DEFAULT = "sm_75"


@dataclass(frozen=True)
class Architecture:
    source: str
    """What the PTX is for, such as `90a`."""
    binary: str | None
    """None where only the PTX is kept, which the driver compiles for the GPU."""

    def runs_on(self, arch: str) -> bool:
        gpu, built = _number(arch), self.binary or self.source
        if built.endswith("a"):
            return _number(built) == gpu
        stays_in_family = bool(self.binary) or built.endswith("f")
        return _number(built) <= gpu and (not stays_in_family or _number(built) // 10 == gpu // 10)

    def flag(self, arch: str) -> str:
        is_left_to_driver = self.runs_on(arch) and self.source.isdigit()
        binary = self.binary or (arch.removeprefix("sm_") if is_left_to_driver else self.source)
        return f"-gencode=arch=compute_{self.source},code=sm_{binary}"


def split_flags(flags: Sequence[str], arch: str) -> tuple[list[Architecture], list[str]]:
    """Return what the flags build for when the GPU is `arch`, and the other flags."""
    given: dict[str, list[str]] = {"arch": [], "code": [], "gencode": []}
    others, words = [], iter(flags)
    for word in words:
        option, _, value = word.partition("=")
        if option in _OPTIONS:
            given[_OPTIONS[option]].append(value or next(words, ""))
        else:
            others.append(word)
    pairs = [value.partition("code=")[::2] for value in given["gencode"]]
    if given["arch"] or not pairs:
        name = re.sub("native|all.*", arch, (given["arch"] or [_NVCC_DEFAULT])[-1])
        pairs.append((name, ",".join(given["code"]) or f"{name},{name.replace('sm', 'compute')}"))
    built = [
        Architecture(source, number if kind != "compute" else None)
        for virtual, codes in pairs
        for source in re.findall(r"_(\d+[af]?)", virtual)[:1]
        for kind, number in re.findall(r"(sm|compute|lto)_(\d+[af]?)", codes)
    ]
    return list(dict.fromkeys(built)), others


def loaded_by(arch: str, built: Sequence[Architecture]) -> Architecture | None:
    """Return the build that the GPU takes: a binary before PTX, and the newest that fits."""
    fitting = [one for one in built if one.runs_on(arch)]
    return max(fitting, key=lambda x: (bool(x.binary), _number(x.source), x.source), default=None)


def _number(name: str) -> int:
    return int(re.findall(r"\d+", name)[0])
