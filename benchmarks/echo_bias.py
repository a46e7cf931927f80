"""Repeats the experiment of the paper's Fig. 3, on the bias that examples can cause.

    python benchmarks/echo_bias.py [HUGGING_FACE_MODEL]

The model sees correct sums that all have the same result, and then a sum with another result. Does
it become less likely to give the right answer? In the control, the examples' results vary.
"""

import sys
from random import Random
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TRIALS = 40
name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def sum_for(result, rng):
    """Return a random addition or subtraction that has the given result, such as "3 + 4 ="."""
    if rng.random() < 0.5:
        part = rng.randint(1, result - 1)
        return f"{part} + {result - part} ="
    part = rng.randint(1, 12)
    return f"{result + part} - {part} ="


@torch.inference_mode()
def probability(context, answer):
    """Return the probability that the model continues `context` with `answer`."""
    start = len(tokenizer(context).input_ids)
    ids = torch.tensor(tokenizer(f"{context} {answer}").input_ids)
    logits = model(ids[None], logits_to_keep=len(ids) - start + 1).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, ids[start:, None]).sum().exp().item()


def trial(count, shared, seed):
    """Return the probability of the right answer to a random sum, after `count` examples.

    The examples all have the same result if `shared` is true, and varied results otherwise.
    """
    rng = Random(seed)
    answer = rng.randint(2, 9)
    question = sum_for(answer, rng)
    others = [n for n in range(2, 10) if n != answer]
    results = [rng.choice(others)] * count if shared else rng.choices(others, k=count)
    examples = "".join(f"{sum_for(n, rng)} {n}\n" for n in results)
    return probability(examples + question, answer)


print("| examples | one shared result | varied results |\n|--:|--:|--:|")
for count in (0, 1, 2, 4, 8):
    shared = fmean(trial(count, True, seed) for seed in range(TRIALS))
    varied = fmean(trial(count, False, seed) for seed in range(TRIALS))
    print(f"| {count} | {shared:.2f} | {varied:.2f} |", flush=True)
