"""All wording that a model sees: prompts in text files, notes in TOML. `$name` is a field."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from string import Template

Wording = tuple[tuple[str, str], ...]

_replaced = ContextVar[Wording]("aot_chain_wording", default=())


@cache
def _shipped() -> dict[str, str]:
    found: dict[str, str] = {}
    for file in files(__name__).iterdir():
        name, _, suffix = file.name.partition(".")
        if suffix == "toml":
            found |= tomllib.loads(file.read_text(encoding="utf-8"))
        elif suffix == "txt":
            found[name] = file.read_text(encoding="utf-8").strip()
    return found


def text(name: str) -> str:
    return next((words for key, words in _replaced.get() if key == name), _shipped()[name])


def fill(template: str, /, **fields: object) -> str:
    """Fill a template once: a `$` or a brace in a field stays text."""
    return Template(text(template)).safe_substitute(fields).strip()


def current() -> Wording:
    """The user's wording that is in force. Whatever caches our text must key on it."""
    return _replaced.get()


@contextmanager
def using(wording: Wording) -> Iterator[None]:
    token = _replaced.set(wording)
    try:
        yield
    finally:
        _replaced.reset(token)


def check(wording: Mapping[str, str]) -> None:
    """Refuse a name that we do not have, or a field that its template is never given."""
    for name, words in wording.items():
        if name not in _shipped():
            close = get_close_matches(name, _shipped(), n=1)
            hint = f": did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"wording has no template {name!r}{hint}")
        if not words.strip():
            raise ValueError(f"the wording of {name} is empty")
        fields = Template(_shipped()[name]).get_identifiers()
        if unknown := [f for f in Template(words).get_identifiers() if f not in fields]:
            known = ", ".join(f"${field}" for field in fields) or "none"
            raise ValueError(f"{name} has no field ${unknown[0]}; its fields are: {known}")
