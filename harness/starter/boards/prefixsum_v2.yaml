knobs:
  block: {default: 8192, range: [4096, 8192, 16384]}
  warps: {default: 4, range: [2, 4, 8]}
  registers: {default: 128, range: [64, 96, 128, 192]}
