"""Several models, of which we cannot know the one that will answer."""

from typing import Any

from aot_chain.models.providers.base import Arguments, Provider


class Fallbacks(Provider):
    """It gets no additions and no price, but is read as its most demanding member would be."""

    def __init__(self, llm: Any, bound: Arguments, members: list[Provider]) -> None:
        super().__init__(llm, bound, from_string=False)
        self._members = members
        self.listed = all(member.over_http for member in members)
        self.name = " or ".join(member.name for member in members)

    @property
    def reasons(self) -> bool | None:
        answers = {member.reasons for member in self._members}
        if True in answers:
            return True
        return self.memory.reasons if None in answers else bool(self.memory.reasons)

    @property
    def may_hide_reasoning(self) -> bool:
        return any(m.reasons is None and m.may_hide_reasoning for m in self._members)
