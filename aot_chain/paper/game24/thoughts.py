"""The Game of 24 as a breadth-first Tree of Thoughts search."""

from collections.abc import Sequence
from typing import NamedTuple

from aot_chain.effects import Program, at_once
from aot_chain.paper.game24 import lines, notation, prompts, rules
from aot_chain.paper.game24.rules import Game, Move, State
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import BreadthThoughts
from aot_chain.text import plain


class Position(NamedTuple):
    """The numbers that are left, and the moves that led to them."""

    state: State
    path: tuple[Move, ...] = ()


class Game24Thoughts(BreadthThoughts[Position]):
    def __init__(self, game: Game, shots: int) -> None:
        self.game = game
        self.shots = shots
        self.start = Position(game.numbers)
        self.depth = len(game.numbers) - 1

    def _prompt(self, kind: str, position: Position) -> Prompt:
        return prompts.baseline(kind, Game(position.state, self.game.target), self.shots, self.game)

    def propose(self, state: Position) -> Prompt:
        return self._prompt("propose", state)

    def value(self, state: Position) -> Prompt:
        return self._prompt("value", state)

    def children(
        self, state: Position, replies: Sequence[str]
    ) -> Program[list[tuple[str, Position]]]:
        """Return the positions that the model's proposed moves lead to, each with a label.

        A proposal is dropped if its move is illegal or its stated result is wrong.
        """
        found = {}
        for line in "\n".join(replies).splitlines():
            written = lines.move_line(lines.split(plain(line)).body)
            if not written or written.value is None or not rules.holds(state.state, written.move):
                continue
            move = written.move
            if move.value is not None and lines.means(written.value, move.value):
                child = Position(rules.after(state.state, move), (*state.path, move))
                found[notation.equation(state.state, move)] = child
        return at_once(list(found.items()))

    def solves(self, state: Position) -> bool:
        return state.state == (self.game.target,)

    def write(self, state: Position) -> str:
        if not state.path:
            return ""
        return "\n".join(notation.chain(self.game.numbers, state.path))
