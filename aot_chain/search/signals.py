"""How a search reports its progress, and how it ends early."""

from aot_chain.effects import Emit, Program
from aot_chain.result import Failure
from aot_chain.search.session import Session
from aot_chain.tree import Tree


class Stop(Exception):
    """Raised to end a search with a failure, when no further call would help."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def emit(session: Session, tree: Tree, text: str = "") -> Program[None]:
    """Stream `text` to the caller, with the tree's new events if the caller wants them."""
    events = tree.take_events() if session.wants_events else ()
    if text or events:
        yield Emit(text, events)
