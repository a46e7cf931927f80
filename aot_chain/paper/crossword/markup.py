"""Converting the HTML in a puzzle file's clues to plain text with the same meaning."""

import html
import re

from aot_chain import templates

_TAG = re.compile(
    r"</?(?:a|b|big|code|del|em|font|i|ins|mark|s|small|span|strike|strong|sub|sup|tt|u)"
    r"(?: [\w-]+=[^<>]*)?>",
    re.IGNORECASE,
)
_BREAK = re.compile(r"</?(?:br|p|div|li|ul|ol)(?: [\w-]+=[^<>]*)? ?/?>", re.IGNORECASE)
_PICTURE = re.compile(r"<img\b[^<>]*>", re.IGNORECASE)
_SUP_OR_SUB = re.compile(r"<(su[pb])>([^<>]*)</\1>", re.IGNORECASE)
_SMALL_DIGITS = {"sup": "⁰¹²³⁴⁵⁶⁷⁸⁹", "sub": "₀₁₂₃₄₅₆₇₈₉"}
# Files that should be Latin-1 are often written on Windows, and use its dashes and quotes.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}


def clue_text(marked: str) -> str:
    """Return a clue as plain text. For example, `H<sub>2</sub>O` becomes `H₂O`."""
    text = _SUP_OR_SUB.sub(_superscript_or_subscript, marked.translate(_WINDOWS))
    text = _TAG.sub("", _BREAK.sub(" ", _PICTURE.sub(_picture, text)))
    return " ".join(html.unescape(text).split())


def _superscript_or_subscript(match: re.Match[str]) -> str:
    kind = match[1].lower()
    text = match[2]
    if text.isascii() and text.isdigit():
        return "".join(_SMALL_DIGITS[kind][int(digit)] for digit in text)
    if text in ("", "st", "nd", "rd", "th"):
        return text
    sign = "^" if kind == "sup" else "_"
    return f"{sign}{text}" if len(text) == 1 else f"{sign}({text})"


def _picture(match: re.Match[str]) -> str:
    described = re.search(r"""\balt=(["'])(.*?)\1""", match[0])
    return templates.fill("crossword_picture", description=described[2] if described else "?")
