"""The search of a JSON document.

The first call is the user's own, and a clean reply ends there. Otherwise:

    what is wrong                       what the next call asks for
    a name that stops short             on a local server, the model's other endings: a `Redraw`
    values that are wrong alone         those values, in a `Patch`
    the whole, or a list that loops     the document, with the reasons
    the same, after a repair            whether the values or items at fault are to be removed
    the same, if it cannot be removed   on a local server, the model's other choices, likewise
    a step of the plan                  the plan from its good steps, then the fields after it
    the reply was cut off               its rest by a prefill, or else the same again

Values are checked as they close where something hangs on it: a stream, a plan or a list that
repeats itself. What is returned is always checked as a whole.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from aot_chain import templates
from aot_chain.checks.judge import Judge
from aot_chain.checks.schemas import subschemas
from aot_chain.effects import Emit, Program
from aot_chain.notations.numbered import numbered_line
from aot_chain.notations.openings import required_by
from aot_chain.notations.scanner import MISSING, Location, spelt, value_at
from aot_chain.policy import POLICY
from aot_chain.result import Failure, Repair
from aot_chain.search.call import Call, Checkpoint, Read, Structured
from aot_chain.search.documents.document import Document, shown, with_value
from aot_chain.search.documents.growth import Growth
from aot_chain.search.documents.patch import Patch, Patches
from aot_chain.search.documents.plan import Plan
from aot_chain.search.documents.redraw import Redraw, near_misses
from aot_chain.search.documents.replies import (
    JsonReply,
    Repeats,
    document_in,
    holds,
    opening_of_reply,
)
from aot_chain.search.loop import Ruling, Search, Stop, finish
from aot_chain.search.session import CUT_SHORT, Session
from aot_chain.text import clip, one_line
from aot_chain.tree import PlanStep


def _adds_to(prompt: str, schema: dict[str, Any]) -> bool:
    """Whether the schema is worth the time that it takes to read. A grammar gives a key only where
    there is no choice, and shows no description or option."""
    prompt = prompt.casefold()
    for part in subschemas(schema):
        members = [*part.get("anyOf", ()), *part.get("oneOf", ())]
        is_a_union = sum(member != {"type": "null"} for member in members) > 1
        optional = part.get("properties", {}).keys() - set(required_by(part))
        words = [part.get("description", ""), *part.get("enum", ()), *optional]
        if is_a_union or any(str(word).casefold() not in prompt for word in words):
            return True
    return False


class DocumentSearch(Search):
    def __init__(
        self,
        session: Session,
        first: Checkpoint,
        document: Document,
        judge: Judge,
        plan: Plan | None,
        streams: bool,
        source: str,
    ) -> None:
        """`source` is the text that the model may have copied its values from."""
        if session.traits.rewinds:  # Every prompt then opens alike, and is read once.
            schema = document.root.schema
            prompt = first.prompt.showing(schema) if _adds_to(source, schema) else first.prompt
            first = replace(first, prompt=prompt, structured=Structured(schema))
        super().__init__(session, first.prompt, first.temperature)
        self.document, self.root, self.judge, self.plan = document, document.root, judge, plan
        self.value: Any = MISSING
        """The output, once it has passed."""
        self._first, self._growth = first, Growth(self.root, judge) if streams else None
        self._source = source
        self._patch: Patch | None = None
        self._unread = ""
        """The latest reply, if it held no document."""
        self._begun = ""
        """The closed values of the latest reply, if it was cut off."""
        self._looped, self._redrawn = set[Location](), set[Location]()
        self._redraw: Redraw | None = None
        self._is_near_miss = False
        """Whether that redraw is of a name that stops short. If it fails, a patch follows."""
        self._hopeless: list[Any] = []
        """The names that the model gave no good ending."""
        self._patches_plan = False
        self._room, self._plans = 1, 0

    @cached_property
    def _patches(self) -> Patches:
        return Patches(self.document, self.judge, self._source)

    def standing(self) -> tuple[int, int]:
        return len(self.document.versions), self._plans

    def open(self) -> Program[bool]:
        if not (self.plan and self.plan.comes_first):
            return False
        return (yield from self._search(self.plan)).action == "finish"

    def checkpoint(self) -> Program[Checkpoint]:
        checkpoint, prompt, asked = self._first, self.prompt, self._first.structured
        assert asked
        if self.document.data is not MISSING:
            traits = yield from self.session.find_traits()
            is_small = traits.local and not traits.reasons
            if is_small and (redraw := (yield from self._next_near_miss())):
                return redraw.checkpoint(self._first)
            patch = self._patch = yield from self._patches.next(is_small)
            if is_small and (redraw := (yield from self._next_redraw())):
                return redraw.checkpoint(self._first)
            prompt = prompt.then(("assistant", one_line(self.document.data)), ("user", patch.note))
            if not patch.is_whole:
                given = None if asked.given is None else patch.schema
                asked = asked._replace(schema=patch.schema, given=given, is_a_repair=True)
            size = self._room * (2 * patch.tokens + POLICY.repair_tokens)
            checkpoint = replace(
                checkpoint,
                structured=asked,
                size=size,
                limit="ours",
                alternatives=is_small and patch.decides,
            )
        if self._begun and (yield from self.session.can_prefill()):
            prompt = prompt.showing(asked.schema).begun(self._begun)
            return replace(checkpoint, prompt=prompt, structured=None)
        if self._unread:
            prompt = prompt.then(("assistant", self._unread)).told(templates.text("output_unread"))
        is_a_new_question = self.stalls == 1 and self._patch and self._patch.decides
        temperature = POLICY.sampling if self.stalls and not is_a_new_question else self.temperature
        return replace(checkpoint, prompt=prompt, temperature=temperature)

    def _next_near_miss(self) -> Program[Redraw | None]:
        """Told of one, a small model copies it, and would then remove all that it is in."""
        document, session = self.document, self.session
        if self._redraw and not self._is_near_miss:
            return None
        if session.queries_left <= POLICY.closing_queries:
            self._redraw = None
        elif not self._redraw:
            for at, fault in near_misses(document, self._source):
                if document.at(at) not in self._hopeless and (yield from session.can_prefill()):
                    self._redraw = Redraw(document, self.judge, at, fault, self._source)
                    break
        self._is_near_miss = bool(self._redraw)
        return self._redraw

    def _next_redraw(self) -> Program[Redraw | None]:
        """Once a repair has got nowhere, each value that cannot go is rewound to, and only once."""
        document = self.document
        if (
            self._redraw
            or not self._patches.is_stuck
            or not (yield from self.session.can_prefill())
        ):
            return self._redraw
        for at in document.faults:
            is_a_scalar = at and type(document.at(at)) in (str, int, float)
            if is_a_scalar and at not in self._redrawn and not document.may_go(at):
                self._redrawn.add(at)
                self._redraw = Redraw(document, self.judge, at, at, self._source)
                return self._redraw
        return None

    # Reading

    def _read_redraw(self, redraw: Redraw, call: Call) -> Program[Ruling | None]:
        document, value = self.document, (yield from redraw.read(call))
        if value is not MISSING or redraw.is_over:
            self._redraw = None
        if value is not MISSING:
            document.put(redraw.location, value, redraw.reason)
            return (yield from self._settle())
        if redraw.is_over and self._is_near_miss:
            self._hopeless.append(document.at(redraw.location))
        elif redraw.is_over and call.choices:
            raise Stop(Failure("wrong_answer", self.note))
        return Ruling("refuse", reason=self.note) if call.ending in ("stop", "length") else None

    def read(self, call: Call) -> Program[Ruling | None]:
        if self._redraw:
            return (yield from self._read_redraw(self._redraw, call))
        begun = call.checkpoint.prompt.prefill
        opening, text = ("json", begun) if begun else (yield from opening_of_reply(call))
        self._unread = self._begun = ""
        may_search = self.plan and (self.plan.search or self._patches_plan or not self._patch)
        plan = self.plan if may_search else None
        if plan and plan.has_rules and opening == "steps" and not self.session.traits.reasons:
            return (yield from self._search(plan, call))
        reply = JsonReply(call, text)
        if opening == "json" and (ruling := (yield from self._follow(reply))):
            return ruling
        while call.ending is None:
            yield Read(call)
        if call.ending in ("refusal", "content_filter") or (call.fault and call.fault.feature):
            return None
        if reply.is_all:
            return (yield from self._take(reply.scanner.data, call))
        data = document_in(text := begun + call.visible_text, self.root)
        if plan and opening != "json" and not holds(data, plan.part, text):
            lines = text.strip().split("\n")
            has_steps = any(map(numbered_line, lines if plan.has_rules else lines[:1]))
            if has_steps or (plan.has_rules and data is MISSING and not self._patch and call.text):
                return (yield from self._search(plan, call))
        if data is not MISSING:
            return (yield from self._take(data, call))
        if call.ending == "stop":
            self._unread = text.strip()
            return Ruling("refuse", reason=templates.text("plan_broken_json"))
        if call.ending == "length" and self.stalls:
            raise Stop(CUT_SHORT["length"])
        self._begun = reply.closed_text
        self._room *= 2 if call.ending == "length" else 1
        if begun and len(self._begun) > len(begun):
            self.document.versions.add(hash(self._begun))
        return None

    def _follow(self, reply: JsonReply) -> Program[Ruling | None]:
        """Check the values as they close. Returns a ruling if that breaks the reply off."""
        is_whole = not self._patch or self._patch.is_whole
        plan = self.plan if self.plan and self.plan.has_rules else None
        prefix = (yield from plan.problem.root()) if plan else None
        repeats = Repeats(self.root, self.judge, is_patient=self.session.traits.local)
        growth = None if self._patch else self._growth
        for value in reply.values():
            if isinstance(value, Read):
                yield value
                continue
            holder, so_far = value.location[:-1], reply.scanner.data
            is_item = is_whole and any(isinstance(key, int) for key in value.location[-1:])
            if is_item and plan and self.root.at(holder) is plan.part:
                prefix = yield from plan.after(prefix, value.data)
                if not prefix:
                    growth, count = None, repeats.count(value)
                    if self.session.traits.reasons:  # The call is all but paid for.
                        continue
                    if not (yield from plan.is_patched(self.session)):
                        yield from self.session.close(reply.call)
                        self.document.rewrite(so_far)
                        return (yield from self._search(plan))
                    if count and (why := (yield from plan.refusals(so_far)).get(value.location)):
                        reply.call.end("length")
                        return (yield from self._end_loop(so_far, holder, count, why))
                    continue
            count = repeats.count(value) if is_item else 0
            if count and (reason := (yield from repeats.refusal(so_far, holder, count))):
                reply.call.end("length")
                return (yield from self._end_loop(so_far, holder, count, reason))
            piece = (yield from growth.add(value.location, value.data)) if growth else None
            if piece is not None:
                yield Emit("", (), piece)
        return None

    def _end_loop(self, data: Any, holder: Location, count: int, why: str) -> Program[Ruling]:
        """A list that runs into refused repeats a second time has nothing more to come. Nor has
        a small model's: asked to write it anew, that one loses its good items."""
        document, part = self.document, self.root.at(holder)
        items, reason = value_at(data, holder), templates.fill("output_repeats", reason=why)
        document.rewrite(with_value(data, holder, items[:-count]))
        document.repairs.append(Repair(shown(holder, items[-count:]), reason))
        is_over = holder in self._looped or self.session.traits.local
        if is_over and part and "[*]" not in part.path:
            document.ask_for_fields_around(part)
            return (yield from self._settle())
        self._looped.add(holder)
        return document.refuse({(): f"{spelt(holder)}: {reason}"})

    def _take(self, data: Any, call: Call) -> Program[Ruling]:
        document, patch, plan = self.document, self._patch, self.plan
        if patch and patch.fits(data):
            least = POLICY.last_removal if self._patches.is_stuck else POLICY.likely_removal
            patch.apply(patch.weighed(data, call.choices, least))
            return (yield from self._settle())
        is_a_document = not patch or self._is_a_document(data)
        if is_a_document and plan and plan.search and plan.part.route:
            steps = value_at(data, at := plan.part.location_in(document.data))
            if steps is MISSING or (steps == [] and not document.faults.keys() & {(), at}):
                data = with_value(data, at, document.at(at))  # It was not asked for again.
        if not is_a_document or (patch and not patch.is_whole and document.would_lose(data)):
            self._unread = one_line(data)
            return Ruling("refuse", reason=self.note)
        document.rewrite(data)
        return (yield from self._settle())

    def _is_a_document(self, data: Any) -> bool:
        """Whether a reply that is no patch could stand in place of the document."""
        if not isinstance(data, dict):
            return not self.root.takes("object") or self.root.takes("array")
        kept = self.plan.part.route[:1] if self.plan and self.plan.search else ()
        needed = (
            part
            for part in self.root.fields.values()
            if not (part.is_optional or part.is_of_one_member or part.is_nested or part in kept)
        )
        is_ours = any(
            self.root.child(key) or self.document.at((key,)) is not MISSING for key in data
        )
        return is_ours and all(part.key_in(data) in data for part in needed)

    # Judging

    def _search(
        self, plan: Plan, call: Call | None = None, is_whole: bool = False
    ) -> Program[Ruling]:
        yield from plan.find(self.document, self._growth, call, is_whole)
        self._plans += 1
        return (yield from self._settle())

    def _settle(self) -> Program[Ruling]:
        """Rule on the document as it stands."""
        document, plan = self.document, self.plan
        self._patches_plan = False
        if plan and not (yield from plan.stands(document)):
            is_patched = yield from plan.is_patched(self.session)
            if is_patched and (refused := (yield from plan.refusals(document.data))):
                self._patches_plan = True
                return document.refuse(refused)
            return (yield from self._search(plan, is_whole=not document.unwritten))
        if document.unwritten:
            return document.refuse({})
        value, faults = yield from self.judge.read(self.root, document.data)
        if sum(map(document.unquote, faults)):
            return (yield from self._settle())
        if faults := faults or ((yield from plan.faults_in(value, document)) if plan else {}):
            return document.refuse(faults)
        self.value, document.best = value, (document.data, {})
        steps = plan.last.steps if plan and plan.last and not plan.search else []
        for index, step in enumerate(steps):
            label = clip(step.label(index + 1))
            document.tree.add(document.tree.latest, label, step=PlanStep(step.data, index))
        return finish()
