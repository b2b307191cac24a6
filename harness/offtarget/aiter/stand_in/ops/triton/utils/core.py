"""Where the Triton wrappers find their JSON configs."""

from harness.offtarget.aiter import install_folder

AITER_TRITON_OPS_PATH = str(install_folder.package() / "ops" / "triton")
AITER_TRITON_CONFIGS_PATH = f"{AITER_TRITON_OPS_PATH}/configs"
