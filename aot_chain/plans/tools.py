"""Plans whose steps are tool calls, such as `{"name": "find_order", "args": {"id": 7}}`.

Each step is validated against its tool's schema. A read-only tool is also run during the search,
and the model sees its output. The other tools are never run, because the search may backtrack.
"""

from collections.abc import Awaitable, Collection, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from aot_chain import templates
from aot_chain.checks.arguments import Tool
from aot_chain.checks.rules import Accept, Malformed, Refuse
from aot_chain.checks.schemas import explain, with_definitions
from aot_chain.masking import masked
from aot_chain.plans.step_formats import Step, Steps
from aot_chain.text import one_line

_IGNORED_KEYS = ("id", "type")
"""The keys of a LangChain tool call that a step may have, and that are ignored."""


class Tools(Steps):
    """The format of steps that are tool calls, and the `Rules` that run the read-only tools.

    A tool's output is truncated to `most_output` characters before the model sees it.
    """

    def __init__(self, tools: Sequence[Any], read_only: Collection[Any], most_output: int) -> None:
        listed = [Tool(tool) for tool in tools]
        self._tools = {tool.name: tool for tool in listed}
        self._max_output = most_output
        if not listed or len(self._tools) < len(listed):
            raise ValueError("give at least one tool, and no two with the same name")
        given = [read_only] if isinstance(read_only, str) else read_only
        self._read_only = [name if isinstance(name, str) else Tool(name).name for name in given]
        for name in self._read_only:
            self._check_runnable(name)
        definitions = dict[str, Any]()
        self.schema = {"anyOf": [self._call_schema(tool, definitions) for tool in listed]}
        if definitions:
            self.schema |= {"$defs": definitions}
        self._arguments = tools, read_only, most_output

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _check_runnable(self, name: str) -> None:
        """Raise `ValueError` unless the named tool exists and can run outside an agent."""
        if name not in self._tools:
            raise ValueError(
                f"read_only names {name!r}, but the tools are {', '.join(self._tools)}"
            )
        tool = self._tools[name]
        if tool.runnable is None:
            raise ValueError(f"{name} is only a schema, so it cannot be run as read_only")
        for argument, injected in tool.injected.items():
            if injected.needs_an_agent:
                raise ValueError(
                    f"{name} needs the injected argument {argument!r}, which a search does not "
                    "have: bind it in a closure, or leave the tool out of read_only"
                )

    def _call_schema(self, tool: Tool, definitions: dict[str, Any]) -> dict[str, Any]:
        """Return the schema of a call to one tool, and add its `$defs` to `definitions`."""
        arguments = with_definitions(tool.schema, tool.schema, prefix=f"{tool.name}_")
        definitions |= arguments.pop("$defs", {})
        arguments.pop("$schema", None)
        read_only_note = templates.text("plan_read_only") if tool.name in self._read_only else ""
        return {
            "type": "object",
            "description": f"{tool.description} {read_only_note}".strip(),
            "properties": {"name": {"const": tool.name}, "args": arguments},
            "required": ["name", "args"],
        }

    def step_of(self, data: Any, request: Any) -> Step | Refuse:
        if not isinstance(data, dict) or data.keys() - set(_IGNORED_KEYS) != {"name", "args"}:
            return Malformed(templates.text("plan_no_call"))
        if not isinstance(data["name"], str) or data["name"] not in self._tools:
            return Malformed(templates.fill("plan_no_tool", tools=", ".join(self._tools)))
        typed, faults = self._tools[data["name"]].root.read(data["args"], None)
        if faults:
            return Malformed(explain(faults))
        call = {"name": data["name"], "args": data["args"]}
        # Checks get the JSON, but with numbers as the tool would get them: "40" may become 40.
        numbers = {
            name: value
            for name, value in dict(typed).items()
            if isinstance(value, int | float) and name in data["args"]
        }
        checked_call = call | {"args": data["args"] | numbers}
        return Step(one_line(call), call, checked_call)

    def as_call(self, step: dict[str, Any]) -> dict[str, Any]:
        """Return a step as a LangChain tool call with a new id."""
        return {**step, "id": f"call_{uuid4().hex[:24]}", "type": "tool_call"}

    def start(self, request: Any) -> None:
        return None

    def apply(
        self, state: None, step: dict[str, Any]
    ) -> Accept[None] | Refuse | Awaitable[Accept[None] | Refuse]:
        """Run a step's tool if it is read-only. An error from the tool refuses the step."""
        if step["name"] not in self._read_only:
            return Accept(None)
        tool = self._tools[step["name"]].runnable
        assert tool
        try:
            return self._verdict(tool.invoke(self.as_call(step)))
        except NotImplementedError:  # The tool is async only, as MCP's tools are.
            return self._run_async(tool, step)
        except Exception as error:
            return self._refusal(error)

    async def _run_async(self, tool: BaseTool, step: dict[str, Any]) -> Accept[None] | Refuse:
        try:
            return self._verdict(await tool.ainvoke(self.as_call(step)))
        except Exception as error:
            return self._refusal(error)

    def _refusal(self, error: Exception) -> Refuse:
        if any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__):
            raise error  # This is LangGraph's interrupt, not a failure of the tool.
        return Refuse(self._truncate(masked(f"{type(error).__name__}: {error}")))

    def _verdict(self, output: Any) -> Accept[None] | Refuse:
        """Accept a step with the tool's output as its observation, or refuse it on an error."""
        if not isinstance(output, ToolMessage):
            return Accept(None, self._truncate(str(output)))
        text = str(output.text)
        if not text and output.content:
            text = one_line(output.content)
        if output.status == "error":
            return Refuse(self._truncate(masked(text)))
        return Accept(None, self._truncate(text))

    def _truncate(self, text: str) -> str:
        if len(text) <= self._max_output:
            return text
        note = templates.fill("plan_output_cut", kept=self._max_output, whole=len(text))
        return f"{text[: self._max_output]} {note}"
