"""What runs in the runner, the worker process that imports and calls submissions."""
