"""Tasks: the interface that the methods solve problems through, and users' own kinds of task."""

BUILT_IN = ("game24", "crossword", "creative_writing", "qa", "coin_change", "edit_distance")
