"""Messages and prompt values as problems, so that a method can stand where a chat model stood."""

from copy import copy
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from aot_chain.errors import InvalidProblem
from aot_chain.tasks import abilities
from aot_chain.tasks.base import BaseTask

_ROLES = ("human", "user", "system", "ai", "assistant")


class Parsed(NamedTuple):
    """A problem that its task has read already."""

    problem: Any


def _is_message(item: Any) -> bool:
    if isinstance(item, dict):
        return "content" in item and ("role" in item or "type" in item)
    return isinstance(item, BaseMessage) or (
        isinstance(item, tuple) and len(item) == 2 and item[0] in _ROLES
    )


def read_problem(task: BaseTask[Any], given: Any) -> Any:
    """Of several messages, a task of free text reads all, and any other the user's last."""
    if isinstance(given, Parsed):
        return copy(given.problem)  # Runs of one problem share nothing.
    if isinstance(given, PromptValue):
        given = given.to_messages()
    elif isinstance(given, BaseMessage):
        given = [given]
    elif (
        isinstance(given, dict)
        and given.keys() == {"messages"}
        and "messages" not in abilities.data_layout(task).columns
    ):
        given = given["messages"]
    if isinstance(given, list) and given and all(map(_is_message, given)):
        messages = convert_to_messages(given)
        spoken = [str(m.text) for m in messages if m.type == "human" or len(messages) == 1]
        if not spoken:
            raise InvalidProblem("none of the messages is the user's")
        whole = "\n\n".join(f"{message.type}: {message.text}" for message in messages)
        given = whole if task.free_text and len(messages) > 1 else spoken[-1]
    return task.problem(given)
