problem: amd-moe-mxfp4
notes: aiter's fused_moe as it comes, like the board's starter submission.
default:
  backend: aiter-moe
