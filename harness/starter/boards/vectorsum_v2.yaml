knobs:
  block: {default: 4096, range: [2048, 4096, 8192]}
  warps: {default: 8, range: [4, 8, 16]}
  programs: {default: 1056, range: [264, 528, 1056, 2112, 4224]}
  eviction: {default: evict_first, range: [evict_first, ""]}
