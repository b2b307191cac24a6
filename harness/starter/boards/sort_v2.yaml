knobs:
  count_block: {default: 1024, range: [256, 1024, 4096]}
  write_block: {default: 512, range: [256, 512, 1024, 2048]}
  write_warps: {default: 4, range: [1, 2, 4]}
