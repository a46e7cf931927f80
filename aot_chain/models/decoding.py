"""Writing a reply over a decoder that can rewind.

A decoder keeps the keys and values of what it has read, so a prompt costs only the tokens that
differ from the last. A grammar holds the form, and the tokens that it forces are read in one batch
with the next, and never decoded. Other starts of the same step run ahead in that batch.
"""

import codecs
import json
import warnings
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from aot_chain.models.grammars import loosened, with_local_times
from aot_chain.models.local import Sampling, Token

Logits = NDArray[np.float32]
_TOP_K = 50
"""As in transformers' own sampling. One draw from the long tail sends a small model into noise."""
_MOST_KEPT = 64
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Query(NamedTuple):
    """The tokens of a preamble, a question and the start of its answer.

    The two offsets tell a cache which parts later queries will share.
    """

    tokens: tuple[int, ...]
    preamble_end: int
    question_end: int


class Scores(NamedTuple):
    logits: list[Logits]
    """The logits of the token that follows each query."""
    tokens_read: int
    """How many tokens were not in the cache."""


class Decoder(Protocol):
    vocabulary: LLTokenizer
    context: int
    """The most tokens in a sequence."""
    width: int
    """The most sequences in a batch."""
    start_token: int | None
    """The BOS token, if every prompt must begin with it whatever the chat template writes."""

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """Apply the model's chat template, up to the start of its turn."""

    def tokenize(self, text: str) -> list[int]: ...

    def tokenize_plain(self, text: str) -> list[int]:
        """Tokenize a whole document, in which the name of a special token is ordinary text."""

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """Those of the token that follows each sequence."""

    def score(self, queries: Sequence[Query], room: int) -> Scores:
        """Read queries in one batch. The cache should hold `room` tokens beyond the preamble."""


def shared(one: Sequence[int], other: Sequence[int]) -> int:
    """The length of the common prefix."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


@lru_cache(maxsize=32)
def _matcher(vocabulary: LLTokenizer, schema: str, is_a_step: bool) -> LLMatcher | None:
    """A pattern may look ahead, as that of a Decimal does, and no grammar can."""
    around = '" " value "\\n"' if is_a_step else "value"
    for held in (json.loads(schema), loosened(json.loads(schema), ["pattern"])):
        held = with_local_times(held)
        held["x-guidance"] = _SPACING | {"lenient": True}
        grammar = f"start: {around}\nvalue: %json {json.dumps(held)}"
        if not (matcher := LLMatcher(vocabulary, grammar, log_level=0)).is_error():
            return matcher
    warnings.warn(
        f"no grammar can hold the model to this schema: {matcher.get_error()}", stacklevel=2
    )
    return None


class _Bracket(NamedTuple):
    """The tokens that open a list.

    A model writes `[` alone before a line break, and `["` before a string on the same line. Our
    grammar allows no line break, so after a lone `[` the likeliest token left is often `]`, and the
    list comes out empty. Where the items are strings or objects, we rule the lone bracket out.
    """

    alone: int
    with_item: list[int]
    """The tokens that hold the bracket and the start of a string or an object."""
    scalars: list[list[int]]
    """The other ways to begin an item, which do follow a lone bracket."""

    def is_dead_end(self, matcher: LLMatcher, mask: NDArray[np.uint8]) -> bool:
        if not mask[self.with_item].any():
            return False
        paths = ([self.alone, *scalar] for scalar in self.scalars)
        return not any(matcher.validate_tokens(path) == len(path) for path in paths)


@lru_cache(maxsize=4)
def _brackets(vocabulary: LLTokenizer) -> list[_Bracket]:
    def single(texts: list[str]) -> list[int]:
        spelt = map(vocabulary.greedy_tokenize, texts)
        return [tokens[0] for tokens in spelt if len(tokens) == 1]

    scalars = [vocabulary.greedy_tokenize(text) for text in (*"-0123456789[", "t", "f", "n")]
    return [
        _Bracket(alone, single([text + '"', text + "{", text + '{"']), scalars)
        for text in ("[", " [")
        for alone in single([text])
    ]


class _Branch:
    """One reply as it grows. `begun` is what the prompt already holds of a step."""

    def __init__(
        self, vocabulary: LLTokenizer, prompt: list[int], schema: Any, begun: str | None
    ) -> None:
        self.tokens, self._ends, self._has_ended = list(prompt), vocabulary.eos_tokens, False
        self._brackets = _brackets(vocabulary)
        known = (
            None if schema is None else _matcher(vocabulary, json.dumps(schema), begun is not None)
        )
        matcher, start = known and known.deep_copy(), vocabulary.tokenize_str(begun or "")
        self._matcher = matcher if matcher and matcher.consume_tokens(start) else None

    @property
    def is_over(self) -> bool:
        return self._has_ended or bool(self._matcher and self._matcher.is_stopped())

    def forced(self) -> list[int]:
        return self._matcher.compute_ff_tokens() if self._matcher else []

    def allowed(self, logits: Logits) -> Logits:
        if not self._matcher:
            return logits
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        allowed = np.where(mask, logits[: len(mask)], np.float32(-np.inf))
        for bracket in self._brackets:
            if mask[bracket.alone] and bracket.is_dead_end(self._matcher, mask):
                allowed[bracket.alone] = -np.inf
        return allowed

    def add(self, token: int) -> bool:
        """False if that ends the turn."""
        self._has_ended = token in self._ends
        if not self._has_ended:
            self.tokens.append(token)
            if self._matcher:
                self._matcher.consume_token(token)
        return not self._has_ended


def likeliest(logits: Logits, count: int) -> NDArray[np.intp]:
    tokens = np.argpartition(-logits, min(count, len(logits) - 1))[:count]
    tokens = tokens[np.argsort(-logits[tokens])]
    return tokens[np.isfinite(logits[tokens])]


def log_total(logits: Logits) -> float:
    """Return the number to subtract from a logit to get its log probability."""
    return float(logits.max() + np.log(np.exp(logits - logits.max()).sum()))


def _draw(logits: Logits, temperature: float, random: np.random.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    tokens = likeliest(logits, _TOP_K)
    return int(tokens[np.argmax(logits[tokens] / temperature + random.gumbel(size=len(tokens)))])


class Generation:
    """All the calls of one search. `read` gives a decoder's logits, once it is this one's turn."""

    def __init__(self, decoder: Decoder) -> None:
        self._vocabulary, self._width = decoder.vocabulary, decoder.width
        self._tokens: list[int] = []
        self._is_written: list[bool] = []
        """For each of those tokens, whether it is the model's and not a prompt's."""
        self._kept: dict[tuple[int, ...], Logits] = {}

    def write(
        self,
        prompt: list[int],
        limit: int,
        sampling: Sampling,
        read: Callable[[list[list[int]]], list[Logits]],
    ) -> Generator[Token, None, None]:
        yield self._rewind(prompt)
        vocabulary, random = self._vocabulary, np.random.default_rng(sampling.seed)
        own, *others = (
            _Branch(vocabulary, tokens, sampling.schema, begun)
            for begun, tokens in [(sampling.begun, prompt), *sampling.branches]
        )
        utf8, forced = codecs.getincrementaldecoder("utf-8")("replace"), list[int]()
        while len(own.tokens) < len(prompt) + limit and not own.is_over:
            if forced := forced or own.forced():
                token, logits = forced.pop(0), None
            else:
                logits = own.allowed(self._logits(own, others, read))
                token = _draw(logits, sampling.temperature, random)
            if own.add(token):
                self._tokens.append(token)
                self._is_written.append(True)
                text, count = utf8.decode(vocabulary.decode_bytes([token])), sampling.alternatives
                yield Token(text, self._choice(text, token, logits, count) if count else None)

    def _rewind(self, prompt: list[int]) -> Token:
        kept = shared(prompt, self._tokens)
        discarded = sum(self._is_written[kept:])
        self._tokens[kept:] = prompt[kept:]
        self._is_written[kept:] = [False] * (len(prompt) - kept)
        return Token("", length=0, cached=kept, discarded=discarded)

    def _logits(
        self, own: _Branch, others: list[_Branch], read: Callable[[list[list[int]]], list[Logits]]
    ) -> Logits:
        kept = self._kept
        if (key := tuple(own.tokens)) not in kept:
            ahead = (other.tokens for other in others if self._run_ahead(other))
            batch = [own.tokens, *ahead][: self._width]
            kept.update(zip(map(tuple, batch), read(batch), strict=True))
        logits = kept[key]
        while len(kept) > _MOST_KEPT:
            del kept[next(iter(kept))]
        return logits

    def _run_ahead(self, branch: _Branch) -> bool:
        """Write on greedily, as far as the logits are known. False if that ends it."""
        while not branch.is_over:
            if not (tokens := branch.forced()):
                if (logits := self._kept.get(tuple(branch.tokens))) is None:
                    return True
                tokens = [int(branch.allowed(logits).argmax())]
            for token in tokens:
                branch.add(token)
        return False

    def _choice(self, text: str, token: int, logits: Logits | None, count: int) -> dict[str, Any]:
        if logits is None:
            return {"token": text, "logprob": 0.0}
        total = log_total(logits)
        others = [
            {"token": self._vocabulary.decode_str([other]), "logprob": float(logits[other] - total)}
            for other in likeliest(logits, count).tolist()
            if not self._vocabulary.is_special_token(other)
        ]
        return {"token": text, "logprob": float(logits[token] - total), "top_logprobs": others}
