# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
notes: One Triton kernel that quantises A in its K loop, with 16x128x512 tiles on every shape.
env:
  HIP_FORCE_DEV_KERNARG: 1
  GPU_MAX_HW_QUEUES: 2
default:
  backend: triton-fused
  block_m: 16
  block_n: 128
  block_k: 512
  group_m: 4
  num_warps: 4
  num_stages: 1
  waves_per_eu: 2
shapes:
  - when: {k: ">=4096"}
    split_k: max
  - when: {k: 512}
    num_warps: 8
    num_stages: 2
  - when: {k: 1536}
    num_stages: 2
  - when: {m: 64, n: 7168, k: 2048}
    split_k: 2
    num_stages: 2
