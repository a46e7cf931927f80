"""The search of a plan that lies inside a document."""

import math
from collections.abc import Sequence
from typing import Any

from aot_chain.checks.parts import Part
from aot_chain.effects import Emit, Program
from aot_chain.notations.scanner import MISSING, Scanner, value_at
from aot_chain.outputs.answers import (
    answer_in,
    await_opening,
    closing_values,
)
from aot_chain.outputs.streaming import GrowingOutput
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.step_by_step import PlanSearch
from aot_chain.search.call import Call, Read
from aot_chain.search.loop import Ruling
from aot_chain.search.prompt import Prompt, Resume
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens


class ListSearch(PlanSearch):
    """The plan search for a checked output.

    It differs from `PlanSearch` in two ways. It streams each valid step as part of the growing
    output, and it accepts a whole JSON document as a reply, as well as numbered steps.
    """

    def __init__(
        self,
        session: Session,
        prompt: Prompt,
        checker: PlanChecker,
        temperature: float | None,
        resume: Resume,
        part: Part,
        output: GrowingOutput | None,
    ) -> None:
        super().__init__(session, prompt, checker, temperature, resume)
        self._part = part
        self._output = output
        self.text: list[str] = []
        """The lines that the search has kept, which become `Result.text`."""
        self.document: Any = MISSING
        """The latest whole document that came as a reply, or `MISSING` if none has."""

    def record(self, lines: Sequence[str]) -> Program[None]:
        """Keep some lines, and stream the tree's new events and the output with its new steps."""
        self.text += lines
        if not (self.session.wants_events or self._output):
            return
        events = self.checker.tree.take_events()
        if events and self.session.wants_events:
            yield Emit("", events)
        for event in events:
            if self._output and event.kind == "tried" and event.index is not None:
                yield from self._output.add((*self._part.location_in({}), event.index), event.step)
                yield from self._output.flush()

    def read(self, call: Call) -> Program[Ruling | None]:
        """Read a reply as a whole document or as steps, and return the ruling that ends it."""
        if call.spec.limit == "step" or not (yield from await_opening(call)):
            ruling = yield from super().read(call)
            if ruling is None or ruling.action == "refuse":
                # The reply may still be a document, such as one that follows some thinking.
                document_ruling = yield from self._take_document(call)
                if document_ruling is not None:
                    return document_ruling
            return ruling
        scanner = Scanner()
        for value in closing_values(call, scanner):
            if isinstance(value, Read):
                if self.idle_tokens < math.inf and estimate_tokens(scanner.rest) > self.idle_tokens:
                    break  # The model keeps writing after its JSON.
                yield value
        document_ruling = yield from self._take_document(call)
        if document_ruling is not None:
            return document_ruling
        return (yield from super().read(call))

    def _take_document(self, call: Call) -> Program[Ruling | None]:
        """Check the plan in a reply that is a whole document. Return None for any other reply."""
        if call.ending != "stop" or call.spec.limit == "step":
            return None
        document = answer_in(call.visible_text)
        if self._part.route:
            top_field = self._part.route[0]
            has_plan = isinstance(document, dict) and top_field.key_in(document) in document
        else:
            has_plan = isinstance(document, list)
        if not has_plan:
            return None
        self.document = document
        self.checker.offer_plan(value_at(document, self._part.location_in(document)), is_whole=True)
        ruling = yield from self.checker.begin()
        return (yield from self.take(ruling))
