"""A chat model as one problem uses it: its traits, and each request in its provider's terms."""

import re
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.runnables import Runnable, RunnableConfig

from aot_chain.models import prices
from aot_chain.models.clients import taken_over, without_cache
from aot_chain.models.messages import Context, History, to_messages
from aot_chain.models.provider import TOKEN_LIMITS, Arguments, Provider, Wanted, given
from aot_chain.models.quirks import provider_of
from aot_chain.models.servers import Server
from aot_chain.models.wrappers import unwrap
from aot_chain.search.call import Call, Tokens, Traits
from aot_chain.text import estimate_tokens

if TYPE_CHECKING:
    from aot_chain.models.journal import Journal

_ABOVE_THINKING = 1024
_GREEDY = 1e-6
"""Groq's client turns a temperature of 0 into 1e-8."""


class Prepared(NamedTuple):
    llm: Runnable[Any, Any]
    messages: list[BaseMessage]
    kwargs: dict[str, Any]
    features: set[str]
    """What the request asks for that it could do without."""
    limiter: BaseRateLimiter | None
    """The model's own. The caller waits for it, so that no request goes out after it has left."""


def _with_fields(provider: Provider, wanted: Wanted) -> tuple[Any, Arguments]:
    """Arguments of a call are not portable, so we set a model's fields where it has them."""
    llm, fields = provider.llm, getattr(type(provider.llm), "model_fields", {})
    limit = next((name for name in (*TOKEN_LIMITS, "max_new_tokens") if name in fields), "")
    settings = given(temperature=wanted.temperature, **{limit: wanted.max_tokens})
    update = {name: value for name, value in settings.items() if name in fields}
    arguments = provider.bound | {n: value for n, value in settings.items() if n in provider.bound}
    return (llm.model_copy(update=update) if update else llm), arguments


class Model:
    """One from a string is greedy. One that the user built keeps its temperature."""

    def __init__(
        self,
        llm: Any,
        from_string: bool = False,
        prefill: bool | None = None,
        bound: dict[str, Any] | None = None,
        config: RunnableConfig | None = None,
    ) -> None:
        owners_model, bound, self.config = unwrap(llm, bound or {}, config or {})
        llm, bound, _ = unwrap(taken_over(owners_model), bound, {})
        self.provider = provider = provider_of(llm, bound, from_string)
        provider.owners_model = owners_model
        self.name, self.description = provider.name, provider.description
        self.journals: list[Journal] = []
        self.history = History(provider)
        self.trained_for: str | None = llm.trained_for if provider.quirks.in_process else None
        self.keeps_reply = False
        self.reply: BaseMessage | None = None
        """With `keeps_reply`, the latest that ended by itself, as its client gave it."""
        self._prefill = prefill
        self.traits = self._traits()

    def _traits(self) -> Traits:
        provider, quirks, reasons = self.provider, self.provider.quirks, self.provider.reasons
        server = provider.server or Server()
        continues = server.continues or bool(re.search(quirks.prefills, self.name) and not reasons)
        # Once the server has been asked, its answer counts: it may forward the model to a cloud.
        local = quirks.local if provider.server is None else server.kind is not None
        holds = quirks.holds_schema
        rewinds = quirks.in_process and quirks.local and self.trained_for is None
        return Traits(
            prefill=continues if self._prefill is None else self._prefill,
            tuned=self.trained_for is not None,
            schema=bool(provider.profile.get("structured_output") if holds is None else holds),
            grammar_covers_prefill=server.kind == "llamacpp" or not quirks.holds_a_prefill,
            local=local,
            certain=provider.address is None or provider.server is not None,
            reasons=provider.may_hide_reasoning if reasons is None else reasons,
            may_reason=reasons is None and provider.listed and not local,
            counts_as_it_goes=quirks.in_process,
            rewinds=rewinds,
            own_limit=provider.limits[0],
            doubtful_limit=provider.limits[1],
            most_tokens=provider.profile.get("max_output_tokens"),
            thinking_budget=provider.thinking_budget,
            predicts=rewinds or server.kind is not None,
            caches_with_schema=quirks.caches_with_schema and not local,
        )

    def find_traits(self, seconds: float) -> Traits:
        """Ask the server what it can do."""
        provider = self.provider
        if provider.quirks.look and provider.server is None:
            provider.server = provider.facts.server or provider.quirks.look(provider, seconds)
            if provider.server.has_answered:
                provider.facts.server = provider.server
        self.traits = self._traits()
        return self.traits

    def vary_seed(self, sample: int) -> None:
        """Give a vote's sample a seed of its own. With the owner's, all would be the same."""
        provider = self.provider
        if not isinstance(seed := provider.setting("seed"), int):
            return
        if vars(provider.llm).get("seed") is not None and "seed" not in provider.bound:
            provider.llm = provider.llm.model_copy(update={"seed": seed + sample})
        else:
            provider.bound = provider.bound | {"seed": seed + sample}

    def admit(self, request: str) -> None:
        if self.provider.quirks.in_process:
            self.provider.llm.admit(request)

    def _temperature(self, wanted: float | None) -> float | None:
        """A method that needs varied samples may warm a greedy model, and no other."""
        provider = self.provider
        own = (
            provider.bound.get("temperature")
            if provider.from_string
            else provider.setting("temperature")
        )
        if (own or 0) > _GREEDY or not provider.takes_temperature:
            return None
        return 0.0 if wanted is None and provider.from_string else wanted

    def _limit(self, call: Call) -> int | None:
        """A limit within the thinking budget is rejected. Ours is then kept in the client."""
        thinking = self.provider.thinking_budget
        if call.checkpoint.limit == "none":
            return None
        return call.max_tokens if call.max_tokens > thinking else thinking + _ABOVE_THINKING

    def prepare(self, call: Call, context: Context) -> Prepared:
        if call.checkpoint.prediction:
            from aot_chain.models import prediction  # Only a crossword needs it.

            predictor, texts = prediction.prepare(self.provider, call, context)
            limiter = vars(self.provider.llm).get("rate_limiter")
            return Prepared(predictor, texts, {}, {"prediction"}, limiter)
        checkpoint, provider, quirks = call.checkpoint, self.provider, self.provider.quirks
        without, prompt, asked = call.without, checkpoint.prompt, checkpoint.structured
        # Ollama's client streams in any case, and a model in this process stops only if it streams.
        must_stream = quirks.token_a_chunk or quirks.in_process or provider.setting("streaming")
        if checkpoint.unstreamed and not must_stream:
            without |= {"stream"}
        may_hold = asked and "schema" not in without and (asked.given or self.traits.schema)
        held = provider.structured(asked) if asked and may_hold else None
        if held:
            call.answer_tools = held.answer_tools
            provider = copy(provider)
            provider.llm, provider.bound = held.llm, held.arguments
        elif asked and (ignored := asked.options.keys() - {"method", "strict"}):
            names = ", ".join(sorted(ignored))
            raise ValueError(f"{self.name} has no structured output that could take {names}")
        elif asked and asked.given and asked.original:  # The start of the prompt stays cached.
            prompt = prompt.showing(asked.original).ending_with_schema(asked.schema)
        elif asked and asked.given:
            prompt = prompt.showing(asked.schema)
        is_embedded = quirks.in_process and not quirks.local  # That model reads no messages.
        if is_embedded or checkpoint.stands_alone:
            context = Context()
        messages = to_messages(prompt, context, not quirks.second_system or bool(provider.address))
        features = self.history.restore(messages, checkpoint, without)
        for step in held.before if held else ():
            messages = step.invoke(messages)
        temperature = self._temperature(checkpoint.temperature)
        if "temperature" in without:
            temperature = None
        wanted = Wanted(
            call,
            temperature=temperature,
            max_tokens=None if "max_tokens" in without else self._limit(call),
            alternatives=checkpoint.alternatives
            and self.traits.local
            and "alternatives" not in without,
            without=without,
        )
        llm, kwargs = (
            (provider.llm, quirks.arguments(provider, wanted))
            if quirks.arguments
            else _with_fields(provider, wanted)
        )
        uses = {
            "stream": True,
            "stream_usage": kwargs.get("stream_usage"),
            "temperature": wanted.temperature is not None,
            "max_tokens": wanted.max_tokens,
            "limit_name": wanted.max_tokens and quirks.structured,
            "schema": held,
            "alternatives": wanted.alternatives,
            "prefill": prompt.prefill,
            "held_prefill": prompt.prefill and held,
            "estimated_context": self._may_grow_context(kwargs),
        }
        features |= {name for name, is_used in uses.items() if is_used} - without
        shown = [kwargs.get("tools")]
        if asked and (held or asked.given) and not call.answer_tools:
            shown.append(asked.schema)
        call.schema_tokens = sum(estimate_tokens(str(part)) for part in shown if part)
        llm = without_cache(llm)
        if limiter := vars(llm).get("rate_limiter"):
            llm = llm.model_copy(update={"rate_limiter": None})
        return Prepared(llm, messages, kwargs, features, limiter)

    def _may_grow_context(self, arguments: Arguments) -> bool:
        """Return whether we chose Ollama's context for this call, and the model can hold more."""
        server = self.provider.server or Server()
        if "options" not in arguments or self.provider.setting("num_ctx"):
            return False
        context: int = arguments["options"].get("num_ctx") or server.context
        return context < server.trained_context

    @property
    def cache(self) -> BaseCache | None:
        """The one that LangChain would use for this model."""
        own = self.provider.setting("cache")
        if isinstance(own, BaseCache):
            return own
        is_model = isinstance(self.provider.llm, BaseLanguageModel)
        return get_llm_cache() if is_model and own is not False else None

    @property
    def identity(self) -> str:
        """All that makes it write differently, for a cache's key."""
        provider = self.provider
        own = getattr(provider.llm, "_get_llm_string", None)
        bound = sorted(provider.bound.items())
        return repr([self.description, provider.address, own and own(), bound])

    def cost(self, calls: list[Tokens]) -> float | None:
        provider = self.provider
        is_priced = provider.quirks.priced_as or (provider.from_string and not provider.listed)
        return prices.cost(provider.quirks.priced_as, self.name, calls) if is_priced else None
