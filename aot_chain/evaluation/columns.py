"""Decides which columns of a data set hold the problem, which the answer, and which neither.

Published data sets name their columns freely. A wrong guess does not crash anything: the model
gets half of a question, or sees the answer, and the benchmark reports a false score. So this module
guesses from the names, and raises an error where the guess may be wrong. The user then chooses the
columns with `--columns`.

For example, the `qa` task reads this row as follows:

    Body       "A pack costs 76 dollars, less 25."   context, so it is sent before the question
    Question   "What does a pack cost?"              the task's field `question`
    Answer     51                                    the answer, which is used only for scoring
    ID         "chal-1"                              a row label, so it is ignored
    hint       "Take one from the other."            an unknown column that holds a phrase

The last column may be part of the problem. So `Columns.split` raises an error, which offers both
`--columns "Body,Question,hint"` and `--columns "Body,Question"`.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aot_chain.errors import InvalidProblem
from aot_chain.tasks.base import Scored
from aot_chain.text import clip

Choice = str | Sequence[str] | Mapping[str, str | Sequence[str]]
"""The user's choice of columns, from `--columns` or `columns=`.

It is a string such as `"Body,Question"` or `"question=Body+Question,answer=Result"`, a list of such
comma-separated entries, or a dict from a field's name to its columns.
"""

# The roles that a column can have, apart from holding one named field of the problem.
PROBLEM = "problem"
ANSWER = "answer"
PASSED_OVER = "passed over"

# The usual names of columns, as `normalise` writes them.
_WHOLE_PROBLEM_NAMES = "problem problems input inputs clues".split()
_CONTEXT_NAMES = "body context passage".split()
_ANSWER_NAMES = (  # In order of preference: a bare answer comes before a worked solution.
    "answernumber finalanswer answer answers correctanswer answerkey goldanswer expectedanswer "
    "groundtruth gold solution expected target label"
).split()
_ROW_LABEL = re.compile(r"id|index|rank|unnamed0|indexlevel0")
_OPTION_NAME = re.compile(r"[a-z]|(?:option|choice|op)s?[a-z\d]?")
"""Matches the name of a column that holds a multiple-choice option, such as `a` or `option1`."""

_METADATA_NAME = re.compile(
    r"(?:.* )?(?:q?id|uuid|idx|index|rank|no|nr|row|title|type|category|subject|topic|tags?|level"
    r"|difficulty|grade|split|source|url|author|year|date|lang|language|notes?|comments?"
    r"|equation|formula|rationale|explanation|solutions?|answers?)|"
)
"""Matches a name, split into words, that is empty or whose last word describes a row."""

_MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".wav", ".mp3")
_MAX_ROWS_TRIED = 100
"""The most rows that the task is asked about, when a guess at the columns is tested."""


class Row(NamedTuple):
    """One row of a data set, before the task has read it."""

    where: str
    """The row's position for error messages, such as "data.csv, line 3"."""
    value: Any
    """A dict from column names to cells, or a bare problem if the data has no columns."""


def normalise(name: object) -> str:
    """Return a name in lower case with only its letters and digits, so that names compare equal."""
    return re.sub(r"[\W_]+", "", str(name).lower())


def _as_words(name: object) -> str:
    """Return a name as lower-case words: `questionID` and `question_id` give "question id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _parse_choice(choice: Choice) -> list[tuple[str | None, list[str]]]:
    """Return the user's choice as (field, columns) pairs. The field is None if none was named."""
    if isinstance(choice, Mapping):
        return [
            (field, [names] if isinstance(names, str) else list(names))
            for field, names in choice.items()
        ]
    entries = choice.split(",") if isinstance(choice, str) else choice
    pairs = []
    for entry in entries:
        field, _, joined = entry.rpartition("=")
        pairs.append((field.strip() or None, [name.strip() for name in joined.split("+")]))
    return pairs


class Columns:
    """Splits each row into a problem and an answer, and records how each column was used."""

    def __init__(self, task: Scored[Any], choice: Choice | None = None) -> None:
        self._task = task
        self._layout = task.data_layout
        self._field_by_header = {
            normalise(header): field
            for field, headers in self._layout.columns.items()
            for header in headers
        }
        self.takes_text = task.free_text
        """Whether any text is a valid problem for the task."""
        self.takes_any_fields = self._layout.any_fields
        """Whether a problem may be an object with fields that the task does not declare."""
        self.chosen: dict[str, list[str]] = {}
        """The columns that the user chose for each field, for `PROBLEM` and for `ANSWER`."""
        if choice is not None:
            for field, names in _parse_choice(choice):
                for name in names:
                    self.chosen.setdefault(self._field_for(field, name), []).append(name)
        self._user_chose_problem = bool(self.chosen.keys() - {ANSWER})
        self.roles: dict[str, str] = {}
        """The role of each column: a field's name, `PROBLEM`, `ANSWER` or `PASSED_OVER`."""
        self.passed_over_lines: list[int] = []
        """The numbers of the lines above the header, which were ignored."""

    def _field_for(self, field: str | None, column: str) -> str:
        """Return what a column that the user chose holds: a field's name, `PROBLEM` or `ANSWER`.

        `field` is the name before the "=" in `--columns field=column`, or None if the user gave
        only the column. Raises `InvalidProblem` if the task has no such field.
        """
        name = normalise(field or column)
        fields = list(self._layout.columns)
        if name in self._field_by_header:
            return self._field_by_header[name]
        if name == ANSWER or (not field and name in _ANSWER_NAMES and not self._layout.any_fields):
            return ANSWER
        if self._layout.any_fields:
            return field or column
        if name in _WHOLE_PROBLEM_NAMES or not field:
            return fields[0] if len(fields) == 1 else PROBLEM
        raise InvalidProblem(
            f"{self._task.name} has no field {field!r}: --columns takes "
            f"{', '.join([*fields, PROBLEM])} and {ANSWER}"
        )

    # Recognising headers

    def holds_problem(self, header: str) -> bool:
        """Return whether a header names a column that holds the problem or one of its fields."""
        chosen = [
            normalise(name)
            for field, names in self.chosen.items()
            if field != ANSWER
            for name in names
        ]
        return normalise(header) in (*self._field_by_header, *_WHOLE_PROBLEM_NAMES, *chosen)

    def knows(self, header: str) -> bool:
        """Return whether a header names a problem, its context, an answer or a row label."""
        if self.holds_problem(header):
            return True
        name = normalise(header)
        chosen_answers = [normalise(answer) for answer in self.chosen.get(ANSWER, [])]
        if name in (*_ANSWER_NAMES, *_CONTEXT_NAMES, *chosen_answers):
            return True
        return bool(_ROW_LABEL.fullmatch(name))

    def missing_header(self, where: str) -> InvalidProblem:
        """Return the error to raise for a table in which no header was found."""
        chosen = [name for names in self.chosen.values() for name in names]
        wanted = ", ".join(chosen or self._layout.columns) or PROBLEM
        return InvalidProblem(
            f"{where}: no header above it names a column {wanted}. "
            "Add a header, or say what the columns are called with --columns"
        )

    # Splitting rows

    def split(self, rows: Sequence[Row]) -> list[tuple[Any, Any]]:
        """Return a (problem, answer) pair for each row. The answer is None if the row has none.

        Unless the user has chosen the problem's columns, this raises `InvalidProblem` where the
        guess may leave out a part of the problem, or show the answer to the model.
        """
        records = [row.value for row in rows if isinstance(row.value, dict)]
        headers = list(dict.fromkeys(name for record in records for name in record))
        self._check_chosen_columns_exist(headers)
        pairs: list[tuple[Any, Any]] = []
        problems: list[Any] = []  # The problem of each entry of `records`.
        for row in rows:
            if isinstance(row.value, dict):
                problem, answer = self._split_record(row.value)
                pairs.append((problem, answer))
                problems.append(problem)
            else:
                pairs.append((row.value, None))
        if not self._user_chose_problem:
            self._check_used_columns(problems)
            self._check_ignored_columns(problems, records)
        return pairs

    def _check_chosen_columns_exist(self, headers: list[Any]) -> None:
        present = set(map(normalise, headers))
        chosen = [name for names in self.chosen.values() for name in names]
        for name in chosen:
            if normalise(name) in present:
                continue
            if headers:
                available = f"its columns are {', '.join(map(str, headers))}"
            else:
                available = "it has no columns"
            raise InvalidProblem(f"the data has no values in a column {name!r}; {available}")

    def _split_record(self, record: dict[Any, Any]) -> tuple[Any, Any]:
        """Return one row's problem and its answer or None, and add its columns to `roles`."""
        if self._user_chose_problem:
            sources = self._chosen_sources(record)
        else:
            sources = self._guessed_sources(record)
        used = [name for names in sources.values() for name in names]
        answer_columns = self._answer_columns(record, used)
        for name in record:
            self.roles.setdefault(name, PASSED_OVER)
        self.roles |= {name: field for field, names in sources.items() for name in names}
        answer = None
        if answer_columns:
            self.roles[answer_columns[0]] = ANSWER
            answer = record[answer_columns[0]]

        fields = {field: self._join_cells(record, names) for field, names in sources.items()}
        problem = fields[PROBLEM] if self._is_whole_problem(fields) else fields
        return problem, answer

    def _answer_columns(self, record: dict[Any, Any], used: list[Any]) -> list[Any]:
        """Return a row's filled columns that may hold its answer, the most likely first.

        The columns in `used` are part of the problem, so they are left out.
        """
        filled = {normalise(name): name for name, cell in record.items() if cell not in (None, "")}
        if type(self._task).gold is Scored.gold:  # The task needs no answers from the data.
            return []
        usual = _ANSWER_NAMES
        if self._layout.any_fields:  # Here, `target` is just as likely to be part of the request.
            usual = [name for name in _ANSWER_NAMES if name != "target"]
        wanted = [normalise(name) for name in self.chosen.get(ANSWER, usual)]
        return [filled[name] for name in wanted if name in filled and filled[name] not in used]

    def _is_whole_problem(self, fields: dict[str, Any]) -> bool:
        """Return whether a row's `fields` has only the key "problem", whose value is the problem.

        It is False if the task has a field of its own with that name. Raises `InvalidProblem` if
        other fields come with the whole problem, unless the task takes any fields.
        """
        if PROBLEM not in fields or PROBLEM in self._layout.columns:
            return False
        if len(fields) > 1 and not self._layout.any_fields:
            raise InvalidProblem(
                "--columns names both a whole problem and fields of it: write each column as "
                f"FIELD=COLUMN, where FIELD is one of {', '.join(self._layout.columns)}"
            )
        return len(fields) == 1

    def _chosen_sources(self, record: dict[Any, Any]) -> dict[str, list[Any]]:
        """Map each field of the problem to the columns of this row that the user chose for it."""
        headers = {normalise(name): name for name in record}
        sources = {
            field: [headers[normalise(name)] for name in names if normalise(name) in headers]
            for field, names in self.chosen.items()
        }
        return {field: names for field, names in sources.items() if names and field != ANSWER}

    def _guessed_sources(self, record: dict[Any, Any]) -> dict[str, list[Any]]:
        """Map each field of the problem to the columns of this row whose names suggest it."""
        answer_names = [*_ANSWER_NAMES, *map(normalise, self.chosen.get(ANSWER, []))]
        headers = {normalise(name): name for name in record}
        sources: dict[str, list[Any]] = {}
        for name, field in self._field_by_header.items():
            if name in headers:
                sources.setdefault(field, [headers[name]])
        field_of = {column: field for field, (column,) in sources.items()}

        def is_answer_or_label(column: Any) -> bool:
            name = normalise(column)
            return name in (*answer_names, "title") or bool(_ROW_LABEL.fullmatch(name))

        candidates = [name for name in record if name in field_of or not is_answer_or_label(name)]
        whole = next((headers[name] for name in _WHOLE_PROBLEM_NAMES if name in headers), None)
        if self._layout.any_fields and (len(candidates) > 1 or whole is None):
            return {field_of.get(name, name): [name] for name in candidates}
        if not sources and whole is not None:
            sources = {PROBLEM: [whole]}
        if self.takes_text and len(sources) == 1:
            (field,) = sources
            context = [name for name in record if normalise(name) in _CONTEXT_NAMES]
            sources[field] = context + sources[field]
        if not sources:
            # Pass the columns on as they are. The task's own error then names the missing field.
            return {name: [name] for name in candidates}
        return sources

    def _join_cells(self, record: dict[Any, Any], names: list[Any]) -> Any:
        """Return the value of a field that is read from the columns `names` of a row.

        A single cell is returned unchanged. Several are joined into a text, with a line for each.
        If the task takes free text, a cell is labelled with its column's name, unless that is a
        usual name for a question or its context.
        """
        if len(names) == 1:
            return record[names[0]]
        unlabelled = (*self._field_by_header, *_WHOLE_PROBLEM_NAMES, *_CONTEXT_NAMES)
        lines = []
        for name in names:
            value = record[name]
            if value in (None, ""):
                continue
            text = value if isinstance(value, str) else _as_json(name, value)
            if self.takes_text and normalise(name) not in unlabelled:
                text = f"{name}: {text}"
            lines.append(text)
        return "\n".join(lines)

    # Checking a guess

    def _check_used_columns(self, problems: list[Any]) -> None:
        """Raise an error if the task suspects that a column should not be sent to the model."""
        has_answers = ANSWER in self.roles.values()
        for fields in problems[:_MAX_ROWS_TRIED]:
            if isinstance(fields, dict) and (doubt := self._task.doubt(fields, has_answers)):
                raise InvalidProblem(
                    f"{doubt}. Name the columns to send, and any answer column, as in "
                    f'--columns "{next(iter(fields))},answer=COLUMN". In Python, pass columns='
                )

    def _check_ignored_columns(self, problems: list[Any], records: list[dict[Any, Any]]) -> None:
        """Raise an error if a column that would be ignored may be part of the problem."""
        for name, role in self.roles.items():
            if role != PASSED_OVER:
                continue
            cells = [
                (problem, record[name])
                for problem, record in zip(problems, records, strict=True)
                if record.get(name) not in (None, "")
            ]
            if cells and self._may_be_part_of_problem(name, cells):
                _, first_cell = cells[0]
                raise self._ambiguous_column_error(name, first_cell)

    def _may_be_part_of_problem(self, name: Any, cells: list[tuple[Any, Any]]) -> bool:
        """Return whether the ignored column `name` may hold a part of the problem.

        `cells` has a (problem, cell) pair for each row in which the column is filled.
        """
        normalised = normalise(name)
        if self._layout.any_fields:
            return normalised in ("target", "title")
        if normalised in _ANSWER_NAMES or _ROW_LABEL.fullmatch(normalised):
            return False
        if _METADATA_NAME.fullmatch(_as_words(name)) and not self.holds_problem(name):
            return False
        if self.takes_text and _OPTION_NAME.fullmatch(normalised):
            return True
        first_problem, _ = cells[0]
        if self.takes_text or not isinstance(first_problem, dict):
            return any(_adds_information(cell, problem) for problem, cell in cells)
        if self.holds_problem(name):
            return True
        sample = cells[:_MAX_ROWS_TRIED]
        return any(
            all(self._fits_empty_field(problem, field, cell) for problem, cell in sample)
            for field in self._layout.columns
        )

    def _fits_empty_field(self, problem: Any, field: str, cell: Any) -> bool:
        """Return whether a problem lacks `field`, and the task would accept `cell` as its value."""
        if not isinstance(problem, dict) or field in problem:
            return False
        try:
            self._task.problem(problem | {field: cell})
        except InvalidProblem:
            return False
        return True

    def _ambiguous_column_error(self, name: Any, cell: Any) -> InvalidProblem:
        used = ",".join(
            str(column) for column, role in self.roles.items() if role not in (ANSWER, PASSED_OVER)
        )
        if self.takes_text:
            added = name
            legend = ""
        else:
            added = f"FIELD={name}"
            legend = f" (FIELD is one of {', '.join(self._layout.columns)})"
        return InvalidProblem(
            f"the column {name!r} may be part of the problem: it holds {clip(repr(cell), 60)}. "
            f'Send it with --columns "{used},{added}"{legend}, or leave it out with '
            f'--columns "{used}". In Python, pass columns='
        )

    def summary(self) -> str:
        """Return one line that says how each column was used, or "" if the data has no columns."""
        roles = dict.fromkeys(self.roles.values())
        parts = []
        for role in sorted(roles, key=lambda role: role == PASSED_OVER):
            names = [repr(name) for name, its_role in self.roles.items() if its_role == role]
            parts.append(f"{role}: {', '.join(names)}")
        if self.passed_over_lines:
            numbers = ", ".join(map(str, self.passed_over_lines))
            parts.append(f"{PASSED_OVER} above the header: line {numbers}")
        return "; ".join(parts)


def _as_json(name: Any, value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        raise InvalidProblem(
            f"the column {name!r} holds a value that cannot be written as text or JSON: "
            "convert it, or leave it out with --columns"
        ) from None


def _adds_information(cell: Any, problem: Any) -> bool:
    """Return whether a cell holds content that the problem lacks.

    A number, a short tag, an empty list or object, and text that the problem already contains do
    not count. The name of a media file does, however short it is.
    """
    if not isinstance(cell, str):
        return not isinstance(cell, int | float) and cell not in ([], {})
    text = " ".join(map(str, problem.values())) if isinstance(problem, dict) else str(problem)
    is_tag = len(cell.split()) <= 2 and len(cell) <= 20 and not cell.endswith(_MEDIA_SUFFIXES)
    return not is_tag and normalise(cell) not in normalise(text)
