# A problem folder in GPU MODE's format, small enough to run on a CPU.
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}
lang: py
description: Divide each row of an fp32 matrix by its root mean square.
config:
  main: eval.py
ranking_by: geom
tests:
  - {rows: 1, columns: 7, seed: 1}
  - {rows: 33, columns: 1000, seed: 2}
benchmarks:
  - {rows: 256, columns: 1024, seed: 3}
  - {rows: 64, columns: 8192, seed: 4}
