"""A chat model as one problem uses it: its traits, and each request in its provider's terms."""

from functools import partial
from typing import Any, NamedTuple

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import SecretStr

from aot_chain.models import faults, prices, servers
from aot_chain.models.context import Context, to_messages
from aot_chain.models.history import History
from aot_chain.models.journal import Journal
from aot_chain.models.providers import provider_of
from aot_chain.models.providers.base import Wanted
from aot_chain.models.unwrap import unwrap
from aot_chain.search.call import Call, Fault, Form, Request, Tokens, Traits

_ABOVE_THINKING = 1024
_GREEDY = 1e-6
"""Groq's client turns a temperature of 0 into 1e-8."""
_OF_ONE_REQUEST = ("schema", "reasoning", "room")
"""Features whose rejection says nothing of the next problem."""


class Prepared(NamedTuple):
    llm: Runnable[Any, Any]
    messages: list[BaseMessage]
    kwargs: dict[str, Any]
    features: set[str]
    """What the request asks for that it could do without."""
    limiter: BaseRateLimiter | None
    """The model's own. The caller waits for it, so that no request goes out after it has left."""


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
        llm, bound, self.config = unwrap(llm, bound or {}, config or {})
        self.provider = provider = provider_of(llm, bound, from_string)
        self.name, self.description = provider.name, provider.description
        self.journal: Journal | None = None
        self.history = History(provider)
        self.trained_for: str | None = llm.trained_for if provider.in_process else None
        self._prefill = prefill
        self.server = servers.known(provider.address, self.name) if provider.address else None
        self.traits = self._traits()

    def _traits(self) -> Traits:
        provider, server = self.provider, self.server or servers.Server()
        continues, reasons = provider.continues or server.continues, provider.reasons
        local = provider.is_local or server.kind is not None
        most = (provider.profile.get("max_output_tokens"), provider.memory.most_tokens)
        return Traits(
            prefill=continues if self._prefill is None else self._prefill,
            tuned=self.trained_for is not None,
            schema=provider.holds_schema,
            grammar_covers_prefill=server.kind == "llamacpp",
            local=local,
            certain=provider.address is None or self.server is not None,
            reasons=provider.may_hide_reasoning if reasons is None else reasons,
            may_reason=reasons is None and provider.listed and not local,
            counts_as_it_goes=provider.in_process,
            own_limit=provider.own_limit,
            doubtful_limit=provider.doubtful_limit,
            most_tokens=min(filter(None, most), default=None),
            thinking_budget=provider.thinking_budget,
        )

    def find_traits(self, seconds: float) -> Traits:
        """Ask the server what it can do."""
        look = partial(self.provider.look, seconds)
        self.server = servers.find_out(str(self.provider.address), self.name, look)
        self.traits = self._traits()
        return self.traits

    def admit(self, request: str) -> None:
        if self.provider.in_process:
            self.provider.llm.admit(request)

    def _temperature(self, request: Request) -> float | None:
        """A method that needs varied samples may warm a greedy model, and no other."""
        provider = self.provider
        own = (
            provider.bound.get("temperature")
            if provider.from_string
            else provider.setting("temperature")
        )
        if (own or 0) > _GREEDY or not provider.takes_temperature:
            return None
        return 0.0 if request.temperature is None and provider.from_string else request.temperature

    def _limit(self, request: Request) -> int:
        """A limit within the thinking budget is rejected. Ours is then kept in the client."""
        thinking = self.provider.thinking_budget
        return request.max_tokens if request.max_tokens > thinking else thinking + _ABOVE_THINKING

    def prepare(self, call: Call, seconds: float, context: Context) -> Prepared:
        request = call.request
        provider, form = self.provider, request.form or Form()
        without = request.without | provider.memory.rejected
        if provider.in_process and not provider.is_local:  # The embedded model reads no context.
            context = Context()
        messages = to_messages(request.prompt, context, provider.one_system)
        features = self.history.restore(messages, request.prompt, without)
        wanted = Wanted(
            request,
            call.number,
            seconds,
            temperature=None if "temperature" in without else self._temperature(request),
            max_tokens=None if "max_tokens" in without else self._limit(request),
            schema=form.schema if self.traits.schema and "schema" not in without else None,
            alternatives=form.alternatives and self.traits.local and "alternatives" not in without,
            prefill=messages[-1].type == "ai",
            without=without,
        )
        optional = ("temperature", "max_tokens", "schema", "alternatives", "prefill")
        values = ((name, getattr(wanted, name)) for name in optional)
        features |= {name for name, value in values if value is not None and value is not False}
        features |= ({"stream"} | provider.features(wanted)) - without
        llm, kwargs = provider.call(wanted)
        if limiter := vars(llm).get("rate_limiter"):
            llm = llm.model_copy(update={"rate_limiter": None})
        return Prepared(llm, messages, kwargs, features, limiter)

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

    def fault(self, error: Exception, sent: faults.Sent) -> Fault:
        """What an error comes to. One that will hold for every problem is remembered."""
        settings, memory = vars(self.provider.llm).values(), self.provider.memory
        keys = [value.get_secret_value() for value in settings if isinstance(value, SecretStr)]
        fault = faults.classify(error, self.name, sent, [key for key in keys if len(key) > 5])
        if fault.feature == "size":
            memory.most_tokens = sent.max_tokens // 2
        elif fault.feature and fault.feature not in _OF_ONE_REQUEST:
            memory.rejected |= {fault.feature}
        return fault

    def cost(self, calls: list[Tokens]) -> float | None:
        provider = self.provider
        return prices.cost(provider.priced_as, self.name, calls) if provider.is_priced else None
