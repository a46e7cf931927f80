"""Lessons as batches of tokens."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from aot_chain.calls.prompt import Turn
from aot_chain.tuning.lessons import Curriculum


class Encoded(NamedTuple):
    ids: list[int]
    prompt_length: int


def encode(tokenizer: Any, turns: Sequence[Turn], limit: int) -> Encoded:
    """A conversation's tokens. Only its last reply is learnt."""
    messages = [{"role": role, "content": text} for role, text in turns]
    whole = tokenizer.apply_chat_template(messages, tokenize=False)
    prompt = tokenizer.apply_chat_template(
        messages[:-1], tokenize=False, add_generation_prompt=True
    )
    ids, prompt_ids = tokenizer([whole, prompt], add_special_tokens=False)["input_ids"]
    if len(prompt_ids) >= limit:
        raise ValueError(f"a prompt of {len(prompt_ids)} tokens fills the context of {limit}")
    return Encoded(ids[:limit], len(prompt_ids))


class Feed:
    """Draws lessons so that, over time, each kind gets its share of the tokens."""

    def __init__(self, curriculum: Curriculum, tokenizer: Any, limit: int, seed: int) -> None:
        self.curriculum, self.tokenizer, self.limit = curriculum, tokenizer, limit
        self.rng = Random(seed)
        self.tokens = dict.fromkeys(curriculum.shares, 0)
        self.lessons = dict.fromkeys(curriculum.shares, 0)

    def take(self, tokens: int) -> list[Encoded]:
        shares = self.curriculum.shares
        batch = []
        while tokens > 0:
            kind = min(shares, key=lambda kind: self.tokens[kind] / shares[kind])
            batch.append(encode(self.tokenizer, self.curriculum.draw(kind, self.rng), self.limit))
            self.tokens[kind] += len(batch[-1].ids)
            self.lessons[kind] += 1
            tokens -= len(batch[-1].ids)
        return batch
