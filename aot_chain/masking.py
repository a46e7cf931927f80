"""Keeping keys out of an exception's text, before it is stored, shown or sent to a model."""

import os
import re
from weakref import WeakValueDictionary

from pydantic import SecretStr

_CERTAIN = re.compile(
    r"\bsk-(?=[\w-]*\d)[\w-]{8,}|\b(?:sk|hf|gsk|ghp|xox[bp])[-_][\w-]{24,}|\bAIza[\w-]{10,}"
    r"|\bA[KS]IA[A-Z\d]{16}|(?<=Bearer )(?=\S*\d)\S{8,}|(?<=://)[^\s/:@]+:[^\s/@]+(?=@)"
)
"""Text that can hardly be anything but a secret."""
_LIKELY = re.compile(
    r"\b(?:sk|key|hf|gsk|ghp|xox[bp])[-_](?=[\w.-]*[\d*])[\w*.-]{8,}|\bsk-[\w-]{6,}|(?<=Bearer )\S+"
)
_NAME = r"(?:api.?key|[?&]key|token|secret|password)"
_ASSIGNED = re.compile(rf"""({_NAME}(?:=|['"]: ?['"]))[^\s&'"]{{8,}}""", re.IGNORECASE)
_LABELLED = re.compile(rf"""({_NAME}: (?=\S*\d))[^\s&'"]{{8,}}""", re.IGNORECASE)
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


def masked_reason(text: str) -> str:
    """Mask the secrets in a check's reason.

    The model needs the reason as it is, so names such as `key_ring_2024` are left alone.
    """
    return _ASSIGNED.sub(r"\1***", _CERTAIN.sub("***", without_keys(text)))


def masked(text: str) -> str:
    """Mask the secrets in an exception's text, and anything that looks like one."""
    return _LABELLED.sub(r"\1***", masked_reason(_LIKELY.sub("***", without_keys(text))))
