"""Turn a hand-written file into a template and a variant that give the same code."""
