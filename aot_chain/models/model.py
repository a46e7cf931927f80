"""A chat model together with what is particular to its provider."""

import re
from functools import partial
from typing import Any, NamedTuple

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableSequence
from pydantic import SecretStr

from aot_chain.calls.call import Fault, Form, Request, Tokens
from aot_chain.calls.session import Traits
from aot_chain.models import faults, prices, servers, steering
from aot_chain.models.context import Context, to_messages
from aot_chain.models.journal import Journal

_PROVIDERS = {
    "LocalChatModel": "local",
    "BaseChatOpenAI": "openai",
    "ChatAnthropic": "anthropic",
    "ChatOllama": "ollama",
    "ChatGoogleGenerativeAI": "google",
}
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens")
_CLAUDE_WITH_PREFILL = re.compile(r"claude-(3|\w+-4(-[0-5])?(-\d{8}|-latest|@|$))")
_OPENAI_WITH_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_OLLAMA_OPTIONS = (
    "mirostat mirostat_eta mirostat_tau num_ctx num_gpu num_thread num_predict repeat_last_n "
    "repeat_penalty temperature seed stop tfs_z top_k top_p"
).split()


class Prepared(NamedTuple):
    llm: Runnable[Any, Any]
    messages: list[BaseMessage]
    kwargs: dict[str, Any]
    features: set[str]
    """What the request asks for that it could do without."""


class Model:
    """`greedy` is for models that we built: one that the user built keeps its temperature."""

    def __init__(
        self,
        llm: Any,
        greedy: bool = False,
        prefill: bool | None = None,
        bound: dict[str, Any] | None = None,
    ) -> None:
        steps = llm.steps if isinstance(llm, RunnableSequence) else None
        if steps and len(steps) == 2 and type(steps[1]).__name__ == "StrOutputParser":
            llm = steps[0]  # Piped, a stream cannot be left early and reports no usage.
        llm = llm.bind(**bound) if bound else llm
        self.llm, self.greedy = llm, greedy
        self.journal: Journal | None = None
        self._bound: dict[str, Any] = {}
        inner = llm
        while wrapped := vars(inner).get("bound") or vars(inner).get("default"):
            self._bound = vars(inner).get("kwargs", {}) | self._bound
            inner = wrapped
        self._inner = inner
        kinds = [kind.__name__ for kind in type(inner).__mro__]
        self.provider = next((_PROVIDERS[kind] for kind in kinds if kind in _PROVIDERS), None)
        self.name = str(
            self._setting("model_name") or self._setting("model") or type(inner).__name__
        )
        self.trained_for: str | None = inner.trained_for if self.provider == "local" else None
        self._prefill = prefill
        self.server = servers.known(self._address, self.name) if self._address else None
        self.traits = self._traits()

    @property
    def _address(self) -> str | None:
        """That of a server which may be the user's own."""
        if self.provider == "ollama":
            return str(self._inner._client._client.base_url)
        if self.provider == "openai" and type(self._inner).__name__ == "ChatOpenAI":
            address = str(getattr(self._setting("root_client"), "base_url", "") or "")
            return address if address and "//api.openai.com" not in address else None
        return None

    def _traits(self) -> Traits:
        server, in_process = self.server or servers.Server(), self.provider == "local"
        claude = self.provider == "anthropic" and _CLAUDE_WITH_PREFILL.match(self.name)
        continues = in_process or server.continues or bool(claude and not self._setting("thinking"))
        steerable = in_process and self._inner.steerable
        return Traits(
            prefill=continues if self._prefill is None else self._prefill,
            tuned=self.trained_for is not None,
            schema=steerable or self.provider in steering.HOLD_A_SCHEMA,
            grammar_covers_prefill=server.kind == "llamacpp",
            local=steerable or self.provider == "ollama" or server.kind is not None,
            certain=self._address is None or self.server is not None,
        )

    def find_traits(self, seconds: float) -> Traits:
        """Ask the server what it can do."""
        if self.provider == "ollama":
            http, options = self._inner._client._client, self._ollama_options()
            look = partial(servers.look_at_ollama, http, self.name, options, seconds)
        else:
            client = self._setting("root_client")
            look = partial(servers.look_at_openai_protocol, client, self.name, seconds)
        self.server = servers.find_out(str(self._address), self.name, look)
        self.traits = self._traits()
        return self.traits

    def _ollama_options(self) -> dict[str, Any]:
        """Options given for one call replace the model's own, so we start from those."""
        own = {name: getattr(self._inner, name, None) for name in _OLLAMA_OPTIONS}
        options = self._bound.get("options") or own | {"stop": self._setting("stop")}
        return {name: value for name, value in options.items() if value is not None}

    def admit(self, request: str) -> None:
        if self.provider == "local":
            self._inner.admit(request)

    def _setting(self, name: str) -> Any:
        return self._bound.get(name, vars(self._inner).get(name))

    @property
    def description(self) -> str:
        """Its name, and the settings of its owner's that change what it writes."""
        names = ("temperature", "top_p", "reasoning_effort", *_TOKEN_LIMITS)
        settings = [
            f"{name}={self._setting(name)}" for name in names if self._setting(name) is not None
        ]
        return f"{self.name} ({', '.join(settings)})" if settings else self.name

    @property
    def signals_finish(self) -> bool:
        """Whether a stream that ends with no finish reason was cut off."""
        return self.provider is not None

    def _temperature(self, request: Request) -> float | None:
        """A method that needs varied samples may warm a greedy model, and no other."""
        profile = self._setting("profile") or {}
        if self._setting("temperature") or self._setting("thinking"):
            return None
        if profile.get("temperature") is False and self._setting("reasoning_effort") != "none":
            return None
        return 0.0 if request.temperature is None and self.greedy else request.temperature

    def prepare(self, request: Request, seconds: float, context: Context) -> Prepared:
        llm, mark = self.llm, self._cache_mark(request)
        if self.provider == "local" and not self._inner.steerable:  # It reads no context.
            context = Context()
        # OpenAI takes the user's system message after our examples, which then stay cached.
        one_system = self.provider != "openai" or self._address is not None
        messages = to_messages(request.prompt, context, one_system, mark)
        own_limit = next(filter(None, map(self._setting, _TOKEN_LIMITS)), None)
        wanted: dict[str, Any] = {
            "temperature": self._temperature(request),
            "max_tokens": None
            if own_limit and 0 < own_limit <= request.max_tokens
            else request.max_tokens,
        }
        kwargs = {k: v for k, v in wanted.items() if v is not None and k not in request.without}
        features = {*kwargs, "stream"} - request.without
        if self.provider == "ollama":
            options = {"num_predict" if k == "max_tokens" else k: v for k, v in kwargs.items()}
            kwargs = {"options": self._ollama_options() | options}
        elif self.provider not in ("local", "openai", "anthropic"):
            llm, kwargs = self._with_fields(kwargs), {}
        elif self.provider != "local":
            own = self._setting("request_timeout") or self._setting("default_request_timeout")
            if not own or (isinstance(own, int | float) and own > seconds):
                kwargs["timeout"] = seconds + 0.5  # Frees a connection that stalls past the budget.
        if mark:
            features.add("cache")
        if self.provider == "openai" and self.greedy:
            if "stream_usage" not in request.without:
                features.add("stream_usage")
            elif "stream" in features:
                kwargs["stream_usage"] = False
        if request.form:
            features |= self._steer(request.form, request.without, kwargs)
        if messages[-1].type == "ai":
            features.add("prefill")
            if self.provider == "openai":
                kwargs["extra_body"] = kwargs.get("extra_body", {}) | servers.CONTINUE
        if "extra_body" in kwargs:
            kwargs["extra_body"] = (self._setting("extra_body") or {}) | kwargs["extra_body"]
        return Prepared(llm, messages, kwargs, features)

    def _steer(self, form: Form, without: frozenset[str], kwargs: dict[str, Any]) -> set[str]:
        """Add the arguments for a form. Returns the features that they use."""
        features = set()
        if form.schema is not None and self.traits.schema and "schema" not in without:
            responses = self.provider == "openai" and self._inner._use_responses_api({})
            kwargs |= steering.schema_arguments(self.provider, form.schema, responses)
            features.add("schema")
        if form.alternatives and self.traits.local and "alternatives" not in without:
            kwargs |= {"logprobs": True, "top_logprobs": steering.ALTERNATIVES}
            features.add("alternatives")
        if self.provider == "ollama":  # Its default penalty works against JSON's own repetition.
            kwargs["options"].setdefault("repeat_penalty", 1.0)
        return features

    def _with_fields(self, settings: dict[str, Any]) -> Any:
        """Per-call arguments are not portable, so other providers get a copy with fields set."""
        if self.llm is not self._inner or not (self.provider or self.greedy):
            return self.llm
        fields = type(self.llm).model_fields
        update = dict.fromkeys(_TOKEN_LIMITS, settings.get("max_tokens")) | settings
        return self.llm.model_copy(
            update={k: v for k, v in update.items() if k in fields and v is not None}
        )

    def _cache_mark(self, request: Request) -> tuple[int, dict[str, Any]] | None:
        """The place of the prefix's last turn that can take a mark, and the mark."""
        roles = [role for role, _ in request.prompt.prefix]
        if not roles or "cache" in request.without:
            return None
        if self.provider == "anthropic":
            return len(roles) - 1, {"cache_control": {"type": "ephemeral"}}
        if self.provider == "openai" and _OPENAI_WITH_BREAKPOINTS.match(self.name):
            last = len(roles) - (
                2 if roles[-1] == "assistant" else 1
            )  # There, it would be dropped.
            return last, {"prompt_cache_breakpoint": {"mode": "explicit"}}
        return None

    @property
    def cache(self) -> BaseCache | None:
        """The one that LangChain would use for this model."""
        own = self._setting("cache")
        if isinstance(own, BaseCache):
            return own
        is_model = isinstance(self._inner, BaseLanguageModel)
        return get_llm_cache() if is_model and own is not False else None

    @property
    def identity(self) -> str:
        """All that makes it write differently, for a cache's key."""
        own = getattr(self._inner, "_get_llm_string", None)
        return repr([self.description, self._address, own and own(), sorted(self._bound.items())])

    def fault(self, error: Exception, features: set[str]) -> Fault:
        held = [
            v.get_secret_value() for v in vars(self._inner).values() if isinstance(v, SecretStr)
        ]
        return faults.classify(error, self.name, features, [key for key in held if len(key) > 5])

    def cost(self, calls: list[Tokens]) -> float | None:
        hosted = self.provider in ("openai", "anthropic", "google") or (
            self.greedy and not self.provider
        )
        return prices.cost(self.provider, self.name, calls) if hosted else None
