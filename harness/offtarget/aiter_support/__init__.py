"""What the modules of the aiter stand-in share, kept out of the `aiter` namespace."""
