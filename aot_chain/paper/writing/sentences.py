"""Splitting a string into sentences, and telling whether a paragraph ends in one."""

import re

from aot_chain.text import symbols

_TITLES = frozenset(
    "mr mrs ms dr prof st sr jr mt gen capt lt col sgt rev hon gov sen vs e.g i.e fig".split()
)
_STOP = re.compile(r"""(?<![.!?…])[.!?…]+["'”’)\]]*\s+|[。！？]["”」』]?\s*|\n\s*""")
_OPENING = "\"'“‘([¿¡$"
_BULLET = re.compile(r"\s*(?:\d{1,3}[.)]|[-*•])\s+")


def split(text: str) -> list[str]:
    """A numbered or bulleted line is one item. Elsewhere, sentences end where they seem to."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(map(_BULLET.match, lines)):
        return [_BULLET.sub("", line, count=1).strip() for line in lines]
    sentences, start = [], 0
    for stop in _STOP.finditer(text):
        if _ends_here(text, start, stop):
            sentences.append(text[start : stop.end()])
            start = stop.end()
    return [" ".join(s.split()) for s in [*sentences, text[start:]] if s.strip()]


def _ends_here(text: str, start: int, stop: re.Match[str]) -> bool:
    following = text[stop.end() : stop.end() + 4].lstrip(_OPENING)[:1]
    if "\n" in stop[0]:
        return stop[0][0] != "\n" or not following.islower()  # Or the line merely wraps.
    if following.islower():
        return False
    so_far = text[max(start, stop.end() - 2000) : stop.end()]
    inside_quotes = so_far.count('"') % 2 or so_far.count("“") > so_far.count("”")
    if inside_quotes and re.search(r'["”](?!\w)', text[stop.end() : stop.end() + 500]):
        return False
    word = re.split(r"[\s(\"“]", text[max(start, stop.start() - 20) : stop.start()])[-1]
    if stop[0].rstrip() != ".":
        return True
    is_initial = re.fullmatch(r"[A-HJ-Z]|(?:[A-Z]\.)+[A-Z]", word)
    return not (word.lower() in _TITLES or is_initial or (word == "No" and following.isdigit()))


def comparable(text: str) -> str:
    text = re.sub(r'[*_`"]', "", symbols(text).casefold())
    return " ".join(text.split()).rstrip(".!?…'。 ")


def ends_in(paragraph: str, sentence: str) -> bool:
    """Word for word, whatever the case, the quotation marks and the emphasis."""
    text, ending = comparable(paragraph), comparable(sentence)
    before = text[: len(text) - len(ending)][-1:]
    return text.endswith(ending) and not (before.isascii() and before.isalnum())
