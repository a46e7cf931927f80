"""The stand-in for a model that `record` and `replay` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aot_chain.models.journal import Journal


@dataclass
class Journaled:
    """Stands for `llm` as an `llm=` argument. With `replay_only`, no model is called.

    `llm` may be another of these, whose journal then answers the calls that this one lacks.
    """

    llm: Any
    journal: "Journal"
    replay_only: bool = False
