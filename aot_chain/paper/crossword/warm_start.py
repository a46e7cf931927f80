"""Parsing the model's candidate words, and choosing the words that the search starts with.

The first stage asks for a few candidates for each clue. Many are wrong, but wrong words seldom
agree with the words that cross them. So `choose` looks for a set of words that has no conflicts and
many agreeing crossings, and prefers each clue's earlier candidates. For example:

    h1: trunk, stump
    v1: scoop
    v2: tough

"stump" is only the second candidate for h1, but it agrees with both "scoop" and "tough". Those
three words become the warm start.
"""

import heapq
import re
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from aot_chain.paper.crossword.notation import SLOT, slot_in
from aot_chain.paper.crossword.puzzle import Puzzle, Slot, Square, letters, matches, read_slot
from aot_chain.text import plain

CANDIDATES = 5
"""The largest number of candidate words that are kept for one slot."""
_BEAM_WIDTH = 300
_RANK_COST = 0.5
_LINE_END = re.compile(r'\n|(?<=\]), ?(?=")')  # Also splits one-line JSON after each list.
_LISTED = re.compile(r"(?:[-*]|\d+[.)]) .*|\w+,?|(?:\w+, ?)+\w+\.?")
_LABELLED = re.compile(rf"[-* ]*(?:\d+\. )?{SLOT}[.:) ]*(.*)", re.IGNORECASE)


def _fitting_words(line: str, clue: str, pattern: str) -> list[str]:
    """Return the words in a line that fit `pattern`, a slot's letters and blanks such as `ou___`.

    The line is split into parts at separators such as `:`, and the part with the most fitting words
    is used. A copy of the clue at the start of the line is ignored.
    """
    line = re.sub(
        rf"^{re.escape(clue)}(?= ?(?:[:(|]|- |$))|\([^()]*\)|^(?:[-*]|\d+[.)]) ", "", line
    )
    best: list[str] = []
    for part in re.split(r":|->| - |\|", line):
        listed = re.split(r"[,;/]| or ", part)
        words = [word for word in map(letters, listed) if matches(pattern, word)]
        if len(listed) == 1 and all(len(word) == len(pattern) for word in part.split()):
            words = [word for word in map(letters, part.split()) if matches(pattern, word)]
        if len(words) >= len(best):
            best = words
    return best


def read_candidates(puzzle: Puzzle, reply: str) -> dict[str, list[str]]:
    """Parse the model's reply that lists candidate words, and return up to five for each slot.

    A word is kept only if it has the slot's length and agrees with the slot's given letters.
    """
    slots = puzzle.slots
    found: dict[str, list[str]] = {name: [] for name in slots}
    name = ""  # The slot that the current line is about.
    way = ""  # The latest "Across" or "Down" heading.
    for line in _LINE_END.split(reply):
        line = plain(line).replace('"', "").strip("|{}[] ")
        if line.lower().rstrip(":") in ("across", "down"):
            name = ""
            way = line.rstrip(":")
        labelled = _LABELLED.fullmatch(line)
        numbered = re.match(r"(\d+)[.:)] (.*,.*)", line)
        if labelled:
            name = slot_in(slots, labelled[1])
            line = labelled[2]
        elif way and numbered:
            name = slot_in(slots, f"{numbered[1]} {way}")
            line = numbered[2]
        elif not _LISTED.fullmatch(line):
            continue  # A list below a clue adds to that clue's words, but prose does not.
        if name in slots:
            pattern = read_slot(puzzle.grid, slots[name])
            found[name] += _fitting_words(line, puzzle.clues[name], pattern)
    return {name: list(dict.fromkeys(words))[:CANDIDATES] for name, words in found.items()}


class _Option(NamedTuple):
    """A candidate word for a slot. `rank` is its index among the slot's candidates."""

    slot: Slot
    rank: int
    word: str


def choose(puzzle: Puzzle, candidates: dict[str, list[str]]) -> dict[str, str]:
    """Return the best-scoring set of candidates that do not conflict, found by beam search.

    Each crossing at which two words agree earns 1. Each word costs 0.5 for every position that it
    is below its clue's first candidate. A word that crosses no other chosen word has no evidence
    behind it, and is left out.
    """
    # Work from the top left corner outwards, so that each slot soon meets the slots that cross it.
    slots = sorted(puzzle.slots.values(), key=lambda slot: sum(slot.squares[0]))
    options = [
        _Option(slot, rank, word)
        for slot in slots
        for rank, word in enumerate(candidates.get(slot.name, ()))
    ]
    by_slot: dict[str, list[int]] = defaultdict(list)
    for n, option in enumerate(options):
        by_slot[option.slot.name].append(n)
    agree, clash = _compare_crossings(options)

    # Each entry has a score, and a bit mask of the chosen options. A slot may also stay empty.
    beam = [(0.0, 0)]
    for group in by_slot.values():
        grown = []
        for score, chosen in beam:
            for n in group:
                if agree[n] and not chosen & clash[n]:
                    agreements = (chosen & agree[n]).bit_count()
                    cost = _RANK_COST * options[n].rank
                    grown.append((score + agreements - cost, chosen | (1 << n)))
        beam = heapq.nlargest(_BEAM_WIDTH, beam + grown, key=lambda entry: entry[0])

    _, best = beam[0]
    words = {}
    for n, option in enumerate(options):
        if best & (1 << n) and best & agree[n]:
            words[option.slot.name] = option.word
    return {name: words[name] for name in puzzle.slots if name in words}


def _compare_crossings(options: list[_Option]) -> tuple[list[int], list[int]]:
    """Return, for each candidate word, the crossing candidates that agree and those that conflict.

    Both lists hold bit masks, in which bit n stands for `options[n]`.
    """
    on_square: dict[Square, list[tuple[int, str]]] = defaultdict(list)
    for n, option in enumerate(options):
        for square, letter in zip(option.slot.squares, option.word, strict=True):
            on_square[square].append((n, letter))
    agree = [0] * len(options)
    clash = [0] * len(options)
    for entries in on_square.values():
        for (a, letter_a), (b, letter_b) in combinations(entries, 2):
            if options[a].slot is not options[b].slot:
                relation = agree if letter_a == letter_b else clash
                relation[a] |= 1 << b
                relation[b] |= 1 << a
    return agree, clash
