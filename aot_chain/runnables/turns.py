"""One turn of an agent's model: which of its calls stand, and what it is told of the others.

It is asked again in its own notation and through the agent's handler, so that any other middleware,
such as one that hides personal data, sees that call too.
"""

import time
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import add_usage
from langchain_core.tools import BaseTool

from aot_chain import templates
from aot_chain.checks.arguments import Tool
from aot_chain.checks.judge import Judge, checks_by_part
from aot_chain.checks.outputs import Output
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain, identity
from aot_chain.checks.verdicts import PathCheck
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, spelt
from aot_chain.outputs.answers import answer_in
from aot_chain.outputs.document import Document
from aot_chain.result import Failure, Result, Usage
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.search.session import Budget
from aot_chain.tree import Tree

Checks = Mapping[str, PathCheck]
_CALL_BLOCKS = (
    *("tool_use", "tool_call", "function_call", "invalid_tool_call"),
    *("input_json_delta", "tool_call_chunk"),
)


def _judge(root: Part, checks: Checks, state: Any) -> tuple[Part, Judge]:
    return root, Judge(checks_by_part(root, checks), state)


def _schemas_of(response_format: Any) -> dict[str, Any]:
    """By the name of the tool that stands for each."""
    from langchain.agents.structured_output import ToolStrategy

    is_bare = isinstance(response_format, type | Mapping)
    schema: Any = response_format if is_bare else getattr(response_format, "schema", None)
    specs = getattr(response_format, "schema_specs", None)
    return {
        s.name: s.schema for s in specs or (ToolStrategy(schema).schema_specs if schema else ())
    }


def _with_calls(message: AIMessage, calls: Sequence[Any]) -> AIMessage:
    """Providers keep a second copy of each call, in the content or beside it."""
    ids, content = {call["id"] for call in calls}, message.content
    if not isinstance(content, str):
        content = [
            block
            for block in content
            if isinstance(block, str)
            or block.get("type") not in _CALL_BLOCKS
            or block.get("call_id", block.get("id")) in ids
        ] or ""
    extra = {
        k: v
        for k, v in message.additional_kwargs.items()
        if k not in ("tool_calls", "function_call")
    }
    update = {"content": content, "tool_calls": list(calls), "invalid_tool_calls": []}
    return message.model_copy(update=update | {"additional_kwargs": extra})


def without_calls(message: AIMessage) -> AIMessage:
    return _with_calls(message, [])


def _name_of(tool: Any) -> str:
    return str(
        tool.name
        if isinstance(tool, BaseTool)
        else tool.get("function", tool).get("name") or tool.get("type")
    )


class _Checked(NamedTuple):
    data: Any
    """The arguments, after any `Drop` or `Replace`."""
    value: Any
    faults: Reasons


class Turn:
    def __init__(
        self, request: Any, checks: Mapping[str, Checks], output: Checks, limits: Budget
    ) -> None:
        """A name or a path that the agent lacks is an error now, before any call."""
        self.is_over, self.structured_response = False, None
        self.notes: list[Any] = []
        """The refused calls and their reasons, for the model alone."""
        self._state, self._limits, self._began = request.state, limits, time.monotonic()
        self._replies: list[AIMessage] = []
        self._kept: list[Any] = []
        self._is_edited = False
        self._results: list[BaseMessage] = []
        self._names = list(map(_name_of, request.tools))
        self._tools = {  # A provider's own tool has no schema.
            name: tool
            for name, tool in zip(self._names, request.tools, strict=True)
            if isinstance(tool, BaseTool)
            or tool.keys() & {"function", "parameters", "input_schema"}
        }
        if unknown := [name for name in checks if name not in self._tools]:
            raise ValueError(
                f"there are checks for {unknown[0]!r}, but the tools are {', '.join(self._tools)}. "
                "List CheckedMiddleware after middleware that adds tools, and before any that "
                "hides them"
            )
        self._judges = {
            n: _judge(Tool(self._tools[n]).root, c, self._state) for n, c in checks.items()
        }
        self._outputs = _schemas_of(request.response_format)
        if output and not self._outputs:
            raise ValueError(
                "there are checks for the output, but the agent has no response_format"
            )
        roots = {name: Output(schema, None, False).root for name, schema in self._outputs.items()}
        for path in output:
            if not any(root.has(path) for root in roots.values()):
                next(iter(roots.values())).find(path)
        for name, root in roots.items():
            own = {path: check for path, check in output.items() if root.has(path)}
            self._judges[name] = _judge(root, own, self._state)

    def _check(self, name: str, arguments: Any) -> Program[_Checked]:
        if name in self._tools and name not in self._judges:
            self._judges[name] = _judge(Tool(self._tools[name]).root, {}, self._state)
        if name not in self._judges:
            known = templates.fill("plan_no_tool", tools=", ".join([*self._names, *self._outputs]))
            return _Checked(arguments, arguments, {} if name in self._names else {(): known})
        document = Document(*self._judges[name], arguments)
        yield from document.check()
        self._is_edited |= bool(document.repairs)
        return _Checked(document.data, document.value, document.faults)

    def take(self, messages: Sequence[BaseMessage], structured_response: Any) -> Program[None]:
        """Rule on the model's next reply, which comes with the results of any output tool."""
        reply = next(message for message in messages if isinstance(message, AIMessage))
        self._replies.append(reply)
        results: Any = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
        made = {identity([call["name"], call["args"]]) for call in self._kept}
        refused: list[tuple[Any, Reasons]] = [
            (_as_call(call), {(): templates.fill("tool_unread", arguments=call["args"])})
            for call in reply.invalid_tool_calls
        ]
        answers = []
        for call in reply.tool_calls:
            if identity([call["name"], call["args"]]) in made:
                continue
            name, result = call["name"], results.get(call["id"])
            if result and name not in self._outputs:  # A schema with no title has a random name.
                name = next(iter(self._outputs))
            data, value, faults = yield from self._check(name, call["args"])
            if not faults and data is not call["args"]:
                call = call | {"args": data}
                if result and structured_response is not None:
                    structured_response = value
            if result and not faults and structured_response is None:
                faults = {(): str(result.text)}
            if faults:
                refused.append((call, faults))
            elif result:
                answers.append(call)
            else:
                self._keep(call)
        for call in () if refused else answers:  # It would count on the calls that were refused.
            self.structured_response, kept = structured_response, self._keep(call)
            self._results.append(
                results[call["id"]].model_copy(update={"tool_call_id": kept["id"]})
            )
        if refused:
            self._tell_of_calls(reply, refused)
        elif self._outputs and not self._kept:
            yield from self._take_answer(reply, structured_response)
        elif self.notes and not (self._kept or reply.text.strip()):
            self._go_on({"$": templates.text("empty_reply")}, None)
            self.notes.append(HumanMessage(templates.text("empty_reply")))
        else:
            self.is_over = True

    def _keep(self, call: Any) -> Any:
        """Some servers number the calls of each reply from the start."""
        is_taken = any(call["id"] == kept["id"] for kept in self._kept)
        self._kept.append(call | {"id": _new_id()} if is_taken else call)
        return self._kept[-1]

    def _take_answer(self, reply: AIMessage, structured_response: Any) -> Program[None]:
        """One that the provider has held to the schema, and that is the reply's text."""
        name = next(iter(self._outputs))
        data, faults = answer_in(str(reply.text)), Reasons()
        if data is not MISSING:
            checked = yield from self._check(name, data)
            faults = checked.faults
            if not faults and structured_response is not None:
                self.is_over = True
                is_edited = checked.data is not data
                self.structured_response = checked.value if is_edited else structured_response
                return
        faults = faults or {(): templates.fill("tool_no_answer", name=name)}
        self._go_on(
            {spelt(at): why for at, why in faults.items()}, None if data is MISSING else data
        )
        note = templates.fill("output_whole", faults=explain(faults, len(faults)))
        self.notes += [reply, HumanMessage(note)]

    def _tell_of_calls(self, reply: AIMessage, refused: list[tuple[Any, Reasons]]) -> None:
        calls = [call for call, _ in refused]
        self._go_on(
            {spelt((c["name"], *at)): why for c, faults in refused for at, why in faults.items()},
            [{"name": call["name"], "args": call["args"]} for call in calls],
        )
        others = [{"name": call["name"], "args": call["args"]} for call in self._kept]
        self.notes.append(_with_calls(reply, calls))
        for call, faults in refused:
            note = templates.fill("tool_refused", reason=explain(faults, len(faults)).rstrip("."))
            if others and call is calls[-1]:
                note += " " + templates.fill("tool_others", calls=others)
            self.notes.append(
                ToolMessage(note, tool_call_id=call["id"], name=call["name"], status="error")
            )

    @property
    def _usage(self) -> Any:
        reported = [reply.usage_metadata for reply in self._replies]
        return reduce(add_usage, reported) if all(reported) else None

    def _go_on(self, faults: dict[str, str], refused: Any) -> None:
        """Raises `Unsolved` if the budget allows no further call."""
        limits, usage, queries = self._limits, self._usage or {}, len(self._replies)
        spent: dict[Any, Any] = {
            "queries": (queries, limits.queries),
            "tokens": (usage.get("output_tokens", 0), limits.output_tokens),
            "time": (time.monotonic() - self._began, limits.seconds),
        }
        for unit, (used, limit) in spent.items():
            if used >= limit:
                told = "; ".join(f"{path}: {why}" for path, why in faults.items())
                code: Any = f"out_of_{unit}"
                result = Result(
                    task="agent_turn",
                    answer=refused,
                    status="failed",
                    failure=Failure(code, f"the turn's budget is spent. {told}"),
                    faults=faults,
                    queries=queries,
                    usage=Usage.model_validate(usage),
                    tree=Tree("the turn").nodes,
                )
                raise Unsolved(result)

    def messages(self) -> list[Any]:
        """One reply with the calls that stand and the whole bill, then any output's result."""
        first, last = self._replies[0], self._replies[-1]
        if first is last and not self._is_edited:
            return [first, *self._results]
        has_stood = any(call is kept for call in first.tool_calls for kept in self._kept)
        is_spoken = bool(first.text and first.tool_calls and last.tool_calls)
        message = _with_calls(first if has_stood or is_spoken else last, self._kept)
        for reply in self._replies:  # Such as Gemini's signatures, by the id of their call.
            for key, more in reply.additional_kwargs.items():
                if isinstance(own := message.additional_kwargs.get(key), dict):
                    message.additional_kwargs[key] = more | own
        says_why = last.text and not last.tool_calls and not self._outputs
        if has_stood and says_why:
            said = [{"type": "text", "text": str(last.text)}]
            content = message.content
            message.content = (
                f"{content}\n\n{last.text}".lstrip()
                if isinstance(content, str)
                else [*content, *said]
            )
        message.usage_metadata = self._usage
        return [message, *self._results]


def _as_call(invalid: Any) -> dict[str, Any]:
    """Providers take no call whose arguments are not JSON, even as history."""
    name, id_ = invalid["name"] or "unknown", invalid["id"] or _new_id()
    return {"name": name, "args": {}, "id": id_, "type": "tool_call"}


def _new_id() -> str:
    return f"call_{uuid4().hex[:24]}"
