"""The folder that `aot-chain train` writes, and the chat format of a model made from scratch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aot_chain import formats

CARD = "aot_chain.json"
"""The name of the file in which training records its settings and results."""
RUNTIME = "runtime"
"""The name of the subfolder that holds the model converted for CTranslate2."""

END = "<|end|>"
ROLES = {"user": "<|user|>", "assistant": "<|assistant|>"}

# The format of `render`, as a chat template for transformers. A model that is trained from scratch
# knows only one task and needs no instruction, so system messages are left out.
CHAT_TEMPLATE = (
    "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def render(turns: Iterable[tuple[str, str]]) -> str:
    """Return the prompt text of a conversation, for a model that was trained from scratch.

    Only the turns of the user and the assistant are included. The text ends inside the assistant's
    turn, so if the conversation ends with an assistant message, the model continues it.
    """
    included = [(role, text) for role, text in turns if role in ROLES]
    if included[-1][0] != "assistant":
        included.append(("assistant", ""))
    return END.join(ROLES[role] + text for role, text in included)


def read_card(folder: Path) -> dict[str, Any] | None:
    """Return what `aot-chain train` recorded in a model's folder, or None if there is no record."""
    if not (folder / CARD).is_file():
        return None
    return formats.read_record((folder / CARD).read_bytes(), "trained model", folder / CARD)
