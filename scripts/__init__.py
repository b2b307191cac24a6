"""The programs behind `make setup` and `make docs`."""
