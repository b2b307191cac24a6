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
  - when: {nroutedexperts: ">=256", bs: "<=128"}
    up_stages: 3
  - when: {nroutedexperts: ">=256", bs: "<=16", dhidden: 7168}
    block_m: 8
    down_tiles: 14
  - when: {nroutedexperts: ">=256", bs: ">128"}
    block_m: 32
    down_tiles: 7
  - when: {nroutedexperts: "<=32", bs: "<=16"}
    up_stages: 5
    down_block_n: 64
    down_stages: 6
    down_tiles: 7
  - when: {nroutedexperts: "<=32", bs: ">64"}
    block_m: 32
    extra_m: 8
    up_block_n: 64
    up_stages: 3
    down_tiles: 8
  - when: {nroutedexperts: "<=32", bs: ">256"}
    block_m: 128
    extra_m: 32
    up_block_n: 128
    up_warps: 8
    up_stages: 4
    down_warps: 8
    down_tiles: 4
  - when: {nroutedexperts: "<=32", bs: ">256", dexpert: ">=2048"}
    down_tiles: 1
