"""Planning a schema migration, in which each SQL statement is checked by running it in SQLite.

To run this example, set AOT_MODEL or OPENAI_API_KEY.
"""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from pydantic import BaseModel, Field

from aot_chain import Accept, AoTOutputParser, AoTRunnable, Refuse, Task


class Change(BaseModel):
    current: str = Field(description="the schema as it is")
    wanted: str = Field(description="the schema as it must become")
    # The model never sees the test rows, so its SQL must migrate them and cannot just insert them.
    rows_before: str = Field(default="", exclude=True)
    rows_after: str = Field(default="", exclude=True)


class Statement(BaseModel):
    sql: str


@dataclass(frozen=True)
class Db:
    """The state of a migration: the current database, and the database that it must become.

    Both are stored as bytes, so that going back a step does not run any statement again.
    """

    image: bytes
    wanted: bytes


TABLES = "FROM sqlite_master t, pragma_{}(t.name) p WHERE t.type = 'table'"
FACTS = {
    "column": "SELECT t.name, p.name, upper(p.type), iif(p.\"notnull\", 'NOT NULL', NULL), "
    "'DEFAULT ' || p.dflt_value, iif(p.pk, 'PRIMARY KEY', NULL) " + TABLES.format("table_xinfo"),
    "index": "SELECT iif(p.origin = 'c', p.name, NULL), iif(p.\"unique\", 'UNIQUE', NULL), 'on', "
    "t.name, (SELECT group_concat(name) FROM pragma_index_info(p.name)), "
    "iif(p.partial, 'partial', NULL) " + TABLES.format("index_list"),
    "foreign key": 'SELECT t.name, p."from", \'to\', p."table", p."to", p.on_delete '
    + TABLES.format("foreign_key_list"),
    "object": "SELECT type, name FROM sqlite_master WHERE type IN ('view', 'trigger')",
}
CHECK = re.compile(r"(?i)\bCHECK\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))")
# The model's SQL must not reach a file, or change how SQLite behaves.
FORBIDDEN = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_TRANSACTION)


def connect(image: bytes) -> closing[sqlite3.Connection]:
    """Open a serialized database in memory."""
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.deserialize(image)
    return closing(db)


def build(*scripts: str) -> bytes:
    """Run SQL scripts on an empty database, and return the database as bytes."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(["PRAGMA user_version = 1", *scripts]))
        return db.serialize()


def tables(db: sqlite3.Connection) -> dict[str, str]:
    """Return the CREATE statement of each table, by the table's name."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    return dict(db.execute(query))


def facts(image: bytes) -> set[str]:
    """Return a short description of each column, index and constraint in a database."""
    with connect(image) as db:
        found = {
            " ".join(str(word) for word in (kind, *row) if word)
            for kind, query in FACTS.items()
            for row in db.execute(query)
            if not str(row[0]).startswith("sqlite_")
        }
        for table, sql in tables(db).items():
            rules = (re.sub(r'[\s"]', "", rule).lower() for rule in CHECK.findall(sql))
            found |= {f"check {table} {rule}" for rule in rules}
        return found


def rows(image: bytes) -> dict[str, list[dict[str, object]]]:
    """Return each table's rows, in a fixed order so that two databases can be compared."""
    with connect(image) as db:
        names = [name.replace('"', '""') for name in tables(db)]
        db.row_factory = lambda cursor, row: dict(sorted(dict(sqlite3.Row(cursor, row)).items()))
        return {name: sorted(db.execute(f'SELECT * FROM "{name}"'), key=repr) for name in names}


def values(image: bytes) -> set[object]:
    """Return every value that is stored anywhere in a database."""
    return {value for table in rows(image).values() for row in table for value in row.values()}


class Migration:
    """Rules that accept a statement if it runs, and loses no data that is still needed."""

    def start(self, change: Change) -> Db:
        return Db(
            build(change.current, change.rows_before), build(change.wanted, change.rows_after)
        )

    def apply(self, state: Db, step: Statement) -> Accept[Db] | Refuse:
        with connect(state.image) as db:
            db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action in FORBIDDEN else 0)
            db.set_progress_handler(lambda: 1, 10_000_000)  # Stops an endless query.
            try:
                db.execute(step.sql).fetchall()
            except sqlite3.Error as error:
                return Refuse(f"SQLite says: {error}")
            db.set_authorizer(None)
            after = db.serialize()
        needed = values(state.image) & values(state.wanted)
        lost = needed - values(after) - {None}
        if lost:
            return Refuse("it would lose data that the new schema needs")
        return Accept(Db(after, state.wanted))

    def done(self, state: Db) -> bool | str:
        now = facts(state.image)
        wanted = facts(state.wanted)
        if now != wanted:
            return f"Missing: {sorted(wanted - now)}. Not wanted: {sorted(now - wanted)}."
        now_rows = rows(state.image)
        wanted_rows = rows(state.wanted)
        wrong = [table for table in wanted_rows if now_rows[table] != wanted_rows[table]]
        return f"The rows of {wrong[0]} are not carried over right." if wrong else True

    def show(self, state: Db) -> str:
        with connect(state.image) as db:
            return "; ".join(sql for (sql,) in db.execute("SELECT sql FROM sqlite_master") if sql)


task = Task(
    "Migrate the SQLite schema and keep its rows, one statement a step.",
    name="migration",
    input=Change,
    step=Statement,
    rules=Migration(),
)

CHANGE = Change(
    current="CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL);\n"
    "CREATE INDEX by_name ON users (name)",
    wanted="CREATE TABLE people (id INTEGER PRIMARY KEY, full_name TEXT NOT NULL, email TEXT);\n"
    "CREATE INDEX by_name ON people (full_name)",
    rows_before="INSERT INTO users VALUES (7, 'first'), (9, 'second')",
    rows_after="INSERT INTO people VALUES (7, 'first', NULL), (9, 'second', NULL)",
)

if __name__ == "__main__":
    result = (AoTRunnable(task) | AoTOutputParser(task, strict=False)).invoke(CHANGE)
    if result.failure:
        print(f"No migration: {result.failure.message}")
    else:
        print(*(statement.sql for statement in result.answer or ()), sep="\n")
