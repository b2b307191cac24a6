knobs:
  # auto is fft-redo on an H100, and cudnn elsewhere.
  method: {default: auto, range: [auto, cudnn, fft, fft-redo]}
  # For both FFTs:
  filters_per_thread: {default: 8, range: [4, 8]}
  tile_sets: {default: 4, range: [4, 7]}
  stages: {default: 8, range: [4, 8]}
  # For fft-redo. More groups cost more transforms, and leave fewer terms at risk.
  groups: {default: 8, range: [6, 8, 12]}
  redo_warps: {default: 2, range: [2, 3, 4]}
  # Not for tuning: less is quicker and fails now and then.
  margin: 3.3
