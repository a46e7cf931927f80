"""Getting next-token distributions from a model, within a problem's budget."""

from collections.abc import Callable
from typing import Literal, TypeVar

from aot_chain.effects import Program
from aot_chain.result import Failure
from aot_chain.search.call import CallSpec, NextTokens, Prediction, Read
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import RetryCounts, Session

BATCH = 16
"""How many prefixes a model in this process reads in one call. Larger batches are no faster on a
CPU, and more work would be lost when time runs out."""

T = TypeVar("T")
SearchKind = Literal["auto", "weighted", "in_context"]


class CannotPredict(Exception):
    """The server turned out not to list token probabilities."""


def _can_predict(session: Session, search: str) -> Program[bool]:
    """Return whether the model is expected to list token probabilities, at no charge."""
    if session.was_weighted is False and search == "auto":
        return False  # A recorded problem is searched as it was then.
    traits = yield from session.find_traits()
    return traits.predicts or bool(session.was_weighted)


def try_weighted(
    session: Session, search: str, weighted: Callable[[], Program[T]]
) -> Program[T | None]:
    """Run `weighted` if the `search` setting and the model allow it, and return its result.

    `weighted` is a search that code runs from the model's token probabilities. Returns None if the
    caller should instead have the model search in its own reply ("in_context").

    Raises ValueError if `search` is "weighted", and the model or the input does not allow that.
    """
    if search not in ("auto", "weighted"):
        return None
    if session.has_attachments:
        obstacle = "it reads only text, and a message holds an image or a file"
    else:
        obstacle = (
            "it needs token probabilities from a gguf: or hf: model, or from your own Ollama, "
            "llama.cpp or vLLM server, and this model gives none"
        )
        if (yield from _can_predict(session, search)):
            try:
                return (yield from weighted())
            except CannotPredict as error:
                obstacle += f" ({error})"
                # The requests that found this out must not count against the search in context.
                session.extend_defaults(queries=session.calls)
    if search == "weighted":
        raise ValueError(f'search="weighted" cannot run: {obstacle}. Use search="in_context"')
    return None


def batch_size(session: Session) -> int:
    """Return how many texts the next call may ask about. Each costs one output token."""
    if not session.traits.rewinds:
        return 1
    return max(min(BATCH, session.tokens_left), 1)


def predict(session: Session, request: Prediction) -> Program[list[NextTokens] | Failure]:
    """Return the likely next tokens of each of `request.prefixes`, or the failure of the call.

    Transient errors are retried. Raises `CannotPredict` if the server rejects such requests.
    """
    shown = "\n".join(prefix.question + prefix.answer for prefix in request.prefixes)
    spec = CallSpec(Prompt(request.preamble, shown), prediction=request)
    faults = RetryCounts()
    while True:
        call = session.search_from(spec)
        if isinstance(call, Failure):
            return call
        yield Read(call)
        yield from session.close(call)
        if session.traits.rewinds:  # In this process, the whole search is one query.
            session.grant_query(has_grown=True)
        if call.fault is None:
            return session.cut_short(call) or [choice.others for choice in call.choices]
        if call.fault.kind == "feature":
            raise CannotPredict(str(call.fault.error)) from call.fault.error
        if failure := (yield from session.recover(call, faults)):
            return failure
