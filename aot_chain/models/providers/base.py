"""What we ask of every provider's record, and the answers for a model that is not listed."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from aot_chain.models.memory import Memory, memory_of
from aot_chain.models.servers import Server
from aot_chain.search.call import Request

Arguments = dict[str, Any]

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens")
_REASONING_NAME = re.compile(
    r"(^|[/.])(o\d\b|gpt-([5-9]|oss))|reason|think|\br1\b|qwq|qwen3|magistral|gemini-(2\.5|[3-9])",
    re.IGNORECASE,
)
_CLAUDE_ON_REQUEST = re.compile(r"claude-(3|\w+-4)")
"""These think only when they are asked to."""


@dataclass
class Wanted:
    """The settings of one call, in no provider's terms. None leaves the model's own."""

    request: Request
    number: int
    """The call's place among those of its problem."""
    seconds: float
    temperature: float | None
    max_tokens: int | None
    schema: dict[str, Any] | None
    alternatives: bool
    prefill: bool
    without: frozenset[str]


class Provider:
    listed = False
    """Whether we know its client. A stream of its that ends with no finish reason was cut off."""
    priced_as: ClassVar[str | None] = None
    """Its id in genai-prices."""
    in_process: ClassVar[bool] = False
    shows_thinking: ClassVar[bool] = False
    """Whether all reasoning is streamed, so that we can count it."""
    token_a_chunk: ClassVar[bool] = False
    keeps_reasoning: ClassVar[bool] = False
    """Whether an earlier reply can be sent back with its reasoning."""
    leaves_streams_open: ClassVar[bool] = False
    """Whether the connection of a stream that we left may stay open until it is collected."""

    def __init__(self, llm: Any, bound: Arguments, from_string: bool) -> None:
        self.llm, self.bound, self.from_string = llm, bound, from_string

    def setting(self, *names: str) -> Any:
        """The first of these that the model's owner bound, or else that the model has."""
        sources = (self.bound, vars(self.llm), vars(self.llm).get("model_kwargs") or {})
        found = (source.get(name) for source in sources for name in names)
        return next((value for value in found if value is not None), None)

    @cached_property
    def name(self) -> str:
        given = self.setting("model_name", "model", "model_id", "deployment_name")
        return str(given or type(self.llm).__name__)

    @property
    def profile(self) -> dict[str, Any]:
        """It is not that of another model, whose name is bound."""
        own = vars(self.llm).get("model_name") or vars(self.llm).get("model")
        return (self.setting("profile") or {}) if self.bound.get("model", own) == own else {}

    @property
    def description(self) -> str:
        """Its name, and the settings of its owner's that change what it writes."""
        names = ("temperature", "top_p", "reasoning_effort", *_TOKEN_LIMITS)
        settings = [f"{n}={self.setting(n)}" for n in names if self.setting(n) is not None]
        return f"{self.name} ({', '.join(settings)})" if settings else self.name

    @cached_property
    def memory(self) -> Memory:
        if not self.listed:
            return Memory()
        host = self.setting(
            "azure_endpoint", "api_base", "openai_api_base", "anthropic_api_url", "base_url",
            "endpoint_url", "groq_api_base", "openrouter_api_base",
        )  # fmt: skip
        about = [type(self), self.address or host, self.description, self.reasoning_setting]
        return memory_of(repr(about))

    # The server

    @property
    def over_http(self) -> bool:
        return self.listed and not self.in_process

    @property
    def address(self) -> str | None:
        """That of a server which may be the user's own, and can be asked what it is."""
        return None

    def look(self, seconds: float) -> Server:
        return Server()

    @property
    def is_priced(self) -> bool:
        return self.priced_as is not None or (self.from_string and not self.listed)

    @property
    def is_local(self) -> bool:
        return False

    @property
    def continues(self) -> bool:
        """Whether it is known to continue a prefill, without asking its server."""
        return False

    @property
    def holds_schema(self) -> bool:
        return False

    @property
    def one_system(self) -> bool:
        """Whether the user's system messages must join ours."""
        return True

    # The model

    @property
    def reasoning_setting(self) -> bool | None:
        """Whether its owner has turned reasoning on or off."""
        effort = self.setting("reasoning_effort")
        return None if effort is None else effort != "none"

    @property
    def reasons(self) -> bool | None:
        """None if nothing says."""
        if self.memory.reasons or self.reasoning_setting is not None:
            return self.memory.reasons or self.reasoning_setting
        if "claude" in self.name:
            return self.always_thinks
        if (known := self.profile.get("reasoning_output")) is not None:
            return bool(known)
        return True if _REASONING_NAME.search(self.name) else self.memory.reasons

    @property
    def always_thinks(self) -> bool:
        """Of a Claude: whether it thinks without being asked to."""
        return "thinking" in self.name or not _CLAUDE_ON_REQUEST.search(self.name)

    @property
    def may_hide_reasoning(self) -> bool:
        """Whether a model that nothing is known of must be taken to reason."""
        return self.listed and self.address is None

    @property
    def thinking_budget(self) -> int:
        """What a limit of output tokens must exceed."""
        return 0

    @property
    def own_limit(self) -> int | None:
        limit = self.setting(*_TOKEN_LIMITS)
        return limit if isinstance(limit, int) and limit > 0 else None

    @property
    def doubtful_limit(self) -> int | None:
        return None

    @property
    def takes_temperature(self) -> bool:
        return self.profile.get("temperature") is not False or self.reasoning_setting is False

    # One call

    def cache_mark(self, role: str) -> Arguments | None:
        """What a text block of this role needs, to end a cached prefix."""
        return None

    def marked(self, blocks: list[Any], mark: Arguments) -> list[Any]:
        return [*blocks[:-1], blocks[-1] | mark]

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        """The model to call, and its arguments. These are not portable, so we set its fields."""
        fields = getattr(type(self.llm), "model_fields", {})
        limit = next((n for n in (*_TOKEN_LIMITS, "max_new_tokens") if n in fields), "")
        settings = given(temperature=wanted.temperature, **{limit: wanted.max_tokens})
        update = {name: value for name, value in settings.items() if name in fields}
        arguments = self.bound | {n: value for n, value in settings.items() if n in self.bound}
        return (self.llm.model_copy(update=update) if update else self.llm), arguments

    def features(self, wanted: Wanted) -> set[str]:
        """What `call` asks for beyond `wanted`, and could do without."""
        return set()

    def timeout(self, wanted: Wanted, *names: str) -> float | None:
        """To free a connection that stalls past the budget, unless the model's own is shorter."""
        own = self.setting("timeout", *names)
        is_longer = not own or (isinstance(own, int | float) and own > wanted.seconds)
        return wanted.seconds + 0.5 if is_longer else None


def given(**arguments: Any) -> Arguments:
    return {name: value for name, value in arguments.items() if value is not None}
