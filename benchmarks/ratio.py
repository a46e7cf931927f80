"""Measures how many times longer a checked answer takes than writing that answer once.

    python -m benchmarks.ratio WEIGHTS.gguf RESULTS.jsonl

The "limit" of a request is the time that the same engine needs to read the bare request and to
write the final answer once. It is measured right after each request is solved, from a short probe
that gives the reading time and the decoding speed. Both start with an empty prompt cache.

For example, if the probe reads for 5 s and decodes 20 tokens a second, an answer of 101 tokens has
a limit of 10 s. A search that took 30 s then has a ratio of 3.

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
PROBE_TOKENS = 33
"""The length of the reply that is streamed to measure the decoding speed."""
MOST_TOKENS = 400
PARTS = ("reading", "decoding", "waiting", "our code")


class Clock(BaseCallbackHandler):
    """A callback that splits the time of model calls into reading the prompt and decoding.

    A call is reading until its first token, and decoding from then until its last.
    """

    def __init__(self):
        self.calls = {}
        """For each call, the time at which it started, followed by the time of each token."""

    def on_chat_model_start(self, serialized, messages, *, run_id, **_):
        self.calls[run_id] = [time.monotonic()]

    def on_llm_new_token(self, token, *, run_id, **_):
        times = self.calls[run_id]
        now = time.monotonic()
        # A token that a grammar forces arrives at once, before the prompt is read, so skip it.
        has_read_prompt = len(times) > 1 or now - times[0] > 0.01
        if token and has_read_prompt:
            times.append(now)

    def parts(self):
        """Return the total seconds of reading and of decoding, over all calls."""
        calls = [times for times in self.calls.values() if len(times) > 1]
        reading = sum(times[1] - times[0] for times in calls)
        decoding = sum(times[-1] - times[1] for times in calls)
        return {"reading": reading, "decoding": decoding}


class Case:
    """One request of a suite task or of a gold set. `messages` is its bare prompt."""

    def __init__(self, name, split, number):
        self.name = name
        self.is_gold = name not in MODULES
        if self.is_gold:
            self.module = import_module(f"benchmarks.gold.{name}")
            self.item = self.module.items("test" if split == "test" else "train")[number]
            self.request = self.item.request
            turns = self.module.PROMPT.invoke(self.request).to_messages()
            roles = {"system": "system", "human": "user", "ai": "assistant"}
            turns = [(roles[turn.type], turn.content) for turn in turns]
        else:
            self.module = MODULES[name]
            self.request = requests(name, split, number + 1)[number]
            text = self.module.task.problem(self.request).request_text()
            turns = [("system", self.module.INSTRUCTION), ("user", text)]
        self.messages = [{"role": role, "content": text} for role, text in turns]

    def solve(self, model, config):
        """Solve the request with aot-chain, and return the message that holds the result."""
        module = self.module
        if not self.is_gold:
            return AoTRunnable(module.task, model).invoke(self.request, config)
        chain = with_checked_output(
            model, module.Schema, prompt=module.PROMPT, include_raw=True, **module.SETTINGS
        )
        return chain.invoke(self.request, config)["raw"]

    def score(self, answer):
        """Return an answer's (right, given, wanted) counts. A plan is right if there is one."""
        if self.is_gold:
            return self.module.score(answer, self.item)
        return answer is not None, 1, 1


class Ollama:
    """The engine that runs the model on an Ollama server."""

    def __init__(self, options):
        self.name = options.ollama
        self.model = f"ollama:{options.ollama}"
        self.client = import_module("ollama").Client()

    def forget(self):
        """Empty the prompt cache, by unloading the model and loading it again."""
        self.client.generate(self.name, keep_alive=0)
        self.client.generate(self.name, "Hi", raw=True, options={"num_predict": 1})

    def stream(self, messages):
        options = {"num_predict": PROBE_TOKENS, "temperature": 0}
        return self.client.chat(self.name, messages, stream=True, options=options)

    def our_seconds(self):
        """Read a clock that leaves out the model's time: this process's CPU time."""
        return time.process_time()


class InProcess:
    """The engine that runs the model in this process.

    aot-chain uses its own `gguf:` decoder. The limit and the baseline use llama-cpp-python's chat.
    """

    def __init__(self, options):
        gguf = import_module("aot_chain.models.gguf")
        self.model = f"gguf:{options.weights}"
        self.decoder_seconds = 0.0
        self.decoder = gguf.GgufChatModel(model=options.weights).load().decoder
        threads = {"n_threads": gguf.threads(), "n_threads_batch": gguf.threads()}
        self.llama = gguf.llama_cpp.Llama(
            options.weights, n_ctx=2048, flash_attn=True, verbose=False, **threads
        )
        logits = self.decoder.logits

        def timed_logits(sequences):
            started = time.monotonic()
            found = logits(sequences)
            self.decoder_seconds += time.monotonic() - started
            return found

        self.decoder.logits = timed_logits

    def forget(self):
        """Empty the prompt caches."""
        self.llama.reset()
        self.decoder.forget()

    def chat(self, messages, **settings):
        return self.llama.create_chat_completion(messages, temperature=0, **settings)

    def stream(self, messages):
        return self.chat(messages, max_tokens=PROBE_TOKENS, stream=True)

    def our_seconds(self):
        """Read a clock that leaves out the model's time: wall time, less the decoder's."""
        return time.monotonic() - self.decoder_seconds


@cache
def engine_of(weights, ollama):
    kind = Ollama if ollama else InProcess
    return kind(argparse.Namespace(weights=weights, ollama=ollama))


def ours(options, place):
    """Solve a request with aot-chain, and return its row. `place` is (set, split, number)."""
    engine = engine_of(options.weights, options.ollama)
    case = Case(*place)
    clock = Clock()
    engine.forget()
    started = time.monotonic()
    our_seconds_before = engine.our_seconds()
    raw = case.solve(engine.model, {"callbacks": [clock]})
    seconds = time.monotonic() - started
    our_seconds = engine.our_seconds() - our_seconds_before
    result = AoTOutputParser(strict=False).invoke(raw)
    if result.failure and result.failure.code == "server_error":
        raise SystemExit(result.failure.message)
    answer = None if result.failure else result.answer
    parts = clock.parts()
    return {
        "answer": to_jsonable_python(answer),
        "score": case.score(answer),
        "seconds": seconds,
        **parts,
        "waiting": seconds - sum(parts.values()),
        "our code": our_seconds,
        "calls": len(clock.calls),
        "is_clean": not (result.repairs or result.failure),
    }


def held(options, place):
    """Return the row of the baseline: llama-cpp-python's own call, with a schema but no checks."""
    engine = engine_of(options.weights, None)
    case = Case(*place)
    engine.forget()
    form = {"type": "json_object", "schema": case.module.Schema.model_json_schema()}
    started = time.monotonic()
    reply = engine.chat(case.messages, response_format=form, max_tokens=MOST_TOKENS)["choices"][0]
    seconds = time.monotonic() - started
    is_complete = reply["finish_reason"] == "stop"
    answer = json.loads(reply["message"]["content"], strict=False) if is_complete else None
    return {"answer": answer, "score": case.score(answer), "seconds": seconds, "calls": 1}


def limit(options, place, answer):
    """Return a row with a request's reading time, the decoding speed and the answer's length."""
    engine = engine_of(options.weights, options.ollama)
    case = Case(*place)
    text = json.dumps(answer, ensure_ascii=False)
    tokens = len(vocabulary(options.weights).tokenize(text.encode(), add_bos=False))
    engine.forget()
    started = time.monotonic()
    times = [time.monotonic() for _ in engine.stream(case.messages)]
    gaps = [after - before for before, after in pairwise(times[1:-1])]
    return {
        "reading": times[0] - started,
        "tokens a second": 1 / fmean(gaps),
        "tokens": None if answer is None else tokens,
    }


def limit_seconds(rows, name, number):
    """Return the limit of a request. An unsolved one gets the mean length of its set's answers."""
    row = rows["limit", name, number]
    tokens = row["tokens"]
    if not tokens:
        lengths = [other["tokens"] for key, other in rows.items() if key[:2] == ("limit", name)]
        known = [length for length in lengths if length]
        tokens = fmean(known) if known else 1
    return row["reading"] + (tokens - 1) / row["tokens a second"]


@cache
def vocabulary(weights):
    return import_module("llama_cpp").Llama(weights, vocab_only=True, verbose=False)


def process_at(commit, folder):
    """Return a pool of one process that imports aot-chain as it was at a commit.

    That version is unpacked into `folder`.
    """
    archive = subprocess.check_output(["git", "archive", commit, "aot_chain"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    sys.path.insert(0, folder)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()  # Start the process now, so that it inherits the changed path.
    sys.path.remove(folder)
    return pool


def run(options, rows, earlier):
    """Measure whatever `rows` lacks, adding to it and to the results file.

    `earlier` is the pool that runs the commit of `--beside`, or None.
    """
    for number in range(options.count):
        for name in options.sets.split(","):
            place = (name, options.split, number)
            methods = ["aot", "limit"]
            if earlier and name in MODULES:
                methods.append(options.beside)
            if name not in MODULES and not options.ollama:
                methods.append("held")
            for method in methods:
                if (method, name, number) in rows:
                    continue
                if method == "limit":
                    row = limit(options, place, rows["aot", name, number]["answer"])
                elif method == options.beside:
                    row = earlier.submit(ours, options, place).result()
                elif method == "aot":
                    row = ours(options, place)
                else:
                    row = held(options, place)
                row = {k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}
                row = {"method": method, "set": name, "request": number} | row
                rows[method, name, number] = row
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)


def table(rows):
    """Yield a Markdown table with a line for each set and method.

    A ratio is the total time divided by the total limit. A score is the share of plans solved, or
    the gold set's metric. A clean request is one whose first reply passed aot-chain's checks.
    """
    groups = defaultdict(list)
    for (method, name, number), row in rows.items():
        if method == "limit" or ("limit", name, number) not in rows:
            continue
        row = row | {"limit": limit_seconds(rows, name, number)}
        groups[name, method].append(row)
        if name in MODULES:
            groups["suite", method].append(row)
        elif rows["aot", name, number]["is_clean"]:
            groups[f"{name}, clean", method].append(row)
    header = ["Set", "Method", "Requests", "Score", "Calls", "Seconds", "Times the limit", *PARTS]
    yield f"| {' | '.join(header)} |\n|---|---{'|--:' * (len(header) - 2)}|"
    for (group, method), runs in sorted(groups.items()):
        right, given, wanted = map(sum, zip(*(row["score"] for row in runs), strict=True))
        mean = {key: fmean(row.get(key, 0) for row in runs) for key in ("seconds", "limit", *PARTS)}
        cells = [
            group,
            method,
            str(len(runs)),
            f"{2 * right / (given + wanted):.0%}",
            f"{fmean(row['calls'] for row in runs):.0f}",
            f"{mean['seconds']:.1f}",
            f"{mean['seconds'] / mean['limit']:.2f}",
        ]
        for part in PARTS:
            cells.append(f"{mean[part] / mean['seconds']:.0%}" if part in runs[0] else "")
        yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("results", type=Path)
    parser.add_argument("--ollama")
    parser.add_argument("--beside", metavar="COMMIT", help="also run the suite at this commit")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--count", type=int, default=10, help="requests of each set")
    parser.add_argument("--sets", default=",".join([*MODULES, *GOLD]))
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = {(r["method"], r["set"], r["request"]): r for r in map(json.loads, lines)}
    with tempfile.TemporaryDirectory() as folder:
        earlier = process_at(options.beside, folder) if options.beside else None
        run(options, rows, earlier)
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
