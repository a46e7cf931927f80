"""Parallel tool calls, from the Berkeley Function Calling Leaderboard (Patil et al., Apache-2.0).

The score is the share of requests whose calls all match an allowed answer, in any order.
"""

import json
import re
from typing import Any

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.gold import data
from benchmarks.gold.data import Item, Score

SOURCE = (
    "ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8"
    "/berkeley-function-call-leaderboard/bfcl_eval/data"
)
CHECKSUMS = {"train": "624c9783c9bb9ac9", "test": "4cbfd2c8f7fe4997"}
PARTS = {"parallel": 200, "parallel_multiple": 60}
"""The leaderboard's categories that are used, with the number of rows taken from each."""
TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "float": int | float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
    "any": object,
}


class Call(BaseModel):
    name: str
    arguments: dict[str, Any]


class Schema(BaseModel):
    calls: list[Call]


PROMPT = ChatPromptTemplate(
    [
        ("system", "List as JSON all the function calls that the request needs."),
        (
            "user",
            "Functions:\nboil_time: Minutes to boil a food.\n- food (string): What is boiled.\n"
            "- grams (integer, optional): Its weight.\n"
            "Request: How long do 200 grams of rice boil, and how long does an egg?",
        ),
        (
            "assistant",
            '{{"calls": [{{"name": "boil_time", "arguments": {{"food": "rice", "grams": 200}}}}, '
            '{{"name": "boil_time", "arguments": {{"food": "egg"}}}}]}}',
        ),
        ("user", "Functions:\n{listing}\nRequest: {text}"),
    ]
)


def fits_its_function(call: Call, request: dict[str, Any]) -> str | None:
    if call.name not in request["functions"]:
        return f"there is no function {call.name}; there are {', '.join(request['functions'])}"
    parameters = request["functions"][call.name]
    for name, value in call.arguments.items():
        if name not in parameters["properties"]:
            return f"{call.name} takes no argument {name}"
        kind = parameters["properties"][name]["type"]
        if not isinstance(value, TYPES[kind]):
            return f"{name} must be of type {kind}"
    missing = [name for name in parameters.get("required", ()) if name not in call.arguments]
    return f"it lacks {', '.join(missing)}" if missing else None


def each_once(calls: list[Call], request: dict[str, Any]) -> str | None:
    is_repeated = any(call in calls[:n] for n, call in enumerate(calls))
    return "a call is made twice" if is_repeated else None


SETTINGS: dict[str, Any] = {"checks": {"calls[*]": fits_its_function, "calls": each_once}}


def agree_on(output: Schema, request: dict[str, Any]) -> list[str]:
    """Return the key that a vote compares outputs by: their calls, ignoring the order."""
    return sorted(json.dumps(call.model_dump(), sort_keys=True) for call in output.calls)


def _describe(function: dict[str, Any]) -> str:
    """Return a function's entry in the prompt: its description, and a line for each parameter."""
    lines = [f"{function['name']}: {function['description']}"]
    parameters = function["parameters"]
    for name, schema in parameters["properties"].items():
        optional = "" if name in parameters.get("required", ()) else ", optional"
        details = {key: schema[key] for key in ("enum", "items", "properties") if key in schema}
        details_text = json.dumps(details) if details else ""
        description = f"{schema.get('description', '')} {details_text}".strip()
        lines.append(f"- {name} ({schema['type']}{optional}): {description}")
    return "\n".join(lines)


def items(split: str) -> list[Item]:
    found = []
    for part, count in PARTS.items():
        rows = data.rows(data.text(f"bfcl/{part}.jsonl", f"{SOURCE}/BFCL_v4_{part}.json"))
        answers = data.rows(
            data.text(f"bfcl/{part}.answers.jsonl", f"{SOURCE}/possible_answer/BFCL_v4_{part}.json")
        )
        for row, answer in zip(rows[:count], answers[:count], strict=True):
            request = {
                "text": row["question"][0][-1]["content"],
                "listing": "\n".join(map(_describe, row["function"])),
                "functions": {f["name"]: f["parameters"] for f in row["function"]},
            }
            if data.split_of(row["id"]) == split:
                found.append(Item(row["id"], request, answer["ground_truth"]))
    return data.shuffled(found, CHECKSUMS[split])


def _matches(value: Any, allowed: Any) -> bool:
    """Return whether a value matches one of the leaderboard's allowed values.

    As on the leaderboard, a string's case, spaces and most punctuation are ignored. If `allowed` is
    a dict, it has a list of allowed values for each key, and "" among them makes the key optional.
    """
    if isinstance(allowed, dict):
        if not isinstance(value, dict) or not value.keys() <= allowed.keys():
            return False
        return all(
            any(_matches(value.get(key, ""), option) for option in options)
            for key, options in allowed.items()
        )
    if isinstance(allowed, list) and isinstance(value, list):
        return len(value) == len(allowed) and all(map(_matches, value, allowed))
    if isinstance(allowed, str) and isinstance(value, str):
        return _normalise(value) == _normalise(allowed)
    return bool(value == allowed) and isinstance(value, bool) == isinstance(allowed, bool)


def _normalise(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower()


def _can_pair_up(calls: list[Any], wanted: list[Any]) -> bool:
    """Return whether the calls can be matched one to one with the wanted calls, in any order."""
    if len(calls) != len(wanted):
        return False
    if not calls:
        return True
    first, *rest = calls
    return any(
        _matches(first["arguments"], candidate.get(first["name"]))
        and _can_pair_up(rest, wanted[:n] + wanted[n + 1 :])
        for n, candidate in enumerate(wanted)
    )


def score(answer: Any, item: Item) -> Score:
    return Score(bool(answer) and _can_pair_up(answer["calls"], item.gold))
