"""An AMD GPU's code for the engine: LLVM's optimised IR, compiled once more for the CPU."""
