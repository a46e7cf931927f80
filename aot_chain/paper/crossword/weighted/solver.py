"""The state of a weighted search: what to ask the model next, and the best grid so far.

Nothing here calls the model or sees the puzzle's solution.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aot_chain.paper.crossword.puzzle import BLANK, Puzzle, Square, read_slot
from aot_chain.paper.crossword.weighted import word_list
from aot_chain.paper.crossword.weighted.alphabet import Alphabet
from aot_chain.paper.crossword.weighted.beliefs import Beliefs
from aot_chain.paper.crossword.weighted.candidates import Candidates
from aot_chain.paper.crossword.weighted.mixture import Mixture, Posterior

_SETTLED_WORD = 0.999
"""A clue whose best word is this likely is not asked about again."""
_SHOWN_LETTER = 0.9
"""While the search runs, its grid shows the letters that are this likely."""
_PREFILLS_PER_GAP = 3
"""How many lengths of an answer's prefill to try, since it may end in the middle of a token."""
_WORDS_CONSIDERED = 60
"""A slot's best and next best words are sought among this many of its likeliest strings."""


def _rounded(probability: float) -> float:
    return float(f"{probability:.4g}")


def _ranked(words: Iterable[str], posterior: Posterior, count: int) -> dict[str, float]:
    """Return the `count` likeliest of these words with their probabilities, the likeliest first."""
    weighed = {word: _rounded(posterior.probability(word)) for word in words}
    return dict(sorted(weighed.items(), key=lambda entry: -entry[1])[:count])


class Ask(NamedTuple):
    """A request for the tokens that may follow `text`, which is a prefix of a slot's answer."""

    slot: str
    text: str


class Round(NamedTuple):
    """The plan for one round of the search: what to ask the model, and the grid to show."""

    asks: list[Ask]
    rows: list[str]
    """The grid, with the letters that are nearly certain."""


class Fill(NamedTuple):
    """The final grid of a search, with the confidence in each word and its alternatives."""

    rows: list[str]
    confidence: dict[str, float]
    """The posterior probability of each whole word in the rows."""
    runners_up: dict[str, dict[str, float]]


class Solver:
    """Holds the candidates of every clue, and combines them across the grid."""

    def __init__(self, puzzle: Puzzle) -> None:
        self._puzzle = puzzle.model_copy(update={"solution": None})
        self._slots = puzzle.slots
        patterns = {name: read_slot(puzzle.grid, slot) for name, slot in self._slots.items()}
        self.candidates = {
            name: Candidates(pattern) for name, pattern in patterns.items() if BLANK in pattern
        }
        """The candidates of each slot that the grid does not already fill."""
        self._alphabet = Alphabet()
        self._mixtures: dict[str, tuple[int, Mixture]] = {}
        """Each slot's candidates as arrays, with the `Candidates.revision` they were built from."""

    def _beliefs(self, hurried: bool = False) -> Beliefs:
        """Return every slot's probabilities, before any evidence from its crossings is applied.

        Each round starts afresh, so that an early mistake cannot keep confirming itself. With
        `hurried`, the crossings will be applied in fewer passes, to save time.
        """
        alphabet = Alphabet(set().union(*(found.letters for found in self.candidates.values())))
        if alphabet.letters != self._alphabet.letters:
            self._alphabet = alphabet
            self._mixtures = {}
        for name, found in self.candidates.items():
            if name not in self._mixtures or self._mixtures[name][0] != found.revision:
                self._mixtures[name] = (found.revision, Mixture(found, self._alphabet))
        mixtures = {name: mixture for name, (_, mixture) in self._mixtures.items()}
        return Beliefs(self._puzzle, mixtures, hurried)

    def asks_by_clue(self, count: int, least: float) -> list[Ask]:
        """Choose which answer prefixes the model should extend next, ignoring the crossings.

        Each clue gets up to `count` prefixes, whose probability must be above `least`.
        """
        return self._unfinished(self._beliefs(), count, least)

    def next_round(self, count: int, least: float) -> Round:
        """Choose which answer prefixes to extend given the crossings, and the grid to show so far.

        Each clue gets up to `count` prefixes, whose probability must be above `least`. If there are
        none, the requests are about the squares whose letter no candidate supports.
        """
        beliefs = self._beliefs()
        beliefs.propagate()
        rows = self._rows(beliefs.likely_letters(_SHOWN_LETTER))
        asks = self._unfinished(beliefs, count, least) or self._prefills(beliefs.fill())
        return Round(asks, rows)

    def _unfinished(self, beliefs: Beliefs, count: int, least: float) -> list[Ask]:
        """Return requests to extend up to `count` prefixes per clue, each likelier than `least`.

        A clue is skipped if its best word was proposed for it and is nearly certain.
        """
        asks = []
        for name, found in self.candidates.items():
            posterior = beliefs.posterior(name)
            word, probability = posterior.best_word
            if probability > _SETTLED_WORD and found.has_proposed(word):
                continue
            for prefix, share in posterior.likeliest_prefixes(count):
                if share > least and prefix.text:
                    asks.append(Ask(name, prefix.text))
        return asks

    def _prefills(self, letters: Mapping[Square, str]) -> list[Ask]:
        """Return requests that prefill answers with their crossing letters, up to the first gap.

        A gap is a square whose letter no candidate supports. A server lists only twenty tokens, so
        the start of the right word may not be among them. Given "del" from the crossings, the model
        can still continue with "ve".
        """
        supported = self._supported(letters)
        asks = []
        for name, found in self.candidates.items():
            squares = self._slots[name].squares
            gaps = [place for place, square in enumerate(squares) if square not in supported]
            if not gaps or not found.predictions:
                continue
            start = "".join(letters[square] for square in squares[: gaps[0]])
            texts = [f" {start[:length]}" for length in range(len(start), 0, -1)]
            untried = [text for text in texts[:_PREFILLS_PER_GAP] if not found.was_asked(text)]
            if untried:
                asks.append(Ask(name, untried[0]))
        return asks

    def _supported(self, letters: Mapping[Square, str]) -> set[Square]:
        """Return the squares whose letter is given, or was proposed for a slot through them."""
        supported = {(r, c) for r, c in letters if self._puzzle.grid[r][c] != BLANK}
        for name, found in self.candidates.items():
            squares = self._slots[name].squares
            entry = "".join(letters.get(square, BLANK) for square in squares)
            supported.update(squares[place] for place in found.supported_places(entry))
        return supported

    def _rows(self, letters: Mapping[Square, str]) -> list[str]:
        """Return the grid with these letters entered, except those that no candidate proposed."""
        rows = [list(row) for row in self._puzzle.grid]
        for row, column in self._supported(letters):
            rows[row][column] = letters[row, column]
        return ["".join(row) for row in rows]

    def _proposed_words(self, name: str, posterior: Posterior, count: int) -> list[str]:
        """Return a slot's likeliest words, without fragments that merely have the right length."""
        found = self.candidates[name]
        words = [
            word
            for word, _ in posterior.likeliest_words(_WORDS_CONSIDERED)
            if word in found.words or (found.has_proposed(word) and word_list.has(word))
        ]
        return words[:count]

    def words_by_clue(self, count: int) -> dict[str, dict[str, float]]:
        """Return each clue's `count` likeliest words with probabilities, ignoring its crossings."""
        beliefs = self._beliefs()
        weights = {}
        for name in self.candidates:
            posterior = beliefs.posterior(name)
            weights[name] = _ranked(self._proposed_words(name, posterior, count), posterior, count)
        return weights

    def fill(self, runners_up: int, hurried: bool) -> Fill:
        """Return the best grid that the candidates so far allow.

        `runners_up` is the number of alternative words to list for each slot. `hurried` means that
        time has run out, so the crossings are applied in fewer passes.
        """
        beliefs = self._beliefs(hurried)
        beliefs.propagate()
        posteriors = {name: beliefs.posterior(name) for name in self.candidates}
        rows = self._rows(beliefs.fill())
        words = self._puzzle.words_in(rows)
        confidence = dict.fromkeys(words, 1.0)  # A word that the grid gives is certain.
        # The model's own favourites are runners-up too, however badly they fit their crossings.
        favourites = self.words_by_clue(runners_up + 1)
        others = {}
        for name, posterior in posteriors.items():
            if name in words:
                confidence[name] = _rounded(posterior.probability(words[name]))
            rivals = [*self._proposed_words(name, posterior, runners_up + 1), *favourites[name]]
            rivals = [word for word in rivals if word != words.get(name)]
            others[name] = _ranked(rivals, posterior, runners_up)
        return Fill(rows, confidence, others)
