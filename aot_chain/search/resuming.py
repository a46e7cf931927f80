"""Ways to resume: what the next call of a checked search asks, and what to change on a stall."""

from typing import NamedTuple

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.search.call import Call, Form
from aot_chain.search.checker import Ruling
from aot_chain.search.following import Follower
from aot_chain.search.prompt import Prompt
from aot_chain.search.state import Search, State

SAMPLING = 1.0
_REMEDIES = ("sample", "step back", "start over")
"""For the first, second and third reply in a row that gets nowhere, and so on round."""


class Ask(NamedTuple):
    prompt: Prompt
    temperature: float | None
    form: Form | None = None
    """With one, the reply is read whole, and not line by line."""
    idle_tokens: int | None = None
    """Break the reply off after this much text that gets nowhere."""


class Way:
    """By turns: the kept text is the model's turn, and our note is the user's. Any model can."""

    def ask(self, search: Search) -> Program[Ask]:
        temperature = SAMPLING if search.stalls else search.temperature
        return Ask((yield from self._prompt(search)), temperature)

    def read(self, search: Search, call: Call, ask: Ask) -> Program[Ruling | None]:
        """The ruling that ends the reply. None if it was cut short."""
        return Follower(search, ask.idle_tokens).follow(call)

    def is_cheap(self, search: Search) -> bool:
        """Whether the latest call need not count against a default number of queries."""
        return False

    def regroup(self, search: Search) -> Program[None]:
        """Change something, if the latest replies got nowhere. `ask` does the sampling."""
        remedy = _REMEDIES[(search.stalls - 1) % len(_REMEDIES)] if search.stalls else None
        if remedy == "step back":
            yield from self._step_back(search)
        elif remedy == "start over":
            yield from search.start_over()

    def _prompt(self, search: Search) -> Program[Prompt]:
        transcript = search.transcript
        if search.state in (State.OPENING, State.SHOWN):
            return transcript.after(search.prompt)
        note = yield from self._note(search)
        if note and transcript.is_empty:  # It joins the request, and must not pass for part of it.
            note = f"{templates.text('note_mark')} {note}"
        return transcript.after(search.prompt, note)

    @staticmethod
    def _note(search: Search) -> Program[str]:
        if search.state is State.DECLINED:
            return templates.fill("declined", claim=search.note)
        if search.state is State.ASKED:
            return search.note
        briefing = yield from search.checker.briefing()
        go_on = "" if search.transcript.is_empty else templates.text("continue")
        return "\n".join(filter(None, [search.note, briefing, go_on]))

    def _step_back(self, search: Search) -> Program[None]:
        retreat = search.checker.retreat()
        yield from search.record(retreat.record)
        if retreat.heading != tuple(search.transcript.lines[-1:]):
            yield from search.keep(retreat.heading)
        if retreat.undone and search.session.traits.tuned:
            search.transcript.undo(retreat.undone)
        if retreat.note:
            search.enter(State.REFUSED, f"{search.note}\n{retreat.note}".strip())


class ByPrefill(Way):
    """The model's turn is begun with its own words, where the server continues them."""

    @staticmethod
    def _can_prefill(search: Search) -> Program[bool]:
        if search.state not in (State.CUT_SHORT, State.REFUSED) or search.transcript.is_empty:
            return False
        traits = yield from search.session.find_traits()
        return traits.prefill and "prefill" not in search.session.rejected

    def _prompt(self, search: Search) -> Program[Prompt]:
        if not (yield from self._can_prefill(search)):
            return (yield from super()._prompt(search))
        if search.state is State.CUT_SHORT:
            return search.transcript.after(search.prompt)
        prompt = yield from super()._prompt(search)
        words = search.checker.last_words(search.transcript.lines)
        if words:
            return prompt.then(("assistant", "".join(line + "\n" for line in words)))
        return prompt


class ByConversation(Way):
    """For a model that reasons. Each reply stays as it was written, so that it need not think it
    all again, and because a provider takes reasoning back only with the reply that it led to."""

    def __init__(self) -> None:
        self._latest: Call | None = None

    def read(self, search: Search, call: Call, ask: Ask) -> Program[Ruling | None]:
        self._latest = call
        return super().read(search, call, ask)

    def _prompt(self, search: Search) -> Program[Prompt]:
        call = self._latest
        if call is None or search.state is State.OPENING:
            return (yield from super()._prompt(search))
        prompt, reply = call.request.prompt, call.visible_text
        if not reply.strip() or call.brought_nothing:
            return prompt
        shown = search.transcript.last_shown if search.state is State.SHOWN else ""
        note = yield from self._note(search)
        return prompt.then(("assistant", reply), ("user", f"{shown}\n{note}".strip()))


class BySampling(Way):
    """For a model tuned on our traces. It cannot read a note, so only sampling moves it."""

    def ask(self, search: Search) -> Program[Ask]:
        stumbled = search.stalls or search.state in (State.REFUSED, State.DECLINED)
        temperature = SAMPLING if stumbled else search.temperature
        return at_once(Ask(search.transcript.after(search.prompt), temperature))

    def regroup(self, search: Search) -> Program[None]:
        session = search.session
        if session.queries_left == 1 and session.calls > 1:
            # The last query is never broken off, so this is the unchecked run of a model that
            # repeats itself: checking can then lose nothing that the model solves alone.
            search.stalls = 0
            return search.start_over()
        return super().regroup(search)
