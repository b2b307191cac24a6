knobs:
  threads: {default: 512, range: [256, 512, 1024]}
  keys_per_thread: {default: 64, range: [16, 32, 64, 128]}
  window: {default: 12288, range: [4096, 8192, 12288]}
  write_block: {default: 512, range: [256, 512, 1024]}
  write_warps: {default: 1, range: [1, 2, 4]}
