"""Crosswords: proposing words, then searching from a warm start."""
