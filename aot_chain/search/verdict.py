"""What a reply comes to."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["solved", "unverified", "partial", "failed"]
FailureCode = Literal[
    "no_answer",
    "wrong_answer",
    "misstated_answer",
    "unfinished_find",
    "gave_up",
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
class Verdict:
    status: Status
    answer: Any = None
    failure: Failure | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    """The fields of the task's own kind of result."""

    @property
    def complete(self) -> bool:
        return self.status in ("solved", "unverified")


def failed(code: FailureCode, message: str, answer: Any = None, **parts: Any) -> Verdict:
    return Verdict("failed", answer, Failure(code, message), parts)


NO_ANSWER = Failure("no_answer", "the reply holds no answer")
