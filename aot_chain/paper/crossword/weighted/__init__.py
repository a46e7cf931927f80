"""Filling a crossword from token probabilities. `search.py` explains how."""
