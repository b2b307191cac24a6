"""torch, made to behave as it does on the board."""
