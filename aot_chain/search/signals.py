"""How a search reports its progress, and how it ends early."""

from aot_chain.effects import Emit, Program
from aot_chain.result import Failure
from aot_chain.search.session import Session
from aot_chain.tree import Tree


class Stop(Exception):
    """Ends a search that no further call would help."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def emit(session: Session, tree: Tree, text: str = "") -> Program[None]:
    events = tree.take_events() if session.wants_events else ()
    if text or events:
        yield Emit(text, events)
