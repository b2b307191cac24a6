knobs:
  block: {default: 512, range: [256, 512, 1024, 2048, 4096]}
  warps: {default: 8, range: [2, 4, 8, 16, 32]}
