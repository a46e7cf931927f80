"""What every method returns, once parsed."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from aot_chain import formats
from aot_chain.tree import Node
from aot_chain.views.parts import Cell, Drawing

if TYPE_CHECKING:
    from rich.console import RenderableType


Status = Literal["solved", "unverified", "partial", "failed"]
FailureCode = Literal[
    "no_answer",
    "wrong_answer",
    "misstated_answer",
    "unfinished_find",
    "gave_up",
    "declined",
    "out_of_queries",
    "out_of_tokens",
    "out_of_time",
    "refusal",
    "content_filter",
    "server_error",
]


@dataclass(frozen=True)
class Failure:
    code: FailureCode
    message: str


@dataclass(frozen=True)
class Repair:
    """A line that the checker refused, or corrected into `correction`."""

    line: str
    reason: str
    correction: str | None = None


class Usage(BaseModel):
    """Sums over calls. None means unknown; `cost` is in US dollars."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    estimated: bool = False

    def __add__(self, other: Self) -> "Usage":
        pairs = {k: (getattr(self, k), getattr(other, k)) for k in _AMOUNTS}
        sums = {k: None if None in pair else sum(pair) for k, pair in pairs.items()}
        return Usage(**sums, estimated=self.estimated or other.estimated)


_AMOUNTS = ("input_tokens", "output_tokens", "cost")


class Result(BaseModel):
    """An answer, how far it can be trusted, and the search behind it."""

    # Loaded as a plain Result, a subclass keeps its own fields.
    model_config = ConfigDict(extra="allow")

    version: int = formats.VERSIONS["result"]
    task: str
    problem: Any = None
    answer: Any = None
    status: Status
    failure: Failure | None = None
    method: str | None = None
    picked_by: str = "model"
    """What chose among several candidates: `model`, `vote` or the task's `check`."""
    queries: int | None = None
    lost_calls: int = 0
    """Requests that the server failed despite retries: a vote may have had fewer voters."""
    usage: Usage = Field(default_factory=Usage)
    tree: list[Node] = Field(default_factory=list, repr=False)
    repairs: list[Repair] = Field(default_factory=list, repr=False)
    text: str = Field(default="", repr=False)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        return formats.readable("result", version)

    @property
    def nodes_visited(self) -> int:
        return sum(node.outcome != "refused" for node in self.tree[1:])

    def cells(self) -> list[list[Cell]]:
        """The grid to draw, for a task that has one."""
        return []

    def sections(self) -> list[tuple[str, str]]:
        """Titled passages to draw, for a task that has them."""
        return []

    def drawing(self) -> Drawing:
        """What the HTML and terminal views show."""
        answer = self.model_dump(mode="json", include={"answer"})["answer"]
        items = [] if answer is None else answer if isinstance(answer, list) else [answer]
        lines = [i if isinstance(i, str) else json.dumps(i, ensure_ascii=False) for i in items]
        failure = self.failure.message if self.failure else None
        return Drawing(
            self.status, self._facts(), failure, self.cells(), self.sections(), lines, self.tree
        )

    def _facts(self) -> str:
        usage, about = self.usage, "about " if self.usage.estimated else ""
        parts = [self.task, f"{self.nodes_visited:,} nodes"]
        if self.queries is not None:
            parts.append(f"{self.queries} {'query' if self.queries == 1 else 'queries'}")
        if usage.input_tokens is not None and usage.output_tokens is not None:
            parts.append(f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
        if usage.cost is not None:
            parts.append(f"{about}${usage.cost:.4f}")
        return " · ".join(parts)

    def to_html(self) -> str:
        """One offline page that shows the result and its search."""
        from aot_chain.views import html

        return html.page(f"{self.task}: {self.status}", html.result(self.drawing()))

    def _repr_html_(self) -> str:
        from aot_chain.views import html

        return html.fragment(html.result(self.drawing()))

    def __rich__(self) -> "RenderableType":
        from aot_chain.views import terminal

        return terminal.result(self.drawing())
