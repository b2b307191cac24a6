import pytest

from harness.offtarget.native.build.architectures import loaded_by, split_flags


@pytest.mark.parametrize(
    ("flags", "gpu", "compiled"),
    [
        ("", "sm_90", "compute_75,code=sm_90"),
        ("-arch=native", "sm_89", "compute_89,code=sm_89"),
        ("-arch sm_80", "sm_100", "compute_80,code=sm_100"),
        ("-arch=sm_100", "sm_90", None),
        ("--gpu-architecture=sm_90a", "sm_100", None),
        ("-gencode arch=compute_80,code=sm_80", "sm_89", "compute_80,code=sm_80"),
        ("-gencode=arch=compute_80,code=sm_80", "sm_90", None),
        ("-gencode=arch=compute_80,code=[sm_80,compute_80]", "sm_90", "compute_80,code=sm_90"),
        ("-arch=sm_80 -gencode=arch=compute_90a,code=sm_90a", "sm_90", "compute_90a,code=sm_90a"),
        ("-gencode=arch=compute_90,code=sm_90", "sm_100", None),
        ("-gencode=arch=compute_90,code=compute_90", "sm_100", "compute_90,code=sm_100"),
    ],
)
def test_a_gpu_loads_its_own_binary_or_older_ptx(flags, gpu, compiled):
    built, others = split_flags(["-O3", *flags.split()], gpu)
    loaded = loaded_by(gpu, built)
    assert others == ["-O3"]
    assert (loaded and loaded.flag(gpu).removeprefix("-gencode=arch=")) == compiled
