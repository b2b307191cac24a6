# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
notes: >-
  Hardware FP4 conversion, shuffled B and write-through stores, with tiles published for the
  MI355X.
env:
  HIP_FORCE_DEV_KERNARG: 1
default:
  backend: triton-fused
  quant: hardware
  b_layout: shuffled
  store_modifier: .wt
  matrix_instr_nonkdim: 16
  block_m: 16
  block_n: 128
  block_k: 256
  num_warps: 4
  num_stages: 2
  waves_per_eu: 2
shapes:
  - when: {m: 4, n: 2880, k: 512}
    block_m: 4
    waves_per_eu: 1
  - when: {n: 2112, k: 7168}
    block_k: 512
    split_k: 14
    waves_per_eu: 3
    cache_modifier: .cg
  - when: {m: 32, n: 4096, k: 512}
    block_n: 32
    num_stages: 3
    waves_per_eu: 3
    cache_modifier: .cg
  - when: {m: 32, n: 2880, k: 512}
    block_m: 8
  - when: {m: 64, n: 7168, k: 2048}
    cache_modifier: .cg
  - when: {m: 256}
    block_n: 256
    block_k: 512
    num_warps: 8
