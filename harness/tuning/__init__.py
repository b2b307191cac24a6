"""Search a variant's knobs, and merge what is fastest into a new variant."""
