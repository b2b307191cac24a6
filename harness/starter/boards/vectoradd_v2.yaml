knobs:
  block: {default: 1024, range: [512, 1024, 2048, 4096, 8192]}
  warps: {default: 8, range: [2, 4, 8, 16, 32]}
