"""The check that `quoted_from` returns, and the reading of its source from a request."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel

from aot_chain import templates
from aot_chain.checks.quotes.search import Source
from aot_chain.checks.quotes.typography import word_count
from aot_chain.checks.verdicts import Replace
from aot_chain.text import clip, one_line

_BETWEEN_DOCUMENTS = "\0"
"""The separator of the documents in a source. It is removed from quotes, so none spans two."""
_MODEL_ROLES = ("ai", "assistant")
_MARGIN = 60
"""The characters of context that the model is shown on each side of a quote that is too short."""


class Quotation(NamedTuple):
    """The place of a quote in a document. `text` equals `document.page_content[start:end]`."""

    text: str
    document: Document
    start: int
    end: int


@lru_cache(maxsize=8)
def _indexed(texts: tuple[str, ...]) -> tuple[Source, list[int]]:
    """Join the texts of some documents into one `Source`, and list the offset of each in it.

    A check is called once for each quote, so the last few sources are cached.
    """
    starts = [0, *accumulate(len(text) + len(_BETWEEN_DOCUMENTS) for text in texts)]
    return Source(_BETWEEN_DOCUMENTS.join(texts)), starts


def _documents_in(value: Any) -> Iterator[Document | str]:
    """Yield each string and `Document` inside a value, such as a request or an agent's state.

    The model's own messages and structured response are skipped, so that it cannot quote itself.
    """
    if isinstance(value, str | Document):
        yield value
    elif isinstance(value, BaseMessage):
        if not isinstance(value, AIMessage):
            yield str(value.text)
    elif isinstance(value, Mapping) and isinstance(value.get("page_content"), str):
        yield Document(value["page_content"], metadata=value.get("metadata") or {})
    elif isinstance(value, Mapping):
        if not (value.get("role") in _MODEL_ROLES and "content" in value):
            texts = [inner for name, inner in value.items() if name != "structured_response"]
            yield from _documents_in(texts)
    elif isinstance(value, list | tuple):
        if len(value) == 2 and value[0] in _MODEL_ROLES:
            return
        for item in value:
            yield from _documents_in(item)
    elif isinstance(value, BaseModel):
        yield from _documents_in(vars(value))
    elif is_dataclass(value):
        yield from _documents_in([getattr(value, field.name) for field in fields(value)])


def _text_of(document: Document | str) -> str:
    return document if isinstance(document, str) else document.page_content


@dataclass(frozen=True)
class QuoteCheck:
    """The check that a value is a quotation. `quoted_from` describes its fields."""

    source: str | Callable[[Any], Any] | None
    min_words: int

    def __call__(self, quote: str | None, request: Any) -> str | Replace | None:
        """Return a `Replace` with the source's exact text, or the reason to refuse the quote."""
        if quote is None:
            return None
        if not isinstance(quote, str):
            raise TypeError(
                f"quoted_from checks text, and was given a {type(quote).__name__}. For a list of "
                "quotes, end the path with [*]"
            )
        source, _ = _indexed(tuple(map(_text_of, self._documents(request))))
        span = source.find(quote.replace(_BETWEEN_DOCUMENTS, " "))
        is_too_short = word_count(quote) < self.min_words
        if span and not is_too_short:
            return Replace(source.text[slice(*span)])
        if span:
            start, end = source.widened(*span, _MARGIN)
            # The margin must not reach into another document.
            start = max(start, source.text.rfind(_BETWEEN_DOCUMENTS, start, span[0]) + 1)
            passage = source.text[start:end].partition(_BETWEEN_DOCUMENTS)[0]
            return templates.fill("quote_short", words=self.min_words, passage=_shown(passage))
        if closest := source.closest(quote):
            passage = max(source.text[slice(*closest)].split(_BETWEEN_DOCUMENTS), key=len)
            return templates.fill("quote_near", passage=_shown(passage))
        return templates.text("quote_absent")

    def locate(self, quote: str, request: Any) -> Quotation | None:
        """Return the first place where the request's source has a quote, or None."""
        documents = self._documents(request)
        source, starts = _indexed(tuple(map(_text_of, documents)))
        span = source.find(quote.replace(_BETWEEN_DOCUMENTS, " "))
        if span is None:
            return None
        index = bisect_right(starts, span[0]) - 1
        document = documents[index]
        start = span[0] - starts[index]
        end = span[1] - starts[index]
        if isinstance(document, str):
            document = Document(document)
        return Quotation(document.page_content[start:end], document, start, end)

    def _documents(self, request: Any) -> list[Document | str]:
        """Return the texts that make up the source in one request."""
        source = self.source
        if source is None:
            return list(_documents_in(request))
        given = source(request) if callable(source) else _field(request, source)
        documents = list(_documents_in(given))
        if not documents and not isinstance(given, list | tuple):
            raise TypeError(
                f"the source of quoted_from must be text or Documents, not {clip(repr(given), 60)}"
            )
        return documents


def _field(request: Any, name: str) -> Any:
    """Return a request's key or attribute, or raise a `ValueError` that says what is wrong."""
    if isinstance(request, str):
        raise ValueError(
            f"quoted_from({name!r}) needs a request with that key, but the request is text. Use "
            "quoted_from() for the text, or give prompt= so that the request is a dict"
        )
    try:
        return request[name] if isinstance(request, Mapping) else getattr(request, name)
    except (KeyError, AttributeError):
        raise ValueError(f"the request has no key {name!r} for quoted_from") from None


def _shown(passage: str) -> str:
    """Format a passage for the model, as a JSON string with its white space collapsed."""
    return one_line(" ".join(passage.split()))


def quoted_from(
    source: str | Callable[[Any], Any] | None = None, *, min_words: int = 3
) -> QuoteCheck:
    """Return a check that a value is a quotation from a source.

    It matches across white space, hyphens at line breaks, ligatures and curly quotes, and replaces
    the value with the source's exact text. It refuses a quote that has lost, gained or changed a
    word, and shows the model the closest passage. `check.locate(quote, request)` returns the
    quote's `text`, `document`, `start` and `end`, or None.

    Args:
        source: A key of the request, or a function of the request. It gives text, a `Document` or a
            list of them. By default, all the text of the request is the source.
        min_words: A shorter quote is refused. In a script with no spaces, such as Chinese, two
            characters count as a word.
    """
    if not (source is None or isinstance(source, str) or callable(source)):
        raise TypeError(
            "source must be a key of the request, or a function of the request. For fixed "
            "documents, pass lambda request: documents"
        )
    if type(min_words) is not int or min_words < 1:
        raise ValueError(f"min_words must be a positive whole number, not {min_words!r}")
    return QuoteCheck(source, min_words)
