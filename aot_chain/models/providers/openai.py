"""OpenAI's two APIs, and the providers and servers that share their client."""

import re
from typing import Any, ClassVar

from aot_chain.models import servers, steering
from aot_chain.models.providers.base import Arguments, Provider, Wanted, given

_WITH_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class OpenAI(Provider):
    listed = True
    priced_as = "openai"
    keeps_reasoning = True
    limit_argument: ClassVar[str] = "max_tokens"

    @property
    def _responses(self) -> bool:
        return bool(self.llm._use_responses_api(self.bound))

    @property
    def address(self) -> str | None:
        if not any(kind.__name__ == "ChatOpenAI" for kind in type(self.llm).__mro__):
            return None
        address = str(getattr(self.setting("root_client"), "base_url", "") or "")
        return address if address and "//api.openai.com" not in address else None

    def look(self, seconds: float) -> servers.Server:
        return servers.look_at_openai_protocol(self.setting("root_client"), self.name, seconds)

    @property
    def holds_schema(self) -> bool:
        return True

    @property
    def one_system(self) -> bool:
        """OpenAI takes the user's system message after our examples, which then stay cached."""
        return self.address is not None

    @property
    def reasoning_setting(self) -> bool | None:
        if reasoning := self.setting("reasoning"):
            return bool(reasoning.get("effort") != "none")
        if thinking := (self.setting("extra_body") or {}).get("thinking"):
            return bool(thinking.get("type") != "disabled")
        return super().reasoning_setting

    def cache_mark(self, role: str) -> Arguments | None:
        if role != "assistant" and _WITH_BREAKPOINTS.match(self.name):  # There, it is dropped.
            return {"prompt_cache_breakpoint": {"mode": "explicit"}}
        return None

    def features(self, wanted: Wanted) -> set[str]:
        features = {"limit_name"} if wanted.max_tokens and not self._responses else set()
        streams = not (self._responses or self.llm._streaming_disabled(**self.bound))
        wants_usage = self.from_string or self.setting("stream_usage") is None
        return features | {"stream_usage"} if wants_usage and streams else features

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        arguments = self.bound | given(
            temperature=wanted.temperature, timeout=self.timeout(wanted, "request_timeout")
        )
        body: Arguments = dict(servers.CONTINUE) if wanted.prefill else {}
        if wanted.max_tokens:
            arguments.pop("max_completion_tokens", None)
            arguments.pop("max_tokens", None)
            if "limit_name" in wanted.without:  # An older server knows it by its older name.
                body["max_tokens"] = wanted.max_tokens
            else:
                arguments[self.limit_argument] = wanted.max_tokens
        if "stream" in wanted.without:
            arguments["stream"] = False
        elif "stream_usage" in self.features(wanted):
            arguments["stream_usage"] = "stream_usage" not in wanted.without
        if wanted.schema is not None and self._responses:
            form = {"type": "json_schema", **steering.named(wanted.schema)}
            arguments["text"] = (self.setting("text") or {}) | {"format": form}
        elif wanted.schema is not None:
            # As an argument of its own, it would make the client raise for a reply that is cut off.
            body["response_format"] = steering.response_format(wanted.schema)
        if wanted.alternatives:
            arguments |= steering.ALTERNATIVES
        if body:
            arguments["extra_body"] = (self.setting("extra_body") or {}) | body
        return self.llm, arguments


class Azure(OpenAI):
    priced_as = "azure"
    limit_argument = "max_completion_tokens"


class DeepSeek(OpenAI):
    priced_as = "deepseek"
    shows_thinking = True
    keeps_reasoning = False

    @property
    def holds_schema(self) -> bool:
        return False

    @property
    def one_system(self) -> bool:
        return True

    @property
    def reasoning_setting(self) -> bool | None:
        setting = super().reasoning_setting
        return False if setting is None and self.name == "deepseek-chat" else setting
