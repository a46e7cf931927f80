"""Named entities in sentences about AI, from CrossNER (Liu et al., MIT licence).

The score is the micro F1 of the entities' text spans. Their types are not scored.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from aot_chain import Drop, Replace
from benchmarks.gold import data
from benchmarks.gold.data import Item, Score, squeezed

SOURCE = "zliucr/CrossNER/2e7ba2a7798c961e3f29fbc51252c5a8d40224bf/ner_data/ai"
CHECKSUMS = {"train": "3bf4f7edbc13d50b", "test": "72cbb9342715bce6"}
Kind = Literal[
    "algorithm", "conference", "country", "field", "location", "metrics", "misc", "organisation",
    "person", "product", "programlang", "researcher", "task", "university",
]  # fmt: skip


class Entity(BaseModel):
    text: str
    type: Kind


class Schema(BaseModel):
    entities: list[Entity]


PROMPT = ChatPromptTemplate(
    [
        (
            "system",
            "List the names and technical terms in the sentence as JSON, each once and exactly as "
            f"it is written there. The types are {', '.join(get_args(Kind))}.",
        ),
        ("user", "At Kyoto University , Mori used a hidden Markov model for speech synthesis ."),
        (
            "assistant",
            '{{"entities": [{{"text": "Kyoto University", "type": "university"}}, '
            '{{"text": "Mori", "type": "researcher"}}, '
            '{{"text": "hidden Markov model", "type": "algorithm"}}, '
            '{{"text": "speech synthesis", "type": "task"}}]}}',
        ),
        ("user", "{sentence}"),
    ]
)


def in_sentence(text: str, request: dict[str, Any]) -> str | None:
    is_there = squeezed(text) and squeezed(text) in squeezed(request["sentence"])
    return None if is_there else "it is not in the sentence"


def each_once(entities: list[Entity], request: dict[str, Any]) -> str | None:
    spans = [squeezed(entity.text) for entity in entities]
    return "an entity is listed twice" if len(set(spans)) < len(spans) else None


SETTINGS: dict[str, Any] = {"checks": {"entities[*].text": in_sentence, "entities": each_once}}


def or_drop(check: Callable[[Any, Any], str | None]) -> Callable[[Any, Any], Drop | None]:
    """Wrap a check so that a value which it refuses is dropped, and not repaired."""

    def dropping(value: Any, request: Any) -> Drop | None:
        reason = check(value, request)
        return Drop(reason) if reason else None

    return dropping


def without_repeats(entities: list[Entity], request: dict[str, Any]) -> Replace:
    firsts: dict[str, Entity] = {}
    for entity in entities:
        firsts.setdefault(squeezed(entity.text), entity)
    return Replace(list(firsts.values()))


OURS = {"checks": {"entities[*].text": or_drop(in_sentence), "entities": without_repeats}}
"""The checks as an aot-chain user would write them. The baselines use those in `SETTINGS`."""


def items(split: str) -> list[Item]:
    """Return a split's items, read from a file with a word and its BIO tag on each line."""
    text = data.text(f"crossner/ai.{split}.txt", f"{SOURCE}/{split}.txt")
    found = []
    for number, block in enumerate(text.strip().split("\n\n")):
        tokens = [line.split("\t") for line in block.split("\n")]
        gold = []
        for word, tag in tokens:
            if tag.startswith("B-"):
                gold.append({"text": word, "type": tag[2:]})
            elif tag.startswith("I-"):
                gold[-1]["text"] += f" {word}"
        sentence = " ".join(word for word, _ in tokens)
        found.append(Item(f"{split} {number}", {"sentence": sentence}, {"entities": gold}))
    return data.shuffled(found, CHECKSUMS[split])


def _spans(document: Any) -> set[str]:
    return {squeezed(entity["text"]) for entity in document["entities"]}


def score(answer: Any, item: Item) -> Score:
    given = _spans(answer) if answer else set()
    wanted = _spans(item.gold)
    return Score(len(given & wanted), len(given), len(wanted))
