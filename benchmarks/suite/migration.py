"""A task: turn a change ticket into SQLite statements. The check runs them in memory."""

import re
import sqlite3
from contextlib import closing
from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Migrate a SQLite database. The tables exist already. For each of the changes, write one "
    "ALTER TABLE, DROP TABLE or CREATE INDEX statement. If a change needs another, make that first."
)
# How a ticket words each change, and a statement that has the wanted effect.
CHANGES = {
    r"add (\w+) column (\w+) to (\w+)": r"ALTER TABLE \3 ADD \2 \1",
    r"remove (\w+) from (\w+)": r"ALTER TABLE \2 DROP \1",
    r"in (\w+), rename (\w+) to (\w+)": r"ALTER TABLE \1 RENAME \2 TO \3",
    r"rename table (\w+) to (\w+)": r"ALTER TABLE \1 RENAME TO \2",
    r"remove table (\w+)": r"DROP TABLE \1",
    r"index (\w+) by (\w+)": r"CREATE INDEX wanted_\1_\2 ON \1 (\2)",
}
TABLES = "users orders posts items teams events shops tasks books rooms".split()
NEW_TABLES = "records entries archive history".split()
OLD_COLUMNS = "name note code tag fax city kind ref memo zone".split()
NEW_COLUMNS = "email phone status title label score price rating owner color".split()


class Ticket(BaseModel):
    tables: dict[str, list[str]]
    changes: list[str]


class Statement(BaseModel):
    sql: str


def schema_after(ticket: Ticket, statements: list[str]) -> list[str]:
    """Run statements on the ticket's tables, and return the resulting schema's definitions.

    They are normalised for comparison: case, quotes, spacing and the names of indexes are removed.
    """
    with closing(sqlite3.connect(":memory:")) as db:
        # The model's SQL must not reach a file, or run for long. Forbidding attached databases
        # also blocks VACUUM INTO, which attaches its target.
        db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        db.execute("PRAGMA temp_store = MEMORY")
        db.set_authorizer(_authorize)
        db.set_progress_handler(lambda: True, 100_000)
        for table, columns in ticket.tables.items():
            db.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        for statement in statements:
            db.execute(statement)
        rows = db.execute("SELECT lower(sql) FROM sqlite_master WHERE sql NOT NULL").fetchall()
    definitions = [" ".join(re.findall(r"\w+", sql)) for (sql,) in rows]
    return sorted(re.sub(r"^create index \w+", "create index", text) for text in definitions)


def _authorize(action: int, *details: str | None) -> int:
    denied = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)
    return sqlite3.SQLITE_DENY if action in denied else sqlite3.SQLITE_OK


def _statement_for(change: str) -> str:
    for wording, statement in CHANGES.items():
        if found := re.fullmatch(wording, change):
            return found.expand(statement)
    raise ValueError(f"a ticket cannot ask to {change!r}")


def _makes(change: str, ticket: Ticket, earlier: list[str], schema: list[str]) -> bool:
    """Return whether making a ticket's `change` after the `earlier` statements gives `schema`."""
    try:
        return schema_after(ticket, [*earlier, _statement_for(change)]) == schema
    except sqlite3.Error:  # The change was already made, or needs another change first.
        return False


def check(steps: list[Statement], ticket: Ticket) -> str | None:
    statements = [step.sql for step in steps]
    try:
        schema_after(ticket, statements)
    except (sqlite3.Error, ValueError) as error:
        return f"SQLite says: {error}"
    left = list(ticket.changes)
    for count in range(len(statements)):
        schema = schema_after(ticket, statements[: count + 1])
        made = next((c for c in left if _makes(c, ticket, statements[:count], schema)), None)
        if made is None:
            return f"that is not one of the changes left: {'; '.join(left)}"
        left.remove(made)
    return None


def done(steps: list[Statement], ticket: Ticket) -> bool:
    return len(steps) == len(ticket.changes)


def draw(rng: Random) -> Ticket:
    """Return a random ticket of eight shuffled changes.

    Its index is on an added or renamed column, so that change must be made before the index.
    """
    first, second, spare = rng.sample(TABLES, 3)
    old = rng.sample(OLD_COLUMNS, 4)
    new = rng.sample(NEW_COLUMNS, 4)
    tables = {first: ["id", *old[:2]], second: ["id", *old[2:]], spare: ["id"]}
    types = rng.choices(["TEXT", "INTEGER", "REAL"], k=2)
    changes = [
        f"add {types[0]} column {new[0]} to {first}",
        f"add {types[1]} column {new[1]} to {second}",
        f"in {first}, rename {old[0]} to {new[2]}",
        f"in {second}, rename {old[2]} to {new[3]}",
        f"remove {old[1]} from {first}",
        f"remove {old[3]} from {second}",
        f"index {first} by {rng.choice([new[0], new[2]])}",
        rng.choice([f"remove table {spare}", f"rename table {spare} to {rng.choice(NEW_TABLES)}"]),
    ]
    rng.shuffle(changes)
    return Ticket(tables=tables, changes=changes)


task = Task(INSTRUCTION, input=Ticket, step=Statement, check=check, done=done, name="migration")
