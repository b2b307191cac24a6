knobs:
  threads: {default: 1024, range: [256, 512, 1024]}
  loads: {default: 2, range: [1, 2, 3, 5, 8]}
  blocks_per_sm: {default: 1, range: [1, 2, 4]}
