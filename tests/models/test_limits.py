"""Quotas, rate limiters and contexts."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.exceptions import ContextOverflowError, ModelRateLimitError
from langchain_core.rate_limiters import BaseRateLimiter

from aot_chain import AoTRunnable, Budget, CoTRunnable, Request, ToTRunnable, compare
from tests import protocols
from tests.samples import ANSWER, DEAD, GAME, WIN
from tests.server import Reply, error


class Quota:
    """A quota of 200,000 tokens per shortened minute, charged for prompts and output limits."""

    SIZE, MINUTE = 200_000, 1.5

    def __init__(self, reply):
        self.reply, self.lock = reply, threading.Lock()
        self.taken, self.refusals = [], 0

    def __call__(self, body):
        wanted = protocols.OpenAI.limit(body) + len(str(body["messages"])) // 4
        with self.lock:
            now = time.monotonic()
            if not self.refusals:  # On a slow machine, the first minute lasts until it is full.
                self.taken = [(now + self.MINUTE, tokens) for _, tokens in self.taken]
            self.taken = [(end, tokens) for end, tokens in self.taken if end > now]
            if wanted + sum(tokens for _, tokens in self.taken) > self.SIZE:
                self.refusals += 1
                pause = round(1000 * (self.taken[0][0] - now))
                return error(429, "Rate limit reached on tokens per min", retry_after_ms=pause)
            self.taken.append((now + self.MINUTE, wanted))
        return self.reply(body)


def test_tree_of_thoughts_finishes_a_game_within_a_quota(server, run):
    moves = "".join(f"{a} + {b} = {a + b}\n" for a in (4, 9, 10) for b in (9, 10, 13) if a < b)
    server.script(Quota(lambda _: f"10 - 4 = 6\n13 - 9 = 4\n6 * 4 = 24\n{moves}sure"))
    result = run(ToTRunnable("game24", "openai:gpt-4o"), GAME)
    assert result.status == "solved" and result.queries > 24
    assert {request["max_completion_tokens"] for request in server.requests} == {512, 2048}


def test_a_bench_of_100_games_loses_none_to_a_quota(server, tmp_path):
    quota = Quota(lambda _: WIN)
    server.script(quota)
    report = compare(
        "game24", ["aot"], "openai:gpt-4o", data=[GAME] * 100, out=tmp_path, concurrency=16
    )
    lines = (tmp_path / "results.jsonl").read_text().splitlines()
    results = [json.loads(line)["result"] for line in lines]
    assert [(result["status"], result["queries"]) for result in results] == [("solved", 1)] * 100
    assert quota.refusals and not report.errors


def test_a_reply_that_fills_its_limit_gets_a_larger_one(server, run):
    server.script(Reply("thinking aloud " * 1100, finish="length"), ANSWER)
    assert run(CoTRunnable("game24", "openai:gpt-4o"), GAME).status == "solved"
    first, second = (request["max_completion_tokens"] for request in server.requests)
    assert first == 4096 < second


@pytest.mark.parametrize(
    "message", ["Unsupported value: 'temperature'", "max_tokens is too large: 4096"]
)
def test_what_a_model_rejects_is_left_out_for_that_problem_only(server, message):
    server.script(error(400, message), WIN)
    for _ in range(2):
        AoTRunnable("game24", "openai:m").invoke(GAME)
    rejected, repeated, later = server.requests
    assert repeated != rejected == later


def test_an_overlong_prompt_leaves_later_limits_as_they_were(server, run):
    server.script(error(400, "max_tokens must be at least 1, got -53."), WIN)
    with pytest.raises(ContextOverflowError):
        run(AoTRunnable("game24", "openai:m"), GAME)
    run(AoTRunnable("game24", "openai:m"), GAME)
    no_room = error(400, "maximum context length is 8192 tokens (4096 in the completion)")
    limits = [server.requests[-1]["max_completion_tokens"]]
    server.script(DEAD, *[no_room] * 5, WIN)
    assert run(AoTRunnable("game24", "openai:m"), GAME).status == "solved"
    assert [*limits, server.requests[-1]["max_completion_tokens"]] == [4096, 4096]


def test_a_users_limit_that_equals_claudes_maximum_is_kept(clients):
    clients.script(WIN)
    llm = init_chat_model("anthropic:claude-haiku-4-5", max_tokens=64_000)
    AoTRunnable("game24", llm, budget=Budget(output_tokens=200_000)).invoke(GAME)
    AoTRunnable("game24", llm.bind(max_tokens=64_000)).invoke(GAME)
    assert [request["max_tokens"] for request in clients.requests] == [64_000] * 2


def test_a_days_quota_is_not_waited_for(clients, run):
    clients.script(error(429, "Quota exceeded: GenerateRequestsPerDayPerProjectPerModel"))
    method = AoTRunnable("game24", "google_genai:gemini-2.5-flash", budget=Budget(seconds=5))
    with pytest.raises(ModelRateLimitError, match="used up"):
        run(method, GAME)


def test_a_temperature_that_is_not_sent_causes_a_warning(clients):
    clients.script(WIN)
    with pytest.warns(UserWarning, match="keeps its own temperature"):
        AoTRunnable("game24", "google_genai:gemini-2.5-flash", temperature=0.2).invoke(GAME)


class Gate(BaseRateLimiter):
    def __init__(self):
        self.opened, self.waiting = threading.Event(), []

    def acquire(self, *, blocking=True):
        self.waiting.append(threading.current_thread())
        return self.opened.wait(20)

    async def aacquire(self, *, blocking=True):
        while not self.opened.is_set():
            await asyncio.sleep(0.01)
        return True


def test_a_rate_limiter_that_opens_late_lets_no_request_out(clients, run):
    clients.script(WIN)
    gate = Gate()
    llm = init_chat_model("openai:gpt-4o", rate_limiter=gate)
    late = run(AoTRunnable("game24", llm, budget=Budget(seconds=0.2)), GAME)
    gate.opened.set()
    for thread in gate.waiting:
        thread.join(5)
    assert run(AoTRunnable("game24", llm), GAME).status == "solved"
    assert (late.failure.code, len(clients.requests)) == ("out_of_time", 1)


LONG = Request(GAME, [("system", "Mind the house rules. " * 1000)])


def test_ollama_gets_a_context_that_fits_and_keeps_it(clients):
    clients.script(WIN)
    AoTRunnable("game24", "ollama:m", shots=0).invoke(GAME)
    AoTRunnable("game24", "ollama:m").invoke(LONG)
    AoTRunnable("game24", "ollama:m", shots=0).invoke(GAME)
    short, long, later = (request["options"].get("num_ctx") for request in clients.requests)
    assert short is None and long == later > len(str(clients.requests[1]["messages"])) / 3


def test_a_num_ctx_that_is_too_small_for_the_prompt_raises(clients):
    with pytest.raises(ContextOverflowError, match="num_ctx=2048"):
        AoTRunnable("game24", init_chat_model("ollama:m", num_ctx=2048)).invoke(LONG)
    assert not clients.requests


def test_ctrl_c_stops_a_bench_on_a_stalled_stream_and_it_resumes(server, cli, tmp_path):
    (tmp_path / "games.txt").write_text(f"{GAME}\n13 10 9 4\n")
    command = ["bench", "game24", "--methods", "aot", "--model", "openai:m", "--concurrency", "1"]
    command += ["--data", tmp_path / "games.txt", "--out", tmp_path / "run"]
    stalled = threading.Event()
    server.script(WIN, lambda _: stalled.set() or Reply(DEAD, then="stall"))
    with subprocess.Popen(
        [sys.executable, "-m", "aot_chain", *command],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell may ignore it.
    ) as bench:
        assert stalled.wait(60)
        bench.send_signal(signal.SIGINT)
        told = bench.stderr.read()
    assert (bench.returncode, len(server.requests)) == (130, 2)
    assert "Repeat the command" in told and "Traceback" not in told
    server.script(WIN)
    assert (cli(*command).returncode, len(server.requests)) == (0, 1)


def test_the_cli_exits_with_3_if_every_stream_is_malformed(server, cli):
    server.script(Reply(then="garble"))
    done = cli("solve", "game24", GAME, "--model", "openai:m", "--queries", 2)
    assert (done.returncode, len(server.requests)) == (3, 2)


def trained_for(context):
    return {"model_info": {"general.architecture": "llama", "llama.context_length": context}}


@pytest.mark.parametrize("settings", [{}, {"num_ctx": 100_000}])
def test_a_prompt_past_the_context_of_ollamas_model_is_refused(clients, settings):
    clients.shown = trained_for(4096)
    with pytest.raises(ContextOverflowError, match=r"about \d+ tokens, but Ollama holds only 4096"):
        AoTRunnable("game24", init_chat_model("ollama:m", **settings)).invoke(LONG)
    assert not clients.requests


def test_ollama_may_not_cut_a_prompt_that_is_longer_than_we_estimated(clients, run):
    def holding(tokens):
        def reply(body):
            is_cut = body["options"]["num_ctx"] < tokens
            assert body["truncate"] is False
            return error(400, "the input length exceeds the context length") if is_cut else WIN

        return reply

    clients.shown = trained_for(32_768)
    clients.script(holding(20_000))
    result = run(AoTRunnable("game24", "ollama:m"), LONG)
    assert (result.status, result.queries) == ("solved", 1)
    assert [request["options"]["num_ctx"] for request in clients.requests] == [16_384, 32_768]
    clients.script(holding(40_000))
    with pytest.raises(ContextOverflowError, match="too long for a context of 32768 tokens"):
        run(AoTRunnable("game24", "ollama:m"), LONG)
