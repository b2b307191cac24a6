// A build of torch for CUDA writes this file. Nothing in it matters to an extension.
