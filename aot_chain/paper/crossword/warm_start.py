"""Reading proposed words, and choosing those to start the search with."""

import heapq
import re
from collections import defaultdict
from itertools import combinations

from aot_chain.paper.crossword.notation import SLOT, slot_in
from aot_chain.paper.crossword.puzzle import Puzzle, Square, letters, matches, read_slot
from aot_chain.text import plain

CANDIDATES = 5
_BEAM = 300
_RANK_COST = 0.5
_LINE_END = re.compile(r'\n|(?<=\]), ?(?=")')  # JSON on one line has a slot after each list.
_LISTED = re.compile(r"(?:[-*]|\d+[.)]) .*|\w+,?|(?:\w+, ?)+\w+\.?")
_LABELLED = re.compile(rf"[-* ]*(?:\d+\. )?{SLOT}[.:) ]*(.*)", re.IGNORECASE)


def _words(line: str, clue: str, pattern: str) -> list[str]:
    """The fitting words of the part of a line that has most. The clue, repeated, is no guess."""
    line = re.sub(
        rf"^{re.escape(clue)}(?= ?(?:[:(|]|- |$))|\([^()]*\)|^(?:[-*]|\d+[.)]) ", "", line
    )
    best: list[str] = []
    for part in re.split(r":|->| - |\|", line):
        listed = re.split(r"[,;/]| or ", part)
        words = [word for word in map(letters, listed) if matches(pattern, word)]
        if len(listed) == 1 and all(len(word) == len(pattern) for word in part.split()):
            words = [word for word in map(letters, part.split()) if matches(pattern, word)]
        best = words if len(words) >= len(best) else best
    return best


def read_candidates(puzzle: Puzzle, reply: str) -> dict[str, list[str]]:
    """Each slot's first five words that have its length and agree with its given letters."""
    slots = puzzle.slots
    found: dict[str, list[str]] = {name: [] for name in slots}
    name = way = ""
    for line in _LINE_END.split(reply):
        line = plain(line).replace('"', "").strip("|{}[] ")
        if line.lower().rstrip(":") in ("across", "down"):
            name, way = "", line.rstrip(":")
        if labelled := _LABELLED.fullmatch(line):
            name, line = slot_in(slots, labelled[1]), labelled[2]
        elif way and (numbered := re.match(r"(\d+)[.:)] (.*,.*)", line)):
            name, line = slot_in(slots, f"{numbered[1]} {way}"), numbered[2]
        elif not _LISTED.fullmatch(line):  # A list under a clue goes on; prose does not.
            continue
        if name in slots:
            found[name] += _words(line, puzzle.clues[name], read_slot(puzzle.grid, slots[name]))
    return {name: list(dict.fromkeys(words))[:CANDIDATES] for name, words in found.items()}


def choose(puzzle: Puzzle, candidates: dict[str, list[str]]) -> dict[str, str]:
    """The compatible words with the best score, found by beam search.

    Each crossing at which two words agree earns 1, and each word costs a half for every place
    that it stands below its clue's first candidate. A word that crosses no other has no evidence
    behind it, and is left out.
    """
    # From the top left corner outwards, so that each slot soon meets those that cross it.
    slots = sorted(puzzle.slots.values(), key=lambda slot: sum(slot.squares[0]))
    options = [
        (s, rank, word) for s in slots for rank, word in enumerate(candidates.get(s.name, ()))
    ]
    on_square: dict[Square, list[tuple[int, str]]] = defaultdict(list)
    by_slot: dict[str, list[int]] = defaultdict(list)
    for n, (slot, _, word) in enumerate(options):
        by_slot[slot.name].append(n)
        for square, letter in zip(slot.squares, word, strict=True):
            on_square[square].append((n, letter))
    agree, clash = [0] * len(options), [0] * len(options)  # Sets of options, as bits.
    for entries in on_square.values():
        for (a, letter_a), (b, letter_b) in combinations(entries, 2):
            if options[a][0] is not options[b][0]:
                relation = agree if letter_a == letter_b else clash
                relation[a] |= 1 << b
                relation[b] |= 1 << a

    beam = [(0.0, 0)]
    for group in by_slot.values():
        grown = [
            (score + (chosen & agree[n]).bit_count() - _RANK_COST * options[n][1], chosen | 1 << n)
            for score, chosen in beam
            for n in group
            if agree[n] and not chosen & clash[n]
        ]
        beam = heapq.nlargest(_BEAM, beam + grown, key=lambda entry: entry[0])
    best = beam[0][1]
    words = {s.name: w for n, (s, _, w) in enumerate(options) if best >> n & 1 and best & agree[n]}
    return {name: words[name] for name in puzzle.slots if name in words}
