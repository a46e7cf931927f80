"""`CheckedMiddleware`: an agent's turn is checked before any of its tools runs."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config

from aot_chain.checks.verdicts import PathCheck
from aot_chain.effects import Program, acomplete, call_user, complete
from aot_chain.errors import MissingExtra
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.turns import Checks, Turn, without_calls
from aot_chain.search.session import Budget

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.structured_output import StructuredOutputValidationError
    from langgraph.graph.message import push_message
except ImportError:
    raise MissingExtra.needed("CheckedMiddleware", "providers") from None

_TAG = "aot_chain:checked"


class _Relay(BaseCallbackHandler):
    """Passes a reply's chunks on to the agent's message stream, and holds its tool calls back."""

    run_inline = True

    def __init__(self) -> None:
        self._texts: dict[str | None, str] = {}
        """What has been passed on, by its message's id."""

    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, tags: list[str] | None = None, **_: Any
    ) -> None:
        message = getattr(chunk, "message", None)
        if not (message and message.id and _TAG in (tags or ())):  # Other middleware tags its own.
            return
        said = without_calls(message)
        if said.content or said.additional_kwargs:
            self._texts[said.id] = self._texts.get(said.id, "") + said.text
            shown: Any = {"content": said.content, "additional_kwargs": said.additional_kwargs}
            push_message(AIMessageChunk(id=said.id, **shown), state_key=None)

    def finish(self, message: AIMessage) -> None:
        """The stream leaves out a message whose id it has seen, so the rest must go as a chunk."""
        if message.id in self._texts:
            rest = AIMessageChunk(
                content=message.text.removeprefix(self._texts[message.id]),
                id=message.id,
                tool_calls=message.tool_calls,
                usage_metadata=message.usage_metadata,
                response_metadata=message.response_metadata,
                chunk_position="last",
            )
            push_message(rest, state_key=None)


@contextmanager
def _off_the_stream(relay: _Relay | None) -> Iterator[None]:
    hidden: RunnableConfig = {"tags": ["nostream", _TAG], "callbacks": [relay] if relay else []}
    token = var_child_runnable_config.set(merge_configs(ensure_config(), hidden))
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _by_path(checks: Checks | PathCheck | None, what: str) -> Checks:
    checks = {"$": checks} if callable(checks) else {} if checks is None else checks
    if not isinstance(checks, Mapping) or not all(map(callable, checks.values())):
        raise TypeError(f"the checks of {what} are a function, or a mapping of paths to functions")
    return checks


class CheckedMiddleware(AgentMiddleware[Any, Any]):
    """For `create_agent`: checks the model's tool calls, and its structured response.

    The model makes a refused call again, or does without it. That call never runs, and is in
    neither the history nor the message stream. If the budget ends first, `Unsolved` is raised.
    Every tool's own validation is a check too.

    Args:
        tools: Checks by a tool's name: a mapping from paths in its arguments, as for
            `with_checked_output`, or one function for the dict of them all. A check's `request`
            is the agent's state.
        output: The same, for the agent's `response_format`.
        budget: The limits for one turn of the model. They are looked at between its calls.
    """

    def __init__(
        self,
        tools: Mapping[str, Checks | PathCheck] | None = None,
        output: Checks | PathCheck | None = None,
        budget: Budget = Budget(),
    ) -> None:
        # Not `tools`: an agent would take those of its middleware for more tools.
        self._checks = {name: _by_path(checks, name) for name, checks in (tools or {}).items()}
        self._output = _by_path(output, "the output")
        if budget.prompt_reads:
            raise ValueError("a turn's budget has no prompt_reads: limit its queries")
        self.limits = budget.over(CheckedOutput.default_budget)

    def _turn(self, request: ModelRequest[Any], ask: Callable[..., Any]) -> Program[Any]:
        turn = Turn(request, self._checks, self._output, self.limits)
        relay = None if request.response_format else _Relay()  # Its text may be a refused answer.
        while not turn.is_over:
            asked = request.override(messages=[*request.messages, *turn.notes])
            try:
                response = yield from call_user(partial(ask, asked, None if turn.notes else relay))
            except StructuredOutputValidationError as error:
                response = ModelResponse([error.ai_message])
            yield from turn.take(response.result, response.structured_response)
        messages = turn.messages()
        if relay:
            relay.finish(messages[0])
        return ModelResponse(messages, turn.structured_response)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        def ask(asked: ModelRequest[Any], relay: _Relay | None) -> ModelResponse[Any]:
            with _off_the_stream(relay):
                return handler(asked)

        response: ModelResponse[Any] = complete(self._turn(request, ask))
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        async def ask(asked: ModelRequest[Any], relay: _Relay | None) -> ModelResponse[Any]:
            with _off_the_stream(relay):
                return await handler(asked)

        response: ModelResponse[Any] = await acomplete(self._turn(request, ask))
        return response
