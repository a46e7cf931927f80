"""Telling a plain-text step from words that a small model has copied from us.

A user's check may take any text, so it cannot be left to refuse them.
"""

import re
from functools import lru_cache

from aot_chain import templates

_SHOWN = (
    *("plan_task", "plan_text_step", "plan_search"),
    *("plan_mend", "plan_write_field", "plan_or_null"),
    *("plan_no_step", "plan_incomplete", "plan_none_stands", "plan_may_end", "plan_go_on"),
)
"""Their fields are left out: a step may well quote the user's instruction, or a reason."""
_FEWEST_WORDS = 4
_CLAUSE_END = re.compile(r"[.:\n]|\$\w+")
_CLAIM = re.compile(r"[*_]*impossible[*_]*:", re.I)
"""Narrower than a claim in prose: "Impossible - a song" may well be a step."""


def is_copied(step: str) -> bool:
    """Whether it is all our words, opens with a whole clause of ours, or is the claim."""
    if "\n" in step:
        return False
    words = _words(step)
    is_copy = any(words.startswith(ours) or words in ours for ours in _clauses(templates.current()))
    return (is_copy and _is_long(words)) or bool(_CLAIM.match(step))


@lru_cache(maxsize=8)
def _clauses(wording: templates.Wording) -> tuple[str, ...]:
    """`wording` is the one in force, and only keys the cache."""
    shown = "\n".join(templates.text(name) for name in _SHOWN).replace("$number", "")
    return tuple(filter(_is_long, map(_words, _CLAUSE_END.split(shown))))


def _words(text: str) -> str:
    """In lower case, with no numbers or marks, and a space on either side."""
    words = re.findall(r"[^\W\d]+", text.lower())
    return f" {' '.join(words)} "


def _is_long(words: str) -> bool:
    return len(words.split()) >= _FEWEST_WORDS
