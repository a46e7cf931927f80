"""Measures `samples` and `repair_with` on SQL and tool calls, with two GGUF files.

    python -m benchmarks.gold.votes SMALL.gguf LARGE.gguf RESULTS.jsonl

Each finished run is a line of the results file, so the same command resumes. All the methods that
begin with the small model share its recorded replies. Instructor's retries run on the same engine.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from aot_chain import AoTOutputParser, Result, with_checked_output
from aot_chain.evaluation.outputs import OutputTask
from aot_chain.models.gguf import GgufChatModel
from aot_chain.models.grammars import closed
from aot_chain.policy import POLICY
from aot_chain.testing import record
from benchmarks.gold import data, peers
from benchmarks.gold.methods import reasons
from benchmarks.gold.table import SETS, lead, points

SAMPLES, MOST_TOKENS, CONFIDENT_VOTES = 8, 400, 3
METHODS = ("one", "vote", "escalate", "large", "instructor-vote")
Row = dict[str, Any]


class InProcess(peers.Wire):
    """Answers Instructor's retries from a GGUF model."""

    llm: GgufChatModel

    def send(self, url: str, body: dict[str, Any]) -> Any:
        schema = closed(body["response_format"]["json_schema"]["schema"])
        reply = self.llm.invoke(body["messages"], format=schema, temperature=body["temperature"])
        usage = reply.usage_metadata
        choice = {"index": 0, "finish_reason": reply.response_metadata["finish_reason"]}
        return {
            "id": "retry",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [choice | {"message": {"role": "assistant", "content": reply.text}}],
            "usage": {
                "prompt_tokens": usage["input_tokens"],
                "completion_tokens": usage["output_tokens"],
                "total_tokens": usage["total_tokens"],
            },
        }


class Trial:
    def __init__(self, name: str, item: data.Item, options: argparse.Namespace) -> None:
        self.module, self.request = SETS[name], item.request
        self.calls = options.calls / name / f"{item.id}.jsonl"
        self.small, self.large = (
            GgufChatModel(model=str(file), max_tokens=MOST_TOKENS)
            for file in (options.small, options.large)
        )

    def _chain(self, llm: Any, **more: Any) -> Any:
        module = self.module
        settings = module.SETTINGS | {"prompt": module.PROMPT, "include_raw": True}
        return with_checked_output(llm, module.Schema, **settings, **more)

    def run(self, method: str) -> Row:
        if method == "instructor-vote":
            return self._instructor()
        keys: list[Any] = []

        def agree_on(output: Any, request: Any) -> Any:
            keys.append(self.module.agree_on(output, request))
            return keys[-1]

        more = {
            "vote": {"samples": SAMPLES, "agree_on": agree_on},
            "escalate": {"repair_with": self.large},
        }.get(method, {})
        llm = self.large if method == "large" else record(self.small, self.calls)
        output = self._chain(llm, **more).invoke(self.request)
        result: Result = AoTOutputParser(strict=False).invoke(output["raw"])
        usages = list(result.usage_by_model.values()) or [result.usage]
        return {
            "answer": None if result.failure else result.answer,
            "votes": _most_votes(keys),
            "tokens": [[usage.input_tokens, usage.output_tokens] for usage in usages],
        }

    def _first_replies(self) -> Iterator[tuple[str, list[int]]]:
        """Yield the first reply of each of our samples with its tokens, and then new ones."""
        for call in data.rows(self.calls.read_text()):
            if call["call"] == 1:
                yield call["reply"], [call["tokens"]["input"], call["tokens"]["output"]]
        task = OutputTask(self._chain(self.small, temperature=POLICY.vote_temperature))
        while True:
            result = task.plain(self.small).invoke(self.request)
            yield result.text, [result.usage.input_tokens, result.usage.output_tokens]

    def _instructor(self) -> Row:
        """The same vote, over answers that each have Instructor's three retries."""
        module = self.module
        faults = partial(reasons, OutputTask(self._chain(self.small)), self.request)
        messages = convert_to_openai_messages(module.PROMPT.invoke(self.request).to_messages())
        client = SimpleNamespace(
            openai_api_base="http://127.0.0.1/v1", model_name="small", max_tokens=MOST_TOKENS
        )
        outputs, keys, tokens, is_first_try = [], [], [], []
        for drawn, (reply, spent) in enumerate(self._first_replies(), 1):
            wire = InProcess(messages, reply, was_cut=spent[1] >= MOST_TOKENS)
            wire.llm = self.small
            output = peers.with_instructor(client, module.Schema, faults, wire)
            tokens += [spent, *([u["prompt_tokens"], u["completion_tokens"]] for u in wire.usage)]
            if output is not None:
                outputs.append(output.model_dump(mode="json"))
                keys.append(module.agree_on(output, self.request))
                is_first_try.append(not wire.usage)
            best, second, *_ = [*sorted(_votes(keys).values(), reverse=True), 0, 0]
            if drawn == SAMPLES or best - second > SAMPLES - drawn:
                break

        def rank(index: int) -> tuple[int, int]:
            alike = [n for n, key in enumerate(keys) if key is not None and key == keys[index]]
            return len(alike), sum(is_first_try[n] for n in alike)

        return {
            "answer": outputs[max(range(len(outputs)), key=rank)] if outputs else None,
            "votes": _most_votes(keys),
            "tokens": [list(map(sum, zip(*tokens, strict=True)))],
        }


def _votes(keys: list[Any]) -> Counter[str]:
    return Counter(repr(key) for key in keys if key is not None)


def _most_votes(keys: list[Any]) -> int:
    return max(_votes(keys).values(), default=0)


def run(options: argparse.Namespace) -> None:
    rows = data.rows(options.results.read_text()) if options.results.exists() else []
    if any(row["split"] != options.split for row in rows):
        raise SystemExit(f"{options.results} holds results of another split")
    done = {(row["set"], row["item"], row["method"]) for row in rows}
    for name in options.sets.split(","):
        for item in SETS[name].items(options.split)[: options.count]:
            for method in options.methods.split(","):
                if (name, item.id, method) in done:
                    continue
                trial = Trial(name, item, options)
                if method == "one":  # Replayed calls would take no time.
                    trial.calls.unlink(missing_ok=True)
                row = {"split": options.split, "set": name, "item": item.id, "method": method}
                started = time.process_time()
                row |= trial.run(method)
                row["seconds"] = round(time.process_time() - started, 1)
                row["score"] = SETS[name].score(row["answer"], item)
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)


def table(rows: list[Row]) -> Iterator[str]:
    """Yield a line for each set and method. Tokens are read and written, for each model in turn."""
    groups: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[row["set"], row["method"]][row["item"]] = row
    for (name, method), own in sorted(groups.items()):
        one, runs = groups[name, "one"], list(own.values())
        line = f"{name}, {method}: {points(runs):.1f} on {len(runs)} items"
        if method != "one":
            line += f", against one answer {lead(own, one)}"
        for model in range(max(len(row["tokens"]) for row in runs)):
            pairs = [[*row["tokens"], [0, 0]][model] for row in runs]
            read, written = map(fmean, zip(*pairs, strict=True))
            line += f"; tokens {read:,.0f} and {written:,.0f}"
        if method == "instructor-vote":
            line += f"; our vote leads it by {lead(groups[name, 'vote'], own)}"
        if method == "vote":  # Its first sample was replayed.
            alone = sum(one[item]["seconds"] for item in own)
            line += f"; {1 + sum(row['seconds'] for row in runs) / alone:.1f} times the time"
        if method == "one":
            line += f"; {fmean(row['seconds'] for row in runs):.1f} s"
        if confident := [row for row in runs if row["votes"] >= CONFIDENT_VOTES]:
            right = sum(row["score"][0] for row in confident)
            line += f"; {len(confident)} had {CONFIDENT_VOTES} votes, and {right} were right"
        yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--split", default="test", choices=["train", "test"])
    parser.add_argument("--count", type=int, default=60, help="items of each set")
    parser.add_argument("--sets", default="sql,calls")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--calls", type=Path, default=Path("runs/votes"), help="recorded calls")
    run(options := parser.parse_args())
    print(*table(data.rows(options.results.read_text())), sep="\n")


if __name__ == "__main__":
    main()
