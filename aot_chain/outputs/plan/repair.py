"""The repair of a plan inside a document, by searching on from its valid steps.

The steps of a plan depend on each other, so a refused step cannot be replaced alone like other
values. We keep the steps before it, and let a plan search find the rest. Any field that the model
wrote after the plan may describe the old steps, so it is removed and asked for again.

Suppose that the first reply is `{"stops": ["Oslo", "Mars", "Rome"], "summary": "..."}`, and the
rules refuse "Mars". The search continues from `["Oslo"]` and finds `["Oslo", "Bern", "Rome"]`.
`summary` is then listed in `Document.unwritten`, and `BatchRepair` asks the model for it.
"""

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
    """The user's settings for the search of an output's plan."""

    task: Task
    shots: int | None
    temperature: float | None
    resume: Resume
    comes_first: bool
    """Whether the search replaces the first reply, as when the user gives steps or examples."""


class PlanRepair:
    """Repairs a plan by searching on from its valid steps, and clears the fields that follow it."""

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
        self._streamed_prefix: Prefix | None = None
        """The valid steps that the first reply has streamed so far, or None after a refusal."""
        self.search: ListSearch | None = None
        """The plan search, which is created when it is first needed and reused afterwards."""
        self.has_failed = False
        """Whether the latest search ended without a plan, or was interrupted."""
        self._searched_from: set[tuple[int, str]] = set()
        """The number of calls made, and the steps, at the start of each search so far."""

    def is_needed(self) -> Program[bool]:
        """Return whether a search must run before the document can pass."""
        data = self._document.data
        rules = self._rules
        if data is MISSING:
            return self._settings.comes_first
        if not rules.applies_to(data) or (yield from rules.end_of(data)):
            return False
        if not (yield from self._repairs_steps_as_values()):
            return True
        return not (yield from rules.refused_steps(data))

    def attempt(self) -> Program[bool]:
        """Search on from the document's valid steps. Return False if no search is needed."""
        if not (yield from self.is_needed()):
            return False
        # A `Replace` may undo a plan that the search found with no call, which would loop forever.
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
        """Return whether refused steps are repaired like ordinary values, without a search.

        This holds for a small model, if only the model can say where the plan ends. Asked for one
        step in each call, such a model never ends the list.
        """
        if self.search or not self._model_ends_the_plan:
            return False
        traits = yield from self._session.find_traits()
        return traits.is_small

    @property
    def _model_ends_the_plan(self) -> bool:
        """Whether only the model decides where the plan ends, and not the rules or an objective."""
        rule_set = self._rules.problem.rule_set
        return rule_set.open_ended and not rule_set.objective

    @property
    def part(self) -> Part:
        """The part of the schema that is the plan's list."""
        return self._rules.part

    # The first reply

    def cancels_at_refusal(self) -> bool:
        """Return whether to cancel the first reply at a refused step, as a small model may loop."""
        may_loop = self._session.traits.is_small_without_reasoning
        return may_loop and self._rules.has_rules and not self._model_ends_the_plan

    def accepts(self, value: Value) -> Program[bool]:
        """Check the next value of a first reply, and return False if it is a step that fails.

        A step also fails if it follows a refused step, or an observation that the model has not
        seen. A value that is not a step of the plan is always accepted.
        """
        rules = self._rules
        location = value.location
        is_item = bool(location) and isinstance(location[-1], int)
        if not (rules.has_rules and is_item and rules.part.root.at(location[:-1]) is rules.part):
            return True
        before = self._streamed_prefix
        if location[-1] == 0:
            before = yield from rules.problem.root()
        if before is None or before.observation is not None:
            return False
        reached = yield from rules.problem.advance_by(before, value.data)
        self._streamed_prefix = reached if isinstance(reached, Prefix) else None
        return self._streamed_prefix is not None

    def take_first_reply(self, reply: Reply) -> Program[bool]:
        """Start the search from a first reply that holds no document, and return whether it did.

        The search can start from text such as numbered steps, or from JSON that was cut off after a
        refused step.
        """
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
        """Run the search, and put its plan in the document. Raises `Stop` if it finds no plan.

        It continues from the document's list, or from a `call` that wrote numbered steps.
        `is_whole` says that the reply which held the list was read to its end.
        """
        document = self._document
        rules = self._rules
        self._session.escalate()
        search = self.search
        if search is None:
            search = yield from self._new_search()
            self.search = search
        search.document = MISSING
        if document.data is not MISSING:
            search.checker.offer_plan(rules.steps_in(document.data), is_whole)
        self.has_failed = True  # This stays set if the search raises an exception.
        failure = yield from search.run(call)
        if search.document is not MISSING:
            document.rewrite(search.document)
        verdict = search.checker.verdict()
        at = rules.part.location_in(document.data)
        steps = verdict.answer or []
        earlier = document.at(at)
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
            self._clear_fields_after(at)

    def _clear_fields_after(self, plan_location: Location) -> None:
        """Remove the fields that were written after the plan, and mark them to be asked again."""
        document = self._document
        later = self._fields_after(plan_location)
        reasons = dict.fromkeys(later, "it was written for another plan")
        dropped = list(document.dropped)
        document.put(dict.fromkeys(later, MISSING), reasons)
        document.dropped = dropped  # These fields will be written again, so they are not lost.
        document.unwritten = [location for location in later if document.root.at(location)]

    def _new_search(self) -> Program[ListSearch]:
        """Build the plan search. It shares the document's tree and its record of repairs."""
        session = self._session
        settings = self._settings
        problem = self._rules.problem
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
        """Return the locations of the schema's fields that the objects around the plan lack."""
        document = self._document
        absent: list[Location] = []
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
        """Return the fields that come after a location, in each of the objects around it."""
        later = []
        for depth, key in enumerate(location):
            keys = list(self._document.at(location[:depth]))
            later += [(*location[:depth], other) for other in keys[keys.index(key) + 1 :]]
        return later

    # The result

    def finish(self) -> Program[None]:
        """Record the JSON behind a plan that has passed, for a later `start_from`.

        If no search has run, the plan's steps are also added to the result's tree.
        """
        document = self._document
        rules = self._rules
        found = rules.validated(document.value, document.data)
        remember(document.value, found.value, found.written, rules.problem.data)
        if self.search or not rules.applies_to(document.data):
            return
        last = yield from rules.end_of(document.data)
        if last is None:
            return
        for index, step in enumerate(last.steps):
            label = clip(step.label(index + 1))
            self._tree.add(self._tree.latest, label, step=PlanStep(step.data, index))
