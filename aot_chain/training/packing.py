"""A whole step's lessons in one row, with attention that keeps them apart.

On a CPU, a new tensor shape costs more than the arithmetic of a short lesson. One row in blocks
of a fixed size has few shapes and no padding to speak of.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from aot_chain.training.batches import Encoded

ATTENTION = "aot_chain_packed"
_BLOCK = 128
_IGNORED = -100

Row = tuple[dict[str, torch.Tensor], torch.Tensor]


def _targets(lesson: Encoded) -> list[int]:
    """The token to predict at each place."""
    ids, start = lesson
    return [_IGNORED] * (start - 1) + ids[start:] + [_IGNORED]


def alone(lesson: Encoded) -> Row:
    """One lesson a row, which any model can take."""
    return {"input_ids": torch.tensor([lesson.ids])}, torch.tensor(_targets(lesson))


def pack(batch: Sequence[Encoded]) -> Row:
    padding = -sum(len(lesson.ids) for lesson in batch) % _BLOCK
    ids = [token for lesson in batch for token in lesson.ids] + [0] * padding
    places = [place for lesson in batch for place in range(len(lesson.ids))] + [0] * padding
    targets = [token for lesson in batch for token in _targets(lesson)] + [_IGNORED] * padding
    inputs = {"input_ids": torch.tensor([ids]), "position_ids": torch.tensor([places])}
    return inputs, torch.tensor(targets)


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    position_ids: torch.Tensor,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Each block of queries sees only the blocks that hold its own lessons' earlier tokens."""
    index = torch.arange(query.shape[2], device=query.device)
    lesson_start = index - position_ids[0]
    queries, keys, values = (
        torch.split(t[0].to(value.dtype), _BLOCK, 1) for t in (query, key, value)
    )
    blocks = []
    for n, block in enumerate(queries):
        rows = slice(n * _BLOCK, (n + 1) * _BLOCK)
        first = int(lesson_start[rows.start]) // _BLOCK
        seen = index[first * _BLOCK : rows.stop]
        hidden = (seen > index[rows, None]) | (seen < lesson_start[rows, None])
        mask = hidden.to(value.dtype) * -1e9
        scores = torch.baddbmm(mask, block, torch.cat(keys[first : n + 1], 1).mT, alpha=scaling)
        blocks.append(scores.softmax(-1) @ torch.cat(values[first : n + 1], 1))
    return torch.cat(blocks, 1).transpose(0, 1)[None], None


AttentionInterface.register(ATTENTION, _attend)
