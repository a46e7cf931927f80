"""Detecting a plain-text step that a small model has copied from our prompt.

A user's check may accept any text, so it cannot be relied on to refuse such a copy. We split our
templates into clauses, and compare them with the step, ignoring case, numbers and punctuation.
"""

import re
from functools import lru_cache

from aot_chain import templates

_PROMPT_TEMPLATES = (
    *("plan_task", "plan_text_step", "plan_search"),
    *("plan_mend", "plan_write_field", "plan_or_null"),
    *("plan_no_step", "plan_incomplete", "plan_none_stands", "plan_may_end", "plan_go_on"),
)
"""The templates that a model sees while it plans. The values of their `$fields` are not compared,
because a real step may well quote the user's instruction or a check's reason."""
_MIN_WORDS = 4
_CLAUSE_END = re.compile(r"[.:\n]|\$\w+")
_IMPOSSIBLE_CLAIM = re.compile(r"[*_]*impossible[*_]*:", re.I)
"""The model's claim that the task is impossible. The colon is required here, unlike in prose,
because "Impossible - a song" may well be a step."""


def is_copied(step: str) -> bool:
    """Return whether a one-line step only repeats our prompt.

    That is so if the step is part of one of our clauses, starts with a whole clause, or starts
    with "Impossible:". A match with a clause must be at least four words long.
    """
    if "\n" in step:
        return False
    words = _words(step)
    is_copy = any(words.startswith(ours) or words in ours for ours in _clauses(templates.current()))
    return (is_copy and _is_long(words)) or bool(_IMPOSSIBLE_CLAIM.match(step))


@lru_cache(maxsize=8)
def _clauses(wording: templates.Wording) -> tuple[str, ...]:
    """Return the normalised clauses of the current templates. `wording` is only the cache key."""
    shown = "\n".join(templates.text(name) for name in _PROMPT_TEMPLATES).replace("$number", "")
    return tuple(filter(_is_long, map(_words, _CLAUSE_END.split(shown))))


def _words(text: str) -> str:
    """Return a text's words in lower case, without digits or punctuation, padded with spaces."""
    words = re.findall(r"[^\W\d]+", text.lower())
    return f" {' '.join(words)} "


def _is_long(words: str) -> bool:
    return len(words.split()) >= _MIN_WORDS
