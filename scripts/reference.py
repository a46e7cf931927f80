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


def definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(name: str, node: Any) -> str | None:
    """A function's, a class's first `__init__`, or a dataclass's fields."""
    if isinstance(node, ast.ClassDef):
        inits = [n for n in node.body if isinstance(n, ast.FunctionDef) and n.name == "__init__"]
        if inits and name != "Unsolved":
            return signature(name, inits[-1 if name.endswith("Parser") else 0])
        fields = [ast.unparse(n) for n in node.body if isinstance(n, ast.AnnAssign)]
        return layout(name, fields, "") if node.decorator_list and fields else None
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = [argument(*pair) for pair in zip(positional, defaults, strict=True)]
    parts += ["*"] if given.kwonlyargs else []
    parts += [argument(*pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    parts += [f"**{given.kwarg.arg}"] if given.kwarg else []
    returns = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    return layout(name, [part for part in parts if not re.match(r"(self|cls)\b", part)], returns)


def argument(name: ast.arg, default: ast.expr | None) -> str:
    return ast.unparse(name) + (f" = {ast.unparse(default)}" if default else "")


def layout(name: str, parts: list[str], returns: str) -> str:
    line = f"{name}({', '.join(parts)}){returns}"
    if len(line) <= 100:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])


def prose(docstring: str) -> str:
    """`Args` and `Attributes` become lists."""
    text, *sections = re.split(r"\n\n(?:Args|Attributes):\n", docstring)
    entries = [entry for s in sections for entry in re.split(r"\n(?=    \S)", s)]
    pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
    items = [f"- `{'`, `'.join(names.split(', '))}`: {meaning}" for names, meaning in pairs]
    return "\n\n".join(filter(None, [text, "\n".join(items)]))


def entry(name: str, thing: Any, level: str) -> Iterator[str]:
    is_property = isinstance(thing, property)
    node = definition(thing.fget if is_property else thing)
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{name} is public, and has no docstring")
    yield f"{level} {name}"
    if not is_property and (call := signature(name.rpartition(".")[2], node)):
        yield f"```text\n{call}\n```"
    yield prose(docstring)
    for member in MEMBERS.get(name, ()):
        yield from entry(f"{name}.{member}", getattr(thing, member), level + "#")


def page() -> str:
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
