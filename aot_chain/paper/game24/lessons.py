"""Training conversations for each method, on freshly drawn games."""

from functools import cache
from itertools import product
from random import Random

from aot_chain import templates
from aot_chain.paper.game24 import expression, notation, prompts, pruning, tracer
from aot_chain.paper.game24.rules import Game, after, descending, solutions, solvable, whole_moves
from aot_chain.paper.game24.splits import held_out
from aot_chain.search.prompt import Prompt, Style

# Shares of the training tokens. A search is ten times as long as a bare answer, so the
# baselines see about as many games as AoT does, or more.
SHARES = {"aot": 0.5, "tot": 0.2, "cot": 0.1, "io": 0.1, "refine": 0.1}


_NEED_FRACTIONS = 0.03


def _largest(rng: Random) -> int:
    """Mostly cards, sometimes numbers up to 20."""
    return 13 if rng.random() < 0.8 else 20


def _draw(rng: Random, largest: int, unsolvable: float = 0.0) -> Game:
    """Never a held-out game."""
    while True:
        numbers = descending([rng.randint(1, largest) for _ in range(4)])
        if numbers not in held_out() and (solvable(numbers, 24) or rng.random() < unsolvable):
            return Game(numbers)


@cache
def needing_fractions(largest: int) -> list[Game]:
    """The games that only a sum with a fraction wins, as in (c - a / b) * d or d / (c - a / b)."""
    hands = {
        descending([a, b, c, d])
        for a, b, c, d in product(range(1, largest + 1), repeat=4)
        for top in (c * b + a, abs(c * b - a))
        if top * d == 24 * b or d * b == 24 * top
    }
    return [Game(hand) for hand in sorted(hands - held_out()) if not solvable(hand, 24)]


def _search(rng: Random) -> Prompt:
    largest = _largest(rng)
    if rng.random() < _NEED_FRACTIONS:
        game = rng.choice(needing_fractions(largest))
    else:  # The harder of two games: an easy one is won before there is much to judge.
        game = min(_draw(rng, largest, unsolvable=0.005), _draw(rng, largest), key=_winning_moves)
    reply = "\n".join(pruning.search(game, pruning.swept(game, pruning.fallible(24, rng))))
    return prompts.search(game, Style(shots=0, checked=True)).then(("assistant", reply))


def _winning_moves(game: Game) -> int:
    return sum(solvable(after(game.numbers, move), 24) for move in whole_moves(*game))


def lesson(method: str, rng: Random) -> Prompt:
    """A prompt that ends in the reply to learn."""
    if method == "aot":
        return _search(rng)
    game = _draw(rng, _largest(rng))
    if method == "tot":
        return _thought(game, rng)
    path = rng.choice(list(solutions(*game)))
    if method == "cot":
        reply = "\n".join(notation.chain(game.numbers, path))
        return prompts.baseline("cot", game, 0).then(("assistant", reply))
    prompt = prompts.baseline("io", game, 0)
    for _ in range(rng.choice((1, 1, 1, 1, 2, 2, 3, 5, 9)) if method == "refine" else 0):
        prompt = _corrected(prompt, game, rng)
    return prompt.then(("assistant", notation.answer(path)))


def _corrected(prompt: Prompt, game: Game, rng: Random) -> Prompt:
    """Add a wrong attempt and its feedback. Some attempts use the wrong numbers."""
    used = game
    if rng.random() < 0.3:
        used = Game(descending([*rng.sample(game.numbers, 3), rng.randint(1, 13)]))
    guess = notation.expansions(tracer.wrong_guess(used, rng))[-1]
    feedback = templates.fill("refine", reason=expression.fault(game, guess))
    return prompt.then(("assistant", f"answer: {guess} = 24"), ("user", feedback))


def _thought(game: Game, rng: Random) -> Prompt:
    """One of Tree of Thoughts' two requests, on a state that its search could reach."""
    kind, depths = (
        ("propose", (0, 1, 1, 2, 2)) if rng.random() < 0.12 else ("value", (1,) * 7 + (2, 2, 3))
    )
    state = game.numbers
    for _ in range(rng.choice(depths)):
        states = [after(state, move) for move in whole_moves(state, 24)]
        alive = [left for left in states if solvable(left, 24)]
        state = rng.choice(alive if alive and rng.random() < 0.3 else states)
    reply = prompts.REPLIES[kind](Game(state))
    return prompts.baseline(kind, Game(state), 0).then(("assistant", reply))
