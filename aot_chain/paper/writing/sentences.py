"""Splitting text into sentences, and testing whether a paragraph ends in a given sentence."""

import re

from aot_chain.text import symbols

_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof st sr jr mt gen capt lt col sgt rev hon gov sen vs e.g i.e fig".split()
)
_STOP = re.compile(r"""(?<![.!?…])[.!?…]+["'”’)\]]*\s+|[。！？]["”」』]?\s*|\n\s*""")
_OPENING = "\"'“‘([¿¡$"
_BULLET = re.compile(r"\s*(?:\d{1,3}[.)]|[-*•])\s+")


def split(text: str) -> list[str]:
    """Split text into sentences.

    If the text is a numbered or bulleted list, each item counts as one sentence. Otherwise it is
    split at the punctuation and line breaks that appear to end a sentence.
    """
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(map(_BULLET.match, lines)):
        return [_BULLET.sub("", line, count=1).strip() for line in lines]
    sentences = []
    start = 0
    for stop in _STOP.finditer(text):
        if _ends_here(text, start, stop):
            sentences.append(text[start : stop.end()])
            start = stop.end()
    return [" ".join(s.split()) for s in [*sentences, text[start:]] if s.strip()]


def _ends_here(text: str, start: int, stop: re.Match[str]) -> bool:
    """Return whether the punctuation or line break `stop` ends the sentence begun at `start`."""
    following = text[stop.end() : stop.end() + 4].lstrip(_OPENING)[:1]
    if "\n" in stop[0]:
        is_wrapped_line = stop[0][0] == "\n" and following.islower()
        return not is_wrapped_line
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
    return not (
        word.lower() in _ABBREVIATIONS or is_initial or (word == "No" and following.isdigit())
    )


def comparable(text: str) -> str:
    """Return text without case, emphasis, double quotes or final punctuation, for comparing."""
    text = re.sub(r'[*_`"]', "", symbols(text).casefold())
    return " ".join(text.split()).rstrip(".!?…'。 ")


def ends_in(paragraph: str, sentence: str) -> bool:
    """Return whether a paragraph ends in a sentence, word for word.

    Case, double quotation marks, emphasis and final punctuation are ignored.
    """
    text = comparable(paragraph)
    ending = comparable(sentence)
    before = text[: len(text) - len(ending)][-1:]
    return text.endswith(ending) and not (before.isascii() and before.isalnum())
