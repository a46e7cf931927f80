"""Models on the user's own machine: under Ollama, or in this process."""

import warnings
from random import Random
from typing import Any

from aot_chain.models import servers, steering
from aot_chain.models.providers.base import Arguments, Provider, Wanted, given

_OPTIONS = (
    "mirostat mirostat_eta mirostat_tau num_ctx num_gpu num_thread num_predict repeat_last_n "
    "repeat_penalty temperature seed stop tfs_z top_k top_p"
).split()
_DEFAULT_CONTEXT = 4096
_REPLY_ROOM, _REASONING_ROOM = 2048, 8192


def _steering(wanted: Wanted) -> Arguments:
    form = {} if wanted.schema is None else {"format": steering.closed(wanted.schema)}
    return form | steering.ALTERNATIVES if wanted.alternatives else form


class Ollama(Provider):
    listed = True
    shows_thinking = True
    token_a_chunk = True

    @property
    def address(self) -> str:
        return str(self.llm._client._client.base_url)

    def look(self, seconds: float) -> servers.Server:
        return servers.look_at_ollama(self.llm._client._client, self.name, self._options(), seconds)

    @property
    def is_local(self) -> bool:
        return True

    @property
    def holds_schema(self) -> bool:
        return True

    @property
    def reasoning_setting(self) -> bool | None:
        reasoning = self.setting("reasoning")
        return None if reasoning is None else bool(reasoning)

    @property
    def own_limit(self) -> int | None:
        limit = self._own_options().get("num_predict", 0)
        return limit if limit > 0 else None

    def _own_options(self) -> Arguments:
        """Options given for one call replace the model's own, so we start from those."""
        own = {name: getattr(self.llm, name, None) for name in _OPTIONS}
        return given(**self.bound.get("options") or own | {"stop": self.setting("stop")})

    def _options(self) -> Arguments:
        return given(num_ctx=self.memory.context or None) | self._own_options()

    def _make_room(self, wanted: Wanted) -> None:
        """Ollama drops the earliest messages of a prompt that does not fit, and does not say so."""
        request = wanted.request
        prompt = request.prompt.estimated_tokens() + request.context_tokens
        if own := self._own_options().get("num_ctx"):
            if own < prompt + min(request.max_tokens, 256):
                warnings.warn(
                    f"{self.name} has num_ctx={own}, too small for the prompt and a reply, so "
                    "Ollama will drop examples or messages: raise it, or leave it unset",
                    stacklevel=2,
                )
            return
        reply = min(request.max_tokens, _REASONING_ROOM if self.reasons else _REPLY_ROOM)
        needed = round(1.25 * prompt) + reply  # The prompt's length is an estimate.
        if needed > max(self.memory.context, _DEFAULT_CONTEXT):
            self.memory.context = 2 ** needed.bit_length()

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        self._make_room(wanted)
        options = self._options() | given(
            temperature=wanted.temperature, num_predict=wanted.max_tokens
        )
        if wanted.request.form:  # Its default penalty works against JSON's own repetition.
            options.setdefault("repeat_penalty", 1.0)
        return self.llm, self.bound | {"options": options} | _steering(wanted)


class InProcess(Provider):
    listed = True
    in_process = True
    shows_thinking = True

    @property
    def is_local(self) -> bool:
        return bool(self.llm.steerable)

    @property
    def continues(self) -> bool:
        return True

    @property
    def holds_schema(self) -> bool:
        return bool(self.llm.steerable)

    @property
    def reasons(self) -> bool:
        """Each of its tokens is counted as it comes, so it can be left at any line."""
        return False

    def call(self, wanted: Wanted) -> tuple[Any, Arguments]:
        settings = given(temperature=wanted.temperature, max_tokens=wanted.max_tokens, by_line=True)
        if (seed := self.bound.get("seed")) is not None:  # The samples of one prompt must differ.
            settings["seed"] = Random(f"{seed} {wanted.number}").getrandbits(31)
        return self.llm, self.bound | settings | _steering(wanted)
