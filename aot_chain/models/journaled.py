"""The stand-in for a model that `record` and `replay` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aot_chain.models.journal import Journal


@dataclass
class Journaled:
    """A model paired with a recording, usable as `llm=`. With `replay_only`, no model is called.

    If `llm` is itself a `Journaled`, its journal answers the calls that this journal lacks.
    """

    llm: Any
    journal: "Journal"
    replay_only: bool = False
