"""Starting, guarding and calling a worker process."""
