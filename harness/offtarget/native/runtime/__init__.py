"""Stands in for the vendor's runtime library, so that a submission's host code runs as written."""
