"""The contract between a task and the methods, and the reading of input."""

BUILT_IN = ("game24", "crossword", "creative_writing", "qa", "coin_change", "edit_distance")
