"""The folder that `aot-chain train` writes, and the chat format of a model made from scratch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aot_chain import formats

CARD = "aot_chain.json"
RUNTIME = "runtime"

END = "<|end|>"
ROLES = {"user": "<|user|>", "assistant": "<|assistant|>"}

# `render`, for transformers. Such a model has learnt its instruction, so that turn is dropped.
CHAT_TEMPLATE = (
    "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def render(turns: Iterable[tuple[str, str]]) -> str:
    """The text to continue: a last turn of the assistant's is left open."""
    spoken = [(role, text) for role, text in turns if role in ROLES]
    if spoken[-1][0] != "assistant":
        spoken.append(("assistant", ""))
    return END.join(ROLES[role] + text for role, text in spoken)


def read_card(folder: Path) -> dict[str, Any] | None:
    """What training recorded about the model in a folder, if we trained it."""
    if not (folder / CARD).is_file():
        return None
    return formats.read_record((folder / CARD).read_bytes(), "trained model", folder / CARD)
