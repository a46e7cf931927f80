"""Prompt wording, as text files with `$name` fields."""

from functools import cache
from importlib.resources import files
from string import Template


@cache
def text(name: str) -> str:
    return files(__name__).joinpath(f"{name}.txt").read_text(encoding="utf-8").strip()


def fill(template: str, /, **fields: object) -> str:
    """Fill a template once: a `$` or a brace in a field stays text."""
    return Template(text(template)).substitute(fields).strip()
