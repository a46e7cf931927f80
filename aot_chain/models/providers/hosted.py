"""The hosted providers that have a client of their own."""

import re
from typing import Any

from aot_chain.models import steering
from aot_chain.models.providers.base import Arguments, Provider, Wanted, given

_CLAUDE_WITH_PREFILL = re.compile(r"claude-(3|\w+-4(-[0-5])?(-\d{8}|-latest|@|$))")
_GEMINI_AT_ITS_DEFAULT = re.compile(r"gemini-(2\.5|[3-9]|.*latest)")
"""Google serves the names of 2.5 with Gemini 3."""
_BEDROCK_WITH_CACHE = re.compile(r"claude-(3-7|3-5-haiku|[a-z]+-[4-9])|amazon\.nova")
_EPHEMERAL = {"cache_control": {"type": "ephemeral"}}


class _ServesClaude(Provider):
    listed = True
    keeps_reasoning = True

    @property
    def _thinking(self) -> dict[str, Any]:
        fields = self.setting("additional_model_request_fields") or {}
        return self.setting("thinking") or fields.get("thinking") or {}

    @property
    def reasoning_setting(self) -> bool | None:
        if self._thinking:
            return bool(self._thinking.get("type") != "disabled")
        return super().reasoning_setting

    @property
    def thinking_budget(self) -> int:
        return int(self._thinking.get("budget_tokens", 0))

    @property
    def takes_temperature(self) -> bool:
        thinks = "claude" in self.name and (self.reasons if self._thinking else self.always_thinks)
        return not thinks and self.profile.get("temperature") is not False


class Anthropic(_ServesClaude):
    priced_as = "anthropic"
    leaves_streams_open = True

    @property
    def continues(self) -> bool:
        return bool(_CLAUDE_WITH_PREFILL.match(self.name)) and not self.reasons

    @property
    def holds_schema(self) -> bool:
        return True

    @property
    def own_limit(self) -> int | None:
        """Where its owner sets none, the client fills in the model's maximum, or else 4,096."""
        limit = super().own_limit
        filled_in = (self.setting("profile") or {}).get("max_output_tokens", 4096)
        return limit if limit != filled_in or "max_tokens" in self.bound else None

    @property
    def doubtful_limit(self) -> int | None:
        is_doubtful = not self.from_string and self.own_limit is None
        return self.profile.get("max_output_tokens") if is_doubtful else None

    def cache_mark(self, role: str) -> Arguments | None:
        return _EPHEMERAL

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        arguments = self.bound | given(
            temperature=wanted.temperature,
            max_tokens=wanted.max_tokens,
            timeout=self.timeout(wanted, "default_request_timeout"),
        )
        if wanted.schema is not None and (form := steering.for_claude(wanted.schema)):
            arguments["output_config"] = (self.setting("output_config") or {}) | {"format": form}
        return self.llm, arguments


class Bedrock(_ServesClaude):
    """The older InvokeModel client, whose arguments differ from model to model."""

    priced_as = "aws"
    leaves_streams_open = True


class Converse(Bedrock):
    @property
    def holds_schema(self) -> bool:
        return bool(self.profile.get("structured_output"))

    def cache_mark(self, role: str) -> Arguments | None:
        takes_one = _BEDROCK_WITH_CACHE.search(self.name)
        return {"cachePoint": {"type": "default"}} if takes_one else None

    def marked(self, blocks: list[Any], mark: Arguments) -> list[Any]:
        return [*blocks, mark]

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        llm, arguments = super().call(wanted)
        if wanted.schema is not None:
            arguments["response_format"] = steering.response_format(wanted.schema)
        return llm, arguments


class Gemini(Provider):
    listed = True
    priced_as = "google"
    keeps_reasoning = True

    @property
    def holds_schema(self) -> bool:
        return True

    @property
    def reasoning_setting(self) -> bool | None:
        budget = self.setting("thinking_budget")
        return super().reasoning_setting if budget is None else budget != 0

    @property
    def thinking_budget(self) -> int:
        return max(int(self.setting("thinking_budget") or 0), 0)  # -1 leaves it to the model.

    @property
    def takes_temperature(self) -> bool:
        """Google warns that Gemini 3 may loop below its default, which samples well enough."""
        return not _GEMINI_AT_ITS_DEFAULT.search(self.name) and super().takes_temperature

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        timeout = self.timeout(wanted)
        arguments = self.bound | given(
            temperature=wanted.temperature,
            max_output_tokens=wanted.max_tokens,
            timeout=timeout and max(timeout, 10),  # The server takes no shorter deadline.
        )
        if wanted.schema is not None:
            arguments["response_mime_type"] = "application/json"
            arguments["response_json_schema"] = steering.closed(wanted.schema)
        return self.llm, arguments


class _ChatCompletions(Provider):
    listed = True

    @property
    def holds_schema(self) -> bool:
        return bool(self.profile.get("structured_output"))

    def _arguments(self, wanted: Wanted) -> Arguments:
        is_new_name = self.setting("max_completion_tokens") is not None
        limit = {"max_completion_tokens" if is_new_name else "max_tokens": wanted.max_tokens}
        form = None if wanted.schema is None else steering.response_format(wanted.schema)
        return self.bound | given(temperature=wanted.temperature, response_format=form, **limit)


class Groq(_ChatCompletions):
    priced_as = "groq"
    leaves_streams_open = True

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        timeout = self.timeout(wanted, "request_timeout")
        return self.llm, self._arguments(wanted) | given(timeout=timeout)


class OpenRouter(_ChatCompletions):
    priced_as = "openrouter"
    keeps_reasoning = True

    @property
    def reasoning_setting(self) -> bool | None:
        if reasoning := self.setting("reasoning"):
            return reasoning.get("effort") != "none" and reasoning.get("enabled") is not False
        return None

    @property
    def thinking_budget(self) -> int:
        return int((self.setting("reasoning") or {}).get("max_tokens") or 0)

    def cache_mark(self, role: str) -> Arguments | None:
        return _EPHEMERAL if self.name.startswith("anthropic/") else None

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        arguments = self._arguments(wanted)
        if self.setting("request_timeout") is None:
            arguments["timeout_ms"] = round(1000 * wanted.seconds) + 500
        if self.setting("max_retries") == 0:  # Or else its SDK would retry for an hour.
            arguments["retries"] = None
        return self.llm, arguments
