"""Measures `samples` and `repair_with` on SQL and tool calls. The methods are:

    one                 one checked answer from the model
    vote                `samples=8`
    instructor-vote     the same vote, over answers that each have Instructor's three retries
    escalate            `repair_with=` the model of `--larger-model`
    large               one checked answer from that model

All the methods that begin with the small model share its recorded replies. A vote's time is
meaningful only without `--concurrency`.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from aot_chain import with_checked_output
from aot_chain.evaluation.outputs import OutputTask
from aot_chain.evaluation.tables import Table
from aot_chain.runnables.settings import SAMPLING
from aot_chain.testing import record
from benchmarks.gold import data, peers
from benchmarks.gold.methods import reasons
from benchmarks.gold.scores import MAX_TOKENS, SETS, lead, points
from benchmarks.runner import Benchmark, Row, Run, grouped, result_of

SAMPLES = 8
CONFIDENT_VOTES = 3


class Trial:
    """One item, ready to be run under any of the methods."""

    def __init__(self, run: Run) -> None:
        self.module = SETS[run.set]
        self.request = run.item.request
        self.options = run.options
        self.calls = run.calls_file
        self.small = run.options.chat_model(max_tokens=MAX_TOKENS)

    def _chain(self, llm: Any, **more: Any) -> Any:
        module = self.module
        settings = module.SETTINGS | {"prompt": module.PROMPT, "budget": self.options.budget()}
        return with_checked_output(llm, module.Schema, include_raw=True, **settings, **more)

    def _large(self) -> Any:
        if not self.options.larger_model:
            raise SystemExit("The methods `escalate` and `large` need --larger-model.")
        return self.options.chat_model(self.options.larger_model, max_tokens=MAX_TOKENS)

    def run_ours(self, method: str) -> Row:
        keys: list[Any] = []

        def agree_on(output: Any, request: Any) -> Any:
            keys.append(self.module.agree_on(output, request))
            return keys[-1]

        if method == "one":
            self.calls.unlink(missing_ok=True)  # Replayed calls would take no time.
            chain = self._chain(record(self.small, self.calls))
        elif method == "vote":
            chain = self._chain(record(self.small, self.calls), samples=SAMPLES, agree_on=agree_on)
        elif method == "escalate":
            chain = self._chain(record(self.small, self.calls), repair_with=self._large())
        else:
            chain = self._chain(self._large())
        result = result_of(chain.invoke(self.request)["raw"])
        usages = list(result.usage_by_model.values()) or [result.usage]
        return {
            "answer": None if result.failure else result.answer,
            "votes": _most_votes(keys),
            "tokens": [[usage.input_tokens, usage.output_tokens] for usage in usages],
        }

    def _first_replies(self) -> Iterator[tuple[str, int, int]]:
        """Yield the first reply of each of our samples, and then new ones.

        Each comes with the tokens that were read and written for it.
        """
        for call in data.rows(self.calls.read_text()):
            if call["call"] == 1:
                yield call["reply"], call["tokens"]["input"], call["tokens"]["output"]
        task = OutputTask(self._chain(self.small, temperature=SAMPLING))
        while True:
            result = task.plain(self.small).invoke(self.request)
            yield result.text, result.usage.input_tokens, result.usage.output_tokens

    def run_instructor(self) -> Row:
        module = self.module
        feedback = partial(reasons, OutputTask(self._chain(self.small)), self.request)
        messages = convert_to_openai_messages(module.PROMPT.invoke(self.request).to_messages())
        answers = []
        keys = []
        needed_no_retry = []
        total_read = 0
        total_written = 0
        for drawn, (reply, read, written) in enumerate(self._first_replies(), 1):
            wire = peers.Wire(self.small, messages, reply, was_cut=written >= MAX_TOKENS)
            output = peers.with_instructor(module.Schema, feedback, wire)
            total_read += read + sum(usage["prompt_tokens"] for usage in wire.usage)
            total_written += written + sum(usage["completion_tokens"] for usage in wire.usage)
            if output is not None:
                answers.append(output.model_dump(mode="json"))
                keys.append(module.agree_on(output, self.request))
                needed_no_retry.append(not wire.usage)
            best, second, *_ = [*sorted(_votes(keys).values(), reverse=True), 0, 0]
            if drawn == SAMPLES or best - second > SAMPLES - drawn:
                break

        def rank(index: int) -> tuple[int, int]:
            """Rank an answer by its votes, and break a tie as `samples` does."""
            alike = [n for n, key in enumerate(keys) if key is not None and key == keys[index]]
            return len(alike), sum(needed_no_retry[n] for n in alike)

        return {
            "answer": answers[max(range(len(answers)), key=rank)] if answers else None,
            "votes": _most_votes(keys),
            "tokens": [[total_read, total_written]],
        }


def _votes(keys: list[Any]) -> Counter[str]:
    return Counter(repr(key) for key in keys if key is not None)


def _most_votes(keys: list[Any]) -> int:
    return max(_votes(keys).values(), default=0)


class Votes(Benchmark):
    sets = ("sql", "calls")
    methods = ("one", "vote", "instructor-vote", "escalate", "large")
    count = 60

    def items(self, name: str, split: str) -> list[data.Item]:
        return SETS[name].items(split)

    def measure(self, run: Run) -> Row:
        trial = Trial(run)
        if run.method == "instructor-vote":
            row = trial.run_instructor()
        else:
            row = trial.run_ours(run.method)
        return row | {"score": SETS[run.set].score(row["answer"], run.item)}

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        lines = []
        for name, set_rows in grouped(rows, "set").items():
            by_method = grouped(set_rows, "method")
            for method in self.methods:
                if runs := by_method.get(method):
                    lines.append([name, method, *_cells(runs, by_method["one"])])
        header = ["Set", "Method", "Items", "Gold", "Lead over one answer (95% interval)"]
        header += [f"Right, of those with {CONFIDENT_VOTES} votes", "Tokens", "Time"]
        note = "Tokens are those read and written, by each model in turn."
        yield Table("Votes and escalation", header, lines, note)


def _cells(runs: list[Row], single_answers: list[Row]) -> list[str]:
    confident = [row for row in runs if row["votes"] >= CONFIDENT_VOTES]
    right = sum(row["score"][0] for row in confident)
    time = ""
    if runs[0]["method"] == "vote":  # Its first sample was replayed, so that time is added.
        seconds = {row["problem"]: row["seconds"] for row in single_answers}
        alone = sum(seconds[row["problem"]] for row in runs)
        time = f"{1 + sum(row['seconds'] for row in runs) / alone:.1f} times"
    return [
        str(len(runs)),
        f"{points(runs):.1f}",
        lead(runs, single_answers),
        f"{right:g} of {len(confident)}" if confident else "",
        "; ".join(_mean_tokens(runs)),
        time,
    ]


def _mean_tokens(runs: list[Row]) -> Iterator[str]:
    for model in range(max(len(row["tokens"]) for row in runs)):
        pairs = [[*row["tokens"], [0, 0]][model] for row in runs]
        read, written = map(fmean, zip(*pairs, strict=True))
        yield f"{read:,.0f} and {written:,.0f}"


BENCHMARK = Votes()
