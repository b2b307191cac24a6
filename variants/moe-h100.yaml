# yaml-language-server: $schema=variant.schema.json
problem: amd-moe-mxfp4
gpu: H100
notes: Weights decoded to bf16 in registers and multiplied by wgmma, with blocks timed on an H100.
default:
  backend: fused-moe
  kernels: wgmma
  block_m: 32
  down_tiles: 1
shapes:
  - when: {bs: ">64"}
    block_m: 64
  - when: {nroutedexperts: ">=256", bs: ">64"}
    down_tiles: 2
  # An expert has about 128 tokens here, and is best taken whole.
  - when: {nroutedexperts: "<=32", bs: ">256"}
    extra_m: 88
  - when: {nroutedexperts: "<=32", bs: ">256", dexpert: ">=2048"}
    block_m: 128
    extra_m: 24
