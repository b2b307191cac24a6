"""Compile a submission's C++ as the board's runner does: for its GPU, and the host side too."""
