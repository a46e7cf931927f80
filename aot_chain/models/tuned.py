"""The folder that `aot-chain train` writes, and the chat format of a model made from scratch."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CARD = "aot_chain.json"
CARD_VERSION = 1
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
    card: dict[str, Any] = json.loads((folder / CARD).read_text(encoding="utf-8"))
    if card.get("version") != CARD_VERSION:
        raise ValueError(
            f"{folder / CARD} has format version {card.get('version')}, and this release reads "
            f"version {CARD_VERSION}: upgrade aot-chain"
        )
    return card
