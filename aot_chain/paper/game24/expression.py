"""Evaluating a Game of 24 answer exactly, without `eval`."""

import re
from fractions import Fraction

from aot_chain import templates
from aot_chain.paper.game24.rules import Game, Move, Number, descending

MAX_LENGTH = 400
_TOKEN = re.compile(r"\d+(?:\.\d+)?|\S", re.ASCII)
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


def evaluate(expression: str) -> tuple[Number, list[Number]]:
    """Return the exact value of an arithmetic expression, and the numbers that it uses.

    This is the shunting-yard algorithm. If the text is not a valid expression, it raises a
    `ValueError` whose message can be shown to the model.
    """
    if len(expression) > MAX_LENGTH:
        raise ValueError(templates.fill("game24_too_long", limit=MAX_LENGTH))
    values: list[Number] = []
    used: list[Number] = []
    pending: list[str] = []

    def reduce(precedence: int) -> None:
        """Apply the pending operators of at least this precedence, back to an open bracket."""
        while pending and _PRECEDENCE.get(pending[-1], 0) >= precedence:
            b = values.pop()
            a = values.pop()
            value = Move(a, pending.pop(), b).value
            if value is None:
                raise ValueError(templates.text("game24_zero"))
            values.append(value)

    wants_number = True
    for token in _TOKEN.findall(expression):
        if token == "(":
            if not wants_number:  # 4(5 + 1) is a product.
                reduce(2)
                pending.append("*")
            pending.append(token)
            wants_number = True
        elif wants_number and token[0] in "0123456789":
            used.append(Fraction(token) if "." in token else int(token))
            values.append(used[-1])
            wants_number = False
        elif not wants_number and token in _PRECEDENCE:
            reduce(_PRECEDENCE[token])
            pending.append(token)
            wants_number = True
        elif not wants_number and token == ")" and "(" in pending:
            reduce(1)
            pending.pop()
        else:
            raise ValueError(templates.text("game24_no_expression"))
    if wants_number or "(" in pending:
        raise ValueError(templates.text("game24_incomplete"))
    reduce(1)
    return values[0], used


def value_in(game: Game, expression: str) -> Number:
    """Return the value of an expression that must use each of the game's numbers exactly once.

    Raises `ValueError` if the expression is invalid or uses other numbers.
    """
    value, used = evaluate(expression)
    if descending(used) != game.numbers:
        raise ValueError(templates.text("game24_other_numbers"))
    return value


def fault(game: Game, expression: str) -> str | None:
    """Return the reason why an expression does not solve the game, or None if it solves it."""
    try:
        value = value_in(game, expression)
    except ValueError as error:
        return str(error)
    if value == game.target:
        return None
    return templates.fill("game24_misses", value=value, target=game.target)


def respell(expression: str) -> str:
    """Reformat a valid expression with even spacing, no leading zeros and explicit `*` signs."""
    tight = re.sub(r"(?<=[\d)])\(", "*(", "".join(expression.split()))
    tight = re.sub(r"(?<![\d.])0+(?=\d)", "", tight)
    return re.sub(r"[-+*/]", r" \g<0> ", tight)
