"""Packing all the lessons of a training step into one row, with attention that keeps them apart.

On a CPU, preparing for a new tensor shape takes longer than the arithmetic of a short lesson. So
we concatenate a step's lessons into a single row, and pad it to a multiple of a fixed block size.
That gives few distinct shapes and very little padding.

The position ids restart at 0 for each lesson, which tells the attention where lessons begin. For
example, lessons of 3 and 2 tokens get the positions `0 1 2 0 1`. The last token has index 4 and
position 1, so its lesson begins at index 3, and it attends only to indices 3 and 4.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from aot_chain.training.batches import Encoded

ATTENTION = "aot_chain_packed"
"""The name under which our attention function is registered with transformers."""
_BLOCK = 128
"""The number of tokens in a block. A packed row is a whole number of blocks long."""
_IGNORED = -100
"""The target that torch's cross entropy leaves out of the loss."""

Row = tuple[dict[str, torch.Tensor], torch.Tensor]
"""The model's inputs for one row of tokens, and the token to predict at each position."""


def _targets(lesson: Encoded) -> list[int]:
    """Return the token to predict at each position of a conversation.

    Only the last reply is predicted. Every other position gets `_IGNORED`.
    """
    reply = lesson.ids[lesson.prompt_length :]
    return [_IGNORED] * (lesson.prompt_length - 1) + reply + [_IGNORED]


def alone(lesson: Encoded) -> Row:
    """Return the inputs and targets for one conversation. Unlike `pack`, it suits any model."""
    return {"input_ids": torch.tensor([lesson.ids])}, torch.tensor(_targets(lesson))


def pack(batch: Sequence[Encoded]) -> Row:
    """Concatenate conversations into one row, padded to a multiple of `_BLOCK` tokens.

    Returns the model's inputs, and the token to predict at each position.
    """
    ids: list[int] = []
    positions: list[int] = []
    targets: list[int] = []
    for lesson in batch:
        ids += lesson.ids
        positions += range(len(lesson.ids))
        targets += _targets(lesson)
    padding = -len(ids) % _BLOCK
    ids += [0] * padding
    positions += [0] * padding
    targets += [_IGNORED] * padding
    inputs = {"input_ids": torch.tensor([ids]), "position_ids": torch.tensor([positions])}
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
    """Compute causal attention over concatenated conversations, keeping them apart.

    `position_ids` restarts at 0 where each conversation begins. The queries are processed in blocks
    of `_BLOCK` tokens. Each block is compared only with the key blocks that can hold earlier tokens
    of its conversations.
    """
    index = torch.arange(query.shape[2], device=query.device)
    lesson_start = index - position_ids[0]
    # Each block has the shape (heads, _BLOCK, head size).
    query_blocks = torch.split(query[0].to(value.dtype), _BLOCK, 1)
    key_blocks = torch.split(key[0].to(value.dtype), _BLOCK, 1)
    value_blocks = torch.split(value[0], _BLOCK, 1)
    outputs = []
    for number, query_block in enumerate(query_blocks):
        rows = slice(number * _BLOCK, (number + 1) * _BLOCK)
        first_block = int(lesson_start[rows.start]) // _BLOCK
        key_index = index[first_block * _BLOCK : rows.stop]
        is_in_the_future = key_index > index[rows, None]
        is_in_an_earlier_lesson = key_index < lesson_start[rows, None]
        mask = (is_in_the_future | is_in_an_earlier_lesson).to(value.dtype) * -1e9
        keys = torch.cat(key_blocks[first_block : number + 1], 1)
        scores = torch.baddbmm(mask, query_block, keys.mT, alpha=scaling)
        weights = scores.softmax(-1)
        outputs.append(weights @ torch.cat(value_blocks[first_block : number + 1], 1))
    return torch.cat(outputs, 1).transpose(0, 1)[None], None


AttentionInterface.register(ATTENTION, _attend)
