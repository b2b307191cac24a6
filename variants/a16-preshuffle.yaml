# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
notes: aiter's Triton GEMM, launched directly on the benchmark shapes and wrapped on the others.
default:
  backend: aiter-a16wfp4
  launch: wrapper
shapes:
  - when: {n: [3072, 7168], k: [1536, 2048]}
    block_m: 8
    block_n: 128
    num_stages: 2
    waves_per_eu: 4
    cache_modifier: .cg
  - when: {m: 64, n: 7168, k: 2048}
    launch: direct
  - when: {m: 256, n: 3072, k: 1536}
    launch: direct
  - when: {m: [4, 32], n: [2880, 4096], k: 512}
    launch: direct
    block_m: 8
    block_n: 128
    num_warps: 4
    cache_modifier: .cg
  - when: {m: 4, n: 2880, k: 512}
    waves_per_eu: 1
  - when: {m: 16, n: 2112, k: 7168}
    launch: direct
    block_n: 32
    split_k: 14
    waves_per_eu: 4
    reduce_n: 16
