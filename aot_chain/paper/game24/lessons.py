"""Generating training conversations ("lessons") for each method, from random games.

The training data for a seed depends on the order of the random draws in this module. Keep that
order, so that a trained model can be reproduced.
"""

from functools import cache
from itertools import product
from random import Random

from aot_chain import templates
from aot_chain.paper.game24 import expression, notation, prompts, pruning, tracer
from aot_chain.paper.game24.rules import Game, after, descending, solutions, solvable, whole_moves
from aot_chain.paper.game24.splits import held_out
from aot_chain.search.prompt import Prompt, Style

# Each method's share of the training tokens. A search is ten times as long as a bare answer, so the
# baselines see about as many games as AoT does, or more.
SHARES = {"aot": 0.5, "tot": 0.2, "cot": 0.1, "io": 0.1, "refine": 0.1}


_FRACTION_GAME_SHARE = 0.03
"""The share of Algorithm of Thoughts training games that can be solved only with a fraction."""


def _draw_upper_limit(rng: Random) -> int:
    """Choose the largest number that a game may use: usually 13, as with cards, or else 20."""
    return 13 if rng.random() < 0.8 else 20


def _draw_game(rng: Random, largest: int, unsolvable: float = 0.0) -> Game:
    """Draw a random game of four numbers up to `largest` that is not held out for evaluation.

    A game that whole numbers cannot solve is accepted with probability `unsolvable`.
    """
    while True:
        numbers = descending([rng.randint(1, largest) for _ in range(4)])
        if numbers not in held_out() and (solvable(numbers, 24) or rng.random() < unsolvable):
            return Game(numbers)


@cache
def needing_fractions(largest: int) -> list[Game]:
    """Return the games with numbers up to `largest` that can be solved only by using a fraction.

    Their solutions have forms such as (c - a / b) * d or d / (c - a / b). Held-out games are left
    out.
    """
    hands = {
        descending([a, b, c, d])
        for a, b, c, d in product(range(1, largest + 1), repeat=4)
        for top in (c * b + a, abs(c * b - a))
        if top * d == 24 * b or d * b == 24 * top
    }
    return [Game(hand) for hand in sorted(hands - held_out()) if not solvable(hand, 24)]


def _search_lesson(rng: Random) -> Prompt:
    """Return an Algorithm of Thoughts training conversation, whose reply is a whole search."""
    largest = _draw_upper_limit(rng)
    if rng.random() < _FRACTION_GAME_SHARE:
        game = rng.choice(needing_fractions(largest))
    else:
        # Take the harder of two games. An easy game is won before many moves have been judged.
        first = _draw_game(rng, largest, unsolvable=0.005)
        second = _draw_game(rng, largest)
        game = min(first, second, key=_count_winning_moves)
    first_moves = pruning.swept(game, pruning.fallible(24, rng))
    reply = "\n".join(pruning.search(game, first_moves))
    return prompts.search(game, Style(shots=0, checked=True)).then(("assistant", reply))


def _count_winning_moves(game: Game) -> int:
    return sum(solvable(after(game.numbers, move), 24) for move in whole_moves(*game))


def lesson(method: str, rng: Random) -> Prompt:
    """Return a random training conversation for a method. Its last turn is the reply to learn."""
    if method == "aot":
        return _search_lesson(rng)
    game = _draw_game(rng, _draw_upper_limit(rng))
    if method == "tot":
        return _tot_lesson(game, rng)
    path = rng.choice(list(solutions(*game)))
    if method == "cot":
        reply = "\n".join(notation.chain(game.numbers, path))
        return prompts.baseline("cot", game, 0).then(("assistant", reply))
    prompt = prompts.baseline("io", game, 0)
    if method == "refine":
        wrong_attempts = rng.choice((1, 1, 1, 1, 2, 2, 3, 5, 9))
        for _ in range(wrong_attempts):
            prompt = _with_wrong_attempt(prompt, game, rng)
    return prompt.then(("assistant", notation.answer(path)))


def _with_wrong_attempt(prompt: Prompt, game: Game, rng: Random) -> Prompt:
    """Return the prompt with two more turns: a random wrong answer, and feedback on its error.

    Some of these answers use numbers that are not in the game.
    """
    used = game
    if rng.random() < 0.3:
        used = Game(descending([*rng.sample(game.numbers, 3), rng.randint(1, 13)]))
    guess = notation.expansions(tracer.wrong_guess(used, rng))[-1]
    feedback = templates.fill("refine", reason=expression.fault(game, guess))
    return prompt.then(("assistant", f"answer: {guess} = 24"), ("user", feedback))


def _tot_lesson(game: Game, rng: Random) -> Prompt:
    """Return a Tree of Thoughts training conversation about a state a few moves into `game`.

    The reply either proposes the next moves from that state, or rates whether it can be solved.
    """
    depths: tuple[int, ...]  # A depth that is listed more often is drawn more often.
    if rng.random() < 0.12:
        kind = "propose"
        depths = (0, 1, 1, 2, 2)
    else:
        kind = "value"
        depths = (1, 1, 1, 1, 1, 1, 1, 2, 2, 3)
    state = game.numbers
    for _ in range(rng.choice(depths)):
        states = [after(state, move) for move in whole_moves(state, 24)]
        solvable_states = [left for left in states if solvable(left, 24)]
        if solvable_states and rng.random() < 0.3:
            state = rng.choice(solvable_states)
        else:
            state = rng.choice(states)
    reply = prompts.REPLIES[kind](Game(state))
    return prompts.baseline(kind, Game(state), 0).then(("assistant", reply))
