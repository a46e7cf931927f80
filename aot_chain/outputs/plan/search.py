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
    """Streams the steps that pass, and also takes a whole document as a reply."""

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
        self.document: Any = MISSING
        """The latest whole document that came as a reply."""

    def record(self, lines: Sequence[str]) -> Program[None]:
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
        if call.spec.limit == "step" or not (yield from await_opening(call)):
            ruling = yield from super().read(call)
            is_refused = ruling is None or ruling.action == "refuse"
            return (is_refused and (yield from self._take_document(call))) or ruling
        scanner = Scanner()
        for value in closing_values(call, scanner):
            if isinstance(value, Read):
                if self.idle_tokens < math.inf and estimate_tokens(scanner.rest) > self.idle_tokens:
                    break  # It rambles on after its JSON.
                yield value
        return (yield from self._take_document(call)) or (yield from super().read(call))

    def _take_document(self, call: Call) -> Program[Ruling | None]:
        if call.ending != "stop" or call.spec.limit == "step":
            return None
        document = answer_in(call.visible_text)
        if self._part.route:
            has_plan = (
                isinstance(document, dict) and self._part.route[0].key_in(document) in document
            )
        else:
            has_plan = isinstance(document, list)
        if not has_plan:
            return None
        self.document = document
        self.checker.offer_plan(value_at(document, self._part.location_in(document)), is_whole=True)
        return (yield from self.take((yield from self.checker.begin())))
