"""One call to a model: what the model can do, what it is asked, and its reply as it arrives."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from aot_chain.notations.scanner import MISSING, only_value
from aot_chain.notations.thinking import Visible
from aot_chain.policy import POLICY
from aot_chain.search.prompt import Prompt
from aot_chain.text import estimate_tokens, scrub

MAX_PADDING = 256
"""The characters of white space after complete JSON at which a reply is over. A grammar lets a
model write white space without end, and no layout needs this much."""
MIN_CACHED_PROMPT_TOKENS = 1024
"""The shortest prompt that OpenAI and Anthropic cache."""


class Traits(NamedTuple):
    """What a model and its server can do. Recordings store these fields by name."""

    prefill: bool = False
    tuned: bool = False
    """Whether the model was trained on our traces. It needs no examples, and cannot read notes."""
    schema: bool = False
    """Whether a reply can be constrained to a JSON Schema."""
    grammar_covers_prefill: bool = False
    """Whether a reply's schema applies to its prefill too, so that a call cannot have both."""
    local: bool = False
    """Whether the model runs on the user's own machine or server. Searches do not read this field,
    but the properties that say what follows from it."""
    certain: bool = True
    """Whether these traits are final. False until the server has been asked what it can do."""
    reasons: bool = False
    """Whether the model is known or assumed to think first. Its replies are read to the end."""
    may_reason: bool = False
    """Whether the model may reason in secret, which only the usage of a reply can reveal."""
    counts_as_it_goes: bool = False
    """Whether the model reports exact usage even when its stream is cancelled."""
    rewinds: bool = False
    """Whether the model runs in this process and rewinds its cache, so a search is one query."""
    needs_leading: bool = False
    """Whether a plan should begin in step-by-step mode, because the server says that the model
    has very few parameters. Such a model's first free reply is nearly always wasted. We cannot
    rename this field, because recordings store it by name."""
    own_limit: int | None = None
    """The limit of output tokens that the user set on the model."""
    doubtful_limit: int | None = None
    """A limit of output tokens that may be the user's, or only the client's default."""
    most_tokens: int | None = None
    """The highest limit of output tokens that the model accepts."""
    thinking_budget: int = 0
    predicts: bool = False
    """Whether the model lists the likely next tokens of plain text, at no charge."""
    caches_with_schema: bool = False
    """Whether the provider caches long prompts unasked, but only for requests with one schema."""

    @property
    def calls_are_cheap(self) -> bool:
        """Whether a call costs only its new tokens, with no bill, no quota and a cached prompt."""
        return self.local

    @property
    def is_small(self) -> bool:
        """Whether to expect a small model's mistakes, such as repeating a refused value.

        We assume this of any model on the user's machine, whatever its size.
        """
        return self.local

    @property
    def is_small_without_reasoning(self) -> bool:
        """Whether the model is small and answers at once, so that many short calls suit it."""
        return self.is_small and not self.reasons

    @property
    def reasoning_room(self) -> int:
        return max(POLICY.reasoning_tokens, self.thinking_budget) if self.reasons else 0


# For each value of `CallSpec.reading`, the text that wakes the program. "whole" never matches.
_WAKES = {
    "whole": re.compile("(?!)"),
    "lines": re.compile("\n"),
    "tokens": re.compile(".", re.DOTALL),
    "values": re.compile(r"[,\[\]{}\n]"),
}
Ending = Literal["stop", "length", "timeout", "refusal", "content_filter", "fault"]


NextTokens = list[tuple[str, float]]
"""The likeliest tokens at one place, with their log probabilities. An empty one ends the text."""


class Choice(NamedTuple):
    """A token that the model wrote, and those that it might have, with their log probabilities."""

    token: str
    logprob: float
    others: NextTokens


class Structured(NamedTuple):
    """A request that a reply be JSON which meets a schema."""

    schema: dict[str, Any]
    given: Any = None
    """The schema as it is passed to `with_structured_output`. None means that the prompt shows the
    schema, and that the provider need only enforce it if it can."""
    options: Mapping[str, Any] = {}
    """The user's other arguments of `with_structured_output`, such as `method`."""
    prepared: list[Any] | None = None
    """A chain's cache of its latest request in the client's terms, which is slow to work out."""
    original: dict[str, Any] | None = None
    """The schema of the first request, if this request is a repair with a schema of our own."""
    step_prefix: str | None = None
    """The part of the JSON value that the prefill already holds. Only for a model that rewinds."""


class AnswerPrefix(NamedTuple):
    """A question in plain text, and as much of its answer as has been written."""

    question: str
    answer: str = ""


class Prediction(NamedTuple):
    """A request for the likely next tokens of some answers. No chat template is applied.

    The model reads the preamble, the user's messages, and then one question and its answer.
    """

    preamble: str
    prefixes: Sequence[AnswerPrefix]
    room: int
    """About how many tokens all of the problem's questions take, so that a cache can hold them."""


@dataclass(frozen=True)
class Predicted:
    """A model's answer to a `Prediction`."""

    tokens: Sequence[NextTokens] = field(repr=False)
    """The likely next tokens of each prefix. A list is empty if the server gave none."""
    tokens_read: int


@dataclass(frozen=True)
class CallSpec:
    """The request of one call: the prompt to continue from, and what the model is to write."""

    prompt: Prompt
    """The prompt. If its last turn is the assistant's, the model continues it as a prefill."""
    temperature: float | None = None
    """The sampling temperature. None leaves the model greedy, or as the user configured it."""
    reading: Literal["whole", "lines", "values", "tokens"] = "whole"
    """When the program is woken: at the end, after each line or token, or at JSON's marks."""
    size: int | None = None
    """The output tokens that the reply needs. None means the usual size of a whole reply."""
    limit: Literal["ours", "step", "none"] = "ours"
    """Who limits output tokens. "ours" uses `size` unless the model has its own limit, "step" uses
    the lower of the two, and "none" leaves the request as the user configured the model."""
    structured: Structured | None = None
    alternatives: bool = False
    """Whether to list the tokens that the model found likely at each place."""
    is_whole: Callable[[str], bool] | None = None
    """Tells whether the text so far is all that was asked for, so the stream may be cancelled."""
    prediction: Prediction | None = None
    """A request for next tokens in place of a reply. `Call.choices` gets one for each prefix."""
    stands_alone: bool = False
    """Whether the prompt is sent without the user's messages."""
    unstreamed: bool = False
    """Whether to request the reply in one piece, from a client that can."""
    asks_for: str = ""
    """Names the parts of a document that a repair requests, without any of our wording. A recorded
    reply answers only a call that requests the same parts."""


@dataclass(frozen=True)
class TransportError:
    """An error that made a call fail. Its `kind` says what can be done about it.

    transient: a retry may work. If `feature` is set, the reply is void and the retry omits that.
    limited: a retry may work, after waiting out a rate limit.
    feature: the server rejected `feature`, an option that we can do without.
    filtered, overflow: the server rejected the prompt's content, or its length.
    """

    kind: Literal["transient", "limited", "feature", "filtered", "overflow", "fatal"]
    error: BaseException
    feature: str = ""
    retry_after: float | None = None


class Tokens(NamedTuple):
    input: int
    output: int
    cached: int = 0
    estimated: bool = False
    cache_written: int = 0
    unseen: bool = False
    """Whether hidden reasoning went uncounted. `output` is then an upper bound, for the budget."""
    discarded: int = 0
    """The tokens of earlier output that this call threw away by rewinding."""

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            cache_written=self.cache_written + other.cache_written,
            discarded=self.discarded + other.discarded,
        )


class WasThinking:
    """Yielded by `Call.lines` when a tag such as `</think>` shows earlier lines to be thinking."""


class Call:
    """One reply as it arrives. The I/O shell calls `feed`, and a search program reads the text."""

    def __init__(
        self, spec: CallSpec, max_tokens: int, number: int, spend: Callable[[int], bool]
    ) -> None:
        self.spec = spec
        self.max_tokens = max_tokens
        self.without = frozenset[str]()
        """Features that the server has rejected earlier in this run."""
        self.context_tokens = 0
        """The estimated tokens of the user's own messages, which are sent with every prompt."""
        self.schema_tokens = 0
        """The estimated tokens of the request's tools and schema."""
        self.number = number
        """The call's position in its problem. A retry after an empty failure keeps the number."""
        self.began = time.monotonic()
        self.ending: Ending | None = None
        self.fault: TransportError | None = None
        self.reported: Tokens | None = None
        self.so_far: Tokens | None = None
        """The usage that the provider has reported mid-stream. `reported` is the final usage."""
        self.answer_tools = frozenset[str]()
        """The names of the tool whose arguments are the reply, if there is one."""
        self.has_tool_calls = False
        """Whether the model has called one of the `tools=` that the user offered it."""
        self.hides_reasoning = False
        self.has_reasoned = False
        self.was_turned_away = False  # The request never reached a model, so it cost nothing.
        self.was_left = False
        """Whether this call replays a stream that we had cancelled where its text ends."""
        self.is_from_earlier_release = False
        """Whether the call is replayed from the recording of an earlier release."""
        self.rewinds = False
        """Whether the call is part of a search on a model that rewinds, billed as one query."""
        self.is_free = False
        """Whether a cache answered the call. It counts against the budget, but is not billed."""
        self.choices: list[Choice] = []
        self.chunks: int | None = None
        """The number of chunks received, if the server sends one for each token, or else None."""
        self.counted = 0
        """Output tokens charged to the budget so far."""
        self._spend = spend
        self._pieces: list[str] = []
        self._line_start = 0
        self._line_length = 0
        self._trailing_blanks = 0
        self._tokens_before_line = 0  # In whole lines, hidden reasoning and discarded text.
        self._taken = 0  # The number of pieces that `take` has returned.
        self.last_line = ""
        self._patience: int | None = None  # The tokens that may still arrive after `leave`.

    def leave(self, patience: int) -> None:
        """Stop reading, but let up to `patience` more tokens arrive, in order to get the usage."""
        self._patience = patience

    @property
    def is_left(self) -> bool:
        return self._patience is not None

    def _discard(self, tokens: int) -> bool:
        assert self._patience is not None
        self._tokens_before_line += tokens
        self._patience -= tokens
        return self._patience < 0

    def feed(self, text: str, hidden_tokens: int = 0) -> bool:
        """Add the next piece of the reply. Returns whether the program should run now."""
        if self._patience is not None:
            return self._discard(hidden_tokens + estimate_tokens(text))
        text = scrub(text)
        self._tokens_before_line += hidden_tokens
        if "\n" in text:
            whole, _, rest = text.rpartition("\n")
            whole = "".join(self._pieces[self._line_start :]) + whole
            self._tokens_before_line += estimate_tokens(whole) + 1
            self._pieces += [text[: len(text) - len(rest)], rest]
            self._line_start = len(self._pieces) - 1
            self._line_length = len(rest)
        else:
            self._pieces.append(text)
            self._line_length += len(text)
        estimate = self._tokens_before_line + self._line_length // 4
        received = estimate if self.chunks is None else self.chunks
        count = self.reported.output if self.reported else received
        if (is_whole := self.spec.is_whole) and is_whole(self.text):
            self.end("stop")
        if self.spec.structured and self._is_padded(text):
            self.end("stop")
        if count > self.counted:
            within = self._spend(count - self.counted)
            self.counted = count
            if not within or count > self.max_tokens:
                self.end("length")
        return self.ending is not None or bool(_WAKES[self.spec.reading].search(text))

    def _is_padded(self, piece: str) -> bool:
        """Return whether complete JSON has just run into white space, which may never end."""
        before = self._trailing_blanks
        self._trailing_blanks = 0 if piece.strip() else before + len(piece)
        if not before <= MAX_PADDING < self._trailing_blanks:
            return False
        return only_value(self.visible_text) is not MISSING

    def end(self, ending: Ending, fault: TransportError | None = None) -> None:
        """Record why the reply is over, unless it has already ended or been left."""
        if self.ending is None and not self.is_left:
            self.fault = fault
            self.ending = ending

    def take(self) -> str:
        """Return the text that has arrived since the last `take`."""
        start = self._taken
        self._taken = len(self._pieces)
        return "".join(self._pieces[start : self._taken])

    def lines(self, ends_in_a_line: bool = True) -> "Iterator[str | Read | WasThinking]":
        """Yield each line without its thinking, or a `Read` that the caller must yield for more.

        Text after the last newline is left in `last_line`. With `ends_in_a_line`, it is yielded as
        a line instead, if the reply ended by itself.
        """
        self._taken = 0
        visible = Visible()
        rest = ""
        has_shown = False
        while True:
            ending = self.ending
            *whole, rest = (rest + self.take()).split("\n")
            if ends_in_a_line and rest and ending == "stop":
                whole.append(rest)
                rest = ""
            closings = visible.closings
            seen = visible.lines(whole)
            self.last_line = (visible(rest) or "") if ending and rest else ""
            if has_shown and visible.closings > closings:
                yield WasThinking()
            has_shown |= bool(seen)
            yield from seen
            if ending:
                return
            yield Read(self)

    @property
    def pieces(self) -> int:
        return len(self._pieces)

    @property
    def text(self) -> str:
        """The reply as it was sent, thinking included."""
        return "".join(self._pieces)

    @property
    def visible_text(self) -> str:
        return "\n".join(Visible().lines(self.text.split("\n")))

    @property
    def brought_nothing(self) -> bool:
        """Whether the call failed before it gave the program anything to read."""
        return self.fault is not None and not _WAKES[self.spec.reading].search(self.text)

    @property
    def tokens_seen(self) -> int:
        if self.chunks is not None:
            return self.chunks
        return self._tokens_before_line + estimate_tokens("".join(self._pieces[self._line_start :]))

    @property
    def prompt_tokens(self) -> int:
        """The estimated tokens of the request, with the user's messages, tools and schema."""
        return self.spec.prompt.estimated_tokens() + self.context_tokens + self.schema_tokens

    def tokens(self) -> Tokens:
        """Return the usage that the provider reported, or an estimate if it reported none."""
        if self.reported:
            return self.reported
        if self.was_turned_away:
            return Tokens(0, 0)
        output = max(self.tokens_seen, self.counted)
        if self.so_far and self.so_far.output > 1:  # This covers reasoning, which comes first.
            read = self.so_far.input or self.prompt_tokens
            written = max(self.so_far.output, output)
            return self.so_far._replace(input=read, output=written, estimated=True)
        if self.hides_reasoning and "<think>" not in self.text:
            most = self.max_tokens
            if self.spec.limit == "none":  # `most` is the whole budget. Keep some to repair.
                most = min(most, output + POLICY.reasoning_tokens)
            return Tokens(self.prompt_tokens, max(output, most), estimated=True, unseen=True)
        return Tokens(self.prompt_tokens, output, estimated=True)


class Read(NamedTuple):
    """An effect: start or advance a call, until it has text to read or has ended."""

    call: Call
    seconds: float = math.inf
    """The longest time to wait for text. The budget's deadline applies too."""


class Close(NamedTuple):
    """An effect: cancel a call's stream, after waiting up to `seconds` for it to end by itself."""

    call: Call
    seconds: float = 0
