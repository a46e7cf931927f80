"""The crossword task, which is solved in two stages.

First the model proposes candidate words for each clue, and code picks a compatible set of them: the
"warm start". Then a search fills the rest of the grid. Either the model searches in text while
`checker.py` checks it, or code searches with the model's token probabilities (`weighted/`).
"""
