"""The engine and the shells, driven directly."""

import pytest

from aot_chain import AoTRunnable, Budget
from aot_chain.effects import Emit, Returned, Together, advance
from aot_chain.lookup import get_task
from aot_chain.search.call import Read, Traits
from aot_chain.search.engine import Engine
from aot_chain.search.prompt import Prompt, Transcript
from aot_chain.search.resuming import Way
from aot_chain.search.session import Session
from aot_chain.search.state import Search
from aot_chain.testing import ScriptedChatModel
from tests.samples import DEAD, GAME, WIN


class Watched(Way):
    def __init__(self):
        self.states, self.prompts = [], []

    def ask(self, search):
        self.states.append(search.state)
        self.prompts.append((ask := (yield from super().ask(search))).prompt)
        return ask


def drive(replies, **settings):
    task, way, replies = get_task("game24"), Watched(), iter(replies)
    session = Session(Budget(9, 9999, 99), Traits())
    search = Search(
        session, Prompt("", GAME), task.checker(task.problem(GAME), True), None, **settings
    )
    program = Engine(search, way).run()
    while not isinstance(effect := advance(program, None), Returned):
        if isinstance(effect, Read):
            text, ending = next(replies)
            effect.call.feed(text)
            effect.call.end(ending)
    return effect.value, way


def test_each_ending_leads_to_its_state():
    illegal = ("- 1 + 1: (2, 4)\n", "stop")
    failure, way = drive(
        [(DEAD, "length"), ("Impossible: no\n", "stop"), *[illegal] * 3, (WIN, "stop")]
    )
    assert failure is None
    assert [state.name for state in way.states] == [
        "OPENING",
        "CUT_SHORT",
        "DECLINED",
        "REFUSED",
        "REFUSED",
        "OPENING",
    ]


def test_a_transcript_can_be_seeded():
    _, way = drive([(WIN, "stop")], transcript=Transcript(DEAD.splitlines()))
    assert way.prompts[0].follow_up[0] == ("assistant", DEAD)


def test_both_shells_refuse_an_emit_inside_together(run):
    def emitting():
        yield Emit("text")

    class Careless(AoTRunnable):
        def solve(self, session, problem):
            yield Together([emitting()])

    with pytest.raises(RuntimeError, match="may not emit"):
        run(Careless("game24", ScriptedChatModel("x")), GAME)
