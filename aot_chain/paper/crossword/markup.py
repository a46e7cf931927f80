"""A clue as a puzzle file holds it, as plain text that means the same."""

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
_SHIFTED = re.compile(r"<(su[pb])>([^<>]*)</\1>", re.IGNORECASE)
_SMALL = {"sup": "⁰¹²³⁴⁵⁶⁷⁸⁹", "sub": "₀₁₂₃₄₅₆₇₈₉"}
# Files that are Latin-1 by their format are written on Windows, with its dashes and quotes.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}


def clue_text(marked: str) -> str:
    text = _SHIFTED.sub(_shifted, marked.translate(_WINDOWS))
    text = _TAG.sub("", _BREAK.sub(" ", _PICTURE.sub(_picture, text)))
    return " ".join(html.unescape(text).split())


def _shifted(match: re.Match[str]) -> str:
    kind, text = match[1].lower(), match[2]
    if text.isascii() and text.isdigit():
        return "".join(_SMALL[kind][int(digit)] for digit in text)
    if text in ("", "st", "nd", "rd", "th"):
        return text
    return ("^" if kind == "sup" else "_") + (text if len(text) == 1 else f"({text})")


def _picture(match: re.Match[str]) -> str:
    described = re.search(r"""\balt=(["'])(.*?)\1""", match[0])
    return templates.fill("crossword_picture", description=described[2] if described else "?")
