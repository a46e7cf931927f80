"""The coin change task: find the fewest coins that add up to an amount."""

import re
from random import Random
from typing import Any, NamedTuple

from aot_chain import reading, templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.numbers import whole_number, whole_numbers
from aot_chain.paper.tables.base import Cells, Row, TableTask
from aot_chain.tasks.base import object_schema
from aot_chain.tasks.readers import DataLayout

MAX_AMOUNT = 10_000
MAX_COINS = 100
_ROW = re.compile(
    r"[-* ]*(?:best|dp)\[(\d{1,6})\] ?=(?:.*=)? ?(-?\d{1,9}|inf\w*|∞)(?: \([^=]*\))?\.?$", re.I
)
_TEXT = re.compile(r"(?:coins?:?)?(.*?)[,;.\s]*(?:amount:?|->)(.*?)\.?", re.IGNORECASE | re.DOTALL)
_IMPOSSIBLE = -1
"""The cell value for an amount that the coins cannot make. It is written as "inf"."""


class Change(NamedTuple):
    """A coin change problem: the coin values in ascending order, and the amount to make."""

    coins: tuple[int, ...]
    amount: int


def _shown(count: int) -> str:
    return "inf" if count == _IMPOSSIBLE else str(count)


class CoinChange(TableTask[Change]):
    name = "coin_change"
    description = "Find the fewest coins that make an amount, as in 'coins 1 3 4 amount 6'."
    data_layout = DataLayout({"coins": ("coins",), "amount": ("amount",)})

    def parse(self, raw: Any) -> Change:
        if isinstance(raw, str) and len(raw) < 2000:
            match = _TEXT.fullmatch(raw)
            if match:
                raw = {"coins": match[1], "amount": match[2]}
        given = reading.fields(raw, ("coins", "amount"))
        coins = sorted(set(whole_numbers(given["coins"])))
        amount = whole_number(given["amount"])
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
            counts = [count + 1 for count in earlier.values() if count != _IMPOSSIBLE]
            best = min(counts, default=_IMPOSSIBLE)
            names = ", ".join(f"best[{m}]" for m in earlier)
            values = ", ".join(map(_shown, earlier.values()))
            working = f"1 + min({names}) = 1 + min({values}) = " if earlier else ""
            rows.append(Row((best,), f"best[{n}] = {working}{_shown(best)}"))
        return rows

    def read_row(self, text: str) -> tuple[int, Cells] | None:
        row = _ROW.match(text)
        if not row:
            return None
        count = int(row[2]) if row[2][-1].isdecimal() else _IMPOSSIBLE
        return int(row[1]), (count,)

    def draw(self, rng: Random) -> Change:
        coins = rng.sample(range(1, 10), rng.randint(2, 3))
        amount = rng.randint(6, 13)
        return Change(tuple(sorted(coins)), amount)

    def explain(self, problem: Change) -> str:
        best = [row.cells[0] for row in self.table(problem)]
        left = problem.amount
        if best[left] == _IMPOSSIBLE:
            return templates.fill("coin_change_none", amount=left)
        steps = []
        while left:
            coin = max(c for c in problem.coins if c <= left and best[left - c] == best[left] - 1)
            left -= coin
            steps.append(templates.fill("coin_change_take", coin=coin, left=left))
        return " ".join(steps)


TASK = CoinChange()
