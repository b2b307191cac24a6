knobs:
  block: {default: 16384, range: [4096, 8192, 16384, 32768]}
  warps: {default: 8, range: [2, 4, 8, 16]}
