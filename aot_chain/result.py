"""`Result`, which is the parsed output of every method, and the records inside it."""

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
    """Why a search failed: a `code` for programs, and a `message` for people."""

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
    """A value that the rules showed the model after the step at `index`, whose node is `node`."""

    node: int
    index: int
    value: Any


class Usage(BaseModel):
    """The total tokens, and the cost in US dollars, of some model calls. None means unknown.

    `discarded_tokens` counts the output tokens that a `gguf:` or `hf:` model removed by rewinding.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    estimated: bool = False
    discarded_tokens: int | None = None

    def __add__(self, other: Self) -> "Usage":
        sums: dict[str, Any] = {}
        for name in _AMOUNTS:
            amounts = (getattr(self, name), getattr(other, name))
            sums[name] = None if None in amounts else sum(amounts)
        return Usage(**sums, estimated=self.estimated or other.estimated)


_AMOUNTS = ("input_tokens", "output_tokens", "cost", "discarded_tokens")


@dataclass(frozen=True)
class _AsWritten:
    """The JSON data that a typed answer was read from. Comparing two results ignores it."""

    data: Any = field(default=None, compare=False)


class Result(BaseModel, Generic[Answer]):
    """An answer, how far it can be trusted, and the search behind it.

    `Result[list[Step]].model_validate_json(text)` loads a stored result with a typed answer.

    Attributes:
        status: `solved` if the task's check proves the answer; `unverified` if it is complete and
            passes every check there is; `partial` for a crossword with blanks; else `failed`.
        answer: The answer. A failed result keeps what could be read, or None.
        failure: Why the search failed, as a `code` and a `message`, or None if it did not.
        objective: The answer's cost, where the task has an objective.
        observations: What the rules showed the model. Each observation has a `value`, the `index`
            of its step, and that step's `node` in the tree.
        tree: The nodes of the search. Node 0 is the problem.
        faults: What is still wrong with a checked output's document: a reason for each path.
        repairs: Each refused or corrected `line`, its `reason` and any `correction`.
        text: The text of the search, with only the lines that were kept.
        queries: The number of model calls that were made.
        usage: Tokens and cost, and whether they are estimated. An unknown amount is None.
        usage_by_model: With `repair_with`, the usage of each model that was called, by its name.
        agreement: With `samples`, the share of the sampled answers that voted for the winner.
        task: The task's name.
        problem: The problem, as JSON data.
        method: The method's name. It is `weighted` if code did the search of `AoTRunnable`.
        picked_by: What chose among several candidates: the `model`, a `vote`, the task's `check`,
            or a `search` in code.
        lost_calls: The number of requests that failed at the server, even after retries.
        version: The version of the format in which the result is stored.
    """

    # When a subclass's data is loaded as a plain Result, its extra fields must not be lost.
    model_config = ConfigDict(extra="allow")

    version: int = formats.VERSIONS["result"]
    task: str
    problem: Any = None
    if TYPE_CHECKING:  # A strict parser always returns an answer, so spare users a None check.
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
        """Return the type `T` if this class is `Result[T]`, and None for any other class."""
        return next(iter(cls.__pydantic_generic_metadata__["args"]), None)

    @model_validator(mode="wrap")
    @classmethod
    def _read_typed(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        """Validate a typed answer in pydantic's JSON mode, as it was when the model wrote it."""
        if not cls._answer_type() or not isinstance(data, dict) or data.get("answer") is None:
            return handler(data)
        try:
            text = json.dumps(data["answer"])
        except TypeError:  # The answer is not JSON data, so it already has the user's types.
            return handler(data)
        result = handler(data | {"answer": None})
        result.answer = _adapter(cls).validate_json(text)
        result._written = _AsWritten(json.loads(text))
        return result

    @field_serializer("answer", mode="wrap")
    def _write_typed(  # type: ignore[no-untyped-def]
        self, answer: Any, handler: SerializerFunctionWrapHandler, info: SerializationInfo
    ):
        """Serialize a typed answer in the first form that validates back to an equal answer.

        An alias or a validator can make the plain dump unreadable. So we then try a dump by alias,
        and last the JSON that the answer was read from. If none works, the plain dump is used.
        """
        plain = handler(answer)
        if not self._answer_type() or answer is None:
            return plain
        adapter = _adapter(type(self))
        aliased = adapter.dump_python(answer, mode="json", by_alias=True, round_trip=True)
        for form in (plain, aliased, self._written.data):
            with suppress(ValidationError):
                if form is plain and not info.mode_is_json():
                    read_back = adapter.validate_python(form)
                else:
                    read_back = adapter.validate_json(json.dumps(form))
                if read_back == answer:
                    return form
        return plain

    def as_type(self, answer_type: Any) -> "Result":
        """Return a copy of this result, with its JSON answer validated as `answer_type`."""
        return _of_type(answer_type).model_validate(dict(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a `Result[T]` by way of `T`, because pickle cannot find such a class by name."""
        if answer_type := self._answer_type():
            return _blank, (answer_type,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    @property
    def nodes_visited(self) -> int:
        """The number of nodes in the tree, not counting the root or refused moves."""
        return sum(node.outcome != "refused" for node in self.tree[1:])

    def cells(self) -> list[list["Cell"]]:
        """Return a crossword's squares, row by row, for display. Other tasks return []."""
        return []

    def sections(self) -> list[tuple[str, str]]:
        """Return a (title, text) pair for each passage to display. Most tasks return []."""
        return []

    def drawing(self) -> "Drawing":
        """Return the data that the HTML and terminal views show of this result."""
        from aot_chain.views.parts import Drawing

        answer = self.model_dump(mode="json", include={"answer"})["answer"]
        lines = _answer_lines(answer)
        failure = self.failure.message if self.failure else None
        return Drawing(
            self.status, self._facts(), failure, self.cells(), self.sections(), lines, self.tree
        )

    def _facts(self) -> str:
        """Return a one-line summary of the task, the size of the search, and its usage."""
        usage = self.usage
        about = "about " if usage.estimated else ""
        parts = [self.task, f"{self.nodes_visited:,} nodes"]
        if self.queries is not None:
            parts.append(f"{self.queries} {'query' if self.queries == 1 else 'queries'}")
        if usage.input_tokens is not None and usage.output_tokens is not None:
            parts.append(f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
        if usage.cost is not None:
            parts.append(f"{about}${usage.cost:.4f}")
        return " · ".join(parts)

    def to_html(self) -> str:
        """Return a self-contained HTML page that shows the result and its search."""
        from aot_chain.views import html

        return html.page(f"{self.task}: {self.status}", html.result(self.drawing()))

    def _repr_html_(self) -> str:
        from aot_chain.views import html

        return html.fragment(html.result(self.drawing()))

    def __rich__(self) -> "RenderableType":
        from aot_chain.views import terminal

        return terminal.result(self.drawing())


def _answer_lines(answer: Any) -> list[str]:
    """Return a JSON answer as lines to display, with one line for each item of a list."""
    if answer is None:
        return []
    items = answer if isinstance(answer, list) else [answer]
    return [
        item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in items
    ]


def _of_type(answer_type: Any) -> type[Result]:
    """Return the class `Result[answer_type]`."""
    return cast("type[Result]", Result.__class_getitem__(answer_type))


def _blank(answer_type: Any) -> Result:
    """Return an empty `Result[answer_type]` for pickle to fill. Pickles refer to this by name."""
    return object.__new__(_of_type(answer_type))


@lru_cache(maxsize=64)
def _adapter(kind: type[Result]) -> TypeAdapter[Any]:
    return TypeAdapter(kind._answer_type())
