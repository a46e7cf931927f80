"""Relations in sentences, from Text2KGBench (Mihindukulasooriya et al., CC BY-SA 4.0).

Only the sentences that its makers verified are used. The score is the mean F1 of each sentence's
triples, and no triple is filtered out before scoring.
"""

import json
from typing import Any

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.gold import data
from benchmarks.gold.data import Item, Score, squeezed
from benchmarks.gold.entities import in_sentence, or_drop

SOURCE = "cenguix/Text2KGBench/50a3d255371b8817cdff70fd88459ac82b339cfe/data/wikidata_tekgen"
CHECKSUMS = {"train": "e948b2c6bd050a9e", "test": "349977b2ec437b27"}
ONTOLOGIES = ("5_military", "6_computer", "7_space", "8_politics", "10_culture")


class Triple(BaseModel):
    subject: str
    relation: str
    object: str


class Schema(BaseModel):
    triples: list[Triple]


PROMPT = ChatPromptTemplate(
    [
        (
            "system",
            "List as JSON the facts that the sentence states. Use only the given relations, and "
            "copy each subject and object from the sentence.",
        ),
        (
            "user",
            "Relations: composer; publisher; place of birth; genre\n"
            "Sentence: Peer Gynt is incidental music that Edvard Grieg wrote in 1875.",
        ),
        (
            "assistant",
            '{{"triples": [{{"subject": "Peer Gynt", "relation": "composer", '
            '"object": "Edvard Grieg"}}, {{"subject": "Peer Gynt", "relation": "genre", '
            '"object": "incidental music"}}]}}',
        ),
        ("user", "Relations: {relations}\nSentence: {sentence}"),
    ]
)


def in_ontology(relation: str, request: dict[str, Any]) -> str | None:
    is_known = squeezed(relation) in map(squeezed, request["relations"].split("; "))
    return None if is_known else f"it is not one of: {request['relations']}"


SETTINGS: dict[str, Any] = {
    "checks": {
        "triples[*].subject": in_sentence,
        "triples[*].relation": in_ontology,
        "triples[*].object": in_sentence,
    }
}
OURS = {"checks": {path: or_drop(check) for path, check in SETTINGS["checks"].items()}}
"""The checks as an aot-chain user would write them. The baselines use those in `SETTINGS`."""


def items(split: str) -> list[Item]:
    found = []
    for name in ONTOLOGIES:
        ontology = data.text(
            f"text2kg/{name}.ontology.json", f"{SOURCE}/ontologies/{name}_ontology.json"
        )
        verified = data.text(
            f"text2kg/{name}.verified.txt",
            f"{SOURCE}/manually_verified_sentences/selected_ont_{name}.txt",
        )
        lines = data.text(
            f"text2kg/{name}.jsonl", f"{SOURCE}/ground_truth/ont_{name}_ground_truth.jsonl"
        )
        labels = dict.fromkeys(r["label"].strip() for r in json.loads(ontology)["relations"])
        for row in data.rows(lines):
            is_usable = row["triples"] and row["id"] in verified.split()
            if is_usable and data.split_of(row["sent"]) == split:
                gold = [
                    {"subject": t["sub"], "relation": t["rel"].strip(), "object": t["obj"]}
                    for t in row["triples"]
                ]
                request = {"relations": "; ".join(labels), "sentence": row["sent"]}
                found.append(Item(row["id"], request, {"triples": gold}))
    return data.shuffled(found, CHECKSUMS[split])


def _triples(document: Any) -> set[tuple[str, ...]]:
    return {
        tuple(squeezed(triple[name]) for name in Triple.model_fields)
        for triple in document["triples"]
    }


def score(answer: Any, item: Item) -> Score:
    given = _triples(answer) if answer else set()
    wanted = _triples(item.gold)
    return Score(2 * len(given & wanted) / (len(given) + len(wanted)))
