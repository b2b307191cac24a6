"""The engines that run a GPU's kernels on a CPU, and the checks that they share."""
