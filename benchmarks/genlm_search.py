"""Searches for a plan of the suite with GenLM Control, for `smc.py`.

That package has no backend for GGUF files, so it is given aot-chain's decoder, which batches its
particles and lets them share a cache. Its sampler (AWRS) enforces the format of the steps, and the
task's own check judges each step once its last value is complete.
"""

import asyncio
import math
import time
from functools import cache

import regex
import torch
from genlm.backend.llm import AsyncLM
from genlm.control import AWRS, Potential, PromptedLLM
from transformers import AutoTokenizer

from aot_chain.local.gguf import LlamaDecoder
from aot_chain.search.prompt import Style
from benchmarks.suite.splits import MODULES

TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PARTICLES = 8
MOST_TOKENS = 400
STEPS = {"rota": "Shift", "migration": "Statement", "tour": "Stop", "alphabet": "Page"}
"""The name of each task's step class."""
VALUES = {int: r"[1-9]\d?", str: r'"[ !#-\[\]-~]{1,80}"'}
"""The regular expression for a field's JSON value, by the field's type."""


class Backend(AsyncLM):
    """A GenLM backend that gets its token probabilities from aot-chain's GGUF decoder."""

    def __init__(self, weights, tokenizer):
        super().__init__(AutoTokenizer.from_pretrained(tokenizer))
        self.decoder = LlamaDecoder(weights)

    def next_token_logprobs_sync(self, token_ids, lora_name=None):
        return torch.from_numpy(self.decoder.logits([token_ids])[0]).log_softmax(-1)

    async def next_token_logprobs(self, token_ids, lora_name=None):
        future = asyncio.get_running_loop().create_future()
        batch = await self._join_batch([(tuple(token_ids), future)])
        if batch:  # This caller computes the batch, and passes the results to those that wait.
            distinct = list(dict.fromkeys(tokens for tokens, _ in batch))
            found = dict(zip(distinct, self.decoder.logits([*map(list, distinct)]), strict=True))
            for tokens, waiting in batch:
                waiting.set_result(torch.from_numpy(found[tokens]).log_softmax(-1))
        return await future


class Plan(Potential):
    """A potential that allows only numbered JSON steps in the task's format, one on each line.

    With `checks`, the task's check must also accept each step.
    """

    def __init__(self, llm, name, request, checks):
        super().__init__(llm.vocab, tables=llm.token_maps.tables)
        self.module = MODULES[name]
        self.request = request
        self.checks = checks
        self.step = getattr(self.module, STEPS[name])
        fields = [f'"{key}": {VALUES[f.annotation]}' for key, f in self.step.model_fields.items()]
        self.form = regex.compile(r"(\d+)\. (\{" + ", ".join(fields) + r")\}?")
        self.passes = cache(lambda steps: self.module.check(self.typed(steps), request) is None)

    def typed(self, steps):
        """Parse steps, which are JSON objects without their closing brace, into the step class."""
        return [self.step.model_validate_json(step + "}") for step in steps]

    def steps(self, context):
        """Return the complete steps in a list of tokens, or None if it cannot become a plan."""
        lines = b"".join(context).decode("latin-1").split("\n")
        steps = ()
        for number, line in enumerate(lines, 1):
            found = self.form.fullmatch(line, partial=True)
            mark = f"{number}."
            if not found or line[: len(mark)] != mark[: len(line)]:
                return None
            if number < len(lines) and (found.partial or not line.endswith('"}')):
                return None
            if not found.partial:
                steps += (found[2],)
                if self.checks and not self.passes(steps):
                    return None
        return steps

    def is_done(self, context):
        steps = self.steps(context)
        return bool(steps) and self.module.done(self.typed(steps), self.request)

    async def prefix(self, context):
        return -math.inf if self.steps(context) is None else 0

    async def complete(self, context):
        return 0 if self.is_done(context) else -math.inf


async def search(llm, name, request, check_as, seconds):
    """Search until a plan is found or the time is up, and return the fields of a results row."""
    task = MODULES[name].task
    decoder = llm.model.decoder
    prompt = task.prompt(task.problem(request), Style(step_by_step=True))
    turns = [("system", prompt.instruction), ("user", prompt.request)]
    text = decoder.render([{"role": role, "content": text} for role, text in turns])
    llm.prompt_ids = decoder.tokenize(text)
    checked = Plan(llm, name, request, checks=True)
    if check_as == "critic":
        # Tokens are sampled under the format alone, and the check then reweights the particles.
        critic = checked
        condition = Plan(llm, name, request, checks=False)
    else:
        critic = None
        condition = checked
    sampler = AWRS(llm, condition, seed=0)
    decoder.forget()
    started = time.monotonic()
    best = None
    runs = 0
    while not best and time.monotonic() - started < seconds:
        found = await sampler.smc(
            PARTICLES, 0.5, MOST_TOKENS, critic, terminate_when=checked.is_done
        )
        plans = [context[:-1] for context, weight in found if weight > -math.inf]
        best = next(filter(checked.is_done, plans), None)
        runs += 1
    answer = None
    if best:
        answer = [step.model_dump() for step in checked.typed(checked.steps(best))]
    taken = round(time.monotonic() - started, 1)
    return {"solved": bool(best), "answer": answer, "seconds": taken, "runs": runs}


@cache
def load(model):
    return PromptedLLM(Backend(model.removeprefix("gguf:"), TOKENIZER))
