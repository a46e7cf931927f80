"""The error for a request that has failed."""

from typing import Any

from langchain_core.exceptions import OutputParserException

from aot_chain.result import Result


class Unsolved(OutputParserException):
    """The error that is raised when no valid answer was found. It is an `OutputParserException`.

    It is raised by `with_checked_output`, by `CheckedMiddleware`, and by parsers unless they have
    `strict=False`.

    Attributes:
        result: The failed `Result`, with the reason, the search, and any partial answer.
    """

    def __init__(self, result: Result) -> None:
        why = f"{result.failure.code}: {result.failure.message}" if result.failure else "failed"
        super().__init__(
            ValueError(f"{result.task} was not solved ({why})"), llm_output=result.text
        )
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)
