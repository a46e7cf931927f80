"""Exporting worked searches (traces) as training data, and training a model on them."""
