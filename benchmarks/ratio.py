"""Our time against the limit: python -m benchmarks.ratio WEIGHTS.gguf RESULTS.jsonl

The limit is the time that the same engine needs to read the bare request and to write the final
answer once. It is measured beside each request. Nothing is cached at the start of either.
`--ollama NAME` measures a server that runs those weights, in place of `gguf:`. Each finished run
is a line of the results file, so the same command resumes.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from langchain_core.callbacks import BaseCallbackHandler
from pydantic_core import to_jsonable_python

from aot_chain import AoTOutputParser, AoTRunnable, with_checked_output
from benchmarks.suite.splits import MODULES, requests

GOLD = ("entities", "calls")
PROBE_TOKENS, MOST_TOKENS = 33, 400
PARTS = ("reading", "decoding", "waiting", "our code")


class Clock(BaseCallbackHandler):
    """A call reads up to its first token, and decodes from there to its last."""

    def __init__(self):
        self.calls = {}

    def on_chat_model_start(self, serialized, messages, *, run_id, **_):
        self.calls[run_id] = [time.monotonic()]

    def on_llm_new_token(self, token, *, run_id, **_):
        times, now = self.calls[run_id], time.monotonic()
        if token and (times[1:] or now - times[0] > 0.01):  # A forced token comes before reading.
            times.append(now)

    def parts(self):
        calls = [times for times in self.calls.values() if times[1:]]
        reading = sum(times[1] - times[0] for times in calls)
        return {"reading": reading, "decoding": sum(times[-1] - times[1] for times in calls)}


class Case:
    """A request of the suite or of a gold set."""

    def __init__(self, name, split, number):
        self.name, self.is_gold = name, name not in MODULES
        if self.is_gold:
            self.module = import_module(f"benchmarks.gold.{name}")
            self.item = self.module.items("test" if split == "test" else "train")[number]
            self.request = self.item.request
            turns = self.module.PROMPT.invoke(self.request).to_messages()
            roles = {"system": "system", "human": "user", "ai": "assistant"}
            turns = [(roles[turn.type], turn.content) for turn in turns]
        else:
            self.module, self.request = MODULES[name], requests(name, split, number + 1)[number]
            text = self.module.task.problem(self.request).request_text()
            turns = [("system", self.module.INSTRUCTION), ("user", text)]
        self.messages = [{"role": role, "content": text} for role, text in turns]

    def solve(self, model, config):
        module = self.module
        if not self.is_gold:
            return AoTRunnable(module.task, model).invoke(self.request, config)
        chain = with_checked_output(
            model, module.Schema, prompt=module.PROMPT, include_raw=True, **module.SETTINGS
        )
        return chain.invoke(self.request, config)["raw"]

    def score(self, answer):
        return self.module.score(answer, self.item) if self.is_gold else (answer is not None, 1, 1)


class Ollama:
    def __init__(self, options):
        self.model, self.name = f"ollama:{options.ollama}", options.ollama
        self.client = import_module("ollama").Client()

    def forget(self):
        self.client.generate(self.name, keep_alive=0)
        self.client.generate(self.name, "Hi", raw=True, options={"num_predict": 1})

    def stream(self, messages):
        options = {"num_predict": PROBE_TOKENS, "temperature": 0}
        return self.client.chat(self.name, messages, stream=True, options=options)

    def our_seconds(self):
        return time.process_time()


class InProcess:
    def __init__(self, options):
        gguf = import_module("aot_chain.models.gguf")
        self.model, self.inside = f"gguf:{options.weights}", 0.0
        self.decoder = gguf.GgufChatModel(model=options.weights).load().decoder
        threads = {"n_threads": gguf.threads(), "n_threads_batch": gguf.threads()}
        self.llama = gguf.llama_cpp.Llama(
            options.weights, n_ctx=2048, flash_attn=True, verbose=False, **threads
        )
        logits = self.decoder.logits

        def timed(sequences):
            self.inside -= time.monotonic()
            found = logits(sequences)
            self.inside += time.monotonic()
            return found

        self.decoder.logits = timed

    def forget(self):
        self.llama.reset()
        self.decoder.forget()

    def chat(self, messages, **settings):
        return self.llama.create_chat_completion(messages, temperature=0, **settings)

    def stream(self, messages):
        return self.chat(messages, max_tokens=PROBE_TOKENS, stream=True)

    def our_seconds(self):
        return time.monotonic() - self.inside


@cache
def engine_of(weights, ollama):
    return (Ollama if ollama else InProcess)(argparse.Namespace(weights=weights, ollama=ollama))


def ours(options, place):
    engine, case, clock = engine_of(options.weights, options.ollama), Case(*place), Clock()
    engine.forget()
    started, own = time.monotonic(), engine.our_seconds()
    raw = case.solve(engine.model, {"callbacks": [clock]})
    seconds, own = time.monotonic() - started, engine.our_seconds() - own
    result = AoTOutputParser(strict=False).invoke(raw)
    if result.failure and result.failure.code == "server_error":
        raise SystemExit(result.failure.message)
    answer, parts = None if result.failure else result.answer, clock.parts()
    parts |= {"waiting": seconds - sum(parts.values()), "our code": own}
    row = {"answer": to_jsonable_python(answer), "score": case.score(answer), "seconds": seconds}
    row |= parts
    return row | {"calls": len(clock.calls), "is_clean": not (result.repairs or result.failure)}


def held(options, place):
    """llama-cpp-python's own chat call, held to the schema and not checked."""
    engine, case = engine_of(options.weights, None), Case(*place)
    engine.forget()
    form = {"type": "json_object", "schema": case.module.Schema.model_json_schema()}
    started = time.monotonic()
    reply = engine.chat(case.messages, response_format=form, max_tokens=MOST_TOKENS)["choices"][0]
    seconds, is_whole = time.monotonic() - started, reply["finish_reason"] == "stop"
    answer = json.loads(reply["message"]["content"], strict=False) if is_whole else None
    return {"answer": answer, "score": case.score(answer), "seconds": seconds, "calls": 1}


def limit(options, place, answer):
    engine, case = engine_of(options.weights, options.ollama), Case(*place)
    text = json.dumps(answer, ensure_ascii=False)
    tokens = len(vocabulary(options.weights).tokenize(text.encode(), add_bos=False))
    engine.forget()
    started, times = time.monotonic(), [time.monotonic() for _ in engine.stream(case.messages)]
    gaps = [after - before for before, after in pairwise(times[1:-1])]
    row = {"reading": times[0] - started, "tokens a second": 1 / fmean(gaps)}
    return row | {"tokens": None if answer is None else tokens}


def limit_seconds(rows, name, number):
    """A request with no answer has the mean length of its set's answers."""
    lengths = [row["tokens"] for key, row in rows.items() if key[:2] == ("limit", name)]
    row = rows["limit", name, number]
    tokens = row["tokens"] or fmean(list(filter(None, lengths)) or [1])
    return row["reading"] + (tokens - 1) / row["tokens a second"]


@cache
def vocabulary(weights):
    return import_module("llama_cpp").Llama(weights, vocab_only=True, verbose=False)


def process_at(commit, folder):
    """A process that imports the package as it stood at that commit."""
    archive = subprocess.check_output(["git", "archive", commit, "aot_chain"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    sys.path.insert(0, folder)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()
    sys.path.remove(folder)
    return pool


def run(options, rows, earlier):
    for number in range(options.count):
        for name in options.sets.split(","):
            place = name, options.split, number
            methods = ["aot", "limit"]
            methods += [options.beside] * bool(earlier and name in MODULES)
            methods += ["held"] * (name not in MODULES and not options.ollama)
            for method in (m for m in methods if (m, name, number) not in rows):
                if method == "limit":
                    row = limit(options, place, rows["aot", name, number]["answer"])
                elif method == options.beside:
                    row = earlier.submit(ours, options, place).result()
                else:
                    row = (ours if method == "aot" else held)(options, place)
                row = {k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}
                row = {"method": method, "set": name, "request": number} | row
                rows[method, name, number] = row
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)


def table(rows):
    """A ratio is that of the sums. A score is the share solved, or the gold set's metric."""
    groups = defaultdict(list)
    for (method, name, number), row in rows.items():
        if method == "limit" or ("limit", name, number) not in rows:
            continue
        row = row | {"limit": limit_seconds(rows, name, number)}
        is_clean = name not in MODULES and rows["aot", name, number]["is_clean"]
        for group in [name, *["suite"] * (name in MODULES), *[f"{name}, clean"] * is_clean]:
            groups[group, method].append(row)
    header = ["Set", "Method", "Requests", "Score", "Calls", "Seconds", "Times the limit", *PARTS]
    yield f"| {' | '.join(header)} |\n|---|---{'|--:' * (len(header) - 2)}|"
    for (group, method), own in sorted(groups.items()):
        right, given, wanted = map(sum, zip(*(row["score"] for row in own), strict=True))
        mean = {key: fmean(row.get(key, 0) for row in own) for key in ("seconds", "limit", *PARTS)}
        cells = [group, method, str(len(own)), f"{2 * right / (given + wanted):.0%}"]
        cells += [f"{fmean(row['calls'] for row in own):.0f}", f"{mean['seconds']:.1f}"]
        cells += [f"{mean['seconds'] / mean['limit']:.2f}"]
        cells += [f"{mean[part] / mean['seconds']:.0%}" if part in own[0] else "" for part in PARTS]
        yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("results", type=Path)
    parser.add_argument("--ollama")
    parser.add_argument("--beside", metavar="COMMIT", help="run the suite as it stood there too")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--count", type=int, default=10, help="requests of each set")
    parser.add_argument("--sets", default=",".join([*MODULES, *GOLD]))
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = {(r["method"], r["set"], r["request"]): r for r in map(json.loads, lines)}
    with tempfile.TemporaryDirectory() as folder:
        run(options, rows, options.beside and process_at(options.beside, folder))
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
