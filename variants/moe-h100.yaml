# yaml-language-server: $schema=variant.schema.json
problem: amd-moe-mxfp4
gpu: H100
notes: Weights decoded to bf16 in registers and multiplied by wgmma, with blocks timed on an H100.
default:
  backend: fused-moe
  kernels: wgmma
  block_m: 16
  down_tiles: 1
shapes:
  - when: {nroutedexperts: ">=256", bs: ">64"}
    down_tiles: 2
  - when: {nroutedexperts: ">=256", bs: ">128"}
    block_m: 32
  # extra_m lets a routed expert be taken whole: it has about a quarter of the tokens.
  - when: {nroutedexperts: "<=32", bs: ">64"}
    block_m: 32
    extra_m: 16
  - when: {nroutedexperts: "<=32", bs: ">256"}
    block_m: 128
    extra_m: 24
