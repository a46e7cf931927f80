"""The section of the HTML report that shows failed runs, with their problems and replies."""

from collections import Counter
from typing import Any

from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.metrics import is_failure
from aot_chain.result import Result
from aot_chain.text import clip, one_line
from aot_chain.views import html

_MAX_PER_METHOD = 20
_MAX_CHARACTERS = 20_000


def read(log: Log) -> dict[Key, dict[str, Any]]:
    """Return the log records of runs that failed or ended in an error, up to 20 for each method."""
    kept: dict[Key, dict[str, Any]] = {}
    counts = Counter[str]()
    for record in log.records():
        key = Key.of(record)
        if key in kept:  # The run was retried, and this record replaces the earlier one.
            del kept[key]
            counts[key.method] -= 1
        if (record.get("error") or is_failure(record)) and counts[key.method] < _MAX_PER_METHOD:
            kept[key] = record
            counts[key.method] += 1
    return kept


def html_of(failed: dict[Key, dict[str, Any]]) -> str:
    """Return the HTML section for the failed runs' records, or "" if there are none."""
    if not failed:
        return ""
    note = f'<p class="muted">Up to {_MAX_PER_METHOD} for each method.</p>'
    entries = "".join(_html_of_run(key, record) for key, record in sorted(failed.items()))
    return f"<h2>Read the failures</h2>{note}{entries}"


def _html_of_run(key: Key, record: dict[str, Any]) -> str:
    why = record.get("error") or record["error_class"]
    parts = []
    if "result" in record:
        result = Result.model_validate(record["result"])
        passages = {"Problem": one_line(result.problem)}
        if record["gold"] is not None:
            passages["The data's answer"] = one_line(record["gold"])
        passages["Replies"] = "\n———\n".join(record["replies"]) or result.text
        parts = [
            html.section(title, clip(body, _MAX_CHARACTERS), title != "Replies")
            for title, body in passages.items()
        ]
        parts.append(html.result(result.drawing()))
    summary = html.text(f"{key.method}, problem {key.problem + 1}: {clip(why)}")
    return (
        f'<details><summary>{summary}</summary><div class="below">{"".join(parts)}</div></details>'
    )
