"""Tokenizing training conversations (lessons), and grouping them into batches."""

import multiprocessing
from collections.abc import Iterator, Sequence
from itertools import chain, count
from random import Random
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from aot_chain.search.prompt import Turn
from aot_chain.training.lessons import Curriculum

_LESSONS_PER_TRANSFER = 128
"""The number of conversations that a worker process sends to the training process at a time."""


class Encoded(NamedTuple):
    """A tokenized conversation. The model is trained on the tokens after `prompt_length`."""

    ids: list[int]
    prompt_length: int


def encode(tokenizer: Any, turns: Sequence[Turn], limit: int) -> Encoded:
    """Tokenize a conversation, and truncate it to `limit` tokens.

    Everything before the last reply counts as the prompt, so only that reply is trained on.
    """
    messages = [{"role": role, "content": text} for role, text in turns]
    whole = tokenizer.apply_chat_template(messages, tokenize=False)
    prompt = tokenizer.apply_chat_template(
        messages[:-1], tokenize=False, add_generation_prompt=True
    )
    ids, prompt_ids = tokenizer([whole, prompt], add_special_tokens=False)["input_ids"]
    if len(prompt_ids) >= limit:
        raise ValueError(
            f"a prompt of {len(prompt_ids)} tokens fills the context of {limit}, which leaves no "
            "room for the reply to train on: shorten or remove that conversation"
        )
    return Encoded(ids[:limit], len(prompt_ids))


class _Lessons(Dataset[Encoded]):
    """An endless data set of tokenized training conversations of one kind, such as `aot` or `cot`.

    Each conversation is generated from a seed that depends on its index, so every worker process
    would generate the same one for that index.
    """

    def __init__(self, feed: "Feed", kind: str) -> None:
        self.feed = feed
        self.kind = kind

    def __getitem__(self, index: int) -> Encoded:
        feed = self.feed
        turns = feed.curriculum.draw(self.kind, Random(f"{feed.seed} {self.kind} {index}"))
        return encode(feed.tokenizer, turns, feed.limit)


class Feed:
    """Supplies training batches, in which each kind of lesson gets its share of tokens over time.

    Args:
        curriculum: The source of the lessons.
        tokenizer: A transformers tokenizer with a chat template.
        limit: The maximum number of tokens in one lesson.
        seed: The seed from which the lessons are generated.
        workers: The number of processes, for each kind of lesson, that generate lessons in
            advance. The batches are the same with or without them.
    """

    def __init__(
        self, curriculum: Curriculum, tokenizer: Any, limit: int, seed: int, workers: int = 0
    ) -> None:
        self.curriculum = curriculum
        self.tokenizer = tokenizer
        self.limit = limit
        self.seed = seed
        # A curriculum holds closures, which cannot be pickled, so workers must be forked.
        self.workers = workers if "fork" in multiprocessing.get_all_start_methods() else 0
        self.tokens = dict.fromkeys(curriculum.shares, 0)
        """The number of tokens supplied so far, for each kind of conversation."""
        self.lessons = dict.fromkeys(curriculum.shares, 0)
        """The number of conversations supplied so far, for each kind."""
        self._streams = {kind: self._stream(kind) for kind in curriculum.shares}

    def take(self, tokens: int) -> list[Encoded]:
        """Return the next batch, which has just enough conversations to reach `tokens` tokens."""
        shares = self.curriculum.shares
        batch = []
        while tokens > 0:
            # Take the kind that is furthest behind its share.
            kind = min(shares, key=lambda kind: self.tokens[kind] / shares[kind])
            lesson = next(self._streams[kind])
            batch.append(lesson)
            self.tokens[kind] += len(lesson.ids)
            self.lessons[kind] += 1
            tokens -= len(lesson.ids)
        return batch

    def _stream(self, kind: str) -> Iterator[Encoded]:
        """Yield the conversations of one kind, skipping as many as `self.lessons` has counted.

        The count is read when the first conversation is taken, so a resumed training can restore it
        after the feed is built.
        """
        loader = DataLoader(
            _Lessons(self, kind),
            batch_size=_LESSONS_PER_TRANSFER if self.workers else 1,
            sampler=count(self.lessons[kind]),
            collate_fn=list,
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers else None,
        )
        yield from chain.from_iterable(loader)
