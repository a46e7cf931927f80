"""Times a plan of the suite, and the writing of its answer once, on one engine.

`ratio.py` also imports this module in a process that has an earlier commit of the package. So it
must use only names that the commit has too.
"""

import json
import time
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from statistics import fmean

from langchain_core.callbacks import BaseCallbackHandler
from pydantic_core import to_jsonable_python

from aot_chain import AoTOutputParser, AoTRunnable
from benchmarks.suite.splits import TASKS

PROBE_TOKENS = 33
"""The length of the reply that is streamed to measure the decoding speed."""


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


class Ollama:
    """The engine that runs the model on an Ollama server."""

    def __init__(self, name):
        self.name = name
        self.client = import_module("ollama").Client()

    def forget(self):
        """Empty the prompt cache, by unloading the model and loading it again."""
        self.client.generate(self.name, keep_alive=0)
        self._read("Hi")

    def _read(self, text):
        return self.client.generate(self.name, text, raw=True, options={"num_predict": 1})

    def stream(self, messages):
        options = {"num_predict": PROBE_TOKENS, "temperature": 0}
        return self.client.chat(self.name, messages, stream=True, options=options)

    def count_tokens(self, text):
        return self._read(text).prompt_eval_count


class InProcess:
    """The engine that runs the model in this process.

    aot-chain uses its own `gguf:` decoder. The probe uses llama-cpp-python's chat call.
    """

    def __init__(self, file):
        gguf = import_module("aot_chain.models.gguf")
        self.file = file
        self.decoder = gguf.GgufChatModel(model=file).load().decoder

    @cached_property
    def llama(self):
        count = import_module("aot_chain.local.gguf_caches").threads()
        threads = {"n_threads": count, "n_threads_batch": count}
        kind = import_module("llama_cpp").Llama
        return kind(self.file, n_ctx=2048, flash_attn=True, verbose=False, **threads)

    def forget(self):
        """Empty the prompt cache of the `gguf:` decoder."""
        self.decoder.forget()

    def stream(self, messages):
        self.llama.reset()
        return self.llama.create_chat_completion(
            messages, temperature=0, max_tokens=PROBE_TOKENS, stream=True
        )

    def count_tokens(self, text):
        return len(self.llama.tokenize(text.encode(), add_bos=False))


@cache
def engine_of(model):
    provider, _, name = model.partition(":")
    return {"ollama": Ollama, "gguf": InProcess}[provider](name)


def solve(model, task_name, request):
    """Solve a request from an empty prompt cache, and return its row."""
    clock = Clock()
    engine_of(model).forget()
    started = time.monotonic()
    message = AoTRunnable(TASKS[task_name].task, model).invoke(request, {"callbacks": [clock]})
    seconds = time.monotonic() - started
    result = AoTOutputParser(strict=False).invoke(message)
    if result.failure and result.failure.code == "server_error":
        raise ConnectionError(result.failure.message)
    answer = json.dumps(to_jsonable_python(result.answer), ensure_ascii=False)
    parts = {name: round(value, 2) for name, value in clock.parts().items()}
    return {
        "solved": not result.failure,
        "answer": None if result.failure else answer,
        "calls": len(clock.calls),
        "seconds": round(seconds, 2),
        **parts,
    }


def probe(model, task_name, request, answer):
    """Return a row with a bare request's reading time, the decoding speed and an answer's length.

    `answer` is JSON text, or None if the request was not solved.
    """
    engine = engine_of(model)
    module = TASKS[task_name]
    messages = [
        {"role": "system", "content": module.INSTRUCTION},
        {"role": "user", "content": module.task.problem(request).request_text()},
    ]
    tokens = engine.count_tokens(answer or "[]")  # This also loads the engine of the probe.
    engine.forget()
    started = time.monotonic()
    times = [time.monotonic() for _ in engine.stream(messages)]
    gaps = [after - before for before, after in pairwise(times[1:-1])]
    return {
        "reading": round(times[0] - started, 2),
        "tokens_a_second": round(1 / fmean(gaps), 2),
        "tokens": tokens if answer else None,
    }
