extends: v6
notes: v6 without its split, so that activations are quantised on every shape.
default:
  split_k: null
  sorter: opus
  non_temporal: null
