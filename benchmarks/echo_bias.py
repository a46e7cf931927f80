"""Repeats the experiment of the paper's Fig. 3, on the bias that examples can cause.

The model sees correct sums that all have the same result, and then a sum with another result. Does
it become less likely to give the right answer? In the control, the examples' results vary.
"""

from functools import cache
from random import Random
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from aot_chain.evaluation.tables import Table
from benchmarks.runner import Benchmark, grouped

TRIALS = 40


@cache
def load(name):
    """Return the tokenizer and the model for an `hf:` model string."""
    repository = name.removeprefix("hf:")
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    return AutoTokenizer.from_pretrained(repository), model


def sum_for(result, rng):
    """Return a random addition or subtraction that has the given result, such as "3 + 4 ="."""
    if rng.random() < 0.5:
        part = rng.randint(1, result - 1)
        return f"{part} + {result - part} ="
    part = rng.randint(1, 12)
    return f"{result + part} - {part} ="


@torch.inference_mode()
def probability(name, context, answer):
    """Return the probability that the model continues `context` with `answer`."""
    tokenizer, model = load(name)
    start = len(tokenizer(context).input_ids)
    ids = torch.tensor(tokenizer(f"{context} {answer}").input_ids)
    logits = model(ids[None], logits_to_keep=len(ids) - start + 1).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, ids[start:, None]).sum().exp().item()


def trial(name, count, shared, seed):
    """Return the probability of the right answer to a random sum, after `count` examples.

    The examples all have the same result if `shared` is true, and varied results otherwise.
    """
    rng = Random(seed)
    answer = rng.randint(2, 9)
    question = sum_for(answer, rng)
    others = [n for n in range(2, 10) if n != answer]
    results = [rng.choice(others)] * count if shared else rng.choices(others, k=count)
    examples = "".join(f"{sum_for(n, rng)} {n}\n" for n in results)
    return probability(name, examples + question, answer)


class EchoBias(Benchmark):
    sets = ("sums",)
    methods = ("shared", "varied")

    def items(self, name, split):
        """Return the numbers of examples to try."""
        return [0, 1, 2, 4, 8]

    def measure(self, run):
        is_shared = run.method == "shared"
        trials = (trial(run.options.model, run.item, is_shared, seed) for seed in range(TRIALS))
        return {"examples": run.item, "probability": fmean(trials)}

    def tables(self, rows):
        lines = []
        for count, runs in grouped(rows, "examples").items():
            cells = {row["method"]: f"{row['probability']:.2f}" for row in runs}
            lines.append([str(count), *(cells.get(method, "") for method in self.methods)])
        header = ["Examples", "With one shared result", "With varied results"]
        yield Table("The probability of the right answer", header, lines)


BENCHMARK = EchoBias()
