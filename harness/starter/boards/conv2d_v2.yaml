knobs:
  method: {default: cudnn, range: [cudnn, fft]}
  # For the FFT:
  tile: {default: 64, range: [48, 56, 64, 72, 80, 96, 128]}
