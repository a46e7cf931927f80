"""The repair loop of a checked output.

The loop checks the document. While something is refused, the first repair that applies makes one
attempt, and the document is checked again:

    FirstReply          there is no document yet, so the user's own request is sent
    PlanRepair          a step of a plan is refused, so the search resumes from the valid steps
    Rewrite             the document is refused as a whole, so the model writes it again
    SingleValueRepair   a small model is asked for each refused value alone
    Resampling          asking has failed, so the value is drawn from the model's next choices
    BatchRepair         the model is asked for the refused values, lists and objects together

Suppose that the first reply is `{"names": ["Ada", "Grase"]}`, and a check refuses "Grase". The
batch repair asks for `{"names_1": ...}`, and takes only `names[1]` from the reply. So "Ada" stays
whatever the model writes. The loop ends when the document passes, when no repair applies, or when
the budget is spent. It never removes a refused value unless the user has asked for that.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Protocol

from aot_chain.checks.schemas import explain
from aot_chain.effects import OutOfTime, Program
from aot_chain.logs import listed, logger
from aot_chain.notations.scanner import MISSING
from aot_chain.outputs.asking import NOT_REPAIRED, Asker
from aot_chain.outputs.changes import shown
from aot_chain.outputs.document import Document, ancestors
from aot_chain.outputs.first_reply import FirstReply
from aot_chain.policy import POLICY
from aot_chain.result import Failure
from aot_chain.search.signals import Stop
from aot_chain.text import clip
from aot_chain.tree import ROOT, Tree

if TYPE_CHECKING:
    from aot_chain.outputs.plan.repair import PlanRepair
    from aot_chain.outputs.streaming import GrowingOutput

OnFailure = Literal["raise", "drop"]


class RepairMethod(Protocol):
    def attempt(self) -> Program[bool]:
        """Try once to improve the document. Returns False if this repair does not apply."""


def _log_refusals(document: Document) -> None:
    if document.faults and logger.isEnabledFor(logging.INFO):
        paths = [document.root.path_without_data(location) for location in document.faults]
        logger.info("The checks refused %s.", listed(paths))
        for location, reason in document.faults.items():
            logger.debug("%s was refused: %s", clip(shown(location, document.at(location))), reason)


class RepairLoop:
    """Gets one document from the model, and repairs it until it passes or no repair can help."""

    def __init__(
        self,
        asker: Asker,
        document: Document,
        tree: Tree,
        output: "GrowingOutput | None",
        plan: "PlanRepair | None",
        on_failure: OnFailure,
        may_repair: bool = True,
    ) -> None:
        """`output` is set if the caller streams the answer, and `plan` if the answer has a plan."""
        self.has_given_up_values = False
        """Whether the document passed only because `on_failure="drop"` removed refused values."""
        self._may_repair = may_repair
        self._asker = asker
        self._document = document
        self._tree = tree
        self._plan = plan
        self._on_failure = on_failure
        self._first_reply = FirstReply(asker, document, output, plan)
        self._repairs: list[RepairMethod] = []

    def _methods(self) -> Iterator[RepairMethod]:
        """Yield the repair methods, in the order in which they are tried."""
        if self._plan:
            yield self._plan
        yield self._first_reply
        # Most replies are clean, so the other repairs are imported only now.
        from aot_chain.outputs.repairs.batch import BatchRepair
        from aot_chain.outputs.repairs.resampling import Resampling
        from aot_chain.outputs.repairs.rewrite import Rewrite
        from aot_chain.outputs.repairs.single import SingleValueRepair

        if not self._repairs:
            asker = self._asker
            document = self._document
            steps = self._plan.part if self._plan else None
            single = SingleValueRepair(asker, document)
            self._repairs = [
                Rewrite(asker, document, steps),
                single,
                Resampling(asker, document, single.tries, needs_all=self._on_failure == "raise"),
                BatchRepair(asker, document, steps, single.tries),
            ]
        yield from self._repairs

    def run(self) -> Program[Failure | None]:
        """Check and repair the document. Return None once it passes, or else the failure."""
        try:
            while not (yield from self._passes()):
                yield from self._repair()
            return None
        except OutOfTime:
            failure = self._asker.session.out_of_time()
        except Stop as stop:
            failure = stop.failure
        if self._on_failure == "drop" and (yield from self._passes_without_refused_values()):
            self.has_given_up_values = True
            return None
        why = explain(self._document.faults) or self._asker.complaint
        if self._document.faults and self._asker.last_reply_was_unusable:
            why += ". The model's last reply was not the JSON that the repair asked for"
        if why and not (self._plan and self._plan.has_failed):  # A search gives its own reason.
            return replace(failure, message=f"{failure.message}. {why}")
        return failure

    def _passes(self) -> Program[bool]:
        """Return whether the document is complete and valid. It is checked if it has changed."""
        document = self._document
        if document.data is MISSING or (self._plan and (yield from self._plan.is_needed())):
            return False
        if not document.is_checked:
            yield from document.check()
            self._asker.user_texts.update(document.faults.values())
            _log_refusals(document)
            for location, reason in document.faults.items():
                self._tree.refuse(ROOT, clip(shown(location, document.at(location))), reason)
        return document.value is not MISSING

    def _repair(self) -> Program[None]:
        """Let the first method that applies make one attempt. Raise `Stop` if none applies."""
        asker = self._asker
        if asker.session.calls or self._document.data is not MISSING:
            if not self._may_repair:
                raise Stop(NOT_REPAIRED)
            asker.count_stall(self._document.data)
            asker.session.escalate()
        for method in self._methods():
            if (yield from method.attempt()):
                return
        raise Stop(NOT_REPAIRED)

    def _passes_without_refused_values(self) -> Program[bool]:
        """Drop the values that are still refused, and return whether the document then passes.

        If it does not, its faults and its record of changes are restored for the failure's report.
        """
        document = self._document
        session = self._asker.session
        if document.data is MISSING or (self._plan and self._plan.has_failed):
            return False
        dropped_count = len(document.dropped)
        repair_count = len(document.repairs)
        best = document.best
        faults = document.faults
        session.allow_at_least(POLICY.grace_seconds)
        try:
            if not document.is_checked:
                yield from document.check()
            while document.faults:
                # The rules on a list or an object may pass once the values inside it are gone.
                holders = {at for location in document.faults for at in ancestors(location)}
                innermost = {at: why for at, why in document.faults.items() if at not in holders}
                if document.drop(innermost) == innermost:
                    break
                yield from document.check()
        except OutOfTime:
            pass
        if document.value is MISSING:
            del document.repairs[repair_count:]
            del document.dropped[dropped_count:]
            document.best = best
            document.faults = faults
        return document.value is not MISSING
