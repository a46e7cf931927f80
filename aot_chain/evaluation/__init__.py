"""Data sets, runs, metrics and reports."""
