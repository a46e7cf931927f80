"""What a resumed call shows of the search so far."""

from collections.abc import Sequence
from typing import NamedTuple

from aot_chain.calls.prompt import Prompt, Role


class _Entry(NamedTuple):
    role: Role
    text: str


class Transcript:
    """The model's kept lines as its own turns, and what we showed it as the user's.

    Nothing of ours is ever put into the model's turns. `seed` is work to go on from.
    """

    def __init__(self, seed: Sequence[str] = ()) -> None:
        self._entries: list[_Entry] = []
        self.keep(seed)

    @property
    def lines(self) -> list[str]:
        return [entry.text for entry in self._entries if entry.role == "assistant"]

    @property
    def is_empty(self) -> bool:
        return not any(entry.text.strip() for entry in self._entries)

    @property
    def last_shown(self) -> str:
        return next((entry.text for entry in reversed(self._entries) if entry.role == "user"), "")

    def keep(self, lines: Sequence[str]) -> None:
        self._entries += [_Entry("assistant", line) for line in lines]

    def show(self, text: str) -> None:
        """Add something that stays in view, such as an observation."""
        if self._entries[-1:] != [("user", text)]:
            self._entries.append(_Entry("user", text))

    def undo(self, line: str) -> None:
        """Forget the latest use of a line, and all that follows it."""
        places = [at for at, entry in enumerate(self._entries) if entry == ("assistant", line)]
        if places:
            del self._entries[places[-1] :]

    def after(self, prompt: Prompt, note: str = "") -> Prompt:
        """The prompt, this transcript and a note for one call only. Roles alternate."""
        lines: list[str] = []
        for role, text in [*self._entries, _Entry("user", note)]:
            if role == "assistant":
                lines.append(text + "\n")
                continue
            if (written := "".join(lines)).strip():
                prompt = prompt.then(("assistant", written))
            prompt, lines = prompt.told(text) if text else prompt, []
        return prompt
