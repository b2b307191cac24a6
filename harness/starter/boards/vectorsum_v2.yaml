knobs:
  block: {default: 4096, range: [2048, 4096, 8192]}
  warps: {default: 16, range: [8, 16, 32]}
  programs: {default: 1056, range: [264, 528, 1056, 1600, 3200, 4096]}
