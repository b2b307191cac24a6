"""Compiled code: the tools that make it, and readers of it."""
