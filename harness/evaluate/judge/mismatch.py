"""Moved to problems/checks/comparison.py."""

from harness.problems.checks.comparison import compare as compare
