"""Telling a plain-text step from words that a small model has copied from us.

A user's check may take any text, so it cannot be left to refuse them.
"""

import re
from functools import lru_cache

from aot_chain import templates
from aot_chain.search.checker import claim_in

_SHOWN = ("plan_task", "plan_text_step", "plan_search", "plan_mend")
"""With their fields unfilled: a step may well quote the user's instruction, or a reason."""
_FEWEST_WORDS = 4
_CLAUSE_END = re.compile(r"[.:]")


def is_parroted(line: str) -> bool:
    """Whether it opens with a clause of our wording, or is the claim that we offer."""
    clause = _words(_CLAUSE_END.split(line, maxsplit=1)[0])
    if len(clause.split()) >= _FEWEST_WORDS and clause in _ours(templates.current()):
        return True
    return claim_in(line) is not None


@lru_cache(maxsize=8)
def _ours(wording: templates.Wording) -> str:
    return "\n".join(_words(re.sub(r"\$\w+", "", templates.text(name))) for name in _SHOWN)


def _words(text: str) -> str:
    """In lower case, with no numbers or marks, and a space on either side."""
    words = re.findall(r"[^\W\d]+", text.lower())
    return f" {' '.join(words)} "
