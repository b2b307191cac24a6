"""The MXFP4 mixture-of-experts layer: its arithmetic and its random weights."""
