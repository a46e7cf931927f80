"""The templates of all text that a model sees, and the user's replacements for them.

A prompt is a `.txt` file, and a short note is an entry in a `.toml` file. `$name` marks a field.
"""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from string import Template

Wording = tuple[tuple[str, str], ...]
"""A user's replacements for our templates, as pairs of a template's name and its new text."""

_replaced = ContextVar[Wording]("aot_chain_wording", default=())


@cache
def _shipped() -> dict[str, str]:
    """Return the text of every template in this package, by name."""
    found: dict[str, str] = {}
    for file in files(__name__).iterdir():
        name, _, suffix = file.name.partition(".")
        if suffix == "toml":
            found |= tomllib.loads(file.read_text(encoding="utf-8"))
        elif suffix == "txt":
            found[name] = file.read_text(encoding="utf-8").strip()
    return found


def text(name: str) -> str:
    """Return the named template: the user's replacement if there is one, and otherwise ours."""
    return next((words for key, words in _replaced.get() if key == name), _shipped()[name])


def fill(template: str, /, **fields: object) -> str:
    """Fill in the named template's fields. A `$` or a brace in a field's value is not expanded."""
    return Template(text(template)).safe_substitute(fields).strip()


def current() -> Wording:
    """Return the user's current replacements. Any cache of filled templates must key on them."""
    return _replaced.get()


@contextmanager
def using(wording: Wording) -> Iterator[None]:
    """Apply a user's replacements for our templates within the block."""
    token = _replaced.set(wording)
    try:
        yield
    finally:
        _replaced.reset(token)


def check(wording: Mapping[str, str]) -> None:
    """Raise ValueError if a replacement is empty, or names an unknown template or field."""
    for name, words in wording.items():
        if name not in _shipped():
            close = get_close_matches(name, _shipped(), n=1)
            hint = f": did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"wording has no template {name!r}{hint}")
        if not words.strip():
            raise ValueError(f"the wording of {name} is empty")
        fields = Template(_shipped()[name]).get_identifiers()
        unknown = [field for field in Template(words).get_identifiers() if field not in fields]
        if unknown:
            known = ", ".join(f"${field}" for field in fields) or "none"
            raise ValueError(f"{name} has no field ${unknown[0]}; its fields are: {known}")
