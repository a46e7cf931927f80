"""A document's plan: judged as the model wrote it, and searched from the steps that were good."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import RootModel

from aot_chain.checks.judge import is_same
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.checks.rules import Refuse
from aot_chain.checks.steps import Step
from aot_chain.effects import Emit, Program
from aot_chain.notations.scanner import MISSING, value_at
from aot_chain.search.call import Call, Read
from aot_chain.search.documents.document import Document
from aot_chain.search.documents.growth import Growth
from aot_chain.search.documents.replies import JsonReply, document_in, holds, opening_of_reply
from aot_chain.search.loop import Ruling, Stop
from aot_chain.search.plans import notes
from aot_chain.search.plans.checker import PlanChecker
from aot_chain.search.plans.stepwise import PlanSearch, Resume
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens


class ListSearch(PlanSearch):
    """It keeps its text, shows each plan that stands, and takes a whole document as a reply."""

    def __init__(
        self,
        session: Session,
        prompt: Prompt,
        checker: PlanChecker,
        temperature: float | None,
        resume: Resume,
        part: Part,
    ) -> None:
        super().__init__(session, prompt, checker, temperature, resume)
        self.part, self.text = part, list[str]()
        self.growth: Growth | None = None
        self.document: Any = MISSING
        """The latest that came as a reply."""

    def record(self, lines: Sequence[str]) -> Program[None]:
        self.text += lines
        events = self.checker.tree.take_events() if self.session.wants_events or self.growth else ()
        piece = None
        for event in events:
            if self.growth and event.kind == "tried" and event.index is not None:
                piece = yield from self.growth.add(
                    (*self.part.location_in({}), event.index), event.step
                )
        if events:
            yield Emit("", events if self.session.wants_events else (), piece)

    def read(self, call: Call) -> Program[Ruling | None]:
        if call.checkpoint.limit == "step":
            return (yield from super().read(call))
        opening, text = yield from opening_of_reply(call)
        if is_json := opening == "json":
            yield from self._read_document(JsonReply(call, text))
        ruling = None if is_json else (yield from super().read(call))
        if call.ending == "stop" and (ruling is None or ruling.action == "refuse"):
            document = document_in(reply := call.visible_text, self.part.root)
            if holds(document, self.part, reply):
                self.document, steps = document, value_at(document, self.part.location_in(document))
                self.checker.offer_plan(steps, is_whole=True)
                return (yield from self.take((yield from self.checker.begin())))
        return (yield from super().read(call)) if is_json else ruling

    def _read_document(self, reply: JsonReply) -> Program[None]:
        """To the end of the reply, unless it rambles on after its JSON."""
        is_limited = self.idle_tokens < math.inf
        for value in reply.values():
            if isinstance(value, Read):
                if is_limited and estimate_tokens(reply.scanner.rest) > self.idle_tokens:
                    return
                yield value


@dataclass
class Plan:
    """The list of a document that can be searched step by step."""

    part: Part
    problem: PlanProblem
    has_rules: bool
    comes_first: bool
    """Whether the user has asked for a search from the start, as by giving steps or examples."""
    build_search: Callable[[], Program[ListSearch]]
    search: ListSearch | None = None
    last: Prefix | None = None
    """Where the document's steps lead, if they stand."""

    def _steps(self, data: Any) -> Any:
        return value_at(data, self.part.location_in(data))

    def after(self, prefix: Prefix | None, step: Any) -> Program[Prefix | None]:
        """None if the step is refused, or follows one whose observation the model has not seen."""
        if not prefix or prefix.observation is not None:
            return None
        reached = yield from self.problem.advance_by(prefix, step)
        return reached if isinstance(reached, Prefix) else None

    def is_patched(self, session: Session) -> Program[bool]:
        """Whether refused steps are repaired as values are. Asked for one step a call, a small
        model never ends a list that only it can end, and fills it with whatever passes."""
        rule_set = self.problem.rule_set
        if self.search or not rule_set.open_ended or rule_set.objective:
            return False
        return (yield from session.find_traits()).local

    def refusals(self, data: Any) -> Program[Reasons]:
        """Each step is judged as if the refused ones were not there. An observation needs a
        search, and then there are none."""
        steps, at = self._steps(data), self.part.location_in(data)
        steps = steps if isinstance(steps, list) else []
        prefix, reasons = yield from self.problem.refusals(steps, stops_to_show=True)
        if prefix.observation is not None:
            return {}
        return {(*at, index): reason for index, reason in reasons.items()}

    def stands(self, document: Document) -> Program[bool]:
        """Whether the list needs no search. One that is absent or null is empty."""
        steps, problem, self.last = self._steps(document.data), self.problem, None
        if not self.has_rules or (steps is MISSING and self.part.is_of_one_member):
            return True
        if not isinstance(steps := [] if steps in (None, MISSING) else steps, list):
            return True  # Its schema will refuse it.
        found = self.search.checker.verdict() if self.search else None
        was_found = bool(found and found.complete and found.answer == steps)
        self.last, _ = yield from problem.follow(steps, stops_to_show=not was_found)
        must_show = self.last.observation is not None and problem.rule_set.open_ended
        if was_found or self.last.length < len(steps) or must_show or problem.rule_set.objective:
            return was_found
        return self.last.complete if steps else (yield from problem.needs_no_step())

    def find(
        self, document: Document, growth: Growth | None, call: Call | None, is_whole: bool
    ) -> Program[None]:
        """Search on from the document's list, or through a `call` that is writing numbered steps.

        `is_whole` says that the reply which held the list was read to its end.
        """
        if not self.search:
            self.search = yield from self.build_search()
            self.search.checker.tree, self.search.checker.repairs = document.tree, document.repairs
        search, checker = self.search, self.search.checker
        search.growth, search.document = growth, MISSING
        if document.data is not MISSING:
            checker.offer_plan(self._steps(document.data), is_whole)
        failure = yield from search.run(call)
        if search.document is not MISSING:
            document.rewrite(search.document)
        steps, at = checker.verdict().answer or [], self.part.location_in(document.data)
        has_changed = steps != document.at(at)
        is_better = has_changed and checker.rule_set.objective and document.at(at) is not MISSING
        document.put(at, steps, "another plan costs less" if is_better else None)
        if failure and not checker.has_answer:
            document.best = document.data, {at: search.note or failure.message}
            raise Stop(failure)
        if not is_whole and search.document is MISSING:
            document.ask_for_fields_around(self.part)
        elif has_changed:
            document.ask_again_for_fields_after(at)

    def faults_in(self, value: Any, document: Document) -> Program[Reasons]:
        """A validator above the steps may sort or rewrite them, and they are then checked again."""
        if not self.last:
            return {}
        at, items = next(self.part.values(value, document.data), ((), None))
        items = list(items.root if isinstance(items, RootModel) else items or ())
        if is_same(items, [step.value for step in self.last.steps]):
            return {}
        reached: Prefix | Refuse = yield from self.problem.root()
        for item in items:
            if isinstance(reached, Prefix):
                reached = yield from self.problem.apply(reached, Step(repr(item), None, item))
        if isinstance(reached, Prefix) and reached.complete:
            return {}
        reason = reached.reason if isinstance(reached, Refuse) else notes.incomplete(reached)
        return {at: f"the schema's validators changed the list: {reason}"}
