"""The paper's protocol: one reply, passed on as written."""

from aot_chain.effects import Program
from aot_chain.result import Failure
from aot_chain.search import sizes
from aot_chain.search.call import Call, Read
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt
from aot_chain.search.retries import Faults
from aot_chain.search.session import Session
from aot_chain.search.state import emit


def unchecked_search(
    session: Session, prompt: Prompt, checker: Checker, temperature: float | None
) -> Program[Failure | None]:
    """Returns why the reply was cut short, if it was."""
    faults, started = Faults(), False
    size = max(session.reply_size, 2 * sizes.REPLY)  # It gets no second reply.
    while isinstance(call := session.begin(prompt, temperature, by_line=True, size=size), Call):
        while call.ending is None:
            yield Read(call)
            while call.lines:
                started, line = True, call.lines.popleft()
                yield from checker.judge(line)
                yield from emit(session, checker, line + "\n")
        yield from session.close(call)
        if call.fault and not (started and call.fault.kind in ("transient", "limited")):
            if failure := (yield from session.recover(call, faults)):
                return failure
            continue
        yield from checker.judge(line := call.last_line())
        yield from checker.settle()
        yield from emit(session, checker, line)
        return session.cut_short(call)
    return call
