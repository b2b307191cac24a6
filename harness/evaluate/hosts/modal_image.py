"""The image of the leaderboard's Modal runners, by kernelbot's recipe of July 2026."""

import modal

from harness.evaluate.hosts.boot import REQUIREMENTS

# Each group is installed on its own, and in this order, so that versions resolve as on the board.
_PACKAGES = (
    "ninja~=1.11 wheel~=0.45 requests~=2.32.4 packaging~=25.0 numpy~=2.3 pytest PyYAML",
    "tinygrad~=0.10 helion",
    "nvidia-cutlass-dsl==4.5.2 cuda-core[cu13] cuda-python[all]==13.0 cuda-tile==1.4.0"
    " nvmath-python[cu13-dx]==0.9.0 nvidia-libmathdx-cu13==0.3.2.6"
    " cuda-toolkit[cccl,nvrtc]==13.0.2",
    "torch==2.12.0",
)
_CUTLASS, _MATHDX = "/opt/cutlass", "/opt/mathdx"
_MATHDX_URL = (
    "https://developer.download.nvidia.com/compute/cublasdx/redist/cublasdx/cuda13/"
    "nvidia-mathdx-26.06.0-cuda13.tar.gz"
)
_MATHDX_SHA256 = "042b7c57a636c271cca32dffcc0a822ed6b2abc0b8ef5703ab2445d58563a1e6"
_HEADERS = (
    *(f"{_MATHDX}/include", f"{_MATHDX}/external/cutlass/include"),
    *(f"{_CUTLASS}/include", f"{_CUTLASS}/tools/util/include"),
)


def boards_image() -> modal.Image:
    """Return the board's image, with a last layer of what Kettle itself needs."""
    image = modal.Image.from_registry("nvidia/cuda:13.3.0-devel-ubuntu24.04", add_python="3.13")
    image = image.run_commands('ln -sf "$(which python)" /usr/local/bin/python3')
    image = image.apt_install("git", "curl", "gcc-13", "g++-13", "clang-18")
    for group in _PACKAGES:
        image = image.uv_pip_install(*group.split())
    image = image.run_commands(
        f"git clone --depth=1 --branch=v4.5.2 https://github.com/NVIDIA/cutlass {_CUTLASS}",
        f"curl --fail --location --output /tmp/mathdx.tgz {_MATHDX_URL}"
        f" && echo '{_MATHDX_SHA256}  /tmp/mathdx.tgz' | sha256sum --check"
        f" && mkdir {_MATHDX} && tar -xf /tmp/mathdx.tgz -C {_MATHDX} --strip-components=4"
        " && rm /tmp/mathdx.tgz",
    )
    headers = ":".join(_HEADERS)
    image = image.env(
        {"CUTLASS_PATH": _CUTLASS, "MATHDX_HOME": _MATHDX, "CPLUS_INCLUDE_PATH": headers}
    )
    # Only the CPU's search for races needs this clang, and it warns if there is none.
    image = image.run_commands("apt-get update && apt-get install --yes clang-20 || true")
    return image.uv_pip_install(*REQUIREMENTS)
