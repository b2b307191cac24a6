"""Kettle: render, check, time and tune GPU MODE submissions."""
