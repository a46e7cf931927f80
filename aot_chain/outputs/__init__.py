"""A checked output: a JSON document, and the repairs of what its checks refuse. See `loop.py`."""

NAME = "checked_output"
"""The value of `Result.task` for a checked output."""
