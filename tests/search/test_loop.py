"""The search loop and the sync and async shells, driven directly."""

import pytest

from aot_chain import AoTRunnable, Budget
from aot_chain.effects import Emit, Returned, Together, advance
from aot_chain.lookup import get_task
from aot_chain.search.call import Read, Traits
from aot_chain.search.lines import LineSearch
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Session
from aot_chain.testing import ScriptedChatModel
from tests.samples import DEAD, GAME, WIN


def drive(replies):
    task, replies, states = get_task("game24"), iter(replies), []
    session = Session(Budget(9, 9999, 99), Traits())
    search = LineSearch(session, Prompt("", GAME), task.checker(task.problem(GAME), True), None)
    program = search.run()
    while not isinstance(effect := advance(program, None), Returned):
        if isinstance(effect, Read):
            states.append(search.state.name)
            text, ending = next(replies)
            effect.call.feed(text)
            effect.call.end(ending)
    return effect.value, states


def test_each_ending_leads_to_its_state():
    illegal = ("- 1 + 1: (2, 4)\n", "stop")
    failure, states = drive(
        [(DEAD, "length"), ("Impossible: no\n", "stop"), *[illegal] * 3, (WIN, "stop")]
    )
    assert failure is None
    assert states == [
        "OPENING",
        "CUT_SHORT",
        "DECLINED",
        "REFUSED",
        "REFUSED",
        "OPENING",
    ]


def test_both_shells_refuse_an_emit_inside_together(run):
    def emitting():
        yield Emit("text")

    class Careless(AoTRunnable):
        def solve(self, session, problem):
            yield Together([emitting()])

    with pytest.raises(RuntimeError, match="may not emit"):
        run(Careless("game24", ScriptedChatModel("x")), GAME)
