"""A checked output: a JSON document, and the repairs of what its checks refuse. See `loop.py`."""

NAME = "checked_output"
"""The `task` of its results."""
