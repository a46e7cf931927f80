"""Building a method from its name, and previewing the prompts that it would send."""

from copy import copy
from typing import Any

from aot_chain.effects import Program, Returned, Run, Together, Wait, advance, perform
from aot_chain.runnables import baselines
from aot_chain.runnables.aot import AoTRunnable
from aot_chain.runnables.method import Method
from aot_chain.runnables.structured import StructuredRetryRunnable
from aot_chain.search.call import Choice, Read, Traits
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Session

METHODS: dict[str, tuple[type[Method], dict[str, Any]]] = {
    "io": (baselines.IORunnable, {}),
    "cot": (baselines.CoTRunnable, {}),
    "cot-sc": (baselines.SelfConsistencyRunnable, {}),
    "refine": (baselines.RefineRunnable, {}),
    "best-of-n": (baselines.BestOfNRunnable, {}),
    "structured-retry": (StructuredRetryRunnable, {}),
    "tot": (baselines.ToTRunnable, {}),
    "tot-first": (baselines.ToTRunnable, {"check_picks": False}),
    "aot": (AoTRunnable, {}),
    "aot-in-context": (AoTRunnable, {"search": "in_context"}),
    "aot-unchecked": (AoTRunnable, {"checked": False}),
    "aot-short": (AoTRunnable, {"checked": False, "length": "short"}),
    "aot-long": (AoTRunnable, {"checked": False, "length": "long"}),
    "aot-bfs": (AoTRunnable, {"checked": False, "search": "bfs"}),
    "aot-random": (AoTRunnable, {"checked": False, "search": "random"}),
}
"""Each method's name, with its class and the settings that the name implies."""
_EMPTY_PREDICTION = Choice("", 0.0, [("", 0.0)])
"""A token prediction that says the text ends here. It plays the part of an empty reply."""


def build(name: str, task: Any, llm: Any, **settings: Any) -> Method:
    """Return the method with this name in `METHODS`, or raise ValueError."""
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}: choose from {', '.join(METHODS)}")
    kind, fixed = METHODS[name]
    if unknown := [key for key in settings if key not in kind.model_fields]:
        raise ValueError(f"{unknown[0]} is not a setting of the method {name}")
    return kind(task, llm, **(fixed | settings))


def opening_prompts(method: Method, problem: Any, traits: Traits) -> list[Prompt]:
    """Return the first prompt of each stage of a method, without calling a model.

    The method is run on `problem` with an empty reply to every call, as if the model had the
    capabilities in `traits`. Prompts that share an instruction are taken to belong to one stage.
    """
    prompts: dict[str, Prompt] = {}
    if isinstance(method, AoTRunnable) and method.search == "weighted":
        traits = traits._replace(predicts=True)

    def drive(program: Program[Any]) -> Any:
        outcome: Any = None
        while not isinstance(step := advance(program, outcome), Returned):
            outcome = None
            if isinstance(step, Together):
                outcome = [drive(inner) for inner in step.programs]
            elif isinstance(step, Run | Wait):
                outcome = perform(step)
            elif isinstance(step, Read):
                prompt = step.call.spec.prompt
                prompts.setdefault(prompt.instruction, prompt)
                if asked := step.call.spec.prediction:
                    step.call.choices = [_EMPTY_PREDICTION] * len(asked.prefixes)
                step.call.end("stop")
        return step.value

    drive(method.solve(Session(method.limits, traits), copy(problem)))
    return list(prompts.values())
