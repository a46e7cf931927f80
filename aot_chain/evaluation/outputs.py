"""Lets a checked output be the task of a comparison.

A checked output normally judges only the documents that it is repairing. A comparison must apply
the same schema, checks and plan rules to documents from elsewhere: the model's first reply, that
reply without its refused values, the output of a user's chain, and the data's answer. `OutputTask`
does that, and makes no model call for it.

Suppose that a check wants each name to occur in the text "Ed and his wife", and that the data's
answer and the first reply are both `{"names": ["Ed", "Flo"]}`. Then:

    faults     refuses `names[1]`, so the plain call is not valid, although its match is 1
    dropped    returns `{"names": ["Ed"]}`, which is valid, but matches less well
    verdicts   reports that the check saw two right values, and refused one of them
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable
from pydantic_core import to_jsonable_python

from aot_chain import reading
from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.problems import UserProblem
from aot_chain.checks.schemas import explain
from aot_chain.effects import Program, complete
from aot_chain.errors import InvalidProblem
from aot_chain.evaluation.chains import invoke_metered
from aot_chain.evaluation.dropping import drop_refused
from aot_chain.evaluation.likeness import Likeness, values_in, with_defaults
from aot_chain.models.job import Job
from aot_chain.notations.scanner import (
    MISSING,
    Location,
    format_location,
    offered_json,
    only_value,
    scan,
    value_at,
)
from aot_chain.outputs import NAME
from aot_chain.outputs.document import Document
from aot_chain.plans import notes
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Failure, Result
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.planned_output import PlannedOutput
from aot_chain.search.checker import NO_ANSWER
from aot_chain.tasks.base import Scored
from aot_chain.tasks.readers import DataLayout
from aot_chain.text import clip, one_line
from aot_chain.tree import Tree


def document_in(reply: str, root: Part) -> Any:
    """Return the one JSON value in a baseline's reply, even amid prose, or else `MISSING`.

    `root` is the output's schema. It decides whether to look for a list or an object in the prose.
    """
    alone = only_value(reply)
    if alone is not MISSING:
        return alone
    expects_list = root.takes("array") and not root.takes("object")
    return offered_json(reply, list if expects_list else dict)


def _unjudged_result(problem: UserProblem, data: Any, text: str, failure: Failure | None) -> Result:
    """Return an `unverified` result whose answer is `data`, the unchecked JSON in the reply `text`.

    If `data` is `MISSING`, the result is `failed` instead, with `failure` or else "no answer" as
    the reason. Otherwise `failure` is ignored.
    """
    has_document = data is not MISSING
    reason_if_missing = failure or NO_ANSWER
    return Result(
        task=NAME,
        problem=problem.data,
        answer=data if has_document else None,
        status="unverified" if has_document else "failed",
        failure=None if has_document else reason_if_missing,
        tree=Tree(clip(one_line(problem.data))).nodes,
        text=text,
    )


class Plain(CheckedOutput):
    """The `plain` baseline: makes only a checked output's first call, and returns it unchecked.

    Its output is a `Result`.
    """

    def _program(self, job: Job, problem: UserProblem) -> Program[Result]:
        # The call is streamed, so that on any server a looping reply is stopped at its limit.
        reply = yield from job.session.ask(
            replace(self._first_request(job, problem), unstreamed=False)
        )
        data = document_in(reply.text, self.output.root)
        result = _unjudged_result(problem, data, reply.text, reply.failure)
        return (yield from job.conclude(result, "plain"))


def _cell_as_json(cell: Any) -> Any:
    """Return a table cell as JSON data. Text that holds a JSON object or list is parsed."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        data = only_value(cell)
        if data is not MISSING:
            return data
    return to_jsonable_python(cell, by_alias=True)


def _is_blank(request: Any) -> bool:
    """Return whether a request holds nothing but None, white space and empty containers."""
    if isinstance(request, dict):
        return all(map(_is_blank, request.values()))
    if isinstance(request, list):
        return all(map(_is_blank, request))
    return request is None or (isinstance(request, str) and not request.strip())


class _ValueIdentity(NamedTuple):
    """The key that matches values across outputs: equivalent values at one path share it."""

    part: Any
    """The `Part` of the schema at the value's path."""
    position: str | int | None
    """The value's index, if it is in a list whose order matters."""
    canonical: Hashable


class _Verdict(NamedTuple):
    """Whether a value is right by the data's answer, and whether a check refused it."""

    is_right: bool
    is_refused: bool


class OutputTask(Scored[Any]):
    """A checked output as a benchmark task. Each problem is an input of the chain, as JSON data."""

    name = NAME

    def __init__(self, chain: CheckedOutput, has_metrics: bool = False) -> None:
        """`has_metrics` says that the user gave metrics, so answers need not follow the schema."""
        self.chain = chain
        self.root = chain.output.root
        self._has_metrics = has_metrics
        has_rules = isinstance(chain, PlannedOutput) and chain.has_rules
        self._plan = chain.output.plan if has_rules else None
        self.free_text = chain.reader.free_text
        layout = chain.reader.data_layout
        if chain.prompt:
            names = [*chain.prompt.input_variables, *chain.prompt.optional_variables]
            layout = DataLayout({name: (name,) for name in names}, any_fields=True)
        self.data_layout = replace(layout, needs_answers=True)

    def plain(self, llm: Any) -> Plain:
        """Return the `plain` baseline, which has the chain's settings and calls `llm`."""
        settings = {name: getattr(self.chain, name) for name in Plain.model_fields}
        return Plain(**settings | {"llm": llm})

    def problem(self, raw: Any) -> Any:
        """Return the chain's input for one row of the data, or raise `InvalidProblem`."""
        if isinstance(raw, Path):
            raw = reading.read_text(raw)
        variables = self.chain.prompt.input_variables if self.chain.prompt else []
        if len(variables) == 1 and not isinstance(raw, dict):
            raw = {variables[0]: raw}
        for variable in variables:
            if not isinstance(raw, dict) or variable not in raw:
                raise InvalidProblem(f"it lacks the prompt's variable {variable}")
        if self._takes_text and isinstance(raw, dict) and len(raw) == 1:
            ((name, value),) = raw.items()
            if name == "request" or isinstance(value, str):
                raw = value
        if self._needs_a_request and _is_blank(raw):
            raise InvalidProblem(
                "its request is missing or empty. Give each row one, in a column named request"
            )
        self.chain.problem(raw)  # This raises if the chain would refuse the input.
        return raw

    @property
    def _needs_a_request(self) -> bool:
        """Whether a row must have content. Only a prompt with no variables needs none."""
        return self.chain.prompt is None or bool(self.chain.prompt.input_variables)

    @property
    def _takes_text(self) -> bool:
        """Whether the chain takes a bare request, since it has no prompt and no `input` model."""
        return not (self.chain.prompt or self.chain.reader.input)

    def doubt(self, fields: dict[str, Any], is_answered: bool) -> str | None:
        """Return why the columns that were guessed to be the input may be wrong, or else None.

        `fields` holds one row's cells from those columns, by name. `is_answered` says whether an
        answer column was found. If none was, the answer may be among `fields`, and the model would
        see it.
        """
        undeclared = [name for name in fields if name not in self.data_layout.columns]
        if len(fields) > 1 and not is_answered:
            for name in undeclared:
                if name in self.root.fields or self._looks_like_output(_cell_as_json(fields[name])):
                    return f"the column {name!r} may be the answer, which the model must not see"
        if self._takes_text and "request" in fields and undeclared:
            return f"the column {undeclared[0]!r} may be part of the request"
        return None

    def dump(self, problem: Any) -> Any:
        return to_jsonable_python(problem, fallback=str)

    def gold(self, problem: Any, given: Any) -> Any:
        gold = _cell_as_json(given)
        if not (gold is None or self._has_metrics or self._looks_like_output(gold)):
            names = ", ".join(self.root.fields)
            form = f"an object with the fields {names}" if names else "JSON in the schema's form"
            raise InvalidProblem(
                f"its answer is {clip(one_line(gold), 60)}: give {form}, or a metric that reads it"
            )
        return gold

    def _looks_like_output(self, data: Any) -> bool:
        """Return whether JSON data has the rough shape of an output. It may still be invalid."""
        if isinstance(data, dict):
            return any(map(self.root.child, data)) or not data
        return isinstance(data, list) and self.root.takes("array")

    def functions(self) -> Sequence[object]:
        functions: list[object] = [self.chain.output.kind, *(self.chain.checks or {}).values()]
        if isinstance(self.chain, PlannedOutput):
            functions.extend(self.chain.task.functions())
        if self.chain.agree_on:
            functions.append(self.chain.agree_on)
        return functions

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """Return the scores of a result, given the data's reference answer `gold`.

        `valid` is 0 if the result failed, and otherwise 1. `match` is the F1 of the output's values
        against those of `gold`, and is left out unless `gold` has the shape of an output.
        """
        valid = {"valid": float(result.status != "failed")}
        if not self._looks_like_output(gold):
            return valid
        likeness = Likeness(self.root, result.problem, self._plan)
        return {"match": likeness.match(result.answer, gold), **valid}

    # Judging documents

    def _find_faults(self, data: Any, problem: UserProblem, judge: Judge) -> Program[Reasons]:
        """Return each refusal of the schema, the checks and the plan's rules, by its location.

        A value that a check would drop or replace counts as refused.
        """
        judgement = yield from judge.read(self.root, data)
        faults = judgement.faults | judgement.drops
        for location, value in judgement.replacements.items():
            faults[location] = f"it should be {one_line(value)}"
        if not (self._plan and isinstance(problem, PlanProblem)):
            return faults
        plan_location = self._plan.location_in(data)
        steps = value_at(data, plan_location)
        last, refused = yield from problem.refusals(steps if isinstance(steps, list) else [])
        faults |= {(*plan_location, index): reason for index, reason in refused.items()}
        if last.length:
            is_complete = last.complete
        else:
            is_complete = yield from problem.needs_no_step()
        if not refused and not is_complete:
            faults[plan_location] = notes.incomplete(last)
        return faults

    def faults(self, data: Any, chain_input: Any) -> Reasons:
        """Check the JSON output `data`, which answers `chain_input`, and return what is refused.

        The result maps each refused location to its reason, and is empty if the output passes.
        """
        problem = self.chain.problem(chain_input)
        return complete(self._find_faults(data, problem, self.chain.judge(problem)))

    def dropped(self, reply: str, chain_input: Any) -> Any:
        """Return the JSON in a reply without its refused values, or None if the reply has no JSON.

        A value stays if the schema does not allow its removal. If the reply was cut off, its
        complete items are kept. A plan is cut after the first step that completes it.
        """
        data = document_in(reply, self.root)
        if data is MISSING:
            data = scan(reply)[0].data
        if data is MISSING:
            return None
        problem = self.chain.problem(chain_input)
        judge = self.chain.judge(problem)
        document = Document(self.root, judge, data)
        complete(document.check())
        drop_refused(document, lambda data: complete(self._find_faults(data, problem, judge)))
        if self._plan and isinstance(problem, PlanProblem) and not problem.rule_set.open_ended:
            plan_location = self._plan.location_in(document.data)
            steps = document.at(plan_location)
            last, _ = complete(problem.follow(steps if isinstance(steps, list) else []))
            complete_lengths = [prefix.length for prefix in last.and_ancestors() if prefix.complete]
            if complete_lengths:
                document.put({plan_location: steps[: min(complete_lengths)]}, {})
        return document.data

    def judge_baseline(self, result: Result, chain_input: Any, drops: bool = False) -> Result:
        """Run the checks on an unchecked `result`, and return it with its status and faults set.

        With `drops`, refused values are removed first. The answer is what the baseline's user would
        get. So it is kept even if a check refuses it, but is None if the schema does, because
        parsing it would raise an error. A result that holds no JSON is returned unchanged.
        """
        data = self.dropped(result.text, chain_input) if drops else result.answer
        if data is None:
            return result
        faults = self.faults(data, chain_input)
        if faults and self.root.read(data, self.chain.problem(chain_input).request).faults:
            data = None
        update = {
            "answer": data,
            "status": "failed" if faults else "unverified",
            "failure": Failure("wrong_answer", explain(faults)) if faults else None,
            "faults": {format_location(location): reason for location, reason in faults.items()},
        }
        return result.model_copy(update=update)

    def run_user_chain(self, chain: Runnable[Any, Any], chain_input: Any) -> Result:
        """Run a user's own chain on one input, and apply the schema and checks to its output.

        Nothing is repaired. The result includes the chain's model calls and token usage.
        """
        output, failure, spent = invoke_metered(chain, chain_input)
        if isinstance(output, Result):
            output = output.answer
        data = to_jsonable_python(output, by_alias=True)
        text = data if isinstance(data, str) else one_line(data)
        data = MISSING if failure or data is None else document_in(text, self.root)
        result = _unjudged_result(self.chain.problem(chain_input), data, text, failure)
        return self.judge_baseline(result, chain_input).model_copy(update=spent)

    def verdicts(
        self, reply: str, chain_input: Any, gold: Any, is_right: bool
    ) -> dict[str, list[int]]:
        """Count how the checks judge the values in the data's answer `gold` and in a first reply.

        Returns four counts for each checked path: the right values, those of them that were
        refused, the wrong values, and those of them that passed. A value is right if `gold` has it
        at the same path, or if `is_right` says that the whole reply is right.
        """
        likeness = Likeness(self.root, self.chain.problem(chain_input).request, self._plan)

        def identify(at: Location, value: Any) -> _ValueIdentity:
            part = self.root.at(at)
            position = likeness.position(self.root.at(at[:-1]), at[-1]) if at else None
            return _ValueIdentity(part, position, likeness.canonical(part, value))

        reply_document = self._comparable(document_in(reply, self.root))
        gold_document = self._comparable(gold)
        right_values = {identify(at, value) for at, value in values_in(gold_document)}
        seen: dict[_ValueIdentity, _Verdict] = {}
        # The gold comes first. So if a check tells two equivalent values apart, such as a sorted
        # and an unsorted list, the verdict on the gold's value is the one that counts.
        for document in (gold_document, reply_document):
            if document is None:
                continue
            for at, value, is_refused in self._checked_values(document, chain_input):
                key = identify(at, value)
                seen.setdefault(key, _Verdict(is_right or key in right_values, is_refused))

        by_path: dict[str, list[_Verdict]] = {}
        for key, verdict in seen.items():
            by_path.setdefault(key.part.path, []).append(verdict)
        return {path: _count_verdicts(verdicts) for path, verdicts in by_path.items()}

    def _comparable(self, data: Any) -> Any:
        """Return data with the schema's defaults, or None if it does not look like an output."""
        return with_defaults(self.root, data) if self._looks_like_output(data) else None

    def _checked_values(self, data: Any, chain_input: Any) -> Iterator[tuple[Location, Any, bool]]:
        """Yield (location, value, is_refused) for each value that a check, rule or validator saw.

        A value that contains a refused value never reaches its own check, so it is skipped.
        """
        problem = self.chain.problem(chain_input)
        judge = self.chain.judge(problem)
        faults = complete(self._find_faults(data, problem, judge))
        contains_fault = {at[:length] for at in faults for length in range(len(at))}
        checked_parts: set[Part | None] = {*judge.checks}
        if self._plan:
            checked_parts.update([self._plan, self._plan.each])
        for at, value in values_in(data):
            part = self.root.at(at)
            if not part:
                continue
            if at in faults:
                yield at, value, True
            elif at not in contains_fault and (part in checked_parts or part.has_validator):
                yield at, value, False


def _count_verdicts(verdicts: list[_Verdict]) -> list[int]:
    """Return the numbers of right, right but refused, wrong, and wrong but passed values."""
    right = [verdict for verdict in verdicts if verdict.is_right]
    wrong = [verdict for verdict in verdicts if not verdict.is_right]
    right_refused = sum(verdict.is_refused for verdict in right)
    wrong_passed = sum(not verdict.is_refused for verdict in wrong)
    return [len(right), right_refused, len(wrong), wrong_passed]
