knobs:
  threads: {default: 1024, range: [256, 512, 1024]}
  keys_per_thread: {default: 64, range: [32, 64, 96, 128]}
  window: {default: 24576, range: [12288, 16384, 24576]}
  write_threads: {default: 256, range: [128, 256, 512]}
  piece: {default: 32768, range: [8192, 16384, 32768]}
