"""The types of the arguments that the Runnables share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.runnables import Runnable
from typing_extensions import TypedDict

from aot_chain.models.journaled import Journaled
from aot_chain.search.session import Budget

SAMPLING = 0.7
"""The default temperature wherever varied replies are wanted, as in a vote."""

ModelLike = str | Runnable[Any, Any] | Journaled | None


class MethodSettings(TypedDict, total=False):
    shots: int | None
    temperature: float | None
    wording: Mapping[str, str] | str | Path | None
    name: str | None


class BaselineSettings(MethodSettings, total=False):
    budget: Budget
