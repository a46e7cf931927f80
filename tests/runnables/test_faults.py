"""Budgets, broken servers and cancellation."""

import asyncio
import threading
import traceback

import pytest
from langchain_core import exceptions as lc
from langchain_core.callbacks import BaseCallbackHandler

from aot_chain import AoTRunnable, Budget, CoTRunnable, ToTRunnable
from tests.samples import ANSWER, CLUES, DEAD, GAME, GRID, WIN, dinners, menu
from tests.server import Reply, error, pieces


def game(**settings):
    return AoTRunnable("game24", "openai:m", **settings)


@pytest.mark.parametrize(
    "method", [game, lambda: game(checked=False), lambda: CoTRunnable("game24", "openai:m")]
)
@pytest.mark.parametrize(
    "fault", [error(429, "slow down", retry_after="0"), error(503, "busy"), Reply(then="drop")]
)
def test_transient_errors_are_retried(server, run, method, fault):
    server.script(fault, WIN + ANSWER)
    result = run(method(), GAME)
    assert (result.status, result.queries) == ("solved", 1 if fault.status == 429 else 2)


def test_retries_stay_inside_the_budget(server, run):
    server.script(DEAD, error(500, "broken", retry_after="0"))
    result = run(game(budget=Budget(queries=3)), GAME)
    assert (result.failure.code, len(server.requests), result.text) == ("server_error", 3, DEAD)
    server.script(error(429, "later", retry_after="3600"))
    assert run(game(), GAME).failure.code == "server_error" and len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        (
            error(401, "Incorrect API key: hunter2-secret"),
            lc.ModelAuthenticationError,
            "key was rejected",
        ),
        (error(404, "The model does not exist"), lc.ModelNotFoundError, "no such model"),
        (error(400, "maximum context length is 10 tokens"), lc.ContextOverflowError, "too long"),
        (error(429, "insufficient_quota"), lc.ModelRateLimitError, "quota"),
    ],
)
def test_permanent_errors_are_raised_at_once_and_hide_the_api_key(
    server, run, monkeypatch, fault, kind, cause
):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-secret")
    server.script(fault)
    with pytest.raises(kind, match=cause) as raised:
        run(game(), GAME)
    assert len(server.requests) == 1
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)[-1:]) + repr(
        raised.value.__context__
    )


def test_a_resumed_prompt_that_is_too_long_is_trimmed(server, run):
    server.script(DEAD, error(400, "maximum context length exceeded"), WIN)
    result = run(game(), GAME)
    assert result.status == "solved" and result.text.startswith(DEAD)
    assert len(server.requests[2]["messages"]) == len(server.requests[0]["messages"])


@pytest.mark.parametrize("finish", ["refusal", "content_filter"])
@pytest.mark.parametrize("checked", [True, False])
def test_a_provider_refusal_gets_its_own_failure_code(server, run, finish, checked):
    server.script(Reply(finish=finish))
    result = run(game(checked=checked), GAME)
    assert (result.failure.code, result.queries) == (finish, 1)


def test_a_stalled_stream_ends_with_the_budget(server, run):
    server.script(Reply(DEAD, then="stall"))
    result = run(game(budget=Budget(seconds=1.5)), GAME)
    assert (result.failure.code, result.text) == ("out_of_time", DEAD)
    assert server.hung_up.wait(5)


@pytest.mark.parametrize(
    "filler", [{"content": "hmm\n"}, {"content": "no newline "}, {"reasoning_content": "hm"}]
)
@pytest.mark.parametrize("checked", [True, False])
def test_an_endless_stream_ends_with_the_budget(server, run, filler, checked):
    server.script(Reply(DEAD, then="endless", filler=filler))
    result = run(game(checked=checked, budget=Budget(output_tokens=200)), GAME)
    assert (result.failure.code, result.queries) == ("out_of_tokens", 1)
    assert result.text.startswith(DEAD) and 150 < result.usage.output_tokens < 260
    assert server.hung_up.wait(5)


@pytest.mark.parametrize("then", ["finish", "stall", "endless", "drop"])
def test_a_long_burst_of_lines_is_checked_line_by_line(server, run, then):
    dishes = [f"dish {n}" for n in range(60)]
    first = menu(*dishes[:40], "liver", "never kept", "nor this")
    server.script(Reply(first, then=then), menu(*dishes[40:], start=41))
    result = run(AoTRunnable(dinners(), "openai:m"), {"name": "Ash", "days": 60})
    assert ([step["dish"] for step in result.answer], result.queries) == (dishes, 2)
    assert then in ("finish", "drop") or server.hung_up.wait(5)


def test_concurrent_calls_share_one_budget(server, run):
    server.script("10 - 4 = 6\n13 - 9 = 4\n13 + 4 = 17\nsure")
    result = run(ToTRunnable("game24", "openai:m", budget=Budget(queries=6)), GAME)
    assert (result.failure.code, result.queries, len(server.requests)) == ("out_of_queries", 6, 6)


def test_usage_sums_over_calls_and_has_a_price_where_one_is_known(server, run):
    server.script(DEAD, ANSWER)
    usage = run(AoTRunnable("game24", "openai:gpt-4o"), GAME).usage
    written = len(pieces(DEAD + ANSWER))
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (200, written, False)
    assert usage.cost == pytest.approx((200 * 2.5 + written * 10) / 1e6)
    assert run(game(), GAME).usage.cost is None


@pytest.mark.parametrize("how", ["cancel", "aclose"])
def test_the_connection_closes_when_an_async_caller_stops(server, how):
    server.script(Reply(DEAD, then="stall"))

    async def leave():
        if how == "cancel":
            task = asyncio.create_task(game().ainvoke(GAME))
            await asyncio.to_thread(server.asked.wait, 5)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        else:
            stream = game().astream(GAME)
            await anext(stream)
            await stream.aclose()
        return await asyncio.to_thread(server.hung_up.wait, 5)

    assert asyncio.run(leave())


def test_the_connection_closes_when_a_sync_caller_stops(server):
    server.script(Reply(DEAD, then="stall"))
    stream = game().stream(GAME)
    next(stream)
    stream.close()
    assert server.hung_up.wait(5)


def test_tracers_see_an_early_stop_as_a_cancellation(server, run):
    seen, heard = [], threading.Event()

    class Watcher(BaseCallbackHandler):
        def on_llm_error(self, error, **_):
            seen.append(error.args[0] if isinstance(error, asyncio.CancelledError) else error)
            heard.set()

        def on_chain_error(self, error, **_):
            seen.append(error)

    server.script(Reply(WIN, then="endless"))
    run(game(), GAME, {"callbacks": [Watcher()]})
    assert run.wait(heard)  # The stream is cancelled only when its next chunk arrives.
    assert [stop.ls_run_status for stop in seen] == ["cancelled"]


@pytest.mark.parametrize(
    "limit", [{"queries": 0}, {"queries": 1.5}, {"seconds": float("inf")}, {"output_tokens": True}]
)
def test_a_budget_is_positive_and_finite(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Budget(**limit)


def test_endless_proposals_leave_tokens_for_the_search(server, run):
    server.script(Reply(then="endless"), GRID)
    result = run(AoTRunnable("crossword", "openai:m", budget=Budget(output_tokens=300)), CLUES)
    assert (result.status, result.queries) == ("unverified", 2)
