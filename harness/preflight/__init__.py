"""What can be told before anything runs: upload rules and compiles."""
