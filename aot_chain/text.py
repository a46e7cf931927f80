"""Helpers for the text that models write, such as removing Markdown, LaTeX and typography."""

import json
import re
from typing import Any

MAX_LINE = 20_000
"""The most characters in a line that is read as a move or an answer. A longer line is ignored."""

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
_HEADING_OR_QUOTE = re.compile(r"^(?:#{1,6} |> )+")
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}|\d{1,3}| ?[^\w\s]{1,2}|\s+|\w")


def symbols(text: str) -> str:
    """Replace typographic and full-width characters with their ASCII counterparts."""
    return text if text.isascii() else text.translate(_SYMBOLS)


def plain(line: str) -> str:
    """Return a line without its Markdown and LaTeX. A code fence or an overlong line becomes "".

    `2**3` keeps its stars, so that it is never read as `23` or as a legal move.
    """
    if len(line) > MAX_LINE:
        return ""
    line = symbols(line).strip()
    if line.startswith(("```", "~~~")) and "`" not in line.lstrip("`") and " " not in line:
        return ""  # A code fence.
    if "&" in line or "\\" in line:
        line = _LAYOUT.sub("", line)
    if not _MARKUP.search(line):
        return line
    for _ in range(8):  # Each pass removes the innermost level of LaTeX groups.
        line, count = _GROUP.subn(_ungroup, line)
        if not count:
            break
    line = _COMMAND.sub(_replace_command, line)
    line = _BOLD.sub(lambda match: match[1] or "", line)  # Group 1 is a power, which is kept.
    return _HEADING_OR_QUOTE.sub("", line).strip()


def _ungroup(match: re.Match[str]) -> str:
    """Return `x` for a match such as LaTeX's `boxed{x}`, or `(a / b)` for `frac{a}{b}`."""
    if match[3] is not None:
        return match[3]
    top, bottom = (part if part.isdigit() else f"({part})" for part in (match[1], match[2]))
    return f"({top} / {bottom})"


def _replace_command(match: re.Match[str]) -> str:
    """Return a LaTeX command as its symbol or else its name, or "" for sizing and spacing."""
    name = match[1]
    if name in ("left", "right", "big", "Big", "quad", "displaystyle") or name in "()[],;! \\":
        return ""
    return _COMMANDS.get(name, name)


def estimate_tokens(text: str) -> int:
    """Estimate a text's length in BPE tokens. Numbers take far more tokens than prose does."""
    return len(_TOKEN.findall(text))


def clip(text: str, limit: int = 200) -> str:
    """Shorten a text to at most `limit` characters, ending it with an ellipsis if it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def scrub(text: str) -> str:
    """Replace each lone surrogate with `?`, because it cannot be sent or stored as UTF-8 JSON."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def one_line(data: Any) -> str:
    """Return data as one line of JSON, with Unicode's line and paragraph separators escaped."""
    text = json.dumps(data, ensure_ascii=False)
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def letters(text: str) -> str:
    """Return only the letters and digits of a text, with case folded."""
    return re.sub(r"[\W_]", "", text).casefold()
