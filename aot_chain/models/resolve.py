"""Turning an `llm=` argument (a chat model, a model string, a recording or None) into a `Model`."""

import asyncio
import os
import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from aot_chain.errors import MissingExtra
from aot_chain.models.journaled import Journaled
from aot_chain.models.messages import Context
from aot_chain.models.model import Model, Prepared
from aot_chain.search.call import Call, Traits

DEFAULT_OPENAI = "openai:gpt-5.4-mini"
EMBEDDED_TASK = "game24"
_STRING_FORMS = (
    "openai:NAME, PROVIDER:NAME, gguf:FILE, hf:REPO_OR_FOLDER, embedded or embedded:FOLDER"
)
_CLIENT_VARIABLES = re.compile(r"^AWS_|_(KEY|URL|BASE|HOST|ENDPOINT|VERSION)$")
"""The environment variables that a client reads when it is built."""
_DEFAULT_SETTINGS: dict[str, Any] = {
    n: {"stream_usage": True} for n in ("azure_openai", "deepseek")
}
_build_lock = threading.Lock()


def validate(llm: object) -> None:
    """Raise if `llm` is malformed. This check needs no API key, client library or network."""
    if isinstance(llm, str):
        provider, _, name = llm.partition(":")
        if llm != "embedded" and not (provider.strip() and name.strip()):
            raise ValueError(f"unknown model {llm!r}: a model string is {_STRING_FORMS}")
    elif not (llm is None or isinstance(llm, Runnable | Journaled)):
        raise TypeError(f"llm must be a chat model or a string, not {type(llm).__name__}")


def _from_environment() -> str:
    return os.environ.get("AOT_MODEL", "").strip()


def default_model(task: str) -> str:
    """Return the model string to use for the named task when the user passes no model."""
    if named := _from_environment():
        validate(named)
        return named
    if os.environ.get("OPENAI_API_KEY"):
        return DEFAULT_OPENAI
    if task == EMBEDDED_TASK:
        return "embedded"
    raise ValueError(
        f"no model is chosen for {task}, and the embedded one only plays {EMBEDDED_TASK}. Pass "
        f"llm= or --model, set AOT_MODEL, or set OPENAI_API_KEY. A model string is {_STRING_FORMS}"
    )


def serves_one_at_a_time(llm: Any) -> bool:
    """Return whether `llm` names a `gguf:` or `hf:` model, which serves one request at a time."""
    named = _from_environment() if llm is None else llm
    return isinstance(named, str) and named.startswith(("gguf:", "hf:"))


def resolve(
    llm: Any,
    task: str,
    prefill: bool | None = None,
    loop: object = None,
    bound: dict[str, Any] | None = None,
    config: RunnableConfig | None = None,
) -> Model:
    """Return the `Model` for an `llm=` argument, building a client if it is a string or None.

    `task` is the task's name. `prefill` overrides the detection of prefill support, unless it is
    None. `bound` has arguments for every call. `loop` is the event loop that will use the model,
    because an async HTTP client serves only one loop.
    """
    if isinstance(llm, Journaled):
        if llm.replay_only:
            model = _replay(llm, config)
        else:
            model = resolve(llm.llm, task, prefill, loop, bound, config)
        model.journals.insert(0, llm.journal)
        return model
    llm = default_model(task) if llm is None else llm
    if not isinstance(llm, str):
        model = Model(llm, False, prefill, bound, config)
    else:
        keys = tuple(
            sorted(item for item in os.environ.items() if _CLIENT_VARIABLES.search(item[0]))
        )
        with _build_lock:
            model = Model(_build(llm, keys, loop), True, prefill, bound, config)
    if model.trained_for == EMBEDDED_TASK and task != EMBEDDED_TASK:
        raise ValueError(
            f"this model was trained on {EMBEDDED_TASK} alone: choose another for {task}"
        )
    return model


async def aresolve(
    llm: Any, task: str, prefill: bool | None, bound: dict[str, Any], config: RunnableConfig
) -> Model:
    """Like `resolve`, but do any slow import or loading of weights off the event loop."""
    if isinstance(llm, Runnable):
        return resolve(llm, task, prefill, None, bound, config)
    return await asyncio.to_thread(
        resolve, llm, task, prefill, asyncio.get_running_loop(), bound, config
    )


def _replay(source: Journaled, config: RunnableConfig | None) -> Model:
    def missing(_: object) -> None:
        raise LookupError(
            f"{source.journal.path} holds no reply to this call. The request or its checks have "
            "changed, or it depends on a call that this release no longer makes: record it again"
        )

    recorded = [Traits(**record["traits"]) for record in source.journal.records]
    return _Replayed(RunnableLambda(missing), recorded, config)


class _Replayed(Model):
    """A stand-in with the recorded model's capabilities, so that a replay decides the same way."""

    def __init__(self, llm: Any, recorded: list[Traits], config: RunnableConfig | None) -> None:
        super().__init__(llm, config=config)
        self.traits = recorded[0]
        self._found = next((traits for traits in recorded if traits.certain), recorded[0])

    def find_traits(self, seconds: float) -> Traits:
        return self._found

    def prepare(self, call: Call, context: Context) -> Prepared:
        """Prepare a call that the recording lacks. Making it raises a LookupError."""
        return Prepared(self.provider.llm, [], {}, set(), None)


@lru_cache(maxsize=16)
def _build(string: str, environment: object, loop: object) -> Any:
    """Build the chat model that a string names. `environment` only serves as a cache key."""
    provider, _, name = string.partition(":")
    if provider == "embedded":
        from aot_chain.models.embedded import WEIGHTS, EmbeddedChatModel

        embedded = EmbeddedChatModel(model=str(Path(name).expanduser()) if name else WEIGHTS)
        embedded.load()
        return embedded
    if provider == "hf":
        from aot_chain.models.huggingface import HuggingFaceChatModel

        local = HuggingFaceChatModel(model=os.path.expanduser(name))
        local.load()
        return local
    if provider == "gguf":
        from aot_chain.models.gguf import GgufChatModel

        gguf = GgufChatModel(model=os.path.expanduser(name))
        gguf.load()
        return gguf
    if provider == "openai":
        return _openai(string, name, loop)
    try:
        from langchain.chat_models import init_chat_model
    except ImportError:
        raise MissingExtra.needed(f"The model {string!r}", "providers") from None
    try:
        return init_chat_model(name, model_provider=provider, **_DEFAULT_SETTINGS.get(provider, {}))
    except ValueError as error:
        raise ValueError(f"cannot use the model {string!r}: {error}") from None


def _openai(string: str, name: str, loop: object) -> Any:
    key = os.environ.get("OPENAI_API_KEY")
    address = os.environ.get("OPENAI_BASE_URL")
    if not key and not address:
        raise ValueError(
            f"{string} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own"
        )
    from langchain_openai import ChatOpenAI
    from openai import DefaultAsyncHttpxClient
    from pydantic import SecretStr

    return ChatOpenAI(
        model=name,
        api_key=SecretStr(key or "none"),
        base_url=address or None,
        max_retries=0,
        stream_usage=True,
        reasoning_effort="none" if string == DEFAULT_OPENAI else None,
        http_async_client=DefaultAsyncHttpxClient() if loop else None,
    )
