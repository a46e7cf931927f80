"""A method's input: the problem, and the conversation that came with it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import (
    BaseMessage,
    ChatMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.messages.utils import MessageLikeRepresentation
from langchain_core.prompt_values import PromptValue
from pydantic_core import to_jsonable_python

from aot_chain import reading
from aot_chain.checks.origins import problem_of
from aot_chain.checks.problems import UserProblem
from aot_chain.errors import InvalidProblem
from aot_chain.models.messages import Context, attachments, readable_text
from aot_chain.tasks.readers import ProblemReader

_ROLES = ("human", "user", "system", "developer", "ai", "assistant")


@dataclass(frozen=True)
class Request:
    """An input for any method: a problem with its context.

    Args:
        value: The problem, in any form that the task takes.
        messages: A system prompt, history and so on. The model sees them before the problem.
        start_from: An earlier `Result` or its JSON data, an earlier checked output, or a plan's
            steps. They are checked again under this request. A document is then repaired. Steps
            are kept up to the first refusal, and the rest is shown as a draft. A method other than
            checked AoT is shown them all as a draft.
    """

    value: Any
    messages: Sequence[MessageLikeRepresentation] | PromptValue = ()
    start_from: Any = None


class Parsed(NamedTuple):
    """A problem that its task has read already."""

    problem: Any


class Asked(NamedTuple):
    problem: Any
    context: Context = Context()


def _is_message(item: Any) -> bool:
    if isinstance(item, dict):
        return "content" in item and ("role" in item or "type" in item)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return isinstance(item, BaseMessage) or (is_pair and item[0] in _ROLES)


def _converted(given: Any) -> list[BaseMessage]:
    messages = convert_to_messages([given] if isinstance(given, str | BaseMessage) else given)
    return [
        convert_to_messages([(m.role, m.content)])[0]
        if isinstance(m, ChatMessage) and m.role in _ROLES
        else m
        for m in messages
    ]


def _messages_in(task: ProblemReader[Any], given: Any) -> list[BaseMessage] | None:
    """Among messages, a bare string is the user's, as it is for a chat model."""
    if isinstance(given, PromptValue | BaseMessage):
        return _converted(given)
    is_state = isinstance(given, dict) and given.keys() == {"messages"}
    if is_state and "messages" not in task.data_layout.columns:
        given = given["messages"]
    if not isinstance(given, list | tuple):
        return None
    others = [item for item in given if not isinstance(item, str)]
    return _converted(given) if others and all(map(_is_message, others)) else None


class Conversation(NamedTuple):
    text: str
    """The messages as one text."""
    text_with_documents: str
    """The same with the text documents that they hold. This is what checks get."""
    context: Context


def conversation(task: ProblemReader[Any], given: Any) -> Conversation | None:
    """Read what a chat model would take. Returns None for any other input."""
    if not (messages := _converted(given) if isinstance(given, str) else _messages_in(task, given)):
        return None
    *earlier, last = messages
    context = Context(earlier, last) if last.type == "human" else Context(messages)
    text = _joined(messages, [str(message.text) for message in messages])
    return Conversation(text, _joined(messages, list(map(readable_text, messages))), context)


def _joined(messages: list[BaseMessage], texts: list[str]) -> str:
    if len(texts) == 1 and texts[0].strip():
        return texts[0]
    return "\n\n".join(f"{m.type}: {text}" for m, text in zip(messages, texts, strict=True))


def read(task: ProblemReader[Any], given: Any) -> Asked:
    if isinstance(given, Parsed):
        return Asked(copy(given.problem))  # Runs of one problem share nothing.
    if isinstance(given, Request):
        asked = read(task, given.value)
        if given.start_from is not None:
            steps = task.earlier_steps(given.start_from, asked.problem)
            asked.problem.start_from = steps
        return with_request(asked, given)
    if messages := _messages_in(task, given):
        return _read_messages(task, messages)
    try:
        return Asked(task.problem(given))
    except InvalidProblem:
        reading.check_size(given, "the problem")
        if (data := _as_data(given)) is given:
            raise
    return Asked(task.problem(data))


def _phrases(data: Any) -> set[str]:
    if isinstance(data, dict | list):
        return set().union(*map(_phrases, data.values() if isinstance(data, dict) else data))
    return {data} if isinstance(data, str) and " " in data else set()


def with_request(asked: Asked, request: Request) -> Asked:
    """Add the messages that came beside a problem, and note whether they concern earlier work."""
    problem, context = asked
    if request.start_from is not None:
        answered = problem_of(request.start_from)
        is_new_text = problem.data != answered and (
            isinstance(problem.data, str)
            or (answered is not None and bool(_phrases(problem.data) - _phrases(answered)))
        )
        problem.must_be_shown = bool(request.messages or context.earlier or is_new_text)
    earlier = [*_converted(request.messages), *context.earlier]
    return Asked(problem, context._replace(earlier=earlier))


def _read_messages(task: ProblemReader[Any], messages: list[BaseMessage]) -> Asked:
    """The user's last message is the problem. For checks of free text, the conversation is."""
    if not messages[1:] and messages[0].type != "human":
        return Asked(task.problem(str(messages[0].text)))
    spoken = [str(message.text) for message in messages if message.type == "human"]
    if not spoken or not (said := conversation(task, messages)):
        raise InvalidProblem("none of the messages is the user's")
    is_more = messages[1:] or attachments(messages[0])
    if task.free_text and is_more and isinstance(problem := task.problem(said.text), UserProblem):
        problem.verbatim = spoken[-1]
        if said.text_with_documents != said.text:
            problem.request = said.text_with_documents
        return Asked(problem, said.context)
    return Asked(task.problem(spoken[-1]), said.context)


def _as_data(value: Any) -> Any:
    """With each Document and message as JSON data. The same object, if it holds none."""
    if isinstance(value, Document):
        return {
            "page_content": value.page_content,
            "metadata": to_jsonable_python(value.metadata, fallback=str),
        }
    if isinstance(value, BaseMessage):
        if attachments(value) and value.type == "human":
            raise InvalidProblem(
                "a message inside a request holds more than text: pass it in Request(messages=)"
            )
        return convert_to_openai_messages(value)
    if not isinstance(value, dict | list | tuple):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    converted = list(map(_as_data, items))
    if all(new is old for new, old in zip(converted, items, strict=True)):
        return value
    return dict(zip(value, converted, strict=True)) if isinstance(value, dict) else converted
