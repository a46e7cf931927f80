"""The model that a call will use is found behind LangChain's wrappers."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField

from aot_chain import AoTRunnable, SelfConsistencyRunnable
from aot_chain.testing import ScriptedChatModel
from tests.samples import ANSWER, GAME, WIN
from tests.server import Reply

CLAUDE = "anthropic:claude-sonnet-4-6"
NAME = ConfigurableField(id="name")


def with_claude(llm):
    return llm.configurable_alternatives(NAME, claude=init_chat_model(CLAUDE))


WRAPPERS = {
    "bind": lambda llm: llm.bind(seed=1),
    "with_config": lambda llm: llm.with_config(tags=["mine"]),
    "with_retry": lambda llm: llm.with_retry(),
    "parser": lambda llm: llm | StrOutputParser(),
    "fields": lambda llm: llm.configurable_fields(model_name=NAME),
    "alternatives": with_claude,
    "all": lambda llm: with_claude(llm).bind(seed=1).with_retry().with_config(tags=["mine"]),
    "init": lambda _: init_chat_model("openai:gpt-4o", configurable_fields="any"),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_model_gets_a_limit_a_temperature_and_a_price(clients, wrap):
    clients.script(ANSWER)
    method = SelfConsistencyRunnable("game24", wrap(init_chat_model("openai:gpt-4o")), samples=2)
    usage = method.invoke(GAME).response_metadata["aot_chain"]["usage"]
    sent = [(r["temperature"], r["max_completion_tokens"]) for r in clients.requests]
    assert sent == [(0.7, 4096)] * 2 and usage["cost"] > 0


@pytest.mark.parametrize(
    ("build", "choice", "chosen"),
    [
        (WRAPPERS["alternatives"], {"name": "claude"}, CLAUDE),
        (WRAPPERS["fields"], {"name": "o3"}, "openai:o3"),
        (lambda _: init_chat_model(), {"model": CLAUDE}, CLAUDE),
    ],
)
@pytest.mark.parametrize("where", ["call", "model"])
def test_a_switched_model_is_asked_and_priced_as_itself(clients, build, choice, chosen, where):
    clients.script(Reply(WIN, reasoning=50 if "o3" in chosen else 0))
    llm, config = build(init_chat_model("openai:gpt-4o")), {"configurable": choice}
    if where == "model":
        llm, config = llm.with_config(config), None
    switched = AoTRunnable("game24", llm).invoke(GAME, config)
    direct = AoTRunnable("game24", init_chat_model(chosen)).invoke(GAME)
    first, second = clients.requests
    assert first == second
    assert (
        switched.response_metadata["aot_chain"]["usage"]
        == (direct.response_metadata["aot_chain"]["usage"])
    )


def test_a_model_of_an_unknown_class_gets_a_limit_and_a_temperature():
    seen = []

    class Unlisted(ScriptedChatModel):
        temperature: float = 0
        max_new_tokens: int | None = None

        def _stream(self, *arguments, **settings):
            seen.append((self.temperature, self.max_new_tokens))
            return super()._stream(*arguments, **settings)

    llm = Unlisted(ANSWER)
    SelfConsistencyRunnable("game24", llm, samples=2).invoke(GAME)
    assert seen == [(0.7, 4096)] * 2 and (llm.temperature, llm.max_new_tokens) == (0, None)
