# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
notes: One HIP kernel quantises A and shuffles its scales, then aiter's 32x128 assembly GEMM.
default:
  backend: aiter-asm
  quant: hip
  tile: 32x128
