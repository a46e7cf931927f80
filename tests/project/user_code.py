"""A user's file, for mypy alone. Under --strict, an `ignore` that silences nothing is an error."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, assert_type

from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from aot_chain import (
    Accept,
    AlgorithmicSearch,
    AoTOutputParser,
    AoTRunnable,
    BestOfNRunnable,
    Budget,
    CheckedMiddleware,
    CoherenceJudge,
    CoTRunnable,
    CrosswordParser,
    Drop,
    EmbeddedChatModel,
    Game24Parser,
    IORunnable,
    PlanSelectWrite,
    ProposeWords,
    RefineRunnable,
    Refuse,
    Replace,
    Request,
    Result,
    Rules,
    SearchTask,
    SelfConsistencyRunnable,
    Task,
    ToTRunnable,
    WritingParser,
    learn_examples,
    quoted_from,
    with_checked_output,
)
from aot_chain.testing import ScriptedChatModel, replay


class Change(BaseModel):
    wanted: str


class Dinner(BaseModel):
    dish: str


@dataclass
class Rest:
    kind: Literal["rest"]


class Migration:
    def start(self, request: Change) -> int:
        return 0

    async def apply(self, state: int, step: str) -> Accept[int] | Refuse:
        return Accept(state + 1, observation="seen") if step else Refuse("empty")

    def done(self, state: int) -> bool | str:
        return state > 1 or "one more"


def check(steps: list[Dinner], request: Change) -> str | None:
    return None


def check_text(steps: list[Dinner], request: str) -> str | None:
    return None


llm = ChatOpenAI()
rules: Rules[Change, int, str] = Migration()
migration = Task("Migrate.", input=Change, step=str, rules=Migration())
dinners = Task("Cook.", input=Change, step=Dinner, check=check, done=lambda s, r: len(s) > 2)
cheapest = Task("Cook.", step=Dinner, check=check_text, objective=lambda s, r: len(s[0].dish))
either = Task("Cook or rest.", step=Dinner | Rest)
by_schema = Task("Count.", step={"type": "integer"}, check=lambda steps, request: None)
counting = SearchTask("Count.", start=len, moves=lambda n: {"up": n + 1}, goal=lambda n, r: n > 3)

assert_type(
    (AoTRunnable(migration, llm) | AoTOutputParser(migration)).invoke("x").answer, list[str]
)
assert_type((CoTRunnable(dinners, llm) | AoTOutputParser(dinners)).invoke("x").answer, list[Dinner])
assert_type(AoTOutputParser(dinners, strict=False).parse("x").answer, list[Dinner] | None)
assert_type(AoTOutputParser(either).parse("x").answer, list[Dinner | Rest])
assert_type(by_schema, Task[Any])
assert_type(AoTOutputParser(counting).parse("x").answer, list[str])
assert_type(AoTOutputParser().parse("x").answer, Any)
assert_type(Game24Parser(problem="1 2 3 4").parse("x").answer, str | None)
assert_type(Result[list[Dinner]].model_validate_json("{}").answer, list[Dinner])
bare_task: Task = dinners
bare_result: Result = AoTOutputParser(dinners).parse("x")

AoTRunnable("game24", "embedded", False, Budget(3), shots=1, search="bfs")
AoTRunnable(task=Path("task.toml"), llm=replay("calls.jsonl"))
IORunnable("game24", EmbeddedChatModel(), budget=Budget(queries=1))
CoTRunnable("game24", llm.with_retry())
SelfConsistencyRunnable("game24", ScriptedChatModel("x"), samples=3)
RefineRunnable("game24", rounds=2, temperature=0.1)
BestOfNRunnable("game24", llm, n=2)
ToTRunnable("game24", llm, breadth=2, check_picks=False)
ProposeWords(llm) | AlgorithmicSearch(llm, checked=False) | CrosswordParser(strict=False)
PlanSelectWrite(llm) | WritingParser() | CoherenceJudge(llm)

Task("Cook.", input=Change, step=Rest, check=check)  # type: ignore
Task("Cook.", input=Dinner, step=Dinner, check=check)  # type: ignore
Task("Migrate.", input=Change, step=Dinner, rules=Migration())  # type: ignore
Task("Cook.", step=Dinner, chek=check)  # type: ignore[call-overload]
AoTRunnable(42)  # type: ignore[arg-type]
AoTRunnable("game24", shotz=3)  # type: ignore[call-arg]
AoTRunnable("game24", search="astar")  # type: ignore[arg-type]
CoTRunnable("game24", rounds=3)  # type: ignore[call-arg]
ProposeWords(shots=3)  # type: ignore[call-arg]
AoTOutputParser(strikt=False)  # type: ignore[call-overload]


class Week(BaseModel):
    dinners: list[Dinner]


assert_type(
    with_checked_output(llm, Week, check=check_text).invoke(Request("x", [("user", "y")])), Week
)
assert_type(with_checked_output(llm, Week, include_raw=True).invoke("x"), dict[str, Any])
assert_type(learn_examples(dinners, llm, "rows.csv"), Task[Dinner])
with_checked_output(llm, Week, chek=check)  # type: ignore[call-overload]

checked = with_checked_output(
    llm,
    Week,
    prompt=ChatPromptTemplate([("user", "{question}")]),
    checks={"$": lambda week, request: None},
    budget=Budget(prompt_reads=10),
)
assert_type(checked.invoke({"question": "x"}), Week)


def tidy(name: str, request: str) -> Drop | Replace | None:
    return Replace(name.strip()) if name.strip() in request else Drop("it was not asked for")


tidied = with_checked_output(llm, Week, checks={"dinners[*].name": tidy}, on_failure="drop")
assert_type(tidied.invoke("x"), Week)
with_checked_output(llm, Week, on_failure="ignore")  # type: ignore[call-overload]

is_quoted = quoted_from("documents", min_words=2)
voted = with_checked_output(
    llm,
    Week,
    checks={"dinners[*].name": is_quoted},
    samples=5,
    agree_on=lambda week, request: len(week.dinners),
    repair_with="openai:gpt-5.4",
)
assert_type(voted.invoke("x"), Week)
if place := is_quoted.locate("a quote", {"documents": []}):
    assert_type(place.start, int)
assert_type(AoTOutputParser().invoke("x").agreement, float | None)
CheckedMiddleware(output={"name": is_quoted}, exit_behavior="end")
CheckedMiddleware(exit_behavior="stop")  # type: ignore[arg-type]
ScriptedChatModel([AIMessage("", tool_calls=[]), "Done."])
