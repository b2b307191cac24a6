"""aiter where it cannot run. `stand_in/` is its namespace, and the rest is what that shares."""
