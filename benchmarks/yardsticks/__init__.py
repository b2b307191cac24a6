"""What submissions are raced against. Each function takes a problem's inputs, as they do."""
