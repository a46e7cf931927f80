"""Step-by-step mode ("step mode" in the test names), against a scripted server of each kind."""

import json
import re

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama

from aot_chain import Accept, AoTRunnable, Budget, Refuse, Request, StructuredRetryRunnable, Task
from aot_chain.testing import ScriptedChatModel, record, replay
from tests.samples import FAMILY, MENU, Dinner, dinners, menu, scripted
from tests.server import Reply, Server, error, text_of

CHATTER = "I would love to help with dinner."


@pytest.fixture(params=["ollama", "llamacpp", "vllm"])
def llm(request, server, monkeypatch):
    """A model string for each kind of local server. The kind is detected without any setting."""
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.owner = request.param
    return "ollama:m" if request.param == "ollama" else "openai:m"


def favourites(server, dishes, first=CHATTER):
    """Script a small model that chatters in a free reply, and always ranks `dishes` the same."""

    def reply(body):
        last = body["messages"][-1]
        if last["role"] != "assistant":
            return first
        echo = text_of(last) if server.owner == "llamacpp" else ""
        if not text_of(last).endswith(":"):
            return Reply(echo + '", "junk": 1}', then="stall")
        others = [{"token": dish, "logprob": -1.0 - n} for n, dish in enumerate(dishes)]
        tokens = [(' "', []), (dishes[0], others), ('"}', [])]
        return Reply(echo, tokens=tokens, then="endless")

    return reply


def prefills(server):
    return [
        text_of(r["messages"][-1])
        for r in server.requests
        if r["messages"][-1]["role"] == "assistant"
    ]


def test_step_mode_takes_over_from_chatter_and_never_repeats_a_refused_step(server, run, llm):
    server.script(favourites(server, ["liver", "soup", "pie", "rice"]))
    result = run(AoTRunnable(dinners(), llm), FAMILY)
    assert (result.status, result.answer) == (
        "solved",
        [{"dish": d} for d in ("soup", "pie", "rice")],
    )
    assert result.text.endswith(MENU) and result.queries == len(server.requests) > 8
    assert prefills(server)[:2] == ['1. {"dish":', '1. {"dish": "soup']
    assert len({json.dumps(request["messages"]) for request in server.requests}) == result.queries
    assert all(r["messages"][:1] == server.requests[0]["messages"][:1] for r in server.requests)
    assert CHATTER not in str(server.requests) and server.renders == (server.owner != "vllm")


def test_a_correct_first_reply_costs_one_query_and_the_server_is_probed_once(server, run, llm):
    server.script(MENU)
    chain = AoTRunnable(dinners(), llm)
    assert [run(chain, FAMILY).queries for _ in range(2)] == [1, 1]
    assert server.renders == (server.owner != "vllm")


TINY = 1_700_000_000


@pytest.mark.parametrize("llm", ["ollama", "llamacpp"], indirect=True)
def test_a_tiny_model_begins_in_step_mode_and_its_recording_replays(server, run, llm, tmp_path):
    server.parameters = TINY
    server.script(favourites(server, ["liver", "soup", "pie", "rice"]))
    live = run(AoTRunnable(dinners(), record(llm, tmp_path / "calls")), FAMILY)
    assert live.status == "solved" and server.said(0) == '1. {"dish":'
    assert run(AoTRunnable(dinners(), replay(tmp_path / "calls")), FAMILY) == live


@pytest.mark.parametrize("llm", ["ollama"], indirect=True)
@pytest.mark.parametrize(
    ("facts", "settings"),
    [
        ({"parameters": 8_000_000_000}, {}),
        ({"continues": False}, {}),
        ({"shown": {"capabilities": ["thinking"]}}, {}),
        ({}, {"resume": "notes"}),
        ({}, {"budget": Budget(queries=5)}),
        ({}, {"budget": Budget(queries=20)}),
    ],
    ids=["larger", "no prefill", "reasons", "notes", "few queries", "limited queries"],
)
def test_other_models_and_settings_begin_with_a_free_reply(server, run, llm, facts, settings):
    vars(server).update({"parameters": TINY} | facts)
    server.script(MENU)
    assert run(AoTRunnable(dinners(), llm, **settings), FAMILY).queries == 1
    assert prefills(server) == []


@pytest.mark.parametrize("llm", ["ollama"], indirect=True)
def test_a_tiny_model_writes_a_free_reply_if_it_must_end_the_plan_itself(server, run, llm):
    server.parameters = TINY
    server.script(MENU)
    assert run(AoTRunnable(dinners(done=None), llm), FAMILY).queries == 1
    assert prefills(server) == []


@pytest.mark.parametrize("llm", ["ollama"], indirect=True)
def test_a_tiny_model_revises_a_plan_with_the_prompt_of_a_free_reply(server, run, llm):
    server.parameters = TINY
    server.script(MENU)
    steps = [{"dish": dish} for dish in ("soup", "pie", "rice")]
    assert run(AoTRunnable(dinners(), llm), Request(FAMILY, start_from=steps)).queries == 0
    assert server.renders == 0

    revision = Request(FAMILY, start_from=steps, messages=["No pie, please."])
    run(AoTRunnable(dinners(), llm), revision)
    run(AoTRunnable(dinners(), llm, resume="notes"), revision)
    assert server.said(0, turn=0) == server.said(-1, turn=0)


@pytest.mark.parametrize("llm", ["llamacpp", "vllm"], indirect=True)
def test_asking_for_a_large_models_size_does_not_cut_its_first_reply(server, run, llm, tmp_path):
    server.parameters = 70_000_000_000
    thinking = "".join(f"Thought {n} about this family and their week.\n" for n in range(30))
    server.script(thinking + MENU)
    live = run(AoTRunnable(dinners(), record(llm, tmp_path / "calls")), FAMILY)
    assert (live.status, live.queries) == ("solved", 1)
    assert run(AoTRunnable(dinners(), replay(tmp_path / "calls")), FAMILY) == live


@pytest.mark.parametrize("llm", ["llamacpp"], indirect=True)
def test_a_server_that_is_still_loading_is_asked_again_after_the_first_reply(server, run, llm):
    server.outages = 1
    server.script(favourites(server, ["liver", "soup", "pie", "rice"]))
    assert run(AoTRunnable(dinners(), llm), FAMILY).status == "solved"
    assert server.outages == 0 and prefills(server)


@pytest.mark.parametrize("llm", ["ollama"], indirect=True)
def test_a_recording_that_began_with_a_free_reply_is_resumed_in_that_way(
    server, run, llm, tmp_path
):
    server.script(MENU)
    first = run(AoTRunnable(dinners(), record(llm, tmp_path / "calls")), FAMILY)
    with Server() as tiny:
        tiny.parameters = TINY
        resumed = record(ChatOllama(model="m", base_url=tiny.url), tmp_path / "calls")
        assert run(AoTRunnable(dinners(), resumed), FAMILY).answer == first.answer
        assert (tiny.requests, tiny.renders) == ([], 0)


def test_a_model_that_follows_the_notation_gets_a_note_before_step_mode(server, run, llm):
    server.script(menu("soup", "liver", "rice"), menu("pie", "rice", start=2))
    assert run(AoTRunnable(dinners(), llm), FAMILY).queries == 2
    assert "nobody likes liver" in str(server.requests[1])


def test_a_rambling_reply_is_cancelled(server, run, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script(favourites(server, ["soup", "pie", "rice"], Reply(then="endless")))
    result = run(AoTRunnable(dinners(), "ollama:m"), FAMILY)
    assert result.status == "solved" and result.usage.output_tokens < 200


def test_step_mode_backtracks_from_a_dead_end_and_its_note_omits_the_refused_step(server, run, llm):
    def check(steps, request):
        return "nothing follows soup" if steps[0].dish == "soup" and steps[1:] else None

    server.script(favourites(server, ["soup", *"abcdefghijklmnopqrs"]))
    result = run(AoTRunnable(dinners(check=check), llm), FAMILY)
    assert [step["dish"] for step in result.answer] == ["a", "soup", "soup"]
    assert menu("soup").strip() in [repair.line for repair in result.repairs]
    noted = [text_of(m) for r in server.requests for m in r["messages"] if "refused" in text_of(m)]
    assert "Your step 2 was refused: nothing follows" in noted[0] and "{" not in noted[0]


def test_a_note_restates_the_state_that_the_rules_show(server, run, llm):
    shown = []

    class Larder:
        def start(self, request):
            return ()

        def apply(self, served, step):
            return Accept((*served, step.dish)) if step.dish == "e" else Refuse("out of stock")

        def done(self, served):
            return len(served) == 2

        def show(self, served):
            shown.append(served)
            return f"{len(served)} served"

    server.script(favourites(server, list("abcde")))
    task = Task("Cook.", step=Dinner, rules=Larder())
    assert run(AoTRunnable(task, llm, resume="steps"), "go").status == "solved"
    prompts = ["".join(map(text_of, request["messages"])) for request in server.requests]
    assert "served" not in prompts[0]
    assert "State: 0 served\nYour step 1 was refused: out of stock." in prompts[3]
    last_note = [prompt for prompt in prompts if "State:" in prompt][-1]
    assert "State: 1 served\nYour step 2" in last_note and "0 served" not in last_note
    assert shown == [(), ("e",)]


def test_a_model_with_no_valid_step_gets_no_answer_and_the_search_ends(server, run, llm):
    server.script(favourites(server, ["liver"]))
    result = run(AoTRunnable(dinners(), llm), FAMILY)
    assert (result.answer, result.failure.code) == (None, "out_of_queries")
    assert len(result.repairs) == 1 and result.queries < 100


@pytest.mark.parametrize(("budget", "queries"), [(Budget(queries=5), 5), (Budget(queries=30), 30)])
def test_a_number_of_queries_that_the_user_sets_is_exact(server, run, llm, budget, queries):
    server.script(favourites(server, ["liver"]))
    assert run(AoTRunnable(dinners(), llm, budget=budget), FAMILY).queries == queries
    assert len(server.requests) == queries


def test_the_default_budget_follows_progress(run):
    replies = [menu(str(n), "liver", "x", start=n) for n in range(1, 21)]
    assert run(scripted(dinners(), *replies), FAMILY | {"days": 20}).status == "solved"
    assert run(scripted(dinners(), menu("liver")), FAMILY).queries == 8


def by_turns(steps):
    def reply(body):
        asked = re.search(r"Write step (\d+)", text_of(body["messages"][-1]))
        return (
            Reply(json.dumps(steps[int(asked[1]) - 1], indent=1), then="stall")
            if asked
            else CHATTER
        )

    return reply


@pytest.mark.parametrize("kind", ["ollama", "llamacpp", "someone"])
def test_a_server_that_cannot_prefill_is_asked_for_each_step_in_a_user_turn(
    server, run, monkeypatch, kind
):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.owner, server.continues = kind, False
    server.script(by_turns([{"dish": dish} for dish in ("soup", "pie", "rice")]))
    result = run(AoTRunnable(dinners(), "ollama:m" if kind == "ollama" else "openai:m"), FAMILY)
    assert result.text.endswith(MENU) and not prefills(server)
    last = server.requests[-1]
    schema = last.get("format") or last["response_format"]["json_schema"]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["dish"], False)
    assert result.queries == (5 if kind == "someone" else 4)


def test_the_model_still_ends_a_plan_that_has_no_done(server, run, llm):
    def reply(body):
        plan = text_of(body["messages"][-1])
        if plan.endswith("\n"):
            return "3. " if plan.count("\n") < 2 else ""
        return " walk\n" if plan == "1." else "\n```\nrun\nfast\n```\n"

    server.script(reply)
    result = run(AoTRunnable(Task("Train.", step=str), llm, resume="steps"), "go")
    assert (result.status, result.answer) == ("unverified", ["walk", "run\nfast"])


def test_text_steps_and_observations_work_without_a_prefill(server, run):
    class Seeing:
        def start(self, request):
            return 0

        def apply(self, state, step):
            return Accept(state + 1, f"saw {step}")

    server.script(by_turns([{"step": "a:"}, {"step": "b"}, {"step": None}]))
    result = run(
        AoTRunnable(Task("Look.", step=str, rules=Seeing()), "openai:m", resume="steps"), "go"
    )
    assert result.answer == ["a:", "b"] and "saw a:" in str(server.requests[-1]["messages"])


def test_the_try_after_a_malformed_step_is_constrained_to_the_schema(server, run, llm):
    def reply(body):
        is_held = body.get("format") or body.get("response_format")
        if is_held and server.owner == "llamacpp" and body["messages"][-1]["role"] == "assistant":
            return error(400, "Failed to initialize samplers")
        return '{"dish": "soup"}' if is_held else " 7}"

    server.script(reply)
    assert run(AoTRunnable(dinners(), llm, resume="steps"), FAMILY | {"days": 1}).queries == 2


def test_noise_at_a_high_temperature_lowers_the_temperature_before_the_limit_is_raised(
    server, run, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    noise = Reply('{"dish": "so so so', finish="length")
    server.script(" 7}", noise, noise, '{"dish": "soup"}')
    result = run(AoTRunnable(dinners(), "ollama:noisy", resume="steps"), FAMILY | {"days": 1})
    assert result.status == "solved"
    asked = [(r["options"]["temperature"], r["options"]["num_predict"]) for r in server.requests]
    assert asked[1:] == [(1.3, 128), (1.0, 128), (1.0, 256)]


def test_a_rejected_schema_is_left_out(server, run):
    server.script(
        lambda body: (
            error(400, "response_format is unsupported")
            if "response_format" in body
            else '{"dish": "a"}'
        )
    )
    assert (
        run(AoTRunnable(dinners(), "openai:m", resume="steps"), FAMILY | {"days": 1}).queries == 1
    )


def test_resume_notes_disables_step_mode_and_resume_steps_needs_a_plan_task(server, run, llm):
    server.script(CHATTER)
    assert run(AoTRunnable(dinners(), llm, resume="notes"), FAMILY).queries == 8
    assert not any(text.endswith(":") for text in prefills(server))
    with pytest.raises(ValueError, match="your own task"):
        AoTRunnable("game24", resume="steps")


def test_a_search_in_step_mode_replays_from_its_recording(server, run, llm, tmp_path):
    server.script(favourites(server, ["liver", "soup", "pie", "rice"]))
    live = run(AoTRunnable(dinners(), record(llm, tmp_path / "calls")), FAMILY)
    assert run(AoTRunnable(dinners(), replay(tmp_path / "calls")), FAMILY) == live


def whole(*dishes):
    return json.dumps({"steps": [{"dish": dish} for dish in dishes]})


@pytest.mark.parametrize("provider", ["openai", "ollama", "anthropic"])
def test_structured_retry_feeds_back_every_fault(server, run, monkeypatch, provider):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    claude = ChatAnthropic(model="claude-sonnet-4-6", api_key="x", base_url=server.url)
    server.script(whole("liver", "soup", "soup"), Reply(whole("soup", "pie", "rice"), then="stall"))
    task = dinners()
    result = run(
        StructuredRetryRunnable(task, claude if provider == "anthropic" else f"{provider}:m"),
        FAMILY,
        task=task,
    )
    assert (result.answer[1], result.queries, result.text) == (Dinner(dish="pie"), 2, MENU.strip())
    assert "Step 1: nobody likes liver\n- Step 3: soup was served already" in server.said(1)
    asked = server.requests[0]
    assert '"steps"' in json.dumps(
        asked.get("format") or asked.get("response_format") or asked["output_config"]
    )


@pytest.mark.parametrize(
    ("reply", "code"),
    [(whole("a", "b")[:-3], "no_answer"), ("Sorry.", "no_answer"), (whole(), "declined")],
)
def test_structured_retry_never_accepts_a_broken_or_empty_plan(run, reply, code):
    result = run(
        StructuredRetryRunnable(dinners(done=None), ScriptedChatModel(reply), rounds=3), FAMILY
    )
    assert (result.status, result.failure.code) == ("failed", code)


@pytest.mark.parametrize(
    ("words", "code"), [("Impossible: no oven", "declined"), ("Sorry.", "out_of_queries")]
)
def test_neither_impossible_nor_an_apology_completes_a_plan_in_step_mode(run, words, code):
    llm = ScriptedChatModel([" a\n", words + "\n"])
    task = Task("Cook.", step=str, check=lambda steps, _: None if steps == ["a"] else "no")
    result = run(AoTRunnable(task, llm, resume="steps", prefill=True), "go")
    assert result.failure.code == code


def test_the_model_sees_the_draft_in_step_mode(run):
    method = scripted(dinners(), ' "pie"}', ' "rice"}', resume="steps", prefill=True)
    draft = [{"dish": dish} for dish in ("soup", "liver", "zebra")]
    assert run(method, Request(FAMILY, start_from=draft)).status == "solved"
    assert all("zebra" in messages[1].text for messages in method.llm.requests)
