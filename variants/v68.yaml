# yaml-language-server: $schema=variant.schema.json
extends: v67
notes: Three stages for the slowest shape.
shapes:
  - when: {m: 256, n: 3072, k: 1536}
    num_stages: 3
