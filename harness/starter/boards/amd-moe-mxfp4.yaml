extends: moe-fused
