"""Entities in CrossNER's sentences on AI: the plain call beside checked ones, on one model.

python -m benchmarks.entities MODEL ai.train.txt RESULTS.jsonl

The data is that of Liu et al. (MIT licence). Each finished run is a line of the results file, so
the same command resumes. A run that fails counts as an empty list.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from aot_chain import AoTOutputParser, with_checked_output

METHODS = ("plain", "checks", "plan")
MOST_TOKENS = 400
PROMPT = ChatPromptTemplate(
    [
        (
            "system",
            "List the named entities in the user's sentence, each exactly as it is written there,"
            " with its type. Reply in JSON.",
        ),
        ("user", "{sentence}"),
    ]
)
Row = dict[str, Any]


class Entity(BaseModel):
    text: str
    type: str


class Entities(BaseModel):
    entities: list[Entity]


def span(text: str) -> str:
    """The sentences are tokenised, so spaces do not count."""
    return "".join(text.split()).casefold()


def in_sentence(entity: Entity, request: dict[str, str]) -> str | None:
    is_there = span(entity.text) and span(entity.text) in span(request["sentence"])
    return None if is_there else "it is not in the sentence"


def each_once(entities: list[Entity], request: dict[str, str]) -> str | None:
    spans = [span(entity.text) for entity in entities]
    return "an entity is listed twice" if len(set(spans)) < len(spans) else None


def last_is_good(entities: list[Entity], request: dict[str, str]) -> str | None:
    return in_sentence(entities[-1], request) or each_once(entities, request)


def sentences(path: Path) -> Iterator[tuple[str, set[str]]]:
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        tokens, gold = [line.split("\t") for line in block.split("\n")], []
        for word, tag in tokens:
            if tag.startswith("B-"):
                gold.append(word)
            elif tag.startswith("I-"):
                gold[-1] += word
        yield " ".join(word for word, _ in tokens), set(map(span, gold))


def measure(method: str, llm: Any, sentence: str) -> Row:
    started, row = time.monotonic(), Row()
    if method == "plain":
        chain = PROMPT | llm.with_structured_output(Entities, include_raw=True)
    else:
        paths = {"entities[*]": in_sentence, "entities": each_once}
        settings: Any = {"checks": paths} if method == "checks" else {"check": last_is_good}
        chain = with_checked_output(llm, Entities, prompt=PROMPT, include_raw=True, **settings)
    output = chain.invoke({"sentence": sentence})
    if method != "plain":
        result = AoTOutputParser(strict=False).invoke(output["raw"])
        row = {"calls": result.queries, "repairs": [vars(repair) for repair in result.repairs]}
    return (
        {"calls": 1}
        | row
        | {
            "found": [entity.text for entity in output["parsed"].entities]
            if output["parsed"]
            else None,
            "output_tokens": output["raw"].usage_metadata["output_tokens"],
            "seconds": round(time.monotonic() - started),
        }
    )


def table(rows: list[Row], golds: list[set[str]]) -> Iterator[str]:
    yield "| Method | Span F1 | Precision | Recall | Failed | Calls | Output tokens |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for method in dict.fromkeys(row["method"] for row in rows):
        own = [row for row in rows if row["method"] == method]
        pairs = [(set(map(span, row["found"] or ())), golds[row["sentence"]]) for row in own]
        right = sum(len(found & gold) for found, gold in pairs)
        given, wanted = (sum(map(len, sets)) for sets in zip(*pairs, strict=True))
        shares = (2 * right / (given + wanted), right / max(given, 1), right / wanted)
        cells = [method, *(f"{share:.2f}" for share in shares)]
        cells.append(f"{sum(row['found'] is None for row in own)} of {len(own)}")
        cells += [f"{fmean(row[field] for row in own):.1f}" for field in ("calls", "output_tokens")]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--methods", default=",".join(METHODS))
    options = parser.parse_args()
    llm = init_chat_model(options.model, temperature=0, num_predict=MOST_TOKENS)
    data = list(sentences(options.data))
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = {(row["method"], row["sentence"]): row for row in map(json.loads, lines)}
    for number in range(options.first, options.first + options.count):
        for method in options.methods.split(","):
            if (method, number) not in rows:
                row = {"method": method, "sentence": number} | measure(method, llm, data[number][0])
                rows[method, number] = row
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)
    print(*table(list(rows.values()), [gold for _, gold in data]), sep="\n")


if __name__ == "__main__":
    main()
