"""A checked output as a task: its rivals, and the judging of any document by its checks."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import Runnable
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from aot_chain import reading
from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.schemas import explain, identity
from aot_chain.effects import Program, complete
from aot_chain.errors import InvalidProblem
from aot_chain.evaluation.chains import metered
from aot_chain.models.job import Job
from aot_chain.notations.scanner import MISSING, Location, only_value, spelt, value_at
from aot_chain.result import Failure, Result
from aot_chain.runnables.checked_output import NAME, CheckedOutput
from aot_chain.search.checker import NO_ANSWER
from aot_chain.search.documents.document import Document
from aot_chain.search.documents.replies import document_in
from aot_chain.search.plans import notes
from aot_chain.tasks.base import DataLayout, Scored
from aot_chain.text import clip, one_line
from aot_chain.tree import Tree


def _unjudged(problem: PlanProblem, data: Any, text: str, cut: Failure | None) -> Result:
    return Result(
        task=NAME,
        problem=problem.data,
        answer=None if data is MISSING else data,
        status="failed" if data is MISSING else "unverified",
        failure=(cut or NO_ANSWER) if data is MISSING else None,
        tree=Tree(clip(one_line(problem.data))).nodes,
        text=text,
    )


class Plain(CheckedOutput):
    """The first call alone. Its output is a `Result` that nothing has judged."""

    def _program(self, job: Job, problem: PlanProblem) -> Program[Result]:
        reply = yield from job.session.ask(replace(self._first(job, problem), reading="whole"))
        data = document_in(reply.text, self.output.root)
        result = _unjudged(problem, data, reply.text, reply.failure)
        return (yield from job.conclude(result, "plain"))


def _values(data: Any, at: Location = ()) -> Iterator[tuple[Location, Any]]:
    yield at, data
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _values(inner, (*at, key))


def _essence(data: Any) -> Hashable:
    """Equal for values that differ only in a list's order, or in null for an absent field."""
    if isinstance(data, dict):
        return frozenset((k, _essence(v)) for k, v in data.items() if v not in (None, []))
    return frozenset(Counter(map(_essence, data)).items()) if type(data) is list else identity(data)


def _facts(data: Any, at: Location = ()) -> Iterator[Hashable]:
    """A document's fields and its lists' items, each of which is right or wrong as a whole."""
    if isinstance(data, dict):
        for key, inner in data.items():
            yield from _facts(inner, (*at, key))
    elif data is not None:
        yield from ((at, _essence(item)) for item in (data if type(data) is list else [data]))


class OutputTask(Scored[Any]):
    """A problem is the chain's input, as JSON data."""

    name = NAME

    def __init__(self, chain: CheckedOutput) -> None:
        self.chain, self.root = chain, chain.output.root
        self.free_text, self.data_layout = chain.task.free_text, chain.task.data_layout
        if chain.prompt:
            names = [*chain.prompt.input_variables, *chain.prompt.optional_variables]
            self.data_layout = DataLayout({name: (name,) for name in names}, any_fields=True)
        self.data_layout = replace(self.data_layout, needs_answers=True)

    def plain(self, llm: Any) -> Plain:
        settings: dict[str, Any] = dict(self.chain) | {"llm": llm}
        return Plain(**settings)

    def problem(self, raw: Any) -> Any:
        raw = reading.read_text(raw) if isinstance(raw, Path) else raw
        names = self.chain.prompt.input_variables if self.chain.prompt else []
        if len(names) == 1 and not isinstance(raw, dict):
            raw = {names[0]: raw}
        if lacking := [name for name in names if not isinstance(raw, dict) or name not in raw]:
            raise InvalidProblem(f"it lacks the prompt's variable {lacking[0]}")
        if not names and isinstance(raw, dict) and raw.keys() == {"request"}:
            raw = raw["request"]
        self.chain.problem(raw)
        return raw

    def dump(self, problem: Any) -> Any:
        return to_jsonable_python(problem, fallback=str)

    def gold(self, problem: Any, given: Any) -> Any:
        """A cell of a table holds it as text."""
        is_json = isinstance(given, str) and given.lstrip()[:1] in ("{", "[")
        if is_json and (data := only_value(given)) is not MISSING:
            return data
        return to_jsonable_python(given, by_alias=True)

    def functions(self) -> Sequence[object]:
        checks = self.chain.checks or {}
        return [self.chain.output.kind, *checks.values(), *self.chain.task.functions()]

    def _as_read(self, data: Any) -> Any:
        """Answers that give the user equal objects are equal: "5" may be 5, and a default is as
        good as none. None for one of the data's that is only for a metric."""
        if isinstance(data, dict):
            data = {k: v for k, v in data.items() if self.root.child(k)} or (None if data else {})
        elif not (isinstance(data, list) and self.root.takes("array")):
            return None
        with suppress(Exception):  # A validator may refuse it, or need the request.
            if isinstance(value := self.root.read(data, None).value, BaseModel):
                plainest: Any = dict.fromkeys(
                    ("by_alias", "exclude_unset", "exclude_defaults"), True
                )
                return value.model_dump(mode="json", round_trip=True, **plainest)
        return data

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        valid = {"valid": float(result.status != "failed")}
        if (gold := self._as_read(gold)) is None:
            return valid
        given, wanted = Counter(_facts(self._as_read(result.answer))), Counter(_facts(gold))
        total = given.total() + wanted.total()
        match = 2 * (given & wanted).total() / total if total else result.answer is not None
        return {"match": float(match), **valid}

    # Judging

    def _faults(self, data: Any, problem: PlanProblem, judge: Judge) -> Program[Reasons]:
        faults, plan = (yield from judge.read(self.root, data)).faults, self.chain.output.plan
        if not (plan and self.chain.has_rules):
            return faults
        steps = value_at(data, at := plan.location_in(data))
        last, refused = yield from problem.refusals(steps if isinstance(steps, list) else [])
        faults |= {(*at, index): reason for index, reason in refused.items()}
        is_whole = last.complete if last.length else (yield from problem.needs_no_step())
        return faults if refused or is_whole else faults | {at: notes.incomplete(last)}

    def faults(self, data: Any, given: Any) -> Reasons:
        problem = self.chain.problem(given)
        return complete(self._faults(data, problem, self.chain.judge(problem)))

    def dropped(self, data: Any, given: Any) -> Any:
        """A document without its failing items, as far as the schema lets them go."""
        problem, document = self.chain.problem(given), Document(self.root, Tree(""), set())
        document.data, judge, before = data, self.chain.judge(problem), MISSING
        while document.data is not before:
            before, document.faults = (
                document.data,
                complete(self._faults(document.data, problem, judge)),
            )
            complete(document.trace_faults_to_items(judge))
            document.withdraw(document.faults)
        return document.data

    def ruled(self, result: Result, given: Any, drops: bool = False) -> Result:
        """That of a rival. Its answer is what its user would get, which checks may refuse."""
        if result.answer is None:
            return result
        data = self.dropped(result.answer, given) if drops else result.answer
        faults = self.faults(data, given)
        is_read = not faults or not self.root.read(data, self.chain.problem(given).request).faults
        update = {
            "answer": data if is_read else None,
            "status": "failed" if faults else "unverified",
            "failure": Failure("wrong_answer", explain(faults)) if faults else None,
            "faults": {spelt(location): reason for location, reason in faults.items()},
        }
        return result.model_copy(update=update)

    def of_a_chain(self, chain: Runnable[Any, Any], given: Any) -> Result:
        output, cut, spent = metered(chain, given)
        data = to_jsonable_python(
            output.answer if isinstance(output, Result) else output, by_alias=True
        )
        text = data if isinstance(data, str) else one_line(data)
        data = MISSING if cut or data is None else document_in(text, self.root)
        result = self.ruled(_unjudged(self.chain.problem(given), data, text, cut), given)
        return result.model_copy(update=spent)

    def verdicts(self, reply: str, given: Any, gold: Any, is_right: bool) -> dict[str, list[int]]:
        """For each check: how many right values it saw and refused, and how many wrong ones it saw
        and passed. Those are the values of the gold, and of a first reply, which `is_right` may
        vouch for as a whole."""
        data, gold = self._as_read(document_in(reply, self.root)), self._as_read(gold)
        right = {(self.root.at(at), _essence(value)) for at, value in _values(gold)}
        seen = dict[tuple[Part, Hashable], list[bool]]()
        for document in (one for one in (gold, data) if one is not None):
            for part, value, is_refused in self._checked_values(document, given):
                key = part, _essence(value)
                seen[key] = [is_right or key in right, is_refused]
        counts: dict[str, list[int]] = {}
        for (part, _), (is_good, is_refused) in seen.items():
            cells, first = counts.setdefault(part.path, [0, 0, 0, 0]), 0 if is_good else 2
            cells[first] += 1
            cells[first + 1] += is_refused == is_good
        return counts

    def _checked_values(self, data: Any, given: Any) -> Iterator[tuple[Part, Any, bool]]:
        """A check sees no value that has a refused one inside it."""
        chain, plan = self.chain, self.chain.output.plan
        problem = chain.problem(given)
        judge = chain.judge(problem)
        faults = complete(self._faults(data, problem, judge))
        unseen = {at[:n] for at in faults for n in range(len(at))}
        checked = {*judge.checks, *([plan, plan.each] if plan and chain.has_rules else [])}
        for at, value in _values(data):
            part = self.root.at(at)
            if part and (
                at in faults or (at not in unseen and (part in checked or part.has_validator))
            ):
                yield part, value, at in faults
