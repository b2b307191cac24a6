problem: amd-moe-mxfp4
notes: |-
  The policy of submission 567594. Its split of 2 turns activation quantisation off, and passes
  only because the reference inherits that state.
default:
  backend: aiter-moe
  sorter: opus
  non_temporal: true
shapes:
  - when: {nroutedexperts: 256}
    non_temporal: false
  - when: {dexpert: 512, nroutedexperts: 32, bs: "<=128"}
    split_k: 2
    sorter: ck
  - when: {dexpert: 512, nroutedexperts: 32, bs: 512}
    block_m: 32
    stage1: 256x32x128
    stage2: 64x32x32
  - when: {dexpert: 2048, nroutedexperts: 32, bs: 512}
    block_m: 128
    stage1: 256x128x128
    stage2: 256x128x128
