"""Text as models write it: Markdown, LaTeX and typographic symbols."""

import json
import re
from typing import Any

MAX_LINE = 20_000
"""A longer line is never read as a move or an answer."""

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SYMBOLS = _FULL_WIDTH | {
    ord(char): plain
    for chars, plain in [
        ("×✕✖⋅·∗", "*"),
        ("÷∕⁄", "/"),
        ("−–—‐‑", "-"),
        ("•", "-"),
        ("“”„", '"'),
        ("‘’", "'"),
        ("\u00a0\u2009\u202f\u3000\t", " "),
        ("→", "->"),
        ("\u200b\ufeff", ""),
    ]
    for char in chars
}
_COMMANDS = {"times": "*", "cdot": "*", "ast": "*", "div": "/", "rightarrow": "->", "to": "->"}
_MARKUP = re.compile(r"[\\$`#>]|\*\*|__[A-Za-z]{3}")
_COMMAND = re.compile(r"\\([a-zA-Z]+|.)")
_GROUP = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}|\\(?:boxed|text\w*|math\w+)\{([^{}]*)\}")
_BOLD = re.compile(r"([\d)] ?\*\* ?[\d(])|\*\*|`|\$")
_LAYOUT = re.compile(r"\\(?:begin|end)\{\w+\*?\}|&(?= ?=)")
_LEAD = re.compile(r"^(?:#{1,6} |> )+")
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}|\d{1,3}| ?[^\w\s]{1,2}|\s+|\w")


def symbols(text: str) -> str:
    """Typographic and full-width characters as their ASCII counterparts."""
    return text if text.isascii() else text.translate(_SYMBOLS)


def plain(line: str) -> str:
    """A line without its markup. `2**3` keeps its stars, so that it is never read as legal."""
    if len(line) > MAX_LINE:
        return ""
    line = symbols(line).strip()
    if line.startswith(("```", "~~~")) and "`" not in line.lstrip("`") and " " not in line:
        return ""  # A code fence.
    line = _LAYOUT.sub("", line) if "&" in line or "\\" in line else line
    if not _MARKUP.search(line):
        return line
    for _ in range(8):  # Innermost groups first.
        line, count = _GROUP.subn(_ungroup, line)
        if not count:
            break
    return _LEAD.sub("", _BOLD.sub(lambda m: m[1] or "", _COMMAND.sub(_command, line))).strip()


def _ungroup(match: re.Match[str]) -> str:
    if match[3] is not None:
        return match[3]
    top, bottom = (p if p.isdigit() else f"({p})" for p in (match[1], match[2]))
    return f"({top} / {bottom})"


def _command(match: re.Match[str]) -> str:
    name = match[1]
    if name in ("left", "right", "big", "Big", "quad", "displaystyle") or name in "()[],;! \\":
        return ""
    return _COMMANDS.get(name, name)


def estimate_tokens(text: str) -> int:
    """About what a current BPE tokenizer makes of a text. Numbers cost far more than prose."""
    return len(_TOKEN.findall(text))


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def scrub(text: str) -> str:
    """Text without half surrogate pairs, which would not survive JSON."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def one_line(data: Any) -> str:
    text = json.dumps(data, ensure_ascii=False)
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def letters(text: str) -> str:
    """Return only the letters and digits of a text, with case folded."""
    return re.sub(r"[\W_]", "", text).casefold()
