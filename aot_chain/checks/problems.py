"""A request to one of the user's own tasks or checked outputs."""

from typing import Any

from aot_chain.notations import quoting
from aot_chain.notations.scanner import MISSING


class UserProblem:
    def __init__(self, request: Any, data: Any) -> None:
        self.request = request
        """The request as the user's checks get it."""
        self.data = data
        """The request as JSON."""
        self.verbatim: str | None = None
        """The user's own last message, to send as it is, where the request is a conversation."""
        self.start_from: list[Any] = []
        """The steps of an earlier plan."""
        self.draft: Any = MISSING
        """An earlier document, for a checked output that has no plan."""
        self.must_be_shown = False
        """Whether messages or new text came with that earlier work. They may ask for a change that
        no check can see."""
        self.told = set[str]()
        """The reasons, states and observations of the user's code, as prompts have them."""

    def request_text(self, compact: bool = False) -> str:
        return quoting.request(self.data, compact) if self.verbatim is None else self.verbatim
