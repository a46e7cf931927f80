"""The question-answering task.

The model lists three strategies, expands each of them, and answers with the best strategy.
"""

import math
import re
from typing import Any

from aot_chain import reading, templates
from aot_chain.effects import Program, at_once
from aot_chain.errors import InvalidProblem
from aot_chain.paper.answers import AnswerLines, boxed
from aot_chain.paper.equality import agrees, canonical
from aot_chain.paper.voting import PlanAndVote
from aot_chain.result import Result
from aot_chain.search.checker import NO_ANSWER, Checker, Verdict
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.thoughts import choice_in
from aot_chain.tasks.base import ALL_METHODS, BaseTask, object_schema
from aot_chain.tasks.readers import DataLayout
from aot_chain.text import clip, plain
from aot_chain.tree import ROOT

_STRATEGY = re.compile(r"[-*\d. ]{0,6}strategy (\d{1,2})\b", re.IGNORECASE)


class QAChecker(Checker):
    """Checks that a reply contains an answer. Code cannot verify whether the answer is true."""

    def __init__(self, question: str, strict: bool) -> None:
        super().__init__(question, strict)
        self.restart()

    def restart(self) -> None:
        self._answers = AnswerLines()
        self._answer: str | None = None
        self._only_line: str | None = None
        """The reply's only line, which counts as an unlabelled answer unless `strict` is set."""
        self._strategies: dict[int, int] = {}
        """The tree node of each strategy, by the strategy's number."""
        self._chosen = ROOT
        self._lines_read = 0

    @property
    def progress(self) -> int:
        return self._lines_read

    @property
    def leaf(self) -> int:
        return self._chosen

    def read(self, line: str) -> Ruling:
        text = plain(line)
        if text:
            self._lines_read += 1
        strategy = _STRATEGY.match(text)
        if strategy and int(strategy[1]) not in self._strategies:
            self._strategies[int(strategy[1])] = self.tree.add(ROOT, clip(text, 120))
        self._chosen = self._strategies.get(choice_in(text) or 0, self._chosen)
        self._answer = self._answers(line) or self._answer
        if text:  # A reply of one short line is an answer, with or without its label.
            is_alone = self._lines_read == 1 and len(text) <= 100 and not strategy
            if is_alone and not self.strict:
                self._only_line = text.removesuffix(".")
            else:
                self._only_line = None
        return keep(line)

    def end(self) -> Program[Ruling]:
        missing = Ruling(
            "ask", reason=templates.fill("qa_answer_missing", format=templates.text("qa_format"))
        )
        return at_once(finish() if self._answer else missing)

    def verdict(self) -> Verdict:
        if self._answer:
            return Verdict("unverified", self._answer)
        if self._only_line and not self.claim:  # "Impossible: ..." is not an answer.
            return Verdict("unverified", self._only_line)
        return Verdict("failed", None, NO_ANSWER)


class QA(BaseTask[str]):
    name = "qa"
    description = "Answer a question."
    methods = ALL_METHODS - {"refine", "best-of-n"}  # Both need a check of the answer.
    free_text = True
    data_layout = DataLayout({"question": ("question", "questions", "query", "prompt")})

    def parse(self, raw: Any) -> str:
        if isinstance(raw, dict):
            return self.problem(reading.fields(raw, ("question",))["question"])
        if not isinstance(raw, str):
            raise InvalidProblem(f"a question is text, not {type(raw).__name__}")
        return raw

    def dump(self, problem: str) -> Any:
        return problem

    def input_schema(self) -> dict[str, Any]:
        return object_schema(question={"type": "string"})

    @staticmethod
    def _prompt(name: str, question: str) -> Prompt:
        return Prompt(templates.fill(f"qa_{name}", format=templates.text("qa_format")), question)

    def prompt(self, problem: str, style: Style) -> Prompt:
        return self._prompt("search", problem)

    def direct(self, problem: str, reasoning: bool, shots: int) -> Prompt:
        return self._prompt("cot" if reasoning else "io", problem)

    def thoughts(self, problem: str, shots: int) -> PlanAndVote:
        return PlanAndVote("qa_plan", self._prompt("cot", problem))

    def checker(self, problem: str, strict: bool) -> QAChecker:
        return QAChecker(problem, strict)

    def ballot(self, result: Result) -> str:
        return canonical(result.answer)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        answered = result.status == "unverified"
        if gold is None:
            return {"answered": float(answered)}
        accepted = gold if isinstance(gold, list) else [gold]
        return {"success": float(answered and any(agrees(result.answer, g) for g in accepted))}

    def gold(self, problem: str, given: Any) -> Any:
        """Return the expected answer from a data set's answer field, or a list of accepted answers.

        Returns None if the field holds no answer.
        """
        if isinstance(given, dict):  # The format of SQuAD and TriviaQA.
            parts = [given[name] for name in ("text", "value", "aliases") if name in given]
            if not parts:
                raise InvalidProblem(
                    "an answer that is an object needs `text`, `value` or `aliases`"
                )
            given = []
            for part in parts:
                if isinstance(part, list):
                    given.extend(part)
                else:
                    given.append(part)
        if not isinstance(given, list | tuple):
            return _final_answer(given)
        if len(given) > 1 and all(isinstance(item, int | float) for item in given):
            return str(list(given))  # Several numbers form one answer, such as a pair.
        texts = [item.get("text") if isinstance(item, dict) else item for item in given]
        return [short for short in map(_final_answer, texts) if short] or None


def _final_answer(answer: Any) -> str | None:
    """Return the final answer from a data set's worked solution, or None if it is missing.

    In GSM8K the final answer follows `####`, and in MATH it is inside `\boxed{}`. Text with neither
    mark is returned whole.
    """
    if answer is None or (isinstance(answer, float) and math.isnan(answer)):
        return None
    text = str(answer).rpartition("####")[2].strip()
    return boxed(text) or text or None


TASK = QA()
