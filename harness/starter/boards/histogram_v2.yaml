knobs:
  threads: {default: 1024, range: [256, 512, 1024]}
  loads: {default: 1, range: [1, 2, 3, 5]}
