knobs:
  kernel: {default: cublas, range: [cublas, triton]}
  # For the Triton kernel:
  block_m: {default: 128, range: [64, 128, 256]}
  block_n: {default: 256, range: [64, 128, 256]}
  block_k: {default: 64, range: [32, 64, 128]}
  warps: {default: 8, range: [4, 8]}
  stages: {default: 3, range: [2, 3, 4]}
