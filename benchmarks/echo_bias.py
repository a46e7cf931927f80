"""The paper's Fig. 3: do correct examples that share one result draw the next answer to it?

python benchmarks/echo_bias.py [HUGGING_FACE_MODEL]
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
    if rng.random() < 0.5:
        part = rng.randint(1, result - 1)
        return f"{part} + {result - part} ="
    part = rng.randint(1, 12)
    return f"{result + part} - {part} ="


@torch.inference_mode()
def probability(context, answer):
    start = len(tokenizer(context).input_ids)
    ids = torch.tensor(tokenizer(f"{context} {answer}").input_ids)
    logits = model(ids[None], logits_to_keep=len(ids) - start + 1).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, ids[start:, None]).sum().exp().item()


def trial(count, shared, seed):
    """The probability of the right answer. The control's examples have varied results."""
    rng = Random(seed)
    answer = rng.randint(2, 9)
    question, others = sum_for(answer, rng), [n for n in range(2, 10) if n != answer]
    results = [rng.choice(others)] * count if shared else rng.choices(others, k=count)
    return probability("".join(f"{sum_for(n, rng)} {n}\n" for n in results) + question, answer)


print("| examples | one shared result | varied results |\n|--:|--:|--:|")
for count in (0, 1, 2, 4, 8):
    means = [
        fmean(trial(count, shared, seed) for seed in range(TRIALS)) for shared in (True, False)
    ]
    print(f"| {count} | {means[0]:.2f} | {means[1]:.2f} |", flush=True)
