"""Run a submission in a worker process, check its results and time it."""
