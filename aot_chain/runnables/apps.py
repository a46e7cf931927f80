"""Wrapping a method as a tool for an agent, or as a LangGraph node."""

import json
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from aot_chain.errors import InvalidProblem
from aot_chain.runnables.message import stored_result
from aot_chain.tasks.base import BaseTask


def _content_and_artifact(message: AIMessage) -> tuple[str, dict[str, Any]]:
    """Return the text that the agent's model sees, and the whole result as JSON data."""
    result = stored_result(message)
    assert result
    answer = result["answer"]
    content = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    if result["status"] == "failed":
        content = f"No valid answer was found: {result['failure']['message']}"
    elif result["status"] == "partial":
        content = f"Partly solved: {content}"
    return content, result


def tool(
    method: Runnable[Any, AIMessage], task: BaseTask[Any], name: str | None, description: str | None
) -> BaseTool:
    """Return a tool that runs `method` on the tool's arguments.

    Invalid arguments do not raise. The agent gets an error message, so that it can correct them.
    """

    def run(tool_config_: RunnableConfig, **arguments: Any) -> tuple[str, dict[str, Any]]:
        try:
            return _content_and_artifact(method.invoke(arguments, tool_config_))
        except InvalidProblem as error:
            raise ToolException(str(error)) from error

    async def arun(tool_config_: RunnableConfig, **arguments: Any) -> tuple[str, dict[str, Any]]:
        try:
            return _content_and_artifact(await method.ainvoke(arguments, tool_config_))
        except InvalidProblem as error:
            raise ToolException(str(error)) from error

    return StructuredTool(
        name=name or task.name,
        description=description or task.description,
        args_schema=task.input_schema(),
        func=run,
        coroutine=arun,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


def node(
    method: Runnable[Any, AIMessage], source: str, target: str
) -> Runnable[Any, dict[str, Any]]:
    """Return a LangGraph node that runs `method` on the value at the state's key `source`.

    It writes to the key `target`: the method's message if that key is `messages`, and otherwise the
    `Result` as JSON data.
    """

    def read_state(state: Any) -> Any:
        return state[source] if isinstance(state, dict) else getattr(state, source)

    def update_state(message: AIMessage) -> dict[str, Any]:
        if target == "messages":
            return {target: [message]}
        return {target: stored_result(message)}

    return RunnableLambda(read_state) | method | RunnableLambda(update_state)
