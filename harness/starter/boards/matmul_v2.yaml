knobs:
  # auto is wgmma on an H100, and cublas elsewhere.
  kernel: {default: auto, range: [auto, cublas, triton]}
  # For the wgmma kernel:
  gemm_stages: {default: 4, range: [3, 4]}
  gemm_cluster: {default: 2, range: [1, 2]}
  gemm_band: {default: 8, range: [2, 4, 8, 16]}
  # For the Triton kernel:
  block_m: {default: 128, range: [64, 128, 256]}
  block_n: {default: 256, range: [64, 128, 256]}
  block_k: {default: 64, range: [32, 64, 128]}
  warps: {default: 8, range: [4, 8]}
  stages: {default: 3, range: [2, 3, 4]}
