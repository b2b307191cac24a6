"""Kettle: render, check, time and tune GPU MODE submissions."""

__version__ = "0.3.0.dev0"
