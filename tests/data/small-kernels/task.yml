# Each case names one kernel of the source files here.
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}
lang: py
description: Small CUDA and HIP kernels, right and wrong.
config:
  main: eval.py
tests:
  - {kernel: copy, seed: 1}
benchmarks:
  - {kernel: copy, seed: 1}
