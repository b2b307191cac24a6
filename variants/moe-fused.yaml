# yaml-language-server: $schema=variant.schema.json
problem: amd-moe-mxfp4
notes: |-
  Our own kernels on the FP4 matrix instruction, with no aiter. Tiles follow the tokens that an
  expert gets, and have not been timed on an MI355X.
env:
  HIP_FORCE_DEV_KERNARG: 1
default:
  backend: fused-moe
  block_m: 32
  block_k: 512
  down_tiles: 2
  matrix_instr_nonkdim: 16
shapes:
  - when: {bs: "<=32"}
    block_m: 16
    up_block_n: 64
    cache_modifier: .cg
  - when: {nroutedexperts: ">=256", bs: "<=128"}
    block_m: 16
    cache_modifier: .cg
  - when: {nroutedexperts: "<=32", bs: ">=512"}
    block_m: 64
