"""Writes docs/reference.md from the docstrings: python scripts/reference.py"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aot_chain
from aot_chain import testing

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
MEMBERS = {
    "AoTRunnable": ("limits", "as_tool", "as_node"),
    "AoTOutputParser": ("parse",),
    "Result": ("nodes_visited", "to_html"),
    "Task": ("from_tools", "with_examples"),
    "Rules": ("start", "apply"),
}
"""The methods and properties that get an entry of their own, for each public class."""


def definition(thing: Any) -> Any:
    """Return the syntax tree of a function's or a class's definition."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def class_signature(name: str, node: ast.ClassDef) -> str | None:
    """Return how a class is called, from its `__init__` or its dataclass fields, or else None."""
    inits = [n for n in node.body if isinstance(n, ast.FunctionDef) and n.name == "__init__"]
    if inits and name != "Unsolved":  # Users catch `Unsolved`, and never construct it.
        # If `__init__` is overloaded, show a parser's implementation, or else the first overload.
        init = inits[-1] if name.endswith("Parser") else inits[0]
        return signature(name, init)
    fields = [ast.unparse(n) for n in node.body if isinstance(n, ast.AnnAssign)]
    if node.decorator_list and fields:
        return layout(name, fields, "")
    return None


def signature(name: str, node: Any) -> str | None:
    """Return the signature to show for a function or a class, or None if there is none to show."""
    if isinstance(node, ast.ClassDef):
        return class_signature(name, node)
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = [argument(*pair) for pair in zip(positional, defaults, strict=True)]
    if given.kwonlyargs:
        parts.append("*")
    parts += [argument(*pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    if given.kwarg:
        parts.append(f"**{given.kwarg.arg}")
    returns = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    return layout(name, [part for part in parts if not re.match(r"(self|cls)\b", part)], returns)


def argument(name: ast.arg, default: ast.expr | None) -> str:
    """Return the source of one parameter, with its annotation and its default."""
    if default:
        return f"{ast.unparse(name)} = {ast.unparse(default)}"
    return ast.unparse(name)


def layout(name: str, parts: list[str], returns: str) -> str:
    """Write a signature on one line if it fits, and otherwise with a line for each parameter."""
    line = f"{name}({', '.join(parts)}){returns}"
    if len(line) <= 100:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])


def prose(docstring: str) -> str:
    """Return a docstring as Markdown, with its `Args:` and `Attributes:` as a bulleted list."""
    text, *sections = re.split(r"\n\n(?:Args|Attributes):\n", docstring)
    items = []
    for section in sections:
        for item in re.split(r"\n(?=    \S)", section):
            names, meaning = " ".join(item.split()).split(": ", 1)
            quoted_names = ", ".join(f"`{name}`" for name in names.split(", "))
            items.append(f"- {quoted_names}: {meaning}")
    return "\n\n".join(filter(None, [text, "\n".join(items)]))


def entry(name: str, thing: Any, level: str) -> Iterator[str]:
    """Yield the Markdown blocks for a public name and its members. `level` is such as "###"."""
    is_property = isinstance(thing, property)
    node = definition(thing.fget if is_property else thing)
    docstring = ast.get_docstring(node)
    if not docstring:
        raise ValueError(f"{name} is public, and has no docstring")
    yield f"{level} {name}"
    if not is_property and (call := signature(name.rpartition(".")[2], node)):
        yield f"```text\n{call}\n```"
    yield prose(docstring)
    for member in MEMBERS.get(name, ()):
        yield from entry(f"{name}.{member}", getattr(thing, member), level + "#")


def page() -> str:
    """Return the text of the whole reference page."""
    parts = [
        "# Reference",
        "Every public name. `python scripts/reference.py` writes this page from the docstrings.",
    ]
    for module in (aot_chain, testing):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=str.lower):
            parts += entry(name, getattr(module, name), "###")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
