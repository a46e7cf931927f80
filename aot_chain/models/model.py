"""The `Model` class, which translates between a search and one provider's chat model.

A search sees only the model's `Traits`, and describes each `Call` in neutral terms. `prepare` turns
a call into a request: a limit of 500 tokens becomes `max_tokens` for Claude, and `num_predict` for
Ollama. It also lists the optional features used, so that a retry can omit one that is rejected.
"""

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
from aot_chain.models.clients import with_our_hooks, without_cache
from aot_chain.models.messages import Context, History, to_messages
from aot_chain.models.provider import TOKEN_LIMITS, Arguments, CallSettings, Provider, without_none
from aot_chain.models.quirks import provider_of
from aot_chain.models.servers import Server
from aot_chain.models.wrappers import Bound, unwrap
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Structured, Tokens, Traits
from aot_chain.search.prompt import Prompt
from aot_chain.text import estimate_tokens

if TYPE_CHECKING:
    from aot_chain.models.journal import Journal

_ROOM_AFTER_THINKING = 1024
_MAX_GREEDY_TEMPERATURE = 1e-6
"""A temperature up to this counts as greedy, because Groq's client turns 0 into 1e-8."""


class Prepared(NamedTuple):
    """A request that is ready to send: a Runnable with its messages and arguments."""

    llm: Runnable[Any, Any]
    messages: list[BaseMessage]
    kwargs: dict[str, Any]
    features: set[str]
    """The names of the optional features that the request uses, such as "temperature"."""
    limiter: BaseRateLimiter | None
    """The model's rate limiter. We wait on it ourselves, so that a stopped call is never sent."""


def _with_fields(provider: Provider, wanted: CallSettings) -> tuple[Any, Arguments]:
    """Return a model with the wanted temperature and token limit as fields, and its arguments.

    This serves clients with no `Quirks.arguments`, because call arguments are not portable.
    """
    llm = provider.llm
    fields = getattr(type(llm), "model_fields", {})
    limit = next((name for name in (*TOKEN_LIMITS, "max_new_tokens") if name in fields), "")
    settings = without_none(temperature=wanted.temperature, **{limit: wanted.max_tokens})
    update = {name: value for name, value in settings.items() if name in fields}
    arguments = provider.bound | {n: value for n, value in settings.items() if n in provider.bound}
    return (llm.model_copy(update=update) if update else llm), arguments


class Model:
    """A chat model as one problem uses it: its traits, its history, and the requests sent to it.

    A model built from a string is greedy by default. One that the user built keeps its temperature.
    """

    def __init__(
        self,
        llm: Any,
        from_string: bool = False,
        prefill: bool | None = None,
        bound: dict[str, Any] | None = None,
        config: RunnableConfig | None = None,
    ) -> None:
        owners_model, bound, self.config = unwrap(llm, bound or {}, config or {})
        llm, bound, _ = unwrap(with_our_hooks(owners_model), bound, {})
        provider = provider_of(llm, bound, from_string)
        provider.owners_model = owners_model
        self.provider = provider
        self.name = provider.name
        self.description = provider.description
        self.journals: list[Journal] = []
        self.history = History(provider)
        self.trained_for: str | None = llm.trained_for if provider.quirks.in_process else None
        self.keeps_reply = False
        self.reply: BaseMessage | None = None
        """The latest complete reply as the client returned it. Set `keeps_reply` to collect it."""
        self._prefill = prefill
        self.traits = self._traits()

    def _traits(self) -> Traits:
        """Return what the model can do, from what is known so far about it and its server."""
        provider = self.provider
        quirks = provider.quirks
        reasons = provider.reasons
        server = provider.server or Server()
        continues = server.continues or bool(re.search(quirks.prefills, self.name) and not reasons)
        # A probe of the server overrides the quirks: the server may forward the model to a cloud.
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

    def _ask_server(self, seconds: float) -> Server | None:
        """Probe the server, unless it has answered before. Return None if it cannot be probed."""
        provider = self.provider
        if not provider.quirks.probe:
            return None
        server = provider.facts.server or provider.quirks.probe(provider, seconds)
        if server.has_answered:
            provider.facts.server = server
        return server

    def find_traits(self, seconds: float) -> Traits:
        """Return what the model can do. An unprobed server is probed, with timeout `seconds`."""
        if self.provider.server is None:
            self.provider.server = self._ask_server(seconds)
        self.traits = self._traits()
        return self.traits

    def is_tiny(self, seconds: float) -> bool:
        """Return whether the server says that the model has very few parameters.

        Unlike `find_traits`, this leaves the traits unchanged. So the probe does not affect a
        larger model's first call, and a server that is still starting is asked again later.
        """
        server = self._ask_server(seconds)
        if server is None or not server.has_answered:
            return False
        return 0 < server.parameters <= POLICY.max_parameters_to_begin_with_steps

    def vary_seed(self, sample: int) -> None:
        """Offset the user's seed by `sample`, so that the samples of a vote are not identical."""
        provider = self.provider
        seed = provider.setting("seed")
        if not isinstance(seed, int):
            return
        if vars(provider.llm).get("seed") is not None and "seed" not in provider.bound:
            provider.llm = provider.llm.model_copy(update={"seed": seed + sample})
        else:
            provider.bound = provider.bound | {"seed": seed + sample}

    def admit(self, request: str) -> None:
        """Raise `InvalidProblem` if an in-process model is known not to handle this request."""
        if self.provider.quirks.in_process:
            self.provider.llm.admit(request)

    def _temperature(self, wanted: float | None) -> float | None:
        """Return the temperature to send, or None to keep the model's own.

        A method that needs varied samples may raise the temperature of a greedy model only.
        """
        provider = self.provider
        if provider.from_string:
            own = provider.bound.get("temperature")
        else:
            own = provider.setting("temperature")
        if (own or 0) > _MAX_GREEDY_TEMPERATURE or not provider.takes_temperature:
            return None
        return 0.0 if wanted is None and provider.from_string else wanted

    def _limit(self, call: Call) -> int | None:
        """Return the limit of output tokens to send, or None to keep the model's own."""
        thinking = self.provider.thinking_budget
        if call.spec.limit == "none":
            return None
        # A limit within the thinking budget is rejected, so we send more and enforce ours locally.
        return call.max_tokens if call.max_tokens > thinking else thinking + _ROOM_AFTER_THINKING

    def prepare(self, call: Call, context: Context) -> Prepared:
        """Build the request for a call, leaving out the features named in `call.without`."""
        if call.spec.prediction:
            from aot_chain.models import prediction  # Only a crossword needs it.

            predictor, texts = prediction.prepare(self.provider, call, context)
            limiter = vars(self.provider.llm).get("rate_limiter")
            return Prepared(predictor, texts, {}, {"prediction"}, limiter)
        spec = call.spec
        provider = self.provider
        quirks = provider.quirks
        without = call.without
        asked = spec.structured
        # Ollama's client streams in any case, and a model in this process stops only if it streams.
        must_stream = quirks.token_a_chunk or quirks.in_process or provider.setting("streaming")
        if spec.unstreamed and not must_stream:
            without |= {"stream"}
        enforced: Bound | None = None  # The request that makes the provider enforce the schema.
        if asked and "schema" not in without and (asked.given or self.traits.schema):
            enforced = provider.structured(asked)
        prompt = spec.prompt
        if enforced:
            call.answer_tools = enforced.answer_tools
            provider = copy(provider)
            provider.llm = enforced.llm
            provider.bound = enforced.arguments
        elif asked:
            prompt = self._with_schema_shown(prompt, asked)
        is_embedded = quirks.in_process and not quirks.local  # It cannot read the user's messages.
        if is_embedded or spec.stands_alone:
            context = Context()
        one_system = not quirks.second_system or bool(provider.address)
        messages = to_messages(prompt, context, one_system)
        features = self.history.restore(messages, spec, without)
        if enforced:
            for step in enforced.before:
                messages = step.invoke(messages)
        wanted = self._wanted(call, without)
        if quirks.arguments:
            llm = provider.llm
            kwargs = quirks.arguments(provider, wanted)
        else:
            llm, kwargs = _with_fields(provider, wanted)
        uses = {
            "stream": True,
            "stream_usage": kwargs.get("stream_usage"),
            "temperature": wanted.temperature is not None,
            "max_tokens": wanted.max_tokens,
            "limit_name": wanted.max_tokens and quirks.structured,
            "schema": enforced,
            "alternatives": wanted.alternatives,
            "prefill": prompt.prefill,
            "held_prefill": prompt.prefill and enforced,
            "estimated_context": self._may_grow_context(kwargs),
        }
        features |= {name for name, is_used in uses.items() if is_used} - without
        shown = [kwargs.get("tools")]
        if asked and (enforced or asked.given) and not call.answer_tools:
            shown.append(asked.schema)
        call.schema_tokens = sum(estimate_tokens(str(part)) for part in shown if part)
        llm = without_cache(llm)
        if limiter := vars(llm).get("rate_limiter"):
            llm = llm.model_copy(update={"rate_limiter": None})
        return Prepared(llm, messages, kwargs, features, limiter)

    def _with_schema_shown(self, prompt: Prompt, asked: Structured) -> Prompt:
        """Return a prompt that shows the schema, for a request in which nothing enforces it."""
        if ignored := asked.options.keys() - {"method", "strict"}:
            raise ValueError(
                f"{self.name} offers no structured output for this request, so it cannot take "
                f"{', '.join(sorted(ignored))}: remove those arguments, or use another model"
            )
        if not asked.given:  # The prompt already shows the schema.
            return prompt
        if asked.original:  # A repair's schema goes last, so that the prefix stays cached.
            return prompt.showing(asked.original).ending_with_schema(asked.schema)
        return prompt.showing(asked.schema)

    def _wanted(self, call: Call, without: frozenset[str]) -> CallSettings:
        temperature = self._temperature(call.spec.temperature)
        has_alternatives = self.traits.local and "alternatives" not in without
        return CallSettings(
            call,
            temperature=None if "temperature" in without else temperature,
            max_tokens=None if "max_tokens" in without else self._limit(call),
            alternatives=call.spec.alternatives and has_alternatives,
            without=without,
        )

    def _may_grow_context(self, arguments: Arguments) -> bool:
        """Return whether we chose Ollama's context for this call, and the model can hold more."""
        server = self.provider.server or Server()
        if "options" not in arguments or self.provider.setting("num_ctx"):
            return False
        context: int = arguments["options"].get("num_ctx") or server.context
        return context < server.trained_context

    @property
    def cache(self) -> BaseCache | None:
        """The cache that LangChain would use for this model, if there is one."""
        own = self.provider.setting("cache")
        if isinstance(own, BaseCache):
            return own
        is_model = isinstance(self.provider.llm, BaseLanguageModel)
        return get_llm_cache() if is_model and own is not False else None

    @property
    def identity(self) -> str:
        """A string of every setting that affects the model's replies, for use in a cache key."""
        provider = self.provider
        own = getattr(provider.llm, "_get_llm_string", None)
        bound = sorted(provider.bound.items())
        return repr([self.description, provider.address, own and own(), bound])

    def cost(self, calls: list[Tokens]) -> float | None:
        """Return what calls to this model cost in US dollars, or None if the price is unknown."""
        provider = self.provider
        is_priced = provider.quirks.priced_as or (provider.from_string and not provider.listed)
        return prices.cost(provider.quirks.priced_as, self.name, calls) if is_priced else None
