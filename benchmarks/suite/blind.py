"""A control with no model, which shows how much the checks alone give away.

It guesses random steps, made of the words that the prompt shows. Each task's guesser is given the
format of a step, such as the next day's number or SQLite's syntax, so that it spends its tries only
on the real choices.
"""

import re
from collections.abc import Callable
from random import Random
from typing import Any

from pydantic import BaseModel

from benchmarks.suite import alphabet, migration, rota, sums, tour
from benchmarks.suite.splits import TASKS

STATEMENTS = (
    "ALTER TABLE {table} ADD {word} {other}",
    "ALTER TABLE {table} DROP {word}",
    "ALTER TABLE {table} RENAME {word} TO {other}",
    "ALTER TABLE {table} RENAME TO {word}",
    "DROP TABLE {table}",
    "CREATE INDEX by_{word} ON {table} ({word})",
)


def _words(text: str) -> list[str]:
    return sorted(set(re.findall(r"[A-Za-z]+", text)))


def _shift(position: int, team: rota.Team, rng: Random) -> BaseModel:
    return rota.Shift(day=position + 1, person=rng.choice(list(team.days_off)))


def _statement(position: int, ticket: migration.Ticket, rng: Random) -> BaseModel:
    word, other = rng.choices(_words(" ".join(ticket.changes)), k=2)
    table = rng.choice(list(ticket.tables))
    sql = rng.choice(STATEMENTS).format(table=table, word=word, other=other)
    return migration.Statement(sql=sql)


def _stop(position: int, trip: tour.Trip, rng: Random) -> BaseModel:
    country, capital = rng.choices(_words(tour.INSTRUCTION + trip.model_dump_json()), k=2)
    return tour.Stop(country=country if position else trip.start, capital=capital)


def _page(position: int, book: alphabet.Book, rng: Random) -> BaseModel:
    word = rng.choice(_words(alphabet.INSTRUCTION + book.model_dump_json()))
    return alphabet.Page(letter=list(book.pages)[position], word=word)


def _price(position: int, basket: sums.Basket, rng: Random) -> int:
    return rng.choice(basket.prices)


GUESSERS: dict[str, Callable[[int, Any, Random], Any]] = {
    "rota": _shift,
    "migration": _statement,
    "tour": _stop,
    "alphabet": _page,
    "sums": _price,
}
"""For each task, a function that returns a random step for a position (from 0) in the plan."""


def guess(
    name: str, request: BaseModel, tries: int, rng: Random, patience: int = 8
) -> list[BaseModel] | None:
    """Return a plan that the task accepts, guessed within `tries` checked steps, or else None.

    After `patience` refusals in a row, the guesser removes its last step.
    """
    module = TASKS[name]
    steps: list[BaseModel] = []
    refusals = 0
    for _ in range(tries):
        step = GUESSERS[name](len(steps), request, rng)
        if module.check([*steps, step], request) is None:
            steps = [*steps, step]
            refusals = 0
            if module.done(steps, request):
                return steps
        else:
            refusals += 1
            if refusals == patience:
                steps = steps[:-1]
                refusals = 0
    return None
