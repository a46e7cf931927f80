"""The fewest coins that make an amount."""

import re
from random import Random
from typing import Any, NamedTuple

from aot_chain import reading, templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.numbers import whole_number, whole_numbers
from aot_chain.paper.tables.base import Cells, Row, TableTask
from aot_chain.tasks.base import object_schema
from aot_chain.tasks.readers import DataLayout

MAX_AMOUNT, MAX_COINS = 10_000, 100
_ROW = re.compile(
    r"[-* ]*(?:best|dp)\[(\d{1,6})\] ?=(?:.*=)? ?(-?\d{1,9}|inf\w*|∞)(?: \([^=]*\))?\.?$", re.I
)
_TEXT = re.compile(r"(?:coins?:?)?(.*?)[,;.\s]*(?:amount:?|->)(.*?)\.?", re.IGNORECASE | re.DOTALL)
_NONE = -1


class Change(NamedTuple):
    coins: tuple[int, ...]
    amount: int


def _shown(count: int) -> str:
    return "inf" if count == _NONE else str(count)


class CoinChange(TableTask[Change]):
    name = "coin_change"
    description = "Find the fewest coins that make an amount, as in 'coins 1 3 4 amount 6'."
    data_layout = DataLayout({"coins": ("coins",), "amount": ("amount",)})

    def parse(self, raw: Any) -> Change:
        if isinstance(raw, str) and len(raw) < 2000 and (text := _TEXT.fullmatch(raw)):
            raw = {"coins": text[1], "amount": text[2]}
        given = reading.fields(raw, ("coins", "amount"))
        coins, amount = sorted(set(whole_numbers(given["coins"]))), whole_number(given["amount"])
        if not 0 < len(coins) <= MAX_COINS or coins[0] == 0:
            raise InvalidProblem(f"give 1 to {MAX_COINS} coins, each worth at least 1")
        if amount > MAX_AMOUNT:
            raise InvalidProblem(f"the amount {amount} is above the limit of {MAX_AMOUNT:,}")
        return Change(tuple(coins), amount)

    def dump(self, problem: Change) -> Any:
        return {"coins": list(problem.coins), "amount": problem.amount}

    def input_schema(self) -> dict[str, Any]:
        whole = {"type": "integer"}
        return object_schema(coins={"type": "array", "items": whole}, amount=whole)

    def request(self, problem: Change) -> str:
        return f"coins: {', '.join(map(str, problem.coins))}\namount: {problem.amount}"

    def table(self, problem: Change) -> list[Row]:
        rows = [Row((0,), "best[0] = 0")]
        for n in range(1, problem.amount + 1):
            earlier = {n - coin: rows[n - coin].cells[0] for coin in problem.coins if coin <= n}
            best = min((count + 1 for count in earlier.values() if count != _NONE), default=_NONE)
            names = ", ".join(f"best[{m}]" for m in earlier)
            values = ", ".join(map(_shown, earlier.values()))
            working = f"1 + min({names}) = 1 + min({values}) = " if earlier else ""
            rows.append(Row((best,), f"best[{n}] = {working}{_shown(best)}"))
        return rows

    def read_row(self, text: str) -> tuple[int, Cells] | None:
        row = _ROW.match(text)
        return (int(row[1]), (int(row[2]) if row[2][-1].isdecimal() else _NONE,)) if row else None

    def draw(self, rng: Random) -> Change:
        return Change(
            tuple(sorted(rng.sample(range(1, 10), rng.randint(2, 3)))), rng.randint(6, 13)
        )

    def explain(self, problem: Change) -> str:
        best = [row.cells[0] for row in self.table(problem)]
        if best[left := problem.amount] == _NONE:
            return templates.fill("coin_change_none", amount=left)
        steps = []
        while left:
            coin = max(c for c in problem.coins if c <= left and best[left - c] == best[left] - 1)
            left -= coin
            steps.append(templates.fill("coin_change_take", coin=coin, left=left))
        return " ".join(steps)


TASK = CoinChange()
