"""All wording that a model sees: prompts in text files, notes in TOML. `$name` is a field."""

import tomllib
from functools import cache
from importlib.resources import files
from string import Template


@cache
def _notes() -> dict[str, str]:
    tables = [file for file in files(__name__).iterdir() if file.name.endswith(".toml")]
    loaded = [tomllib.loads(file.read_text(encoding="utf-8")) for file in tables]
    return {name: note for table in loaded for name, note in table.items()}


@cache
def text(name: str) -> str:
    if name in _notes():
        return _notes()[name]
    return files(__name__).joinpath(f"{name}.txt").read_text(encoding="utf-8").strip()


def fill(template: str, /, **fields: object) -> str:
    """Fill a template once: a `$` or a brace in a field stays text."""
    return Template(text(template)).substitute(fields).strip()
