"""What runs in the judge, the worker process that holds the right answers."""
