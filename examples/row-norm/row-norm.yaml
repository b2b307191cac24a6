problem: .
notes: One program a row, which reads it twice.
template: row-norm.py.j2
knobs:
  block: {default: 1024, range: [256, 1024, 4096]}
  warps: {default: 4, range: [2, 4, 8]}
shapes:
  - when: {columns: ">4096"}
    block: 4096
