knobs:
  block: {default: 4096, range: [2048, 4096, 8192]}
  warps: {default: 16, range: [4, 8, 16]}
  programs: {default: 12800, range: [528, 1056, 3200, 6400, 12800]}
