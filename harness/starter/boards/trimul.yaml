knobs:
  # auto is wgmma on an H100, and torch elsewhere. The other knobs are for wgmma.
  method: auto
  # The first pass:
  prefetch: {default: 2, range: [0, 1, 2, 4]}
  weight_cluster: {default: 2, range: [1, 2]}
  # What the passes hand each other:
  gate_bits: {default: 8, range: [8, 16]}
  rows_outermost: {default: true, range: [false, true]}
  # The product:
  gemm_stages: {default: 4, range: [3, 4]}
  gemm_cluster: {default: 2, range: [1, 2]}
  # The last pass:
  finish_stages: {default: 3, range: [1, 2, 3]}
