"""Lessons as batches of tokens."""

import multiprocessing
from collections.abc import Iterator, Sequence
from itertools import chain, count
from random import Random
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from aot_chain.search.prompt import Turn
from aot_chain.training.lessons import Curriculum

_LESSONS_A_MESSAGE = 128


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


class _Lessons(Dataset[Encoded]):
    """The lessons of one kind. Each has a seed of its own, so any process can write it."""

    def __init__(self, feed: "Feed", kind: str) -> None:
        self.feed, self.kind = feed, kind

    def __getitem__(self, index: int) -> Encoded:
        feed = self.feed
        turns = feed.curriculum.draw(self.kind, Random(f"{feed.seed} {self.kind} {index}"))
        return encode(feed.tokenizer, turns, feed.limit)


class Feed:
    """Draws lessons so that, over time, each kind gets its share of the tokens.

    `workers` processes for each kind write ahead. The batches are the same with or without them.
    """

    def __init__(
        self, curriculum: Curriculum, tokenizer: Any, limit: int, seed: int, workers: int = 0
    ) -> None:
        self.curriculum, self.tokenizer, self.limit, self.seed = curriculum, tokenizer, limit, seed
        # A curriculum holds closures, which reach another process only by a fork.
        self.workers = workers if "fork" in multiprocessing.get_all_start_methods() else 0
        self.tokens = dict.fromkeys(curriculum.shares, 0)
        self.lessons = dict.fromkeys(curriculum.shares, 0)
        self._streams = {kind: self._stream(kind) for kind in curriculum.shares}

    def take(self, tokens: int) -> list[Encoded]:
        shares = self.curriculum.shares
        batch = []
        while tokens > 0:
            kind = min(shares, key=lambda kind: self.tokens[kind] / shares[kind])
            batch.append(next(self._streams[kind]))
            self.tokens[kind] += len(batch[-1].ids)
            self.lessons[kind] += 1
            tokens -= len(batch[-1].ids)
        return batch

    def _stream(self, kind: str) -> Iterator[Encoded]:
        """It starts at the first `take`, after as many lessons as have been counted by then."""
        loader = DataLoader(
            _Lessons(self, kind),
            batch_size=_LESSONS_A_MESSAGE if self.workers else 1,
            sampler=count(self.lessons[kind]),
            collate_fn=list,
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers else None,
        )
        yield from chain.from_iterable(loader)
