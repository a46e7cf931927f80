"""Checking and repairing a plan inside a checked output.

This package loads the whole plan search, so it is imported only for an output that has a plan.
"""
