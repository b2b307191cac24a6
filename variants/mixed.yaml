# yaml-language-server: $schema=variant.schema.json
extends: mi355x
notes: Our own kernel, but aiter's Triton GEMM for k=7168 and its assembly GEMM for m=256, k=1536.
shapes:
  - when: {m: "<=16", n: 2112, k: 7168}
    backend: aiter-a16wfp4
    block_n: 32
    waves_per_eu: 4
    reduce_n: 16
  - when: {m: 256, n: 3072, k: 1536}
    backend: aiter-asm
    quant: triton
    tile: 32x128
