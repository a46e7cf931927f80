"""What providers' docs and sources say that they reject, ignore or do by default."""

import json
from decimal import Decimal

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_ollama import ChatOllama
from pydantic import BaseModel, Field

from aot_chain import AoTOutputParser, AoTRunnable, Task, with_checked_output
from tests.models.test_every_provider import CASES, CLAUDE_ON_BEDROCK
from tests.samples import FAMILY, MENU, dinners, menu
from tests.server import Reply, error, structured

TEXT, LONG = {"type": "string"}, "Many words. " * 3000
CLAUDE = "anthropic:claude-haiku-4-5"


def obj(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def one_step(server, llm, schema, step):
    """Run a one-step plan with an enforced schema, and return its request's settings as JSON."""
    server.script(structured(step))
    task = Task("Go.", step=schema, done=lambda steps, _: len(steps) == 1)
    chain = AoTRunnable(task, llm, resume="steps", prefill=False) | AoTOutputParser(task)
    assert chain.invoke("go").answer == [step]
    return json.dumps(
        {k: v for k, v in server.requests[-1].items() if k not in ("messages", "system")}
    )


def test_a_strict_schema_has_no_keyword_that_openai_rejects(clients):
    tags = {"type": "array", "items": TEXT, "uniqueItems": True}
    schema = obj(tags=tags, size={"oneOf": [TEXT, {"type": "number"}]})
    sent = one_step(clients, "openai:gpt-4o", schema, {"tags": ["a"], "size": 1})
    assert '"strict": true' in sent and "oneOf" not in sent and "uniqueItems" not in sent


def test_bedrock_gets_no_bounds_in_a_step_or_a_repair(clients):
    size = {"type": "integer", "minimum": 1}
    sent = one_step(clients, CLAUDE_ON_BEDROCK, obj(size=size), {"size": 2})
    assert "outputConfig" in sent and "minimum" not in sent
    clients.script(structured({"size": 0}), structured({"size": 2}))
    schema = {"title": "Box", **obj(size=size)}
    assert with_checked_output(CLAUDE_ON_BEDROCK, schema).invoke("go") == {"size": 2}
    assert ["minimum" in str(r["toolConfig"]) for r in clients.requests] == [True, False]


def test_claude_gets_every_definition_that_a_ref_names(clients):
    schema = obj(home={"$ref": "#/definitions/Town"}, away={"$ref": "#/properties/home"})
    schema["definitions"] = {"Town": TEXT}
    sent = one_step(clients, CLAUDE, schema, {"home": "Ely", "away": "Rye"})
    held = json.loads(sent)["output_config"]["format"]["schema"]
    assert sent.count('"#/') == sent.count('"#/$defs/') == 3 and len(held["$defs"]) == 2


@pytest.mark.parametrize("llm", ["openai:gpt-4o", CLAUDE, CLAUDE_ON_BEDROCK, "ollama:m"])
def test_the_members_of_an_all_of_are_left_open(clients, llm):
    schema = obj(pair={"allOf": [obj(a=TEXT), obj(b=TEXT)]})
    sent = one_step(clients, llm, schema, {"pair": {"a": "x", "b": "y"}})
    assert "allOf" in sent and "additionalProperties" not in sent and '"strict": true' not in sent


@pytest.mark.parametrize("llm", ["openai:gpt-4o", CLAUDE, CLAUDE_ON_BEDROCK])
def test_a_tuple_schema_with_items_false_is_accepted(clients, llm):
    schema = obj(at={"type": "array", "prefixItems": [TEXT], "items": False})
    assert '"items": false' not in one_step(clients, llm, schema, {"at": ["x"]})
    clients.script(structured({"at": ["x"]}))
    assert with_checked_output(llm, {"title": "At", **schema}).invoke("go") == {"at": ["x"]}


@pytest.mark.parametrize("llm", [CLAUDE, "ollama:m"])
def test_a_prefill_is_not_combined_with_a_schema_where_that_is_rejected(clients, llm):
    def reply(body):
        is_held = body.get("format") or body.get("output_config")
        if body["messages"][-1]["role"] == "assistant":
            return error(400, "Failed to initialize samplers") if is_held else " 7}"
        return '{"dish": "soup"}'

    clients.script(reply)
    chain = AoTRunnable(dinners(), llm, resume="steps") | AoTOutputParser()
    for _ in range(2):
        assert chain.invoke(FAMILY | {"days": 1}).answer == [{"dish": "soup"}]
    assert sum(isinstance(reply(body), Reply) for body in clients.requests) == 2 * (llm != CLAUDE)


def is_treated_as_reasoning(server, llm):
    """Return whether we read on past a refused step, which we do only for a reasoning model."""
    server.script(menu("soup", "liver", "rice") + menu("pie", "rice", start=2), MENU)
    return (AoTRunnable(dinners(), llm) | AoTOutputParser()).invoke(FAMILY).queries == 1


@pytest.mark.parametrize(
    ("llm", "reasons"),
    [("ollama:qwen3", True), ("ollama:qwen3-coder", False), ("ollama:qwen3:4b-instruct", False)],
)
def test_each_problem_first_guesses_reasoning_from_the_model_name(clients, llm, reasons):
    assert [is_treated_as_reasoning(clients, llm), is_treated_as_reasoning(clients, llm)] == [
        reasons,
        reasons,
    ]


@pytest.mark.parametrize(("name", "reasons"), [("gpt-5.4", False), ("gpt-5.5", True)])
def test_the_profile_says_whether_a_model_reasons_by_default(clients, name, reasons):
    assert is_treated_as_reasoning(clients, f"openai:{name}") == reasons


@pytest.mark.parametrize(
    ("name", "thinks", "settings", "is_small"),
    [("m", True, {}, False), ("m", True, {"reasoning": False}, True), ("qwen3", False, {}, True)],
)
def test_ollama_says_whether_a_model_thinks(clients, name, thinks, settings, is_small):
    clients.shown = {"capabilities": ["completion", *["thinking"] * thinks]}
    clients.script('{"x": "bad"}', '{"x": "good"}')
    checks = {"x": lambda value, _: "no" if value == "bad" else None}
    with_checked_output(ChatOllama(model=name, **settings), obj(x=TEXT), checks=checks).invoke("go")
    assert ("fixed" in clients.requests[1]["format"]["properties"]) == is_small


@pytest.mark.parametrize(("context", "asked"), [(4096, 16_384), (65_536, None)])
def test_ollamas_own_context_is_never_made_smaller(clients, context, asked):
    clients.context = context
    clients.script('{"x": "y"}')
    with_checked_output("ollama:m", obj(x=TEXT)).invoke(LONG)
    assert (
        clients.requests[0]["options"].get("num_ctx", 0) >= asked
        if asked
        else "num_ctx" not in str(clients.requests)
    )


def test_ollama_behind_openais_protocol_cuts_no_prompt_and_gets_a_limit(clients):
    clients.owner = "library"
    with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
        with_checked_output("openai:m", obj(x=TEXT)).invoke(LONG)
    clients.script(menu("soup", "liver"), MENU)
    AoTRunnable(dinners(), "openai:m").invoke(FAMILY)
    assert clients.requests[1]["max_tokens"] > 15_000


def test_a_reply_that_groq_finds_invalid_is_billed_and_retried(clients):
    body = {"error": {"message": "Failed to generate JSON.", "code": "json_validate_failed"}}
    clients.script(Reply(status=400, body=body), '{"x": "y"}')
    chain = with_checked_output(
        CASES["groq"].plain, {"title": "X", **obj(x=TEXT)}, include_raw=True
    )
    result = AoTOutputParser().invoke(chain.invoke("go")["raw"])
    assert (result.answer, result.queries) == ({"x": "y"}, 2) and result.usage.input_tokens > 100


def test_a_reply_that_claude_says_to_discard_is_no_answer(clients):
    bad = structured({"x": "half"}, finish="schema_enforcement_failed")
    clients.script(bad, structured({"x": "whole"}))
    chain = with_checked_output("anthropic:claude-sonnet-4-6", {"title": "X", **obj(x=TEXT)})
    assert chain.invoke("go") == {"x": "whole"}


def test_sglang_is_treated_as_a_local_server(clients):
    clients.owner = "sglang"
    clients.script("No steps.", ' "soup"}')
    AoTRunnable(dinners(), "openai:m").invoke(FAMILY | {"days": 1})
    assert clients.requests[1]["continue_final_message"] and clients.requests[1]["logprobs"]


def test_ollamas_cloud_is_shown_the_schema(clients):
    clients.script('{"colour": "red"}')
    with_checked_output("ollama:big:120b-cloud", obj(colour=TEXT)).invoke("go")
    assert '"colour"' in clients.said(0, 0)


def test_an_old_ollama_client_is_told_to_upgrade(clients, monkeypatch):
    monkeypatch.delitem(ChatOllama.__pydantic_fields__, "logprobs")
    with pytest.raises(ImportError, match="langchain-ollama>="):
        AoTRunnable(dinners(), "ollama:m", resume="steps").invoke(FAMILY)


@pytest.mark.slow
def test_a_hugging_face_model_keeps_its_grammar_for_a_set_and_a_decimal():
    class Price(BaseModel):
        amount: Decimal
        sizes: set[bool] = Field(max_length=1)

    chain = with_checked_output("hf:HuggingFaceTB/SmolLM2-135M-Instruct", Price, include_raw=True)
    raw = chain.invoke("Tell me a story.")["raw"]
    assert raw.text.startswith('{"amount": ') and AoTOutputParser().invoke(raw).queries == 1
