"""The failures of a run, for a person to read in the HTML report."""

from collections import Counter
from typing import Any

from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.metrics import is_lost
from aot_chain.result import Result
from aot_chain.text import clip, one_line
from aot_chain.views import html

_MOST_A_METHOD = 20
_MOST_CHARACTERS = 20_000


def read(log: Log) -> dict[Key, dict[str, Any]]:
    """The first few records of each method that lost their problem, or ended in an error."""
    kept: dict[Key, dict[str, Any]] = {}
    counts = Counter[str]()
    for record in log.records():
        key = Key.of(record)
        counts[key.method] -= kept.pop(key, None) is not None
        if (record.get("error") or is_lost(record)) and counts[key.method] < _MOST_A_METHOD:
            kept[key] = record
            counts[key.method] += 1
    return kept


def html_of(failed: dict[Key, dict[str, Any]]) -> str:
    if not failed:
        return ""
    note = f'<p class="muted">Up to {_MOST_A_METHOD} for each method.</p>'
    return f"<h2>Read the failures</h2>{note}" + "".join(
        _one(*item) for item in sorted(failed.items())
    )


def _one(key: Key, record: dict[str, Any]) -> str:
    why, parts = record.get("error") or record["error_class"], []
    if "result" in record:
        result = Result.model_validate(record["result"])
        passages = {"Problem": one_line(result.problem)}
        if record["gold"] is not None:
            passages["The data's answer"] = one_line(record["gold"])
        passages["Replies"] = "\n———\n".join(record["replies"]) or result.text
        parts = [
            html.section(title, clip(body, _MOST_CHARACTERS), title != "Replies")
            for title, body in passages.items()
        ]
        parts.append(html.result(result.drawing()))
    summary = html.text(f"{key.method}, problem {key.problem + 1}: {clip(why)}")
    return (
        f'<details><summary>{summary}</summary><div class="below">{"".join(parts)}</div></details>'
    )
