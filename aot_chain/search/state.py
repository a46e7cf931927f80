"""Where one checked search stands. `engine` describes how it moves between these states."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from aot_chain.effects import Emit, Program
from aot_chain.search.checker import RESTART, Checker
from aot_chain.search.prompt import Prompt, Transcript
from aot_chain.search.session import Session


class State(Enum):
    """What the next call is for."""

    OPENING = auto()
    """The prompt alone: the first call, or a fresh start."""
    RESTATED = auto()
    """The first call, after earlier work that the user gave. The note says what was refused."""
    CUT_SHORT = auto()
    """Nothing was wrong, and the model is to go on where its text stops."""
    REFUSED = auto()
    """A line, or an unfinished reply, was refused. The note says why."""
    ASKED = auto()
    """The note is a request of its own, such as to mend one paragraph."""
    SHOWN = auto()
    """The transcript ends in something that the model had to see."""
    DECLINED = auto()
    """The model has called the problem impossible, and is asked once more."""


def emit(session: Session, checker: Checker, text: str) -> Program[None]:
    events = checker.tree.take_events() if session.wants_events else ()
    if text or events:
        yield Emit(text, events)


@dataclass
class Search:
    session: Session
    prompt: Prompt
    checker: Checker
    temperature: float | None
    transcript: Transcript = field(default_factory=Transcript)
    state: State = State.OPENING
    note: str = ""
    """What the checker said of the latest reply."""
    stalls: int = 0
    """Replies in a row that got nowhere new."""
    corrections: dict[str, str] = field(default_factory=dict)
    """Lines as the model wrote them, and as the transcript has them."""

    def enter(self, state: State, note: str = "") -> None:
        self.state, self.note = state, note

    def keep(self, lines: Sequence[str]) -> Program[None]:
        self.transcript.keep(lines)
        return self.record(lines)

    def record(self, lines: Sequence[str]) -> Program[None]:
        """Add to the result's text, but not to what the model sees."""
        return emit(self.session, self.checker, "".join(line + "\n" for line in lines))

    def start_over(self) -> Program[None]:
        """The note goes too: it speaks of work that the model will no longer see."""
        self.checker.restart()
        if not self.transcript.is_empty and not self.checker.numbers_its_lines:
            yield from self.record([RESTART])
        self.transcript = Transcript()
        self.corrections.clear()
        self.enter(State.OPENING)
