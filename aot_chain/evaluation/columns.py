"""Which of a data set's columns hold the problem, which the answer, and which neither."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aot_chain.errors import InvalidProblem
from aot_chain.tasks.base import Scored
from aot_chain.text import clip

Choice = str | Sequence[str] | Mapping[str, str | Sequence[str]]
"""`"Body,Question"`, `"question=Body+Question,answer=Result"`, or the same as a list or a dict."""

PROBLEM, ANSWER, PASSED_OVER = "problem", "answer", "passed over"

_WHOLE = "problem problems input inputs clues".split()
_CONTEXT = "body context passage".split()
_ANSWERS = (  # The shortest form of the answer first.
    "answernumber finalanswer answer answers correctanswer answerkey goldanswer expectedanswer "
    "groundtruth gold solution expected target label"
).split()
_ROW_LABEL = re.compile(r"id|index|rank|unnamed0|indexlevel0")
_ABOUT_A_ROW = re.compile(
    r"(?:.* )?(?:q?id|uuid|idx|index|rank|no|nr|row|title|type|category|subject|topic|tags?|level"
    r"|difficulty|grade|split|source|url|author|year|date|lang|language|notes?|comments?"
    r"|equation|formula|rationale|explanation|solutions?|answers?)|"
)
_OPTION = re.compile(r"[a-z]|(?:option|choice|op)s?[a-z\d]?")
_MEDIA = (".png", ".jpg", ".jpeg", ".pdf", ".wav", ".mp3")
_ROWS_TRIED = 100


class Row(NamedTuple):
    where: str
    value: Any


def key(name: object) -> str:
    """A header, whatever its case and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).lower())


def _words(name: object) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _entries(choice: Choice) -> list[tuple[str | None, list[str]]]:
    """Each field that the user named, or None, with its columns."""
    if isinstance(choice, Mapping):
        return [(f, [c] if isinstance(c, str) else list(c)) for f, c in choice.items()]
    entries = []
    for entry in choice.split(",") if isinstance(choice, str) else choice:
        field, _, names = entry.rpartition("=")
        entries.append((field.strip() or None, [name.strip() for name in names.split("+")]))
    return entries


class Columns:
    """Splits rows into a problem and an answer, and keeps what became of each column."""

    def __init__(self, task: Scored[Any], choice: Choice | None = None) -> None:
        self._task, self._layout = task, task.data_layout
        self._fields = {key(n): f for f, names in self._layout.columns.items() for n in names}
        self.takes_text = task.free_text
        self.takes_any = self._layout.any_fields
        self.chosen: dict[str, list[str]] = {}
        """The user's choice: the columns of each field."""
        for field, names in [] if choice is None else _entries(choice):
            for name in names:
                self.chosen.setdefault(self._field_for(field, name), []).append(name)
        self._settled = bool(self.chosen.keys() - {ANSWER})
        self.roles: dict[str, str] = {}
        self.passed_over_lines: list[int] = []

    def _field_for(self, field: str | None, column: str) -> str:
        name, fields = key(field or column), list(self._layout.columns)
        if name in self._fields:
            return self._fields[name]
        if name == ANSWER or (not field and name in _ANSWERS and not self._layout.any_fields):
            return ANSWER
        if self._layout.any_fields:
            return field or column
        if name in _WHOLE or not field:
            return fields[0] if len(fields) == 1 else PROBLEM
        raise InvalidProblem(
            f"{self._task.name} has no field {field!r}: --columns takes "
            f"{', '.join([*fields, PROBLEM])} and {ANSWER}"
        )

    # Headers

    def holds_problem(self, header: str) -> bool:
        named = [key(n) for field, names in self.chosen.items() if field != ANSWER for n in names]
        return key(header) in (*self._fields, *_WHOLE, *named)

    def knows(self, header: str) -> bool:
        named = [key(name) for name in self.chosen.get(ANSWER, [])]
        known = self.holds_problem(header) or key(header) in (*_ANSWERS, *_CONTEXT, *named)
        return known or bool(_ROW_LABEL.fullmatch(key(header)))

    def missing_header(self, where: str) -> InvalidProblem:
        chosen = [name for names in self.chosen.values() for name in names]
        wanted = ", ".join(chosen or self._layout.columns) or PROBLEM
        return InvalidProblem(
            f"{where}: no header above it names a column {wanted}. "
            "Add a header, or say what the columns are called with --columns"
        )

    # Rows

    def split(self, rows: Sequence[Row]) -> list[tuple[Any, Any]]:
        """Each row's problem and answer. Refuses to pass over what may be part of a problem."""
        records = [row.value for row in rows if isinstance(row.value, dict)]
        self._check_choice(list(dict.fromkeys(name for record in records for name in record)))
        pairs = [
            self._split(r.value) if isinstance(r.value, dict) else (r.value, None) for r in rows
        ]
        problems = [
            p for row, (p, _) in zip(rows, pairs, strict=True) if isinstance(row.value, dict)
        ]
        is_answered = ANSWER in self.roles.values()
        for fields in problems[:_ROWS_TRIED] if not self._settled else ():
            if isinstance(fields, dict) and (doubt := self._task.doubt(fields, is_answered)):
                raise InvalidProblem(
                    f'{doubt}. Say what to send, and any answer, as in --columns "'
                    f'{next(iter(fields))},answer=COLUMN". In Python, that is columns='
                )
        for name, role in self.roles.items():
            if role == PASSED_OVER and not self._settled:
                cells = [
                    (problem, record[name])
                    for problem, record in zip(problems, records, strict=True)
                    if record.get(name) not in (None, "")
                ]
                if cells and self._may_belong(name, cells):
                    raise self._doubt(name, cells[0][1])
        return pairs

    def _check_choice(self, headers: list[Any]) -> None:
        present = set(map(key, headers))
        for name in (name for names in self.chosen.values() for name in names):
            if key(name) not in present:
                has = (
                    f"its columns are {', '.join(map(str, headers))}" if headers else "it has none"
                )
                raise InvalidProblem(f"the data has no values in a column {name!r}; {has}")

    def _split(self, record: dict[Any, Any]) -> tuple[Any, Any]:
        filled = {key(name): name for name, value in record.items() if value not in (None, "")}
        sources = self._chosen_in(record) if self._settled else self._guessed(record)
        used = [name for names in sources.values() for name in names]
        # In a request of any fields, a target is as likely to be a part of it.
        usual = [name for name in _ANSWERS if name != "target" or not self._layout.any_fields]
        wanted = [key(name) for name in self.chosen.get(ANSWER, usual)]
        answers = [filled[name] for name in wanted if name in filled and filled[name] not in used]
        if type(self._task).gold is Scored.gold:  # It works its answers out.
            answers = []
        for name in record:
            self.roles.setdefault(name, PASSED_OVER)
        self.roles |= {name: field for field, names in sources.items() for name in names}
        self.roles |= dict.fromkeys(answers[:1], ANSWER)

        fields = {field: self._joined(record, names) for field, names in sources.items()}
        problem = fields[PROBLEM] if self._is_whole(fields) else fields
        return problem, record[answers[0]] if answers else None

    def _is_whole(self, fields: dict[str, Any]) -> bool:
        if PROBLEM not in fields or PROBLEM in self._layout.columns:
            return False
        if len(fields) > 1 and not self._layout.any_fields:
            raise InvalidProblem(
                "--columns names both a whole problem and fields of it: write each column as "
                f"FIELD=COLUMN, where FIELD is one of {', '.join(self._layout.columns)}"
            )
        return len(fields) == 1

    def _chosen_in(self, record: dict[Any, Any]) -> dict[str, list[Any]]:
        headers = {key(name): name for name in record}
        sources = {
            field: [headers[key(name)] for name in names if key(name) in headers]
            for field, names in self.chosen.items()
        }
        return {field: names for field, names in sources.items() if names and field != ANSWER}

    def _guessed(self, record: dict[Any, Any]) -> dict[str, list[Any]]:
        """The columns of each field, by their names."""
        answers = [*_ANSWERS, *map(key, self.chosen.get(ANSWER, []))]
        headers = {key(name): name for name in record}
        sources: dict[str, list[Any]] = {}
        for name, field in self._fields.items():
            if name in headers:
                sources.setdefault(field, [headers[name]])
        declared = {name: field for field, (name,) in sources.items()}
        rest = [
            name
            for name in record
            if name in declared
            or not (key(name) in (*answers, "title") or _ROW_LABEL.fullmatch(key(name)))
        ]
        whole = next((headers[name] for name in _WHOLE if name in headers), None)
        if self._layout.any_fields and (len(rest) > 1 or whole is None):
            return {declared.get(name, name): [name] for name in rest}
        if not sources and whole is not None:
            sources = {PROBLEM: [whole]}
        if self.takes_text and len(sources) == 1:
            (names,) = sources.values()
            names[:0] = [name for name in record if key(name) in _CONTEXT]
        return sources or {name: [name] for name in rest}  # The task says what it lacks.

    def _joined(self, record: dict[Any, Any], names: list[Any]) -> Any:
        """Several columns as one text, a line each. Those that are not its prose are named."""
        if len(names) == 1:
            return record[names[0]]
        lines = []
        for name in names:
            if (value := record[name]) in (None, ""):
                continue
            text = value if isinstance(value, str) else _as_json(name, value)
            bare = not self.takes_text or key(name) in (*self._fields, *_WHOLE, *_CONTEXT)
            lines.append(text if bare else f"{name}: {text}")
        return "\n".join(lines)

    # Doubts

    def _may_belong(self, name: Any, cells: list[tuple[Any, Any]]) -> bool:
        """Whether a column, given as each row's problem and cell, may be part of the problem."""
        if self._layout.any_fields:
            return key(name) in ("target", "title")
        if key(name) in _ANSWERS or _ROW_LABEL.fullmatch(key(name)):
            return False
        if _ABOUT_A_ROW.fullmatch(_words(name)) and not self.holds_problem(name):
            return False
        if self.takes_text or not isinstance(cells[0][0], dict):
            is_option = self.takes_text and bool(_OPTION.fullmatch(key(name)))
            return is_option or any(_says_more(cell, problem) for problem, cell in cells)
        return self.holds_problem(name) or any(
            all(self._fits(problem, field, cell) for problem, cell in cells[:_ROWS_TRIED])
            for field in self._layout.columns
        )

    def _fits(self, problem: Any, field: str, cell: Any) -> bool:
        """Whether the task would take the cell for a field that the row leaves empty."""
        if not isinstance(problem, dict) or field in problem:
            return False
        try:
            self._task.problem(problem | {field: cell})
        except InvalidProblem:
            return False
        return True

    def _doubt(self, name: Any, cell: Any) -> InvalidProblem:
        used = ",".join(
            str(n) for n, role in self.roles.items() if role not in (ANSWER, PASSED_OVER)
        )
        added = name if self.takes_text else f"FIELD={name}"
        fields = "" if self.takes_text else f" (FIELD is one of {', '.join(self._layout.columns)})"
        return InvalidProblem(
            f"the column {name!r} may be part of the problem: it holds {clip(repr(cell), 60)}. "
            f'Send it with --columns "{used},{added}"{fields}, or leave it out with '
            f'--columns "{used}". In Python, that is columns='
        )

    def summary(self) -> str:
        """What became of each column, in a line. Empty for data without columns."""
        parts = []
        for role in sorted(dict.fromkeys(self.roles.values()), key=lambda r: r == PASSED_OVER):
            names = ", ".join(repr(name) for name, its in self.roles.items() if its == role)
            parts.append(f"{role}: {names}")
        if lines := self.passed_over_lines:
            parts.append(f"{PASSED_OVER} above the header: line {', '.join(map(str, lines))}")
        return "; ".join(parts)


def _as_json(name: Any, value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        raise InvalidProblem(f"the column {name!r} holds more than text and numbers") from None


def _says_more(cell: Any, problem: Any) -> bool:
    """Whether a cell is more than a tag or a figure, and more than the problem says already."""
    if not isinstance(cell, str):
        return not isinstance(cell, int | float) and cell not in ([], {})
    said = " ".join(map(str, problem.values())) if isinstance(problem, dict) else str(problem)
    is_tag = len(cell.split()) <= 2 and len(cell) <= 20 and not cell.endswith(_MEDIA)
    return not is_tag and key(cell) not in key(said)
