"""The Game of 24 prompts for every method.

No worked example uses a held-out game, or the game that is being asked.
"""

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

# These games can be solved only with a fraction. Each has a number above 13, so neither is among
# the ranked card games that are used for evaluation.
_FRACTION_GAMES = (Game((14, 5, 5, 2)), Game((16, 2, 1, 1)))
_SECOND_LOOK_EXAMPLE = 2
"""The index of the worked example that returns to a skipped move, if the examples show skipping."""
_FRACTION_EXAMPLE = 4
"""The index of the worked example whose game needs a fraction, if the examples show skipping."""


def instruction(name: str, **fields: object) -> str:
    return templates.fill(f"game24_{name}", rules=templates.text("game24_rules"), **fields)


def draw(size: int, target: int, rng: Random) -> Iterator[Game]:
    """Yield distinct random games of `size` cards that are solvable and not held out.

    If cards rarely make the target, so that many draws in a row fail, the remaining games have a
    target of 24 instead.
    """
    seen = set(held_out())
    max_misses = 200 if size < 5 else 8
    misses = 0
    while True:
        numbers = descending([rng.randint(1, 13) for _ in range(size)])
        if numbers not in seen and solvable(numbers, target):
            seen.add(numbers)
            misses = 0
            yield Game(numbers, target)
        else:
            misses += 1
            if misses > max_misses:
                target = 24


def _shows_skipping(game: Game, style: Style) -> bool:
    """Return whether the examples use the notation of `pruning.py`, which can skip moves."""
    return style.checked and style.search == "dfs" and len(game.numbers) == 4


@lru_cache(maxsize=256)
def _worked_search(game: Game, style: Style, place: int) -> str:
    """Return the text of a search that solves `game`, for use as a worked example.

    `place` is the example's index in the prompt. It decides how many dead ends are shown, and
    whether the search returns to a move that it skipped.
    """
    dead_ends = style.dead_ends(place)
    if _shows_skipping(game, style):
        plan = pruning.by_promise(game, dead_ends, comes_back=place == _SECOND_LOOK_EXAMPLE)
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
    """Return `shots` games for the worked examples, with the size and target of `game`.

    All problems of one size and target get the same games, except that a spare game replaces `game`
    itself.
    """
    if not shots:
        return []
    *games, spare = _pool(len(game.numbers), game.target, shots + 1)
    return [spare if other.numbers == game.numbers else other for other in games]


def search(game: Game, style: Style) -> Prompt:
    """Return the Algorithm of Thoughts prompt for a game."""
    games = _example_games(game, style.shots)
    if _shows_skipping(game, style) and game.target == 24 and len(games) > _FRACTION_EXAMPLE:
        games[_FRACTION_EXAMPLE] = next(other for other in _FRACTION_GAMES if other != game)
    examples = tuple(
        (notation.request(other), _worked_search(other, style, place))
        for place, other in enumerate(games)
    )
    return Prompt(_search_instruction(game, style), notation.request(game), examples)


def _search_instruction(game: Game, style: Style) -> str:
    if style.search == "random":
        return instruction("random")
    text = instruction("tree", big=rules.big(game.target))
    return f"{text}\n\n{templates.text('game24_skipping')}" if style.checked else text


def proposals(game: Game) -> str:
    """Return an example reply to Tree of Thoughts' request for moves: every whole-number move."""
    return "\n".join(notation.equation(game.numbers, move) for move in whole_moves(*game))


def judgement(game: Game) -> str:
    """Return an example reply to Tree of Thoughts' request to rate a state.

    The reply ends in "sure" if whole-number moves can solve `game`, and otherwise in "impossible".
    Before that it lists what the numbers make if two are left, or else a solution if there is one.
    """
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
"""The function that writes an example reply for each kind of baseline prompt."""


def baseline(kind: str, game: Game, shots: int, origin: Game | None = None) -> Prompt:
    """Return the prompt for a baseline method, with worked examples from up to `shots` games.

    `kind` is "io" (answer directly), "cot" (chain of thought), or one of the two requests of Tree
    of Thoughts: "propose" (list the next moves) and "value" (rate a state). If `game` is a state
    inside a Tree of Thoughts search, `origin` is the game that the search began with.
    """
    if kind == "propose":
        shots = min(shots, 1)
    games = _example_games(origin or game, shots)
    if kind == "value":
        games = [state for n, other in enumerate(games) for state in _states_to_rate(other, n % 2)]
    examples = tuple((notation.request(g, CUES[kind]), REPLIES[kind](g)) for g in games)
    return Prompt(instruction(kind), notation.request(game, CUES[kind]), examples)


def _states_to_rate(game: Game, dead_ends: int) -> Iterator[Game]:
    """Yield the states along one path through a game, down to two numbers.

    With `dead_ends` of 0 the path wins. Otherwise it takes a losing move where there is one.
    """
    state, target = game
    while len(state) > 2:
        if solvable(state, target):
            options = tracer.detour(state, target, dead_ends)
        else:
            options = whole_moves(state, target)
        state = after(state, options[0])
        yield Game(state, target)
