"""The race behind `make bench`."""
