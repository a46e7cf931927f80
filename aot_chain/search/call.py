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


class Traits(NamedTuple):
    prefill: bool = False
    tuned: bool = False
    """Trained on our traces: it needs no examples, and cannot read a note."""
    schema: bool = False
    """Whether a reply can be held to a JSON Schema."""
    grammar_covers_prefill: bool = False
    """Whether a prefill would have to meet that schema too, so that the two do not go together."""
    local: bool = False
    """Whether it runs on the user's own server, where a call costs only its new tokens."""
    certain: bool = True
    """False while the server has yet to be asked what it can do."""
    reasons: bool = False
    """Whether it thinks before it writes, or must be taken to. Its replies are read to the end."""
    may_reason: bool = False
    """Whether only the usage of a reply can tell."""
    counts_as_it_goes: bool = False
    """Whether its usage is exact wherever we leave it."""
    rewinds: bool = False
    """Whether it runs in this process over one cache, so that a search is one generation."""
    needs_leading: bool = False
    """Only in recordings before version 5: the plan was asked for step by step from the start."""
    own_limit: int | None = None
    """The limit of output tokens that its owner set."""
    doubtful_limit: int | None = None
    """A limit that its owner may have set, or its client have filled in."""
    most_tokens: int | None = None
    """The highest limit that it takes."""
    thinking_budget: int = 0
    predicts: bool = False
    """Whether it lists the likely next tokens of plain text, and such requests are not paid for."""
    caches_with_schema: bool = False
    """Whether it caches long prompts unasked, and only for requests with the same schema."""

    @property
    def is_small(self) -> bool:
        """Whether to help it as a small model: it runs on the user's machine and does not think."""
        return self.local and not self.reasons

    @property
    def reasoning_room(self) -> int:
        return max(POLICY.reasoning_tokens, self.thinking_budget) if self.reasons else 0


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
    """A reply that is to be JSON."""

    schema: dict[str, Any]
    given: Any = None
    """What `with_structured_output` is handed. None means that the prompt shows the schema, and
    that a provider need only hold the reply to it if it can."""
    options: Mapping[str, Any] = {}
    """The user's other arguments of `with_structured_output`, such as `method`."""
    prepared: list[Any] | None = None
    """A chain's place for its latest request in the client's terms, which is slow to work out."""
    original: dict[str, Any] | None = None
    """For a repair with a schema of our own: the schema of the first request."""
    begun: str | None = None
    """For a model that rewinds: what the prefill holds of a step in that schema."""
    branches: Sequence[str] = ()
    """Other such starts, which may be tried next."""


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
    """One list for each prefix. It is empty if the server gave no probabilities."""
    tokens_read: int


@dataclass(frozen=True)
class Checkpoint:
    """Where a model goes on from, and what it is to write there."""

    prompt: Prompt
    """If its last turn is the assistant's, that is a prefill, which the model continues."""
    temperature: float | None = None
    """None leaves the model greedy, or as its owner set it."""
    reading: Literal["whole", "lines", "values", "tokens"] = "whole"
    """When the program is woken: at the end, after each line or token, or at JSON's marks."""
    size: int | None = None
    """The output tokens that it needs. None is a whole reply."""
    limit: Literal["ours", "step", "none"] = "ours"
    """A step's size is firm. With `none`, the request is left as the model's owner made it."""
    structured: Structured | None = None
    alternatives: bool = False
    """Whether to list the tokens that the model found likely at each place."""
    is_whole: Callable[[str], bool] | None = None
    """Whether the text so far is all that was asked for, so that we may hang up."""
    prediction: Prediction | None = None
    """If set, no reply is written. The call gets one of its `choices` for each prefix."""
    stands_alone: bool = False
    """Whether the prompt is sent without the user's messages."""
    unstreamed: bool = False
    """Whether to request the reply in one piece, from a client that can."""
    asks_for: str = ""
    """Names the parts of a document that a repair requests, without any of our wording. A recorded
    reply answers only a call that requests the same parts."""


@dataclass(frozen=True)
class Fault:
    """Why a call broke.

    transient: it may well work again. With a `feature`, the reply is void, and that is left out.
    limited: the same, after waiting out a rate limit.
    feature: the server turned down something that we can do without.
    filtered, overflow: it turned down the prompt's content, or its length.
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
    """Reasoning went uncounted. `output` is then the call's limit, for the budget alone."""
    discarded: int = 0
    """Earlier output that this call rewound over."""

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            cache_written=self.cache_written + other.cache_written,
            discarded=self.discarded + other.discarded,
        )


class WasThinking:
    """Comes among a reply's lines, where a mark shows that all before it was thinking."""


class Call:
    """A shell feeds it, and a program takes its text."""

    def __init__(
        self, checkpoint: Checkpoint, max_tokens: int, number: int, spend: Callable[[int], bool]
    ) -> None:
        self.checkpoint, self.max_tokens = checkpoint, max_tokens
        self.without = frozenset[str]()
        """Features that the server has rejected earlier in this run."""
        self.context_tokens = 0
        """An estimate of the user's own messages, which go with every prompt."""
        self.schema_tokens = 0
        """The same, of the tools and the schema."""
        self.number = number
        """Its place among the problem's calls. A retry of one that brought nothing shares it."""
        self.began = time.monotonic()
        self.ending: Ending | None = None
        self.fault: Fault | None = None
        self.reported: Tokens | None = None
        self.so_far: Tokens | None = None
        """What the provider has reported mid-stream."""
        self.answer_tools = frozenset[str]()
        """The names of the tool whose arguments are the reply, if there is one."""
        self.has_tool_calls = False
        """Whether the model has called one of the `tools=` that the user offered it."""
        self.hides_reasoning = self.has_reasoned = self.was_turned_away = False
        self.was_left = False
        """Of a stored call: that we hung up where its text ends."""
        self.is_from_earlier_release = False
        """Whether it is replayed from the recording of an earlier release."""
        self.rewinds = False
        """Whether it is part of a search's one generation."""
        self.is_free = False
        """Whether a cache answered it. It then counts against the budget, but is not billed."""
        self.choices: list[Choice] = []
        self.chunks: int | None = None
        """How many have come, from a server that sends one a token."""
        self.counted = 0
        """Output tokens charged to the budget so far."""
        self._spend = spend
        self._pieces: list[str] = []
        self._line_start = 0
        self._line_length = 0
        self._blanks = 0  # The white space at the end of the text so far.
        self._behind = 0  # Tokens in whole lines and in hidden reasoning.
        self._taken, self.last_line = 0, ""
        self._patience: int | None = None  # Tokens that we still let pass after leaving.

    def leave(self, patience: int) -> None:
        """The program has read enough. So many more tokens may pass, for the sake of the usage."""
        self._patience = patience

    @property
    def is_left(self) -> bool:
        return self._patience is not None

    def _let_pass(self, tokens: int) -> bool:
        assert self._patience is not None
        self._behind += tokens
        self._patience -= tokens
        return self._patience < 0

    def feed(self, text: str, hidden_tokens: int = 0) -> bool:
        """Take the next piece of the reply. True means that the program should run now."""
        if self._patience is not None:
            return self._let_pass(hidden_tokens + estimate_tokens(text))
        text = scrub(text)
        self._behind += hidden_tokens
        if "\n" in text:
            whole, _, rest = text.rpartition("\n")
            whole = "".join(self._pieces[self._line_start :]) + whole
            self._behind += estimate_tokens(whole) + 1
            self._pieces += [text[: len(text) - len(rest)], rest]
            self._line_start, self._line_length = len(self._pieces) - 1, len(rest)
        else:
            self._pieces.append(text)
            self._line_length += len(text)
        estimate = self._behind + self._line_length // 4 if self.chunks is None else self.chunks
        count = self.reported.output if self.reported else estimate
        if (is_whole := self.checkpoint.is_whole) and is_whole(self.text):
            self.end("stop")
        if self.checkpoint.structured and self._is_padded(text):
            self.end("stop")
        if count > self.counted:
            within = self._spend(count - self.counted)
            self.counted = count
            if not within or count > self.max_tokens:
                self.end("length")
        return self.ending is not None or bool(_WAKES[self.checkpoint.reading].search(text))

    def _is_padded(self, piece: str) -> bool:
        """Return whether complete JSON has just run into white space, which may never end."""
        before = self._blanks
        self._blanks = 0 if piece.strip() else before + len(piece)
        if not before <= POLICY.padding < self._blanks:
            return False
        return only_value(self.visible_text) is not MISSING

    def end(self, ending: Ending, fault: Fault | None = None) -> None:
        """Record the first reason why the reply is over."""
        if self.ending is None and not self.is_left:
            self.fault, self.ending = fault, ending

    def take(self) -> str:
        """The text that has come since the last time."""
        start, self._taken = self._taken, len(self._pieces)
        return "".join(self._pieces[start : self._taken])

    def lines(self, ends_in_a_line: bool = True) -> "Iterator[str | Read | WasThinking]":
        """Each line without its thinking, and a `Read` to yield whenever more must come.

        What follows the last newline is left in `last_line`. It is a whole line only if the reply
        ended by itself.
        """
        visible, rest, self._taken = Visible(), "", 0
        has_shown = False
        while True:
            ending = self.ending
            *whole, rest = (rest + self.take()).split("\n")
            if ends_in_a_line and rest and ending == "stop":
                whole, rest = [*whole, rest], ""
            closings, seen = visible.closings, visible.lines(whole)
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
        """Whether it broke before it gave the program anything to read."""
        return self.fault is not None and not _WAKES[self.checkpoint.reading].search(self.text)

    @property
    def tokens_seen(self) -> int:
        if self.chunks is not None:
            return self.chunks
        return self._behind + estimate_tokens("".join(self._pieces[self._line_start :]))

    @property
    def prompt_tokens(self) -> int:
        """An estimate."""
        return self.checkpoint.prompt.estimated_tokens() + self.context_tokens + self.schema_tokens

    def tokens(self) -> Tokens:
        """What the provider reported or, as after an early stop, an estimate."""
        if self.reported:
            return self.reported
        if self.was_turned_away:
            return Tokens(0, 0)
        output = max(self.tokens_seen, self.counted)
        if self.so_far and self.so_far.output > 1:  # It holds the reasoning, which comes first.
            read, written = self.so_far.input or self.prompt_tokens, max(self.so_far.output, output)
            return self.so_far._replace(input=read, output=written, estimated=True)
        if self.hides_reasoning and "<think>" not in self.text:
            most = self.max_tokens
            if self.checkpoint.limit == "none":  # It is the whole budget, and a repair needs some.
                most = min(most, output + POLICY.reasoning_tokens)
            return Tokens(self.prompt_tokens, max(output, most), estimated=True, unseen=True)
        return Tokens(self.prompt_tokens, output, estimated=True)


class Read(NamedTuple):
    """Start or advance a call, until it has lines to read or has ended."""

    call: Call
    seconds: float = math.inf
    """The longest to wait, within the budget."""


class Close(NamedTuple):
    """Hang up, after waiting so many seconds at most for the stream to end by itself."""

    call: Call
    seconds: float = 0
