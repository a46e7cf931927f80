"""What a reply comes to."""

from dataclasses import dataclass, field
from typing import Any

from aot_chain.result import Failure, FailureCode, Status


@dataclass(frozen=True)
class Verdict:
    status: Status
    answer: Any = None
    failure: Failure | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    """The fields of the task's own kind of result."""
    ends_with_reply: bool = False
    """Whether only the end of the reply says that the answer is whole."""

    @property
    def complete(self) -> bool:
        return self.status in ("solved", "unverified")


def failed(code: FailureCode, message: str, answer: Any = None, **parts: Any) -> Verdict:
    return Verdict("failed", answer, Failure(code, message), parts)


NO_ANSWER = Failure("no_answer", "the reply holds no answer")
