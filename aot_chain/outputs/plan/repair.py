"""The repair of a refused step of a plan."""

from dataclasses import dataclass
from functools import partial

from aot_chain.checks.origins import remember
from aot_chain.checks.parts import Part
from aot_chain.effects import Program, Run
from aot_chain.notations.numbered import numbered_line
from aot_chain.notations.scanner import MISSING, Location, Scanner, Value
from aot_chain.outputs.answers import (
    opens_with_json,
    without_opening_fence,
)
from aot_chain.outputs.asking import Reply
from aot_chain.outputs.document import Document, Version
from aot_chain.outputs.plan.rules import PlanRules
from aot_chain.outputs.plan.search import ListSearch
from aot_chain.outputs.streaming import GrowingOutput
from aot_chain.plans.strategy import begins_with_steps
from aot_chain.plans.tree import Prefix
from aot_chain.result import Failure
from aot_chain.search.call import Call
from aot_chain.search.prompt import Resume, Style
from aot_chain.search.session import Session
from aot_chain.search.signals import Stop
from aot_chain.tasks.task import Task
from aot_chain.text import clip, one_line
from aot_chain.tree import PlanStep, Tree


@dataclass(frozen=True)
class PlanSettings:
    task: Task
    shots: int | None
    temperature: float | None
    resume: Resume
    comes_first: bool
    """Whether the user has asked for a search from the start, as by giving steps or examples."""


class PlanRepair:
    """Continues the search from the valid steps, and then has the later fields written again."""

    def __init__(
        self,
        session: Session,
        document: Document,
        rules: PlanRules,
        output: GrowingOutput | None,
        tree: Tree,
        settings: PlanSettings,
    ) -> None:
        self._session = session
        self._document = document
        self._rules = rules
        self._output = output
        self._tree = tree
        self._settings = settings
        self._streamed: Prefix | None = None
        """Where the steps of a first reply have led so far."""
        self.search: ListSearch | None = None
        self.has_failed = False
        self._searched_from: set[tuple[int, str]] = set()

    def is_needed(self) -> Program[bool]:
        data, rules = self._document.data, self._rules
        if data is MISSING:
            return self._settings.comes_first
        if not rules.applies_to(data) or (yield from rules.end_of(data)):
            return False
        if not (yield from self._repairs_steps_as_values()):
            return True
        return not (yield from rules.refused_steps(data))

    def attempt(self) -> Program[bool]:
        if not (yield from self.is_needed()):
            return False
        # A `Replace` may undo what a search has found with no call, and so start it again for ever.
        steps = self._rules.steps_in(self._document.data)
        state = (self._session.calls, "" if steps is MISSING else one_line(steps))
        if state in self._searched_from:
            self.has_failed = True
            raise Stop(Failure("wrong_answer", "the checks change each plan that the rules accept"))
        self._searched_from.add(state)
        is_whole = self._document.data is not MISSING and not self._document.unwritten
        yield from self._search_on(None, is_whole)
        return True

    def _repairs_steps_as_values(self) -> Program[bool]:
        """Asked for one step a call, a small model never ends a list that only it can end."""
        if self.search or not self._model_ends_the_plan:
            return False
        return (yield from self._session.find_traits()).is_small

    @property
    def _model_ends_the_plan(self) -> bool:
        rule_set = self._rules.problem.rule_set
        return rule_set.open_ended and not rule_set.objective

    @property
    def part(self) -> Part:
        return self._rules.part

    # The first reply

    def cancels_at_refusal(self) -> bool:
        """Return whether to stop reading at a refused step. After one, a small model may loop."""
        may_loop = self._session.traits.is_small_without_reasoning
        return may_loop and self._rules.has_rules and not self._model_ends_the_plan

    def accepts(self, value: Value) -> Program[bool]:
        """Take the next value of a first reply. Returns False at a step that needs the search."""
        rules, location = self._rules, value.location
        is_item = bool(location) and isinstance(location[-1], int)
        if not (rules.has_rules and is_item and rules.part.root.at(location[:-1]) is rules.part):
            return True
        before = self._streamed if location[-1] else (yield from rules.problem.root())
        if before is None or before.observation is not None:
            return False
        reached = yield from rules.problem.advance_by(before, value.data)
        self._streamed = reached if isinstance(reached, Prefix) else None
        return self._streamed is not None

    def take_first_reply(self, reply: Reply) -> Program[bool]:
        """Start the search from a reply that is not a document. Returns False if it cannot."""
        call = reply.call
        if reply.data is not MISSING or not reply.text.strip():
            return False
        if not opens_with_json(reply.text):
            is_plan = self._rules.has_rules or numbered_line(reply.text.lstrip())
            if call.fault or not is_plan:
                return False
            yield from self._search_on(call, is_whole=False)
            return True
        if call.ending == "stop" or (yield from self._repairs_steps_as_values()):
            return False
        scanner = Scanner()
        for value in scanner.feed(without_opening_fence(reply.text)):
            if not (yield from self.accepts(value)):
                self._document.rewrite(scanner.data)
                yield from self._search_on(None, is_whole=False)
                return True
        return False

    # The search

    def _search_on(self, call: Call | None, is_whole: bool) -> Program[None]:
        """Search on from the document's list, or from a `call` that wrote numbered steps.

        `is_whole` says that the reply which held the list was read to its end.
        """
        document, rules = self._document, self._rules
        self._session.escalate()
        search = self.search = self.search or (yield from self._new_search())
        search.document = MISSING
        if document.data is not MISSING:
            search.checker.offer_plan(rules.steps_in(document.data), is_whole)
        self.has_failed = True
        failure = yield from search.run(call)
        if search.document is not MISSING:
            document.rewrite(search.document)
        verdict, at = search.checker.verdict(), rules.part.location_in(document.data)
        steps, earlier = verdict.answer or [], document.at(at)
        is_better = rules.problem.rule_set.objective and earlier is not MISSING
        document.put({at: steps}, {at: "another plan costs less"} if is_better else {})
        rules.found = steps if verdict.complete else None
        if failure and not search.checker.has_answer:
            document.best = Version(document.data, {at: search.note or failure.message})
            raise Stop(failure)
        self.has_failed = False
        if not is_whole and search.document is MISSING:
            document.unwritten = self._absent_fields()
        elif steps != earlier:
            later = self._fields_after(at)
            reasons = dict.fromkeys(later, "it was written for another plan")
            dropped = list(document.dropped)
            document.put(dict.fromkeys(later, MISSING), reasons)
            document.dropped = dropped  # These fields will be written again.
            document.unwritten = [location for location in later if document.root.at(location)]

    def _new_search(self) -> Program[ListSearch]:
        session, settings, problem = self._session, self._settings, self._rules.problem
        step_by_step = begins_with_steps(session, settings.resume)
        shots = Style.shots if settings.shots is None else settings.shots
        style = Style(shots, checked=True, step_by_step=step_by_step)
        prompt = yield Run(partial(settings.task.prompt, problem, style))
        checker = settings.task.checker(problem, strict=True)
        checker.tree = self._tree
        checker.repairs = self._document.repairs
        return ListSearch(
            session,
            prompt,
            checker,
            settings.temperature,
            settings.resume,
            self._rules.part,
            self._output,
        )

    def _absent_fields(self) -> list[Location]:
        """Return the fields that the objects around the plan lack, as no reply has reached them."""
        document, absent = self._document, []
        for step in self._rules.part.route:
            assert step.parent
            holder = step.parent.location_in(document.data)
            keys = dict.fromkeys(key for schema in step.holders for key in schema["properties"])
            for key in keys:
                location = (*holder, step.parent.fields[key].key_in(document.at(holder)))
                if document.at(location) is MISSING:
                    absent.append(location)
        return absent

    def _fields_after(self, location: Location) -> list[Location]:
        later = []
        for depth, key in enumerate(location):
            keys = list(self._document.at(location[:depth]))
            later += [(*location[:depth], other) for other in keys[keys.index(key) + 1 :]]
        return later

    # The result

    def finish(self) -> Program[None]:
        """Note a plan that has passed: where its steps came from, and its nodes in the tree."""
        document, rules = self._document, self._rules
        found = rules.validated(document.value, document.data)
        remember(document.value, found.value, found.written, rules.problem.data)
        if self.search or not rules.applies_to(document.data):
            return
        last = yield from rules.end_of(document.data)
        for index, step in enumerate(last.steps if last else ()):
            label = clip(step.label(index + 1))
            self._tree.add(self._tree.latest, label, step=PlanStep(step.data, index))
