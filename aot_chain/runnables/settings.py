"""The types of the arguments that the Runnables share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.runnables import Runnable
from typing_extensions import TypedDict

from aot_chain.models.journal import Journaled
from aot_chain.search.plans.stepwise import Resume
from aot_chain.search.prediction import SearchKind
from aot_chain.search.prompt import Length, SearchOrder
from aot_chain.search.session import Budget
from aot_chain.tasks.base import BaseTask

TaskLike = str | Path | BaseTask[Any]
ModelLike = str | Runnable[Any, Any] | Journaled | None


class MethodSettings(TypedDict, total=False):
    shots: int | None
    temperature: float | None
    wording: Mapping[str, str] | str | Path | None
    name: str | None


class BaselineSettings(MethodSettings, total=False):
    budget: Budget


class SearchSettings(MethodSettings, total=False):
    search: SearchKind | SearchOrder
    length: Length
    prefill: bool | None
    resume: Resume
