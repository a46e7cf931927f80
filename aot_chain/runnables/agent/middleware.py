"""`CheckedMiddleware`, which checks an agent's turn before any of its tools runs."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from aot_chain.checks.verdicts import PathCheck
from aot_chain.effects import Program, acomplete, call_user, complete
from aot_chain.errors import MissingExtra
from aot_chain.result import Result
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.message import KEY
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.search.session import Budget

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse
    from langchain.agents.structured_output import StructuredOutputValidationError
    from langgraph.types import Command
except ImportError:
    raise MissingExtra.needed("CheckedMiddleware", "providers") from None

from aot_chain.runnables.agent.gate import Gates
from aot_chain.runnables.agent.observer import Observer
from aot_chain.runnables.agent.rules import AgentRules, PathChecks
from aot_chain.runnables.agent.turn import Turn


@contextmanager
def _watched(gates: Gates, observer: Observer) -> Iterator[None]:
    """Route the model calls that are made inside this `with` block through our callbacks.

    `gates` keeps unchecked tool calls out of the user's stream. `observer` records the tools that
    the model is offered, and the exact text of its calls.
    """
    config = ensure_config()
    given = config.get("callbacks") or []
    # The handlers are replaced in a copy, so that the caller's own callbacks do not change.
    manager = CallbackManager(list(given), list(given)) if isinstance(given, list) else given.copy()
    for handlers in (manager.handlers, manager.inheritable_handlers):
        handlers[:] = map(gates.stand_in_for, handlers)
    manager.add_handler(observer)
    token = var_child_runnable_config.set(config | {"callbacks": manager})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _ending_the_run(response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
    """Wrap a response in a command that ends the agent's run.

    An agent with no tools would otherwise ask again for its structured response.
    """
    return ExtendedModelResponse(response, Command(update={"jump_to": "end"}))


def _require_no_endless_retry(request: ModelRequest[Any]) -> None:
    """Raise the last turn's error if we tried to end the run, and the agent has continued.

    That happens if the agent has no tools, and another middleware has an `after_model` hook.
    """
    last = request.messages[-1] if request.messages else None
    stored = getattr(last, "response_metadata", {}).get(KEY)
    if stored and stored["task"] == "agent_turn" and stored["failure"] and request.response_format:
        raise Unsolved(Result.model_validate(stored))


def _by_path(checks: PathChecks | PathCheck | None, what: str) -> PathChecks:
    """Return checks as a mapping from paths to functions. One function checks the whole value.

    `what` names the tool or the output that has these checks, for an error message.
    """
    if checks is None:
        return {}
    if callable(checks):
        return {"$": checks}
    if not isinstance(checks, Mapping) or not all(map(callable, checks.values())):
        raise TypeError(
            f"the checks of {what} must be a function, or a mapping of paths to functions"
        )
    return checks


class CheckedMiddleware(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent` that checks the model's tool calls and structured response.

    When a call is refused, the model is told why, and makes another call or does without. The
    refused call never runs, and is in neither the history nor the message stream. If the budget
    ends first, `Unsolved` is raised. Every tool's own validation is a check too.

    Args:
        tools: The checks of each tool, by its name. They are a mapping from paths in its arguments
            to functions, as in `with_checked_output`, or one function that gets the dict of all its
            arguments. A check's second argument is the agent's state, whose `messages` end with
            the calls that have already passed in this turn.
        output: The checks of the agent's `response_format`, in the same form.
        budget: The limits for one turn of the model. They are enforced between its calls.
        exit_behavior: What happens to a turn that stays refused. `"error"` raises `Unsolved`, and
            `"end"` ends the run with a message. In both cases none of the turn's calls runs.
    """

    def __init__(
        self,
        tools: Mapping[str, PathChecks | PathCheck] | None = None,
        output: PathChecks | PathCheck | None = None,
        budget: Budget = Budget(),
        *,
        exit_behavior: Literal["error", "end"] = "error",
    ) -> None:
        if exit_behavior not in ("error", "end"):
            raise ValueError(f'exit_behavior must be "error" or "end", not {exit_behavior!r}')
        self.exit_behavior = exit_behavior
        # An attribute named `tools` would give the agent more tools.
        by_tool = {name: _by_path(checks, name) for name, checks in (tools or {}).items()}
        self._rules = AgentRules(by_tool, _by_path(output, "the output"))
        if budget.prompt_reads:
            raise ValueError(
                "CheckedMiddleware cannot enforce Budget.prompt_reads: limit queries instead"
            )
        self.limits = budget.over(CheckedOutput.default_budget)

    def _turn(self, request: ModelRequest[Any], ask: Callable[..., Any]) -> Program[Any]:
        """Run one checked turn, and return the agent's response or apply `exit_behavior`.

        `ask(request, gates, observer)` calls the model through the agent's handler.
        """
        turn = Turn(request, self._rules, self.limits)
        gates = Gates(holds_text=request.response_format is not None)  # Text may be an answer.
        _require_no_endless_retry(request)
        try:
            response = yield from self._ask_until_valid(request, ask, turn, gates)
        except Unsolved as error:
            if self.exit_behavior == "error":
                raise
            message = turn.apology(error)
            gates.finish_with(message, turn.reply_ids)
            return _ending_the_run(ModelResponse([message]))
        has_no_answer = turn.is_declined and not response.result[0].tool_calls
        if has_no_answer and request.response_format:
            return _ending_the_run(response)
        return response

    def _ask_until_valid(
        self, request: ModelRequest[Any], ask: Callable[..., Any], turn: Turn, gates: Gates
    ) -> Program[Any]:
        """Ask the model until its reply passes, and return the response that the agent gets.

        `ask` calls the model. `gates` holds back unchecked output from the user's stream, which is
        completed here once the turn has passed. Raises `Unsolved` if the budget ends first.
        """
        while not turn.is_over:
            asked = request
            if turn.notes:
                asked = request.override(messages=[*request.messages, *turn.notes])
                gates.hold_everything()
            observer = Observer()
            response: Any
            unparsed = None
            try:
                response = yield from call_user(partial(ask, asked, gates, observer))
            except StructuredOutputValidationError as error:
                unparsed = error
                response = ModelResponse([error.ai_message])
            yield from turn.take(response, observer, is_unparsed=unparsed is not None)
        if not turn.is_as_written:
            response = turn.response()
            gates.finish_with(response.result[0], turn.reply_ids)
            return response
        gates.release()
        if unparsed:  # The provider has declined, so the agent fails as it would without us.
            raise unparsed
        return response

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        def ask(asked: ModelRequest[Any], gates: Gates, observer: Observer) -> ModelResponse[Any]:
            with _watched(gates, observer):
                return handler(asked)

        return complete(self._turn(request, ask))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Any:
        async def ask(asked: ModelRequest[Any], gates: Gates, observer: Observer) -> Any:
            with _watched(gates, observer):
                return await handler(asked)

        return await acomplete(self._turn(request, ask))
