"""The state of one request to a user-defined task or a checked output."""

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
        """If the request is a conversation, the user's last message, which is sent unchanged."""
        self.start_from: list[Any] = []
        """The steps of an earlier plan that the user wants to continue or revise, as JSON."""
        self.draft: Any = MISSING
        """An earlier document that the user wants to revise, if the checked output has no plan."""
        self.must_be_shown = False
        """Whether the model must see the earlier plan or draft even if it passes the checks. New
        messages or text came with it, and they may ask for a change that no check can detect."""
        self.user_texts = set[str]()
        """The reasons, states and observations from the user's code, as they appear in prompts."""

    def request_text(self, compact: bool = False) -> str:
        return quoting.request(self.data, compact) if self.verbatim is None else self.verbatim
