"""Trace export and training."""
