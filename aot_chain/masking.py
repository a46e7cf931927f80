"""Masking API keys and other secrets in text before it is stored, shown or sent to a model."""

import os
import re
from weakref import WeakValueDictionary

from pydantic import SecretStr

_CERTAIN = re.compile(
    r"\bsk-(?=[\w-]*\d)[\w-]{8,}|\b(?:sk|hf|gsk|ghp|xox[bp])[-_][\w-]{24,}|\bAIza[\w-]{10,}"
    r"|\bA[KS]IA[A-Z\d]{16}|(?<=Bearer )(?=\S*\d)\S{8,}|(?<=://)[^\s/:@]+:[^\s/@]+(?=@)"
)
"""Text that is almost certainly a secret: a provider's key, a bearer token or a URL's password."""
_LIKELY = re.compile(
    r"\b(?:sk|key|hf|gsk|ghp|xox[bp])[-_](?=[\w.-]*[\d*])[\w*.-]{8,}|\bsk-[\w-]{6,}|(?<=Bearer )\S+"
)
"""Text that looks like a key, but could also be an ordinary name."""
_NAME = r"(?:api.?key|[?&]key|token|secret|password)"
_ASSIGNED = re.compile(rf"""({_NAME}(?:=|['"]: ?['"]))[^\s&'"]{{8,}}""", re.IGNORECASE)
_LABELLED = re.compile(rf"""({_NAME}: (?=\S*\d))[^\s&'"]{{8,}}""", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
_MIN_KEY_LENGTH = 8
"""A shorter key is not masked. It is a placeholder such as "none", and may be an ordinary word."""
_known_keys = WeakValueDictionary[int, SecretStr]()


def remember(key: SecretStr) -> None:
    """Have `without_keys` mask this API key from now on, until the key is garbage collected."""
    _known_keys[id(key)] = key


def without_keys(text: str) -> str:
    """Replace the keys of the models in use, and those in environment variables, with `***`."""
    keys = [known.get_secret_value() for ref in _known_keys.valuerefs() if (known := ref())]
    keys += [os.environ.get(name, "") for name in list(os.environ) if _SECRET_VARIABLE.search(name)]
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _MIN_KEY_LENGTH:
            text = text.replace(key, "***")
    return text


def masked_reason(text: str) -> str:
    """Mask the secrets in the reason that a user's check gave for refusing a value.

    The model needs the reason as it is, so names such as `key_ring_2024` are left alone.
    """
    text = _CERTAIN.sub("***", without_keys(text))
    return _ASSIGNED.sub(r"\1***", text)


def masked(text: str) -> str:
    """Mask the secrets in an exception's text, and anything that looks like one."""
    text = _LIKELY.sub("***", without_keys(text))
    return _LABELLED.sub(r"\1***", masked_reason(text))
