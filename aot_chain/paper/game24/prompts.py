"""The prompt of every method. No example is a held-out game or the game being asked."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from random import Random

from aot_chain import templates
from aot_chain.paper.game24 import notation, pruning, rules, tracer
from aot_chain.paper.game24.rules import Game, after, descending, solutions, solvable, whole_moves
from aot_chain.paper.game24.splits import held_out
from aot_chain.search.prompt import Prompt, Style

# A tuned model sees no instruction, and tells the kinds of request apart by these words.
CUES = {
    "aot": "",
    "io": "Answer at once: ",
    "cot": "Step by step: ",
    "propose": "Next moves from: ",
    "value": "Judge: ",
}

# Only a fraction wins these. They are no hands of cards, so they give no ranked game away.
_FRACTION_GAMES = (Game((14, 5, 5, 2)), Game((16, 2, 1, 1)))
_COMES_BACK, _NEEDS_FRACTION = 2, 4
"""The places of the checked examples that show these."""


def instruction(name: str, **fields: object) -> str:
    return templates.fill(f"game24_{name}", rules=templates.text("game24_rules"), **fields)


def draw(size: int, target: int, rng: Random) -> Iterator[Game]:
    """Distinct solvable games. Where cards rarely make the target, games of 24 stand in."""
    seen = set(held_out())
    misses = 0
    while True:
        numbers = descending([rng.randint(1, 13) for _ in range(size)])
        if numbers not in seen and solvable(numbers, target):
            seen.add(numbers)
            misses = 0
            yield Game(numbers, target)
        elif (misses := misses + 1) > (200 if size < 5 else 8):
            target = 24


def _prunes(game: Game, style: Style) -> bool:
    return style.checked and style.search == "dfs" and len(game.numbers) == 4


@lru_cache(maxsize=256)
def _worked(game: Game, style: Style, place: int) -> str:
    dead_ends = style.dead_ends(place)
    if _prunes(game, style):
        plan = pruning.by_promise(game, dead_ends, comes_back=place == _COMES_BACK)
        return "\n".join(pruning.search(game, plan, with_results=True))
    if style.search == "bfs":
        return "\n".join(tracer.breadth_first(game, dead_ends))
    if style.search == "random":
        return "\n".join(tracer.guessing(game, next(solutions(*game)), 2 * dead_ends, Random(0)))
    firsts = tracer.detour(*game, dead_ends if len(game.numbers) <= 4 else 0)
    return "\n".join(tracer.depth_first(game, firsts, dead_ends))


@lru_cache(maxsize=64)
def _pool(size: int, target: int, count: int) -> tuple[Game, ...]:
    return tuple(islice(draw(size, target, Random(24)), count))


def _example_games(game: Game, shots: int) -> list[Game]:
    """The same games for every problem; a spare takes the place of the one being asked."""
    if not shots:
        return []
    *games, spare = _pool(len(game.numbers), game.target, shots + 1)
    return [spare if other.numbers == game.numbers else other for other in games]


def search(game: Game, style: Style) -> Prompt:
    games = _example_games(game, style.shots)
    if _prunes(game, style) and game.target == 24 and len(games) > _NEEDS_FRACTION:
        games[_NEEDS_FRACTION] = next(other for other in _FRACTION_GAMES if other != game)
    examples = tuple(
        (notation.request(other), _worked(other, style, place)) for place, other in enumerate(games)
    )
    return Prompt(_search_instruction(game, style), notation.request(game), examples)


def _search_instruction(game: Game, style: Style) -> str:
    if style.search == "random":
        return instruction("random")
    text = instruction("tree", big=rules.big(game.target))
    return f"{text}\n\n{templates.text('game24_skipping')}" if style.checked else text


def proposals(game: Game) -> str:
    return "\n".join(notation.equation(game.numbers, move) for move in whole_moves(*game))


def judgement(game: Game) -> str:
    numbers, target = game
    path = next(solutions(*game), None)
    lines = []
    if len(numbers) == 2:
        lines.append(notation.results(numbers, target))
    elif path:
        lines.append(f"{notation.expansions(path)[-1]} = {target}")
    return "\n".join([*lines, "impossible" if path is None else "sure"])


REPLIES: dict[str, Callable[[Game], str]] = {
    "io": lambda game: notation.answer(next(solutions(*game))),
    "cot": lambda game: "\n".join(notation.chain(game.numbers, next(solutions(*game)))),
    "propose": proposals,
    "value": judgement,
}


def baseline(kind: str, game: Game, shots: int, origin: Game | None = None) -> Prompt:
    """A baseline's prompt. For a state inside a search, `origin` is the game it came from."""
    games = _example_games(origin or game, min(shots, 1) if kind == "propose" else shots)
    if kind == "value":
        games = [state for n, other in enumerate(games) for state in _states(other, n % 2)]
    examples = tuple((notation.request(g, CUES[kind]), REPLIES[kind](g)) for g in games)
    return Prompt(instruction(kind), notation.request(game, CUES[kind]), examples)


def _states(game: Game, dead_ends: int) -> Iterator[Game]:
    """The states along a way that wins or, with a dead end, one that may not."""
    state, target = game
    while len(state) > 2:
        alive = solvable(state, target)
        options = tracer.detour(state, target, dead_ends) if alive else whole_moves(state, target)
        state = after(state, options[0])
        yield Game(state, target)
