"""Splitting a Runnable's input into the problem and the conversation that came with it."""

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
    """A problem with its chat history or earlier work, as input to a method or a checked output.

    Args:
        value: The problem, in any form that the task accepts.
        messages: A system prompt, history and so on. The model sees them before the problem.
        start_from: Earlier work to revise: a `Result` or its JSON data, an output of
            `with_checked_output`, or a list of a plan's steps. It is checked again against this
            request. An output that is not a plan is then repaired. A plan's steps are kept up to
            the first that is refused, and the model sees the rest as a draft. Methods other than a
            checked `AoTRunnable` keep no steps, and show the model the whole plan as a draft.
    """

    value: Any
    messages: Sequence[MessageLikeRepresentation] | PromptValue = ()
    start_from: Any = None


class Parsed(NamedTuple):
    """A wrapper for an input that its task has already parsed, so that it is not parsed again."""

    problem: Any


class ParsedInput(NamedTuple):
    """A parsed input: the problem, and the chat messages that came with it."""

    problem: Any
    context: Context = Context()


def _is_message(item: Any) -> bool:
    if isinstance(item, dict):
        return "content" in item and ("role" in item or "type" in item)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return isinstance(item, BaseMessage) or (is_pair and item[0] in _ROLES)


def _to_messages(given: Any) -> list[BaseMessage]:
    """Convert input to messages. A `ChatMessage` with a standard role becomes that role's class."""
    messages: list[BaseMessage] = []
    for message in convert_to_messages([given] if isinstance(given, str | BaseMessage) else given):
        if isinstance(message, ChatMessage) and message.role in _ROLES:
            messages += convert_to_messages([(message.role, message.content)])
        else:
            messages.append(message)
    return messages


def _messages_in(task: ProblemReader[Any], given: Any) -> list[BaseMessage] | None:
    """Return the input as chat messages, or None if it is not made of messages.

    In a list that holds other messages, a bare string is a user's message, as for a chat model.
    """
    if isinstance(given, PromptValue | BaseMessage):
        return _to_messages(given)
    is_graph_state = isinstance(given, dict) and given.keys() == {"messages"}
    if is_graph_state and "messages" not in task.data_layout.columns:
        given = given["messages"]
    if not isinstance(given, list | tuple):
        return None
    others = [item for item in given if not isinstance(item, str)]
    return _to_messages(given) if others and all(map(_is_message, others)) else None


class Conversation(NamedTuple):
    text: str
    """The text of all the messages, joined into one string."""
    text_with_documents: str
    """The joined text of the messages and their attached text documents. Checks receive this."""
    context: Context


def conversation(task: ProblemReader[Any], given: Any) -> Conversation | None:
    """Read a chat model's input, such as a string or messages. Return None for other input."""
    messages = _to_messages(given) if isinstance(given, str) else _messages_in(task, given)
    if not messages:
        return None
    *earlier, last = messages
    context = Context(earlier, last) if last.type == "human" else Context(messages)
    text = _joined(messages, [str(message.text) for message in messages])
    return Conversation(text, _joined(messages, list(map(readable_text, messages))), context)


def _joined(messages: list[BaseMessage], texts: list[str]) -> str:
    """Join the messages' texts, each labelled with its role. A lone message gets no label."""
    if len(texts) == 1 and texts[0].strip():
        return texts[0]
    return "\n\n".join(f"{m.type}: {text}" for m, text in zip(messages, texts, strict=True))


def read(task: ProblemReader[Any], given: Any) -> ParsedInput:
    """Parse any input of a method: a problem, chat messages, a `Request` or a `Parsed`."""
    if isinstance(given, Parsed):
        return ParsedInput(copy(given.problem))  # Separate runs of a problem must not share state.
    if isinstance(given, Request):
        asked = read(task, given.value)
        if given.start_from is not None:
            steps = task.earlier_steps(given.start_from, asked.problem)
            asked.problem.start_from = steps
        return with_request(asked, given)
    if messages := _messages_in(task, given):
        return _read_messages(task, messages)
    try:
        return ParsedInput(task.problem(given))
    except InvalidProblem:
        reading.check_size(given, "the problem")
        data = _as_data(given)  # Try again if the input holds Documents or messages.
        if data is given:
            raise
    return ParsedInput(task.problem(data))


def _phrases(data: Any) -> set[str]:
    """Return the strings anywhere in some JSON data that contain a space, and so may be prose."""
    if isinstance(data, dict | list):
        children = data.values() if isinstance(data, dict) else data
        return set().union(*map(_phrases, children))
    return {data} if isinstance(data, str) and " " in data else set()


def _has_new_text(data: Any, earlier: Any) -> bool:
    """Return whether the request `data` has prose that the `earlier` request did not have.

    Changed plain text always counts. Other data does not if `earlier` is None, meaning unknown.
    """
    if data == earlier:
        return False
    if isinstance(data, str):
        return True
    return earlier is not None and bool(_phrases(data) - _phrases(earlier))


def with_request(asked: ParsedInput, request: Request) -> ParsedInput:
    """Return the parsed input `asked` with the `Request`'s messages added before its own.

    If messages or new text come with `start_from`, they may ask for a change that no check can
    detect. `must_be_shown` is then set, so the model sees the earlier work even if it passes.
    """
    problem, context = asked
    if request.start_from is not None:
        is_new_text = _has_new_text(problem.data, problem_of(request.start_from))
        problem.must_be_shown = bool(request.messages or context.earlier or is_new_text)
    earlier = [*_to_messages(request.messages), *context.earlier]
    return ParsedInput(problem, context._replace(earlier=earlier))


def _read_messages(task: ProblemReader[Any], messages: list[BaseMessage]) -> ParsedInput:
    """Parse the user's last message as the problem, and keep the other messages as context.

    If a user's task takes free text, its checks receive the whole conversation as the request.
    """
    if len(messages) == 1 and messages[0].type != "human":
        return ParsedInput(task.problem(str(messages[0].text)))
    user_texts = [str(message.text) for message in messages if message.type == "human"]
    chat = conversation(task, messages) if user_texts else None
    if chat is None:
        raise InvalidProblem("none of the messages is the user's")
    has_context = len(messages) > 1 or attachments(messages[0])
    if task.free_text and has_context:
        problem = task.problem(chat.text)
        if isinstance(problem, UserProblem):
            problem.verbatim = user_texts[-1]
            if chat.text_with_documents != chat.text:
                problem.request = chat.text_with_documents
            return ParsedInput(problem, chat.context)
    return ParsedInput(task.problem(user_texts[-1]), chat.context)


def _as_data(value: Any) -> Any:
    """Convert a value's Documents and messages to JSON data. With none, return the same object."""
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
