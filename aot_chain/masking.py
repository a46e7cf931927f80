"""Keeping keys out of an exception's text, before it is stored, shown or sent to a model."""

import os
import re
from weakref import WeakValueDictionary

from pydantic import SecretStr

_SHAPES = re.compile(
    r"\b(?:sk|key|hf|gsk|ghp|xox[bp])[-_](?=[\w.-]*[\d*])[\w*.-]{8,}|\bsk-[\w-]{6,}"
    r"|\bAIza[\w-]{10,}|\bA[KS]IA[A-Z\d]{16}|(?<=Bearer )\S+|(?<=://)[^\s/:@]+:[^\s/@]+(?=@)"
)
_NAMED = re.compile(
    r"((?:api.?key|[?&]key|token|secret|password)(?:=|['\"]: ?['\"]|: (?=\S*\d)))[^\s&'\"]{8,}",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST = 8
"""A shorter key is a placeholder such as "none", and may well be a word."""
_known = WeakValueDictionary[int, SecretStr]()


def remember(key: SecretStr) -> None:
    """For as long as its model lives."""
    _known[id(key)] = key


def without_keys(text: str) -> str:
    """Without those of the models in use, and of the environment."""
    keys = [known.get_secret_value() for ref in _known.valuerefs() if (known := ref())]
    keys += [os.environ.get(name, "") for name in list(os.environ) if _VARIABLE.search(name)]
    for key in sorted(keys, key=len, reverse=True):
        text = text.replace(key, "***") if len(key) >= _SHORTEST else text
    return text


def masked(text: str) -> str:
    """An exception's text, also without what only looks like a key."""
    return _NAMED.sub(r"\1***", _SHAPES.sub("***", without_keys(text)))
