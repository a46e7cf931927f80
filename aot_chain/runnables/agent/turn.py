"""One turn of an agent: checking the model's tool calls, and asking again for the refused ones.

Suppose that the model refunds 40 for order A and 500 for order B, and a check refuses the 500. We
keep the first call, and ask again with two extra messages: the refused call, and an error result
that gives the reason. The model now refunds 100 for B. The agent gets a single message with the
calls for 40 and 100, and never sees the extra messages.

Models often repeat the call for 40 in their second reply. Each call that has passed therefore
cancels one equal call of a later reply, so that it runs only once.

The model is asked again through the agent's own handler. Any other middleware, such as one that
hides personal data, sees those requests too.
"""

import time
from functools import reduce
from typing import Any, NamedTuple
from uuid import uuid4

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.messages.ai import add_usage

from aot_chain import templates
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain
from aot_chain.checks.snapshots import is_same, quick_copy
from aot_chain.effects import Program, Run
from aot_chain.models.receiver import ending_of
from aot_chain.notations.scanner import MISSING, format_location
from aot_chain.outputs.answers import answer_in
from aot_chain.outputs.document import Document
from aot_chain.result import Failure
from aot_chain.runnables.agent import messages
from aot_chain.runnables.agent.observer import Observer
from aot_chain.runnables.agent.report import Report
from aot_chain.runnables.agent.rules import AgentRules, ToolRule, by_name
from aot_chain.runnables.message import KEY
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.search.session import CUT_SHORT, Budget
from aot_chain.text import one_line

_DEFAULT_RESULT = "Returning structured response: {}"
"""The text that LangChain writes as the result of the tool that gives a structured response."""


class _Passed(NamedTuple):
    """A tool call that has passed its checks."""

    call: ToolCall
    """The call that will run, after any `Drop` or `Replace`."""
    written: ToolCall
    """The call as the model wrote it."""
    reply: AIMessage
    """The reply that made the call."""
    validated: Any
    """The arguments as the tool will get them."""


class _Refused(NamedTuple):
    """A tool call that was refused, with the reason for each location in its arguments."""

    call: ToolCall
    faults: Reasons


class _Answer(NamedTuple):
    """A structured response as JSON and in the user's type. It has passed if it has no faults."""

    data: Any
    value: Any
    faults: Reasons


class Turn:
    """The state of one turn, from the model's first reply to the message that the agent gets."""

    def __init__(self, request: ModelRequest[Any], rules: AgentRules, limits: Budget) -> None:
        self.is_over = False
        """Whether the turn needs no further reply from the model."""
        self.notes: list[Any] = []
        """The extra messages for the next request, such as refused calls and their reasons. Only
        the model sees them."""
        self._rules = rules
        self._limits = limits
        self._began = time.monotonic()
        self._state = request.state
        self._tools = by_name(request.tools)
        rules.verify(self._tools)
        self._output_rules = rules.for_outputs(request.response_format)
        """The rule of each schema of the structured response, by the name of its tool."""
        self._replies: list[AIMessage] = []
        self._passed: list[_Passed] = []
        self._is_edited = False
        """Whether a `Drop` or a `Replace` has changed a call or the structured response."""
        self._report = Report()
        self._structured_response: Any = None
        self._answer_text: str | None = None
        """The edited JSON, if the structured response came as text and a check has changed it."""
        self._answer_results: list[ToolMessage] = []
        """The tool results that follow the turn's message, for calls that are already answered."""

    @property
    def is_as_written(self) -> bool:
        """Whether the model's first reply has passed with no change."""
        return len(self._replies) == 1 and not self._is_edited

    @property
    def reply_ids(self) -> list[str | None]:
        return [reply.id for reply in self._replies]

    # Judging a reply

    def take(
        self, response: ModelResponse[Any], observer: Observer, is_unparsed: bool
    ) -> Program[None]:
        """Check the model's next reply. Set `is_over`, or add feedback for the model to `notes`.

        Raises `Unsolved` if the reply fails and the model cannot be asked again. `observer` has
        watched the model call that gave `response`. `is_unparsed` says that LangChain has failed to
        parse the reply as the structured response.
        """
        reply = next(message for message in response.result if isinstance(message, AIMessage))
        self._replies.append(reply)
        # Other text, such as a question to the user, is not an attempt at the structured response.
        is_an_answer = bool(is_unparsed or self.notes or response.structured_response is not None)
        if not self._output_rules:  # Later middleware may have set a response format.
            self._structured_response = response.structured_response
        if messages.has_calls(reply):
            refused = yield from self._take_calls(reply, response, observer)
            if refused:
                yield Run(self._report.send_events)
                self._ask_for_other_calls(reply, refused)
                return
        elif self.is_declined:
            if self.notes:  # The provider has declined to repair the turn, so this raises.
                self._require_another_try({}, None)
        elif self._output_rules and is_an_answer and not self._passed:
            yield from self._take_text_answer(reply, response.structured_response)
            return
        elif self.notes and not (self._passed or reply.text.strip()):
            self._require_another_try({"$": templates.text("empty_reply")}, None)
            self.notes.append(HumanMessage(templates.text("empty_reply")))
            return
        self.is_over = True

    @property
    def is_declined(self) -> bool:
        """Whether the provider declined or filtered the latest reply. A retry would not help."""
        reply = self._replies[-1]
        blocks = [block for block in reply.content if isinstance(block, dict)]
        has_refusal = any(block.get("value", block).get("type") == "refusal" for block in blocks)
        return has_refusal or ending_of(reply) in ("refusal", "content_filter")

    def _take_calls(
        self, reply: AIMessage, response: ModelResponse[Any], observer: Observer
    ) -> Program[list[_Refused]]:
        """Check each tool call of a reply. Keep those that pass, and return the refused ones."""
        results = {m.tool_call_id: m for m in response.result if isinstance(m, ToolMessage)}
        tools = by_name(observer.offered) | self._tools
        unmatched = list(self._passed)
        refused = [_unreadable(call) for call in reply.invalid_tool_calls]
        answers: list[tuple[ToolCall, _Answer]] = []
        for call in reply.tool_calls:
            name = call["name"]
            result = results.get(call["id"] or "")
            if damage := observer.damage(reply, call):
                faults: Reasons = {(): damage}
                call = _without_arguments(call)
            elif name in self._output_rules or (result and self._output_rules):
                answer = yield from self._check_answer_call(call, result, response)
                answers.append((call, answer))
                faults = answer.faults
            elif name in tools:
                rule = self._rules.for_tool(name, tools[name])
                faults = yield from self._take_call(reply, call, rule, unmatched)
                if result and not faults:  # Later middleware has already answered this call.
                    self._answer_results.append(result)
            else:
                known = ", ".join([*self._tools, *self._output_rules])
                faults = {(): templates.fill("plan_no_tool", tools=known)}
            if faults:
                refused.append(_Refused(call, faults))
        for call, faults in refused:
            self._report.refuse(call["name"], self._root_of(call, tools), call["args"], faults)
        if not refused:  # An answer beside a refused call would assume that the call had run.
            for call, answer in answers:
                self._keep_answer_call(reply, call, answer, results[call["id"] or ""], response)
        return refused

    def _root_of(self, call: ToolCall, tools: dict[str, Any]) -> Part | None:
        """Return the schema of a call's arguments, or None if its tool is unknown."""
        name = call["name"]
        if name in tools:
            return self._rules.for_tool(name, tools[name]).rule.root
        return self._output_rules[name].root if name in self._output_rules else None

    def _take_call(
        self, reply: AIMessage, call: ToolCall, rule: ToolRule, unmatched: list[_Passed]
    ) -> Program[Reasons]:
        """Check one call to an ordinary tool. Return its faults by location, or {} if it passes.

        A call that passes is kept to be run, unless it repeats one of `unmatched`: the calls that
        passed in earlier replies of this turn, and that this reply has not yet repeated.
        """
        if (yield from self._match_repeat(call["name"], call["args"], rule, unmatched)):
            return {}
        document = yield from rule.rule.apply(call["args"], self._state_with_passed_calls())
        if document.faults:
            return document.faults
        self._note_edits(call["name"], document)
        is_repeat = False
        if document.repairs:  # The edits may have made it equal to an earlier call.
            is_repeat = yield from self._match_repeat(call["name"], document.data, rule, unmatched)
        if not is_repeat:
            self._keep(reply, call, document.data, document.value)
        return {}

    def _note_edits(self, name: str, document: Document) -> None:
        """Record what `Drop` and `Replace` have changed in a call or a structured response."""
        self._is_edited |= bool(document.repairs)
        self._report.edit(name, document)

    def _match_repeat(
        self, name: str, arguments: Any, rule: ToolRule, unmatched: list[_Passed]
    ) -> Program[bool]:
        """Return whether a call repeats one of `unmatched`, the calls that passed earlier.

        The earlier call is then removed from `unmatched`, so that it cancels only one repeat.
        """

        def find() -> int | None:
            for index, passed in enumerate(unmatched):
                forms = (passed.call["args"], passed.written["args"])
                if passed.call["name"] == name and any(
                    rule.tool.is_same_call(form, arguments, self._state) for form in forms
                ):
                    return index
            return None

        if not unmatched:
            return False
        index = yield Run(find)
        if index is None:
            return False
        del unmatched[index]
        return True

    def _keep(
        self, reply: AIMessage, written: ToolCall, arguments: Any, validated: Any
    ) -> ToolCall:
        """Add a tool call to those that will run, with its final arguments and id, and return it.

        `written` is the call as the model wrote it in `reply`. `arguments` is its JSON after any
        edits by the checks, and `validated` is that JSON as the tool will get it.
        """
        call = written.copy()
        call["args"] = arguments
        # Some servers restart their call ids in each reply, so the id may already be in use.
        if any(p.call["id"] == call["id"] and p.reply is not reply for p in self._passed):
            call["id"] = messages.new_call_id()
        self._passed.append(_Passed(call, written, reply, validated))
        return call

    def _state_with_passed_calls(self) -> Any:
        """Return the agent's state for a check, with a last message of the calls passed so far."""
        if not self._passed:
            return self._state
        calls: list[Any] = []
        for passed in self._passed:
            if isinstance(passed.validated, dict):
                calls.append({**passed.call, "args": quick_copy(passed.validated)})
            else:
                calls.append(passed.call)
        so_far = AIMessage("", tool_calls=calls)
        return {**self._state, "messages": [*self._state["messages"], so_far]}

    # The structured response

    def _check_answer(self, name: str, data: Any, parsed: Any) -> Program[_Answer]:
        """Check a structured response's JSON `data` against the response schema called `name`.

        `parsed` is the object that LangChain made from `data`, or None. It is checked too if it
        differs from the value that our own validation gives.
        """
        rule = self._output_rules[name]
        state = self._state_with_passed_calls()
        document = yield from rule.apply(data, state)
        if document.faults:
            return _Answer(data, None, document.faults)
        if document.repairs:
            self._note_edits(name, document)
            return _Answer(document.data, document.value, {})
        if parsed is None or is_same(parsed, document.value):
            return _Answer(data, parsed, {})
        # LangChain validates with no context, and other middleware may have changed the object.
        faults = yield from rule.faults_of_value(parsed, data, state)
        return _Answer(data, parsed, faults)

    def _check_answer_call(
        self, call: ToolCall, result: ToolMessage | None, response: ModelResponse[Any]
    ) -> Program[_Answer]:
        """Check a structured response that came as a tool call, to which LangChain gave `result`.

        A response that passes our checks is still refused if LangChain has not accepted it.
        """
        name = call["name"]
        if name not in self._output_rules:  # A schema with no title gets a random name each time.
            name = next(iter(self._output_rules))
        answer = yield from self._check_answer(name, call["args"], response.structured_response)
        if answer.faults or (result and response.structured_response is not None):
            return answer
        reason = result.text if result else templates.fill("tool_no_answer", name=call["name"])
        return answer._replace(faults={(): str(reason)})

    def _keep_answer_call(
        self,
        reply: AIMessage,
        call: ToolCall,
        answer: _Answer,
        result: ToolMessage,
        response: ModelResponse[Any],
    ) -> None:
        """Keep the tool call that gives the structured response, once its `answer` has passed.

        `result` is LangChain's tool message for that call. A copy is kept that has the call's final
        id and, if its text is LangChain's default, shows the response after any edits.
        """
        self._structured_response = answer.value
        kept = self._keep(reply, call, answer.data, answer.data)
        update = {"tool_call_id": kept["id"]}
        if result.content == _DEFAULT_RESULT.format(response.structured_response):
            update["content"] = _DEFAULT_RESULT.format(answer.value)
        self._answer_results.append(result.model_copy(update=update))

    def _take_text_answer(self, reply: AIMessage, parsed: Any) -> Program[None]:
        """Check a structured response that is the reply's text, as in a provider's JSON mode.

        `parsed` is the object that LangChain made from that text, or None if it could not. If the
        response passes, the turn is over. Otherwise the reply and its faults are added to `notes`,
        the extra messages for the next request, or `Unsolved` is raised if the budget is spent.
        """
        name, rule = next(iter(self._output_rules.items()))
        data = answer_in(str(reply.text))
        faults: Reasons = {(): templates.fill("tool_no_answer", name=name)}
        if data is not MISSING:
            answer = yield from self._check_answer(name, data, parsed)
            if not answer.faults and parsed is not None:
                self._structured_response = answer.value
                self._answer_text = None if answer.data is data else one_line(answer.data)
                self.is_over = True
                return
            faults = answer.faults or faults
        self._report.refuse(name, rule.root, data, faults)
        yield Run(self._report.send_events)
        by_path = {format_location(location): reason for location, reason in faults.items()}
        self._require_another_try(by_path, None if data is MISSING else data)
        note = templates.fill("output_whole", faults=explain(faults, len(faults)))
        self.notes += [reply, HumanMessage(note)]

    # Asking again

    def _ask_for_other_calls(self, reply: AIMessage, refused: list[_Refused]) -> None:
        """Add the refused calls to the next request, each with an error result that says why.

        The last result also lists the calls that have passed. Raises `Unsolved` if the model cannot
        be asked again.
        """
        calls = [each.call for each in refused]
        by_path = {
            format_location((call["name"], *location)): reason
            for call, faults in refused
            for location, reason in faults.items()
        }
        self._require_another_try(by_path, _names_and_arguments(calls))
        passed = _names_and_arguments([each.call for each in self._passed])
        self.notes.append(messages.with_only(reply, calls))
        for call, faults in refused:
            note = templates.fill("tool_refused", reason=explain(faults, len(faults)).rstrip("."))
            if passed and call is calls[-1]:
                note += " " + templates.fill("tool_others", calls=passed)
            self.notes.append(messages.error_result(reply, call, note))

    def _require_another_try(self, faults: dict[str, str], refused: Any) -> None:
        """Raise `Unsolved` if the provider has declined, or the budget allows no further call.

        The error's result holds `faults`, a reason for each path, and has the `refused` calls or
        JSON as its answer.
        """
        if not (failure := self._reason_to_stop()):
            return
        reasons = "; ".join(f"{path}: {reason}" for path, reason in faults.items())
        failure = Failure(failure.code, f"{failure.message}. {reasons}".strip())
        result = self._report.result(len(self._replies), self._usage, failure)
        raise Unsolved(result.model_copy(update={"answer": refused, "faults": faults}))

    def _reason_to_stop(self) -> Failure | None:
        """Return why the model cannot be asked again in this turn, or None if it can."""
        if self.is_declined:
            return CUT_SHORT["refusal"]
        limits = self._limits
        spending: dict[Any, Any] = {
            "out_of_queries": (len(self._replies), limits.queries),
            "out_of_tokens": ((self._usage or {}).get("output_tokens", 0), limits.output_tokens),
            "out_of_time": (time.monotonic() - self._began, limits.seconds),
        }
        for code, (used, limit) in spending.items():
            if used >= limit:
                return Failure(code, "the turn's budget is spent")
        return None

    @property
    def _usage(self) -> Any:
        """The total token usage of the turn's replies, or None if any reply did not report it."""
        reported = [reply.usage_metadata for reply in self._replies]
        return reduce(add_usage, reported) if all(reported) else None

    # The outcome

    def response(self) -> ModelResponse[Any]:
        """Return the finished turn for the agent: one message with all the calls that passed.

        It is followed by the results of any calls that are already answered, such as the call that
        gives the structured response.
        """
        return ModelResponse([self._message(), *self._answer_results], self._structured_response)

    def apology(self, error: Unsolved) -> AIMessage:
        """Return the message that ends the run for `exit_behavior="end"`. It has no tool calls."""
        stored = error.result.model_dump(mode="json", exclude={"text", "answer"})
        return AIMessage(
            templates.text("tool_turn_ended"),
            id=f"aot-chain-{uuid4()}",
            response_metadata={KEY: stored},
            usage_metadata=self._usage,
        )

    def _message(self) -> AIMessage:
        """Combine the turn's replies into the one message that the agent gets.

        It has the first reply's thinking and text, any text of the last reply, and the calls that
        passed. Its metadata holds the turn's `Result`.
        """
        first = self._replies[0]
        last = self._replies[-1]
        # The first reply's text introduces its calls, so it is wrong if no call is made after all.
        introduces_calls = bool(self._passed) and messages.has_calls(first)
        keeps_text = self._answer_text is None and (first is last or introduces_calls)
        content: list[Any] = messages.content_without_calls(first, keeps_text)
        has_text = keeps_text and bool(first.text)
        later = self._later_content(has_text)
        if has_text and later:
            content.append({"type": "text", "text": f"\n\n{last.text}"})
        else:
            content += later
        content += [messages.call_block(p.reply, p.written["id"], p.call) for p in self._passed]
        combined = first.model_copy(update={"response_metadata": last.response_metadata})
        message = messages.rebuilt(combined, content, [passed.call for passed in self._passed])
        if first.text and not keeps_text:  # That text may have been streamed under the first id.
            message.id = last.id
        # Gemini keeps a signature for each call in `additional_kwargs`, under the call's id.
        for reply in self._replies[1:]:
            for key, more in reply.additional_kwargs.items():
                own = message.additional_kwargs.get(key, {})
                if isinstance(more, dict) and more.keys() & {p.call["id"] for p in self._passed}:
                    message.additional_kwargs[key] = more | own
        message.usage_metadata = self._usage
        result = self._report.result(len(self._replies), self._usage)
        message.response_metadata[KEY] = result.model_dump(mode="json", exclude={"text"})
        return message

    def _later_content(self, has_text: bool) -> list[Any]:
        """Return the content that the last reply adds to the turn's message, apart from calls.

        `has_text` says that the message already holds the first reply's text.
        """
        first = self._replies[0]
        last = self._replies[-1]
        if self._answer_text is not None:
            return [{"type": "text", "text": self._answer_text}]
        if last is first or not last.text:
            return []
        if messages.has_calls(last):
            is_repeat = has_text and last.text == first.text
            return [] if is_repeat else messages.visible_content(last)
        is_unchecked_answer = bool(self._output_rules and self._passed)
        return [] if is_unchecked_answer else messages.visible_content(last)


def _names_and_arguments(calls: list[ToolCall]) -> list[dict[str, Any]]:
    return [{"name": call["name"], "args": call["args"]} for call in calls]


def _without_arguments(call: ToolCall | InvalidToolCall) -> ToolCall:
    """Return a broken call with empty arguments, and with an id and a name if it lacks them.

    Providers reject a call whose arguments are not JSON, even as history.
    """
    call_id = call.get("id") or messages.new_call_id()
    return ToolCall(name=call.get("name") or "unknown", args={}, id=call_id, type="tool_call")


def _unreadable(call: InvalidToolCall) -> _Refused:
    """Return the refusal of a call whose arguments LangChain could not parse."""
    reason = templates.fill("tool_unread", arguments=call["args"])
    return _Refused(_without_arguments(call), {(): reason})
