# yaml-language-server: $schema=variant.schema.json
extends: starter
notes: Short tiles for two shapes on which aiter has no tuned row and falls back to 192x128.
shapes:
  - when: {m: 16, n: 2112, k: 7168}
    tile: 32x128
  - when: {m: 32, n: 4096, k: 512}
    tile: 64x128
