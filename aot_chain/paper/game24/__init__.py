"""The Game of 24."""
