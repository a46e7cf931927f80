"""A schema migration, checked by replay in SQLite. Run it with AOT_MODEL or OPENAI_API_KEY set."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from aot_chain import AoTOutputParser, AoTRunnable, Task


class Change(BaseModel):
    current: str
    wanted: str


class Statement(BaseModel):
    sql: str


def columns_after(script: str, steps: list[Statement]) -> list[tuple]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # The model's SQL must not reach a file.
        db.executescript(script)
        for step in steps:
            db.execute(step.sql)
        query = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c"
        return sorted(db.execute(query))


def replays(steps: list[Statement], change: Change) -> str | None:
    try:
        columns_after(change.current, steps)
    except sqlite3.Error as error:
        return f"SQLite says: {error}"
    return None


def arrived(steps: list[Statement], change: Change) -> bool:
    return columns_after(change.current, steps) == columns_after(change.wanted, [])


INSTRUCTION = "Migrate the current SQLite schema to the wanted one, one statement a step."
task = Task(INSTRUCTION, input=Change, step=Statement, check=replays, done=arrived)

if __name__ == "__main__":
    change = Change(
        current="CREATE TABLE users (id INTEGER, name TEXT)",
        wanted="CREATE TABLE people (id INTEGER, full_name TEXT, email TEXT)",
    )
    for statement in (AoTRunnable(task) | AoTOutputParser(task)).invoke(change).answer:
        print(statement.sql)
