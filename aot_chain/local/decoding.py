"""Generating a reply token by token, on a model that runs in this process and can rewind.

A checked search calls the model many times, and each prompt is the previous one with a different
ending. Reading every prompt from the beginning would take most of the time. So a `Decoder` caches
the keys and values of the tokens that it has read, and reads only the tokens that differ. We call
this a rewind.

`Generation` runs the sampling loop on top of a decoder. A grammar constrains the reply to a JSON
Schema. Where the grammar allows only one continuation, we append those tokens without asking the
model. They are read in one batch with the next token.

Suppose that a prompt ends in `2.`, and each step is an object with a `colour`. The grammar forces
` {"colour": "`, so the first thing that the model chooses is `red`. A check refuses the step, and
the search calls again with a prompt that ends in `2. {"colour": "gr`. The decoder already holds
everything before `gr`, so it discards `red"}` and reads only that one token.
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

from aot_chain.checks.grammars import loosened, with_local_times
from aot_chain.local.sampling import Sampling, Token

Logits = NDArray[np.float32]
_ReadLogits = Callable[[list[int]], Logits]
"""A function that returns the logits of the token that follows a sequence."""

_TOP_K = 50
"""Sample only from this many of the likeliest tokens, as transformers does by default. A single
unlikely token can make a small model write nonsense from there on."""
_JSON_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Query(NamedTuple):
    """A request for the logits that follow a preamble, a question and a prefix of its answer.

    `preamble_end` and `question_end` are offsets into `tokens`. They tell a cache which parts later
    queries will share.
    """

    tokens: tuple[int, ...]
    preamble_end: int
    question_end: int


class Scores(NamedTuple):
    """A decoder's answer to a batch of queries."""

    logits: list[Logits]
    """The logits of the token that follows each query."""
    tokens_read: int
    """The number of tokens that the model had to read, because they were not in the cache."""


class Decoder(Protocol):
    """An inference engine with a loaded model. It tokenizes text and computes next-token logits."""

    vocabulary: LLTokenizer
    context: int
    """The maximum number of tokens in one sequence."""
    start_token: int | None
    """The BOS token, if every prompt must begin with it whatever the chat template writes."""

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """Apply the model's chat template, and return the text up to where the model replies."""

    def tokenize(self, text: str) -> list[int]:
        """Tokenize part of a chat prompt. The name of a special token becomes that token."""

    def tokenize_plain(self, text: str) -> list[int]:
        """Tokenize a whole document, in which the name of a special token is ordinary text."""

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """Return the logits of the token that follows each sequence."""

    def score(self, queries: Sequence[Query], room: int) -> Scores:
        """Return the logits of the token that follows each query, reading them in one batch.

        `room` estimates how many tokens the cache should hold in addition to the preamble.
        """


def common_length(one: Sequence[int], other: Sequence[int]) -> int:
    """Return the length of the longest common prefix of two token sequences."""
    low = 0
    high = min(len(one), len(other))
    while low < high:  # A binary search. The first `low` tokens are known to be equal.
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


@lru_cache(maxsize=32)
def _compile_grammar(
    vocabulary: LLTokenizer, schema_json: str, is_a_step: bool
) -> LLMatcher | None:
    """Return a matcher for JSON that meets a schema. Warn and return None if that is impossible.

    A step of a plan follows its number, so it has a space before it and a line break after it.

    If the schema does not compile, we try again without its `pattern` keywords. A pattern may use
    lookahead, as pydantic's pattern for a Decimal does, and a grammar cannot express that.
    """
    start_rule = '" " value "\\n"' if is_a_step else "value"
    as_given = json.loads(schema_json)
    without_patterns = loosened(json.loads(schema_json), ["pattern"])
    for candidate in (as_given, without_patterns):
        schema = with_local_times(candidate)
        schema["x-guidance"] = _JSON_SPACING | {"lenient": True}
        grammar = f"start: {start_rule}\nvalue: %json {json.dumps(schema)}"
        matcher = LLMatcher(vocabulary, grammar, log_level=0)
        if not matcher.is_error():
            return matcher
    warnings.warn(
        "this schema cannot be compiled to a grammar, so the model's reply is not constrained to "
        f"it: {matcher.get_error()}",
        stacklevel=2,
    )
    return None


def _new_matcher(vocabulary: LLTokenizer, schema: Any, step_prefix: str | None) -> LLMatcher | None:
    """Return a matcher for one reply, advanced past the prefix of a step if there is one.

    Returns None if the reply cannot be constrained: there is no schema, the schema does not
    compile, or the grammar rejects the prefix.
    """
    if schema is None:
        return None
    compiled = _compile_grammar(vocabulary, json.dumps(schema), step_prefix is not None)
    if compiled is None:
        return None
    matcher = compiled.deep_copy()  # The compiled matcher is cached, so it must not advance.
    if not matcher.consume_tokens(vocabulary.tokenize_str(step_prefix or "")):
        return None
    return matcher


class _ListOpeners(NamedTuple):
    """The different tokens with which a model can open a JSON list.

    A model writes `[` alone before a line break, and `["` before a string on the same line. Our
    grammar allows no line break, so after a lone `[` the likeliest token left is often `]`, and the
    list comes out empty. Where the items are strings or objects, we rule the lone bracket out.
    """

    lone_bracket: int
    bracket_with_item: list[int]
    """The tokens that contain both the bracket and the opening of a string or an object."""
    other_item_starts: list[list[int]]
    """The tokens that begin a number, a nested list, `true`, `false` or `null`. Such items normally
    do follow a lone bracket."""

    def must_avoid_lone_bracket(self, matcher: LLMatcher, mask: NDArray[np.uint8]) -> bool:
        """Return whether the grammar expects a list here that holds only strings or objects."""
        if not mask[self.bracket_with_item].any():
            return False
        paths = ([self.lone_bracket, *start] for start in self.other_item_starts)
        return not any(matcher.validate_tokens(path) == len(path) for path in paths)


@lru_cache(maxsize=4)
def _list_openers(vocabulary: LLTokenizer) -> list[_ListOpeners]:
    """Return a vocabulary's tokens for opening a list, with and without a space before them."""

    def single_tokens(texts: list[str]) -> list[int]:
        """Return the token of each text that is exactly one token long."""
        tokenized = map(vocabulary.greedy_tokenize, texts)
        return [tokens[0] for tokens in tokenized if len(tokens) == 1]

    other_item_starts = [vocabulary.greedy_tokenize(character) for character in "-0123456789[tfn"]
    openers = []
    for bracket in ("[", " ["):
        with_item = single_tokens([bracket + '"', bracket + "{", bracket + '{"'])
        for lone_bracket in single_tokens([bracket]):
            openers.append(_ListOpeners(lone_bracket, with_item, other_item_starts))
    return openers


class _Reply:
    """A token sequence that is being generated, together with the state of its grammar.

    If `schema` describes one step of a plan, `step_prefix` is the part of that step with which the
    prompt ends. Otherwise it is None.
    """

    def __init__(
        self, vocabulary: LLTokenizer, prompt: list[int], schema: Any, step_prefix: str | None
    ) -> None:
        self.tokens = list(prompt)
        self._eos_tokens = vocabulary.eos_tokens
        self._has_ended = False
        self._list_openers = _list_openers(vocabulary)
        self._matcher = _new_matcher(vocabulary, schema, step_prefix)

    @property
    def is_finished(self) -> bool:
        """Whether the model has ended its turn, or the grammar allows no further token."""
        return self._has_ended or bool(self._matcher and self._matcher.is_stopped())

    def forced_tokens(self) -> list[int]:
        """Return the tokens that must come next, because the grammar allows nothing else."""
        return self._matcher.compute_ff_tokens() if self._matcher else []

    def constrain(self, logits: Logits) -> Logits:
        """Return the logits with minus infinity for each token that may not come next."""
        if not self._matcher:
            return logits
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        allowed = np.where(mask, logits[: len(mask)], np.float32(-np.inf))
        for openers in self._list_openers:
            if mask[openers.lone_bracket] and openers.must_avoid_lone_bracket(self._matcher, mask):
                allowed[openers.lone_bracket] = -np.inf
        return allowed

    def add(self, token: int) -> bool:
        """Append a token and return True. For an end-of-turn token, finish and return False."""
        self._has_ended = token in self._eos_tokens
        if self._has_ended:
            return False
        self.tokens.append(token)
        if self._matcher:
            self._matcher.consume_token(token)
        return True


def likeliest(logits: Logits, count: int) -> NDArray[np.intp]:
    """Return the `count` likeliest tokens, best first, leaving out any that are masked."""
    tokens = np.argpartition(-logits, min(count, len(logits) - 1))[:count]
    tokens = tokens[np.argsort(-logits[tokens])]
    return tokens[np.isfinite(logits[tokens])]


def log_total(logits: Logits) -> float:
    """Return the number to subtract from a logit to get its log probability."""
    return float(logits.max() + np.log(np.exp(logits - logits.max()).sum()))


def _sample(logits: Logits, temperature: float, random: np.random.Generator) -> int:
    """Choose the next token: the likeliest at temperature 0, and otherwise by top-k sampling."""
    if not temperature:
        return int(logits.argmax())
    tokens = likeliest(logits, _TOP_K)
    # Adding Gumbel noise and taking the maximum is the same as sampling from the softmax.
    noisy = logits[tokens] / temperature + random.gumbel(size=len(tokens))
    return int(tokens[np.argmax(noisy)])


class Generation:
    """Generates the replies for all the calls of one search.

    Between calls it remembers the latest token sequence, to count what each rewind discards.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._vocabulary = decoder.vocabulary
        self._tokens: list[int] = []
        """The latest prompt, followed by the reply to it so far."""
        self._is_generated: list[bool] = []
        """For each entry of `_tokens`, whether it was generated rather than given in a prompt."""

    def write(
        self, prompt: list[int], limit: int, sampling: Sampling, read: _ReadLogits
    ) -> Generator[Token, None, None]:
        """Generate a reply of at most `limit` tokens, and yield each token as it is chosen.

        The first item has no text, and only reports the rewind to this prompt. `read` returns the
        decoder's logits for a sequence, and may first wait for other calls to release the decoder.
        """
        yield self._rewind(prompt)
        vocabulary = self._vocabulary
        random = np.random.default_rng(sampling.seed)
        reply = _Reply(vocabulary, prompt, sampling.schema, sampling.step_prefix)
        # A token may end in the middle of a character.
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        forced: list[int] = []
        while len(reply.tokens) < len(prompt) + limit and not reply.is_finished:
            if not forced:
                forced = reply.forced_tokens()
            if forced:
                logits = None
                token = forced.pop(0)
            else:
                logits = reply.constrain(read(reply.tokens))
                token = _sample(logits, sampling.temperature, random)
            if not reply.add(token):
                break
            self._tokens.append(token)
            self._is_generated.append(True)
            text = utf8.decode(vocabulary.decode_bytes([token]))
            logprobs = None
            if sampling.alternatives:
                logprobs = self._logprobs(text, token, logits, sampling.alternatives)
            yield Token(text, logprobs)

    def _rewind(self, prompt: list[int]) -> Token:
        """Make `prompt` the current sequence, and report what was kept and what was discarded."""
        kept = common_length(prompt, self._tokens)
        discarded = sum(self._is_generated[kept:])
        self._tokens[kept:] = prompt[kept:]
        self._is_generated[kept:] = [False] * (len(prompt) - kept)
        return Token("", length=0, cached=kept, discarded=discarded)

    def _logprobs(self, text: str, token: int, logits: Logits | None, count: int) -> dict[str, Any]:
        """Return the log probabilities of a token and its likeliest alternatives, as Ollama does.

        `logits` is None for a token that the grammar forced, which is certain.
        """
        if logits is None:
            return {"token": text, "logprob": 0.0}
        total = log_total(logits)
        others = [
            {"token": self._vocabulary.decode_str([other]), "logprob": float(logits[other] - total)}
            for other in likeliest(logits, count).tolist()
            if not self._vocabulary.is_special_token(other)
        ]
        return {"token": text, "logprob": float(logits[token] - total), "top_logprobs": others}
