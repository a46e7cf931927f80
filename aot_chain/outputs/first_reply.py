"""Getting a first document from the model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aot_chain.checks.schemas import subschemas
from aot_chain.effects import Program
from aot_chain.notations.json_schema import required_by
from aot_chain.notations.scanner import MISSING, Scanner
from aot_chain.outputs.answers import await_opening, closing_values
from aot_chain.outputs.asking import Asker
from aot_chain.outputs.document import Document
from aot_chain.result import Failure
from aot_chain.search.call import Call, CallSpec, Read
from aot_chain.search.signals import Stop

if TYPE_CHECKING:
    from aot_chain.outputs.plan.repair import PlanRepair
    from aot_chain.outputs.streaming import GrowingOutput

CALLED_A_TOOL = Failure(
    "no_answer", "the model called one of the tools, which include_raw=True returns"
)


class FirstReply:
    """The repair loop's first method: it sends the user's request until it gets a document."""

    def __init__(
        self,
        asker: Asker,
        document: Document,
        output: "GrowingOutput | None",
        plan: "PlanRepair | None",
    ) -> None:
        self._asker = asker
        self._document = document
        self._output = output
        self._plan = plan

    def attempt(self) -> Program[bool]:
        if self._document.data is not MISSING:
            return False
        asker = self._asker
        plan = self._plan
        if self._output or (plan and plan.cancels_at_refusal()):
            streamed = replace(asker.first, reading="values", unstreamed=False)
            reply = yield from asker.ask(streamed, self._follow)
        else:
            reply = yield from asker.ask(asker.first)
        if reply.data is MISSING and reply.call.has_tool_calls:
            raise Stop(CALLED_A_TOOL)
        if plan and (yield from plan.take_first_reply(reply)):
            return True
        if reply.data is MISSING:
            yield from asker.reject(reply)
        else:
            self._document.rewrite(reply.data)
        return True

    def _follow(self, call: Call) -> Program[bool]:
        """Check and stream a reply's values as they arrive. Return True to cancel the rest."""
        if not (yield from await_opening(call)):
            return False
        scanner = Scanner()
        output = self._output
        plan = self._plan
        if output:
            output.clear()
        for value in closing_values(call, scanner):
            if isinstance(value, Read):
                yield value
            elif plan and not (yield from plan.accepts(value)):
                return plan.cancels_at_refusal()
            elif output:
                yield from output.add(value.location, value.data)
        if output:
            yield from output.flush()
        return scanner.is_too_deep


def for_model_in_process(request: CallSpec, messages: list[str]) -> CallSpec:
    """Return the first request as a model in this process needs it, with the schema in its prompt.

    The schema is left out if the prompt and `messages`, the user's other texts, already cover it.
    """
    asked = request.structured
    assert asked
    prompt = request.prompt
    if _needs_schema("\n".join([*messages, prompt.instruction, prompt.request]), asked.schema):
        prompt = prompt.showing(asked.schema)
    return replace(request, prompt=prompt, structured=asked._replace(given=None))


def _needs_schema(prompt: str, schema: dict[str, Any]) -> bool:
    """Return whether the schema says something that the prompt lacks, and so is worth reading.

    A grammar writes the required keys, but shows no description, enum, optional key or union.
    """
    prompt = prompt.casefold()
    for part in subschemas(schema):
        members = [*part.get("anyOf", ()), *part.get("oneOf", ())]
        is_a_union = sum(member != {"type": "null"} for member in members) > 1
        optional = part.get("properties", {}).keys() - set(required_by(part))
        words = [part.get("description", ""), *part.get("enum", ()), *optional]
        if is_a_union or any(str(word).casefold() not in prompt for word in words):
            return True
    return False
