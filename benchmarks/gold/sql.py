"""Questions on SQLite databases, from Spider's dev set (Yu et al., CC BY-SA 4.0).

The score is the share of queries that return the same rows as the gold query.
"""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.gold import data
from benchmarks.gold.data import Item, Score

QUESTIONS = (
    "taoyds/spider/b7b5b8c890cd30e35427348bb9eb8c6d1350ca7c/evaluation_examples/examples/dev.json"
)
DATABASES = "hyukkyukang/text2SQL/999f5e467a3c2a263533f1dfa3d0106a18d343d1/datasets/spider/database"
CHECKSUMS = {"train": "8faea330b348a81e", "test": "726976e9305932f7"}
SPLITS = {
    "train": ("concert_singer", "museum_visit", "pets_1"),
    "test": ("car_1", "course_teach", "employee_hire_evaluation", "network_1", "orchestra"),
}
SECONDS = 2
"""The time limit of one query."""


class Schema(BaseModel):
    sql: str


PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer the question with one SQLite query, as JSON."),
        (
            "user",
            "Tables:\nbook(id, title, year, author_id)\nauthor(id, name)\n"
            "Question: Which titles did Austen write?",
        ),
        (
            "assistant",
            '{{"sql": "SELECT book.title FROM book JOIN author ON book.author_id = author.id '
            "WHERE author.name = 'Austen'\"}}",
        ),
        ("user", "Tables:\n{tables}\nQuestion: {question}"),
    ]
)


@cache
def _file(name: str) -> Path:
    return data.local(f"spider/{name}.sqlite") or data.download(f"{DATABASES}/{name}/{name}.sqlite")


def run(sql: str, database: str) -> list[Any]:
    """Run a query on a read-only database and return its rows, or raise `sqlite3.Error`."""
    address = f"{_file(database).as_uri()}?immutable=1"
    deadline = time.monotonic() + SECONDS
    with closing(sqlite3.connect(address, uri=True)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        cursor = connection.execute(sql)
        if cursor.description is None:
            raise sqlite3.Error("it is no query")
        return cursor.fetchall()


def runs(sql: str, request: dict[str, Any]) -> str | None:
    """The set's check: return SQLite's error for a query, or None if the query runs."""
    try:
        run(sql, request["database"])
    except sqlite3.Error as error:
        return str(error)
    return None


SETTINGS: dict[str, Any] = {"checks": {"sql": runs}}


def agree_on(output: Schema, request: dict[str, Any]) -> list[str] | None:
    """Return the key that a vote compares queries by: their rows, or None if there are no rows.

    Many wrong queries return no rows, so two empty results do not count as agreement.
    """
    return sorted(map(repr, run(output.sql, request["database"]))) or None


def _tables(database: str) -> str:
    """Return a database's tables for the prompt, with a line such as `author(id, name)` each."""
    lines = []
    for (table,) in run("SELECT name FROM sqlite_master WHERE type = 'table'", database):
        columns = [row[1] for row in run(f"PRAGMA table_info({table})", database)]
        lines.append(f"{table}({', '.join(columns)})")
    return "\n".join(lines)


def items(split: str) -> list[Item]:
    """Return a split's items: the first question for each gold query that returns some rows."""
    if path := data.local("spider/dev.jsonl"):
        rows = data.rows(path.read_text(encoding="utf-8"))
    else:
        rows = json.loads(data.download(QUESTIONS).read_bytes())
    tables = {name: _tables(name) for name in SPLITS[split]}
    found: dict[str, Item] = {}
    for row in rows:
        name = row["db_id"]
        query = row["query"]
        if name in tables and (result := run(query, name)):
            request = {"database": name, "tables": tables[name], "question": row["question"]}
            gold = {"sql": query, "digest": data.digest(sorted(map(repr, result)))}
            found.setdefault(query, Item(f"{name} {data.digest(query)[:6]}", request, gold))
    return data.shuffled(found.values(), CHECKSUMS[split])


def score(answer: Any, item: Item) -> Score:
    """Score 1 if the answer's query returns the gold query's rows, and else 0.

    The columns may be in any order. So may the rows, unless the gold query has ORDER BY.
    """
    if not answer or runs(answer["sql"], item.request):
        return Score(0)
    given = run(answer["sql"], item.request["database"])
    wanted = run(item.gold["sql"], item.request["database"])
    if not given or len(given[0]) != len(wanted[0]):
        return Score(0)
    collect: Any = list if "order by" in item.gold["sql"].lower() else Counter
    orders = permutations(zip(*given, strict=True))
    return Score(any(collect(zip(*columns, strict=True)) == collect(wanted) for columns in orders))
