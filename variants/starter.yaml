# yaml-language-server: $schema=variant.schema.json
problem: amd-mxfp4-mm
notes: aiter's default path, as in the board's starter. Quantise A, shuffle its scales, gemm_a4w4.
default:
  backend: aiter-asm
