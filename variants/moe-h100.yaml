# yaml-language-server: $schema=variant.schema.json
problem: amd-moe-mxfp4
gpu: H100
notes: Weights decoded to bf16 in registers and multiplied by wgmma, with tiles timed on an H100.
default:
  backend: fused-moe
  kernels: wgmma
  block_m: 16
  up_stages: 4
  down_stages: 4
  down_tiles: 4
shapes:
  - when: {nroutedexperts: "<=32", bs: ">=512"}
    block_m: 128
    extra_m: 32
    up_warps: 8
    down_warps: 8
