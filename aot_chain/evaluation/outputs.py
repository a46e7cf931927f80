"""A checked output as a task: its rivals, and the judging of any document by its checks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import Runnable
from pydantic_core import to_jsonable_python

from aot_chain import reading
from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.problems import UserProblem
from aot_chain.checks.schemas import explain
from aot_chain.effects import Program, complete
from aot_chain.errors import InvalidProblem
from aot_chain.evaluation.chains import metered
from aot_chain.evaluation.dropping import drop_refused
from aot_chain.evaluation.likeness import Likeness, values_in, with_defaults
from aot_chain.models.job import Job
from aot_chain.notations.scanner import (
    MISSING,
    Location,
    offered,
    only_value,
    scan,
    spelt,
    value_at,
)
from aot_chain.outputs import NAME
from aot_chain.outputs.document import Document
from aot_chain.result import Failure, Result
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.planned_output import PlannedOutput
from aot_chain.search.checker import NO_ANSWER
from aot_chain.search.plans import notes
from aot_chain.tasks.base import Scored
from aot_chain.tasks.readers import DataLayout
from aot_chain.text import clip, one_line
from aot_chain.tree import Tree


def document_in(reply: str, root: Part) -> Any:
    """Return the one JSON value that a rival's reply offers, even inside prose, or `MISSING`."""
    if (alone := only_value(reply)) is not MISSING:
        return alone
    return offered(reply, list if root.takes("array") and not root.takes("object") else dict)


def _unjudged(problem: UserProblem, data: Any, text: str, cut: Failure | None) -> Result:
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

    def _program(self, job: Job, problem: UserProblem) -> Program[Result]:
        # Streamed, so that a reply which loops ends at its limit on any server.
        reply = yield from job.session.ask(replace(self._first(job, problem), unstreamed=False))
        data = document_in(reply.text, self.output.root)
        result = _unjudged(problem, data, reply.text, reply.failure)
        return (yield from job.conclude(result, "plain"))


def _in_cell(given: Any) -> Any:
    """A cell of a table holds JSON as text."""
    is_json = isinstance(given, str) and given.lstrip()[:1] in ("{", "[")
    if is_json and (data := only_value(given)) is not MISSING:
        return data
    return to_jsonable_python(given, by_alias=True)


def _is_blank(request: Any) -> bool:
    if isinstance(request, dict | list):
        return all(map(_is_blank, request.values() if isinstance(request, dict) else request))
    return request is None or (isinstance(request, str) and not request.strip())


class OutputTask(Scored[Any]):
    """A problem is the chain's input, as JSON data."""

    name = NAME

    def __init__(self, chain: CheckedOutput, has_metrics: bool = False) -> None:
        """With metrics of the user's, the data's answers may have any form."""
        self.chain, self.root, self._has_metrics = chain, chain.output.root, has_metrics
        has_rules = isinstance(chain, PlannedOutput) and chain.has_rules
        self._plan = chain.output.plan if has_rules else None
        self.free_text, self.data_layout = chain.reader.free_text, chain.reader.data_layout
        if chain.prompt:
            names = [*chain.prompt.input_variables, *chain.prompt.optional_variables]
            self.data_layout = DataLayout({name: (name,) for name in names}, any_fields=True)
        self.data_layout = replace(self.data_layout, needs_answers=True)

    def plain(self, llm: Any) -> Plain:
        settings = {name: getattr(self.chain, name) for name in Plain.model_fields}
        return Plain(**settings | {"llm": llm})

    def problem(self, raw: Any) -> Any:
        raw = reading.read_text(raw) if isinstance(raw, Path) else raw
        names = self.chain.prompt.input_variables if self.chain.prompt else []
        if len(names) == 1 and not isinstance(raw, dict):
            raw = {names[0]: raw}
        if lacking := [name for name in names if not isinstance(raw, dict) or name not in raw]:
            raise InvalidProblem(f"it lacks the prompt's variable {lacking[0]}")
        if self._takes_text and isinstance(raw, dict) and len(raw) == 1:
            ((name, value),) = raw.items()
            raw = value if name == "request" or isinstance(value, str) else raw
        if self._needs_a_request and _is_blank(raw):
            raise InvalidProblem(
                "its request is missing or empty. Give each row one, in a column named request"
            )
        self.chain.problem(raw)
        return raw

    @property
    def _needs_a_request(self) -> bool:
        return self.chain.prompt is None or bool(self.chain.prompt.input_variables)

    @property
    def _takes_text(self) -> bool:
        return not (self.chain.prompt or self.chain.reader.input)

    def doubt(self, fields: dict[str, Any], is_answered: bool) -> str | None:
        others = [name for name in fields if name not in self.data_layout.columns]
        for name in others if len(fields) > 1 and not is_answered else ():
            if name in self.root.fields or self._fits(_in_cell(fields[name])):
                return f"the column {name!r} may be the answer, which the model must not see"
        if self._takes_text and "request" in fields and others:
            return f"the column {others[0]!r} may be part of the request"
        return None

    def dump(self, problem: Any) -> Any:
        return to_jsonable_python(problem, fallback=str)

    def gold(self, problem: Any, given: Any) -> Any:
        gold = _in_cell(given)
        if not (gold is None or self._has_metrics or self._fits(gold)):
            names = ", ".join(self.root.fields)
            form = f"an object with the fields {names}" if names else "JSON in the schema's form"
            raise InvalidProblem(
                f"its answer is {clip(one_line(gold), 60)}: give {form}, or a metric that reads it"
            )
        return gold

    def _fits(self, data: Any) -> bool:
        """Whether it has the form of an output. A check may refuse it all the same."""
        if isinstance(data, dict):
            return any(map(self.root.child, data)) or not data
        return isinstance(data, list) and self.root.takes("array")

    def functions(self) -> Sequence[object]:
        checks = self.chain.checks or {}
        of_a_plan = self.chain.task.functions() if isinstance(self.chain, PlannedOutput) else ()
        of_a_vote = [self.chain.agree_on] if self.chain.agree_on else []
        return [self.chain.output.kind, *checks.values(), *of_a_plan, *of_a_vote]

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        valid = {"valid": float(result.status != "failed")}
        if not self._fits(gold):
            return valid
        likeness = Likeness(self.root, result.problem, self._plan)
        return {"match": likeness.match(result.answer, gold), **valid}

    # Judging

    def _faults(self, data: Any, problem: UserProblem, judge: Judge) -> Program[Reasons]:
        judgement = yield from judge.read(self.root, data)
        faults = judgement.faults | judgement.drops
        for location, value in judgement.replacements.items():
            faults[location] = f"it should be {one_line(value)}"
        if not (self._plan and isinstance(problem, PlanProblem)):
            return faults
        steps = value_at(data, at := self._plan.location_in(data))
        last, refused = yield from problem.refusals(steps if isinstance(steps, list) else [])
        faults |= {(*at, index): reason for index, reason in refused.items()}
        is_whole = last.complete if last.length else (yield from problem.needs_no_step())
        return faults if refused or is_whole else faults | {at: notes.incomplete(last)}

    def faults(self, data: Any, given: Any) -> Reasons:
        problem = self.chain.problem(given)
        return complete(self._faults(data, problem, self.chain.judge(problem)))

    def dropped(self, reply: str, given: Any) -> Any:
        """A reply's document without its failing items, as far as the schema lets them go. Of one
        that was cut off, the whole items count, and a plan ends where it is first done."""
        if (data := document_in(reply, self.root)) is MISSING:
            data = scan(reply)[0].data
        if data is MISSING:
            return None
        problem = self.chain.problem(given)
        document = Document(self.root, judge := self.chain.judge(problem), data)
        complete(document.check())
        drop_refused(document, lambda data: complete(self._faults(data, problem, judge)))
        if self._plan and isinstance(problem, PlanProblem) and not problem.rule_set.open_ended:
            steps = document.at(at := self._plan.location_in(document.data))
            last, _ = complete(problem.follow(steps if isinstance(steps, list) else []))
            if ends := [prefix.length for prefix in last.upward() if prefix.complete]:
                document.put({at: steps[: min(ends)]}, {})
        return document.data

    def ruled(self, result: Result, given: Any, drops: bool = False) -> Result:
        """That of a rival. Its answer is what its user would get, which checks may refuse."""
        if (data := self.dropped(result.text, given) if drops else result.answer) is None:
            return result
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
        likeness = Likeness(self.root, self.chain.problem(given).request, self._plan)

        def name(at: Location, value: Any) -> tuple[Any, ...]:
            part, place = self.root.at(at), at and likeness.place(self.root.at(at[:-1]), at[-1])
            return part, place, likeness.essence(part, value)

        documents = [gold, document_in(reply, self.root)]
        gold, data = (with_defaults(self.root, d) if self._fits(d) else None for d in documents)
        right = {name(at, value) for at, value in values_in(gold)}
        seen = dict[tuple[Any, ...], list[bool]]()
        for document in (one for one in (gold, data) if one is not None):
            for at, value, is_refused in self._checked_values(document, given):
                key = name(at, value)  # If a check tells the two apart, the gold is the right one.
                seen.setdefault(key, [is_right or key in right, is_refused])
        counts: dict[str, list[int]] = {}
        for (part, *_), (is_good, is_refused) in seen.items():
            cells, first = counts.setdefault(part.path, [0, 0, 0, 0]), 0 if is_good else 2
            cells[first] += 1
            cells[first + 1] += is_refused == is_good
        return counts

    def _checked_values(self, data: Any, given: Any) -> Iterator[tuple[Location, Any, bool]]:
        """A check sees no value that has a refused one inside it."""
        chain, plan = self.chain, self._plan
        problem = chain.problem(given)
        judge = chain.judge(problem)
        faults = complete(self._faults(data, problem, judge))
        unseen = {at[:n] for at in faults for n in range(len(at))}
        checked = {*judge.checks, *([plan, plan.each] if plan else [])}
        for at, value in values_in(data):
            part = self.root.at(at)
            if part and (
                at in faults or (at not in unseen and (part in checked or part.has_validator))
            ):
                yield at, value, at in faults
