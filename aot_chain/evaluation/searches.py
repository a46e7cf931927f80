"""Turns a run's solved searches into conversations, so that one model can train another."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aot_chain.evaluation.log import Key, Log
from aot_chain.notations.numbered import written
from aot_chain.plans import notes
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result
from aot_chain.search.prompt import Prompt, Style, Transcript, Turn
from aot_chain.tasks.base import BaseTask


def solved_searches(task: BaseTask[Any], folder: Path, methods: Sequence[str]) -> list[list[Turn]]:
    """Return training conversations from the problems that `methods` solved in a run's folder."""
    log = Log(folder)
    settings = log.read("run")
    if settings is None:
        raise ValueError(f"{folder} holds no run")
    if settings["task"] != task.name:
        raise ValueError(f"{folder} holds a run of {settings['task']}, not of {task.name}")
    latest = {Key.of(record): record for record in log.records()}
    rows: list[list[Turn]] = []
    for key, record in sorted(latest.items()):
        if (
            key.method in methods
            and not record.get("error")
            and record["result"]["status"] == "solved"
        ):
            rows += _conversations(task, Result.model_validate(record["result"]))
    if not rows:
        raise ValueError(f"{folder} holds no solved search of {', '.join(methods)}")
    return rows


def _conversations(task: BaseTask[Any], result: Result) -> Iterator[list[Turn]]:
    problem = task.problem(result.problem)
    prompt = task.prompt(problem, Style(shots=0, tuned=True))
    if result.observations:
        yield from _between_observations(problem, prompt, result)
    elif result.text.strip():
        yield prompt.then(("assistant", result.text.rstrip("\n"))).turns


def _between_observations(
    problem: PlanProblem, prompt: Prompt, result: Result
) -> Iterator[list[Turn]]:
    """Yield a training conversation for each observation in a solved plan, and for its last step.

    An observation is a value that the rules showed the model after a step, such as a tool's output.
    Each conversation is `prompt` followed by the plan up to that step. There are several because
    training learns only the last turn of a conversation.
    """
    observed = {
        observation.index: observation.value
        for observation in result.observations
        if result.tree[observation.node].outcome == "solution"
    }
    transcript = Transcript()
    for index, step in enumerate(result.answer):
        transcript.keep([written(index + 1, problem.rule_set.form.text_of(step))])
        if index in observed or index + 1 == len(result.answer):
            yield transcript.after(prompt).turns
        if index in observed:
            transcript.show(notes.observation(index + 1, observed[index]))
