"""What every method returns, once parsed."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, SupportsIndex, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypeVar

from aot_chain import formats
from aot_chain.tree import Node

if TYPE_CHECKING:
    from rich.console import RenderableType

    from aot_chain.views.parts import Cell, Drawing


Answer = TypeVar("Answer", default=Any)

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


@dataclass(frozen=True)
class Observation:
    """What the rules showed the model after the step at `index`, which is the tree's `node`."""

    node: int
    index: int
    value: Any


class Usage(BaseModel):
    """Sums over calls. None means unknown; `cost` is in US dollars.

    `discarded_tokens` is the part of the output that a `gguf:` or `hf:` model rewound over.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    estimated: bool = False
    discarded_tokens: int | None = None

    def __add__(self, other: Self) -> "Usage":
        pairs = {k: (getattr(self, k), getattr(other, k)) for k in _AMOUNTS}
        sums = {k: None if None in pair else sum(pair) for k, pair in pairs.items()}
        return Usage(**sums, estimated=self.estimated or other.estimated)


_AMOUNTS = ("input_tokens", "output_tokens", "cost", "discarded_tokens")


@dataclass(frozen=True)
class _AsWritten:
    """A typed answer's JSON. It is no part of what makes two results equal."""

    data: Any = field(default=None, compare=False)


class Result(BaseModel, Generic[Answer]):
    """An answer, how far it can be trusted, and the search behind it.

    `Result[list[Step]].model_validate_json(text)` reads a stored one back in your types.

    Attributes:
        status: `solved` if the task's check proves the answer; `unverified` if it is complete and
            passes every check there is; `partial` for a crossword with blanks; else `failed`.
        answer: The answer. A failed result keeps what could be read, or None.
        failure: None, or why not: a `code` and a `message`.
        objective: The answer's cost, where the task has an objective.
        observations: What the rules showed the model: each a `value`, with its step's `index`
            and its `node` in the tree.
        tree: The nodes of the search. Node 0 is the problem.
        faults: What is still wrong with a checked output's document: a reason for each path.
        repairs: Each refused or corrected `line`, its `reason` and any `correction`.
        text: The kept search.
        queries: The calls made.
        usage: Tokens and cost, and whether they are estimated. Unknown is None.
        usage_by_model: With `repair_with`, the usage of each model that was called, by its name.
        agreement: With `samples`, the share of the drawn answers that had the winning key.
        task: The task's name.
        problem: The problem, as JSON data.
        method: The method's name. It is `weighted` if code did the search of `AoTRunnable`.
        picked_by: What chose among several candidates: the `model`, a `vote`, the task's `check`,
            or a `search` in code.
        lost_calls: Requests that the server failed despite retries.
        version: That of the stored format.
    """

    # Loaded as a plain Result, a subclass keeps its own fields.
    model_config = ConfigDict(extra="allow")

    version: int = formats.VERSIONS["result"]
    task: str
    problem: Any = None
    if TYPE_CHECKING:  # A strict parser never returns a result that has none.
        answer: Answer = Field(default=cast("Any", None))
    else:
        answer: Answer | None = None
    status: Status
    failure: Failure | None = None
    faults: dict[str, str] = Field(default_factory=dict, repr=False)
    method: str | None = None
    picked_by: str = "model"
    queries: int | None = None
    lost_calls: int = 0
    usage: Usage = Field(default_factory=Usage)
    usage_by_model: dict[str, Usage] = Field(default_factory=dict, repr=False)
    agreement: float | None = Field(default=None, repr=False)
    tree: list[Node] = Field(default_factory=list, repr=False)
    repairs: list[Repair] = Field(default_factory=list, repr=False)
    text: str = Field(default="", repr=False)
    objective: float | None = None
    observations: list[Observation] = Field(default_factory=list, repr=False)
    _written: _AsWritten = PrivateAttr(default=_AsWritten())

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        return formats.readable("result", version)

    @classmethod
    def _answer_type(cls) -> Any:
        """That of `Result[...]`. None for any other class."""
        return next(iter(cls.__pydantic_generic_metadata__["args"]), None)

    @model_validator(mode="wrap")
    @classmethod
    def _read_typed(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        """JSON data is read by JSON's rules, as the steps were when the model wrote them."""
        if not cls._answer_type() or not isinstance(data, dict) or data.get("answer") is None:
            return handler(data)
        try:
            text = json.dumps(data["answer"])
        except TypeError:  # It is in the user's types already.
            return handler(data)
        result = handler(data | {"answer": None})
        result.answer = _adapter(cls).validate_json(text)
        result._written = _AsWritten(json.loads(text))
        return result

    @field_serializer("answer", mode="wrap")
    def _write_typed(  # type: ignore[no-untyped-def]
        self, answer: Any, handler: SerializerFunctionWrapHandler, info: SerializationInfo
    ):
        """The first form that reads back: an alias, or a validator, may rule out the plainer."""
        plain = handler(answer)
        if not self._answer_type() or answer is None:
            return plain
        adapter = _adapter(type(self))
        aliased = adapter.dump_python(answer, mode="json", by_alias=True, round_trip=True)
        for form in (plain, aliased, self._written.data):
            with suppress(ValidationError):
                is_python = form is plain and not info.mode_is_json()
                read = (
                    adapter.validate_python(form)
                    if is_python
                    else adapter.validate_json(json.dumps(form))
                )
                if read == answer:
                    return form
        return plain

    def as_type(self, answer_type: Any) -> "Result":
        """This result, whose answer is JSON data, with the answer in that type."""
        return _of_type(answer_type).model_validate(dict(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle cannot find a class such as `Result[list[Step]]` by its name."""
        if answer_type := self._answer_type():
            return _blank, (answer_type,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    @property
    def nodes_visited(self) -> int:
        """The nodes of the tree, without the problem and those that were refused."""
        return sum(node.outcome != "refused" for node in self.tree[1:])

    def cells(self) -> list[list["Cell"]]:
        """The grid to draw, for a task that has one."""
        return []

    def sections(self) -> list[tuple[str, str]]:
        """Titled passages to draw, for a task that has them."""
        return []

    def drawing(self) -> "Drawing":
        """What the HTML and terminal views show."""
        from aot_chain.views.parts import Drawing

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


def _of_type(answer_type: Any) -> type[Result]:
    return cast("type[Result]", Result.__class_getitem__(answer_type))


def _blank(answer_type: Any) -> Result:
    return object.__new__(_of_type(answer_type))


@lru_cache(maxsize=64)
def _adapter(kind: type[Result]) -> TypeAdapter[Any]:
    return TypeAdapter(kind._answer_type())
