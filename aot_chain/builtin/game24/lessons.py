"""Training conversations for each method, on freshly drawn games."""

from random import Random

from aot_chain import templates
from aot_chain.builtin.game24 import expression, notation, prompts, tracer
from aot_chain.builtin.game24.rules import Game, after, descending, solutions, solvable, whole_moves
from aot_chain.builtin.game24.splits import held_out
from aot_chain.calls.prompt import Prompt

# Shares of the training tokens. A search is 30 times as long as a bare answer, so every
# baseline still sees more games than AoT does.
SHARES = {"aot": 0.5, "tot": 0.2, "cot": 0.1, "io": 0.1, "refine": 0.1}


def draw(rng: Random, unsolvable: float = 0.0) -> Game:
    """Mostly cards, sometimes numbers up to 20, never a held-out game."""
    largest = 13 if rng.random() < 0.7 else 20
    while True:
        numbers = descending([rng.randint(1, largest) for _ in range(4)])
        if numbers not in held_out() and (solvable(numbers, 24) or rng.random() < unsolvable):
            return Game(numbers)


def lesson(method: str, rng: Random) -> Prompt:
    """A prompt that ends in the reply to learn."""
    if method == "aot":
        game = draw(rng, unsolvable=0.02)
        reply = "\n".join(tracer.depth_first(game, tracer.sweep(game)))
        return Prompt(prompts.instruction("tree"), notation.request(game)).then(
            ("assistant", reply)
        )
    game = draw(rng)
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
