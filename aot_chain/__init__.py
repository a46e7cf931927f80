"""Algorithm of Thoughts for LangChain. Names load on first use, so importing is quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aot_chain.checks.quotes.check import quoted_from as quoted_from
    from aot_chain.checks.rules import Accept as Accept
    from aot_chain.checks.rules import Refuse as Refuse
    from aot_chain.checks.rules import Rules as Rules
    from aot_chain.checks.verdicts import Drop as Drop
    from aot_chain.checks.verdicts import Replace as Replace
    from aot_chain.errors import InvalidProblem as InvalidProblem
    from aot_chain.evaluation.learning import learn_examples as learn_examples
    from aot_chain.evaluation.runner import compare as compare
    from aot_chain.models.embedded import EmbeddedChatModel as EmbeddedChatModel
    from aot_chain.result import Result as Result
    from aot_chain.runnables.agent.middleware import CheckedMiddleware as CheckedMiddleware
    from aot_chain.runnables.aot import AoTRunnable as AoTRunnable
    from aot_chain.runnables.baselines import BestOfNRunnable as BestOfNRunnable
    from aot_chain.runnables.baselines import CoTRunnable as CoTRunnable
    from aot_chain.runnables.baselines import IORunnable as IORunnable
    from aot_chain.runnables.baselines import RefineRunnable as RefineRunnable
    from aot_chain.runnables.baselines import SelfConsistencyRunnable as SelfConsistencyRunnable
    from aot_chain.runnables.baselines import ToTRunnable as ToTRunnable
    from aot_chain.runnables.inputs import Request as Request
    from aot_chain.runnables.judge import CoherenceJudge as CoherenceJudge
    from aot_chain.runnables.output_factory import with_checked_output as with_checked_output
    from aot_chain.runnables.parsers import AoTOutputParser as AoTOutputParser
    from aot_chain.runnables.parsers import CrosswordParser as CrosswordParser
    from aot_chain.runnables.parsers import Game24Parser as Game24Parser
    from aot_chain.runnables.parsers import WritingParser as WritingParser
    from aot_chain.runnables.stages import AlgorithmicSearch as AlgorithmicSearch
    from aot_chain.runnables.stages import PlanSelectWrite as PlanSelectWrite
    from aot_chain.runnables.stages import ProposeWords as ProposeWords
    from aot_chain.runnables.structured import StructuredRetryRunnable as StructuredRetryRunnable
    from aot_chain.runnables.unsolved import Unsolved as Unsolved
    from aot_chain.search.session import Budget as Budget
    from aot_chain.tasks.examples import Example as Example
    from aot_chain.tasks.search_task import SearchTask as SearchTask
    from aot_chain.tasks.task import Task as Task
    from aot_chain.tree import SearchEvent as SearchEvent

_HOMES = {
    "evaluation.learning": "learn_examples",
    "evaluation.runner": "compare",
    "models.embedded": "EmbeddedChatModel",
    "runnables.parsers": "AoTOutputParser CrosswordParser Game24Parser WritingParser",
    "runnables.unsolved": "Unsolved",
    "checks.quotes.check": "quoted_from",
    "checks.verdicts": "Drop Replace",
    "runnables.aot": "AoTRunnable",
    "runnables.baselines": (
        "BestOfNRunnable CoTRunnable IORunnable RefineRunnable SelfConsistencyRunnable ToTRunnable"
    ),
    "runnables.output_factory": "with_checked_output",
    "runnables.agent.middleware": "CheckedMiddleware",
    "runnables.inputs": "Request",
    "runnables.structured": "StructuredRetryRunnable",
    "runnables.judge": "CoherenceJudge",
    "runnables.stages": "AlgorithmicSearch PlanSelectWrite ProposeWords",
    "search.session": "Budget",
    "errors": "InvalidProblem",
    "tree": "SearchEvent",
    "tasks.search_task": "SearchTask",
    "tasks.examples": "Example",
    "checks.rules": "Accept Refuse Rules",
    "tasks.task": "Task",
    "result": "Result",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_MODULES)
