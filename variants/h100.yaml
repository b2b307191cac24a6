# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
gpu: H100
notes: One launch a call, tuned on an H100 with a cold cache.
default:
  backend: hopper
  block_m: 32
  block_n: 32
shapes:
  - when: {m: "<=16"}
    block_m: 16
  - when: {m: "<=8"}
    block_m: 8
    block_n: 16
  - when: {m: 32, k: 512}
    block_m: 16
  - when: {m: 32, n: 2880, k: 512}
    block_n: 48
  # Every block reads its own slice of A, so a long K wants wide blocks and many slices.
  - when: {m: "<=16", k: ">=7168"}
    block_n: 144
    split_k: 8
    k_warps: 14
    sum_warps: 3
  - when: {m: ">32"}
    kernel: wgmma
    block_m: 64
    block_n: 128
    stages: 8
  - when: {m: ">32", k: ">=1024"}
    split_k: 2
  - when: {m: ">=256", k: ">=1024"}
    block_n: 192
    stages: 6
