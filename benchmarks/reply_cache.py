"""A cache of a server's replies on disk, so that variants of a search share their work.

The package keys a call by its number and its token limit too. Variants often send the same prompt
under another number or limit, so this cache leaves both out. A prompt that one search sends twice
gets two entries, which keeps its samples apart.

The cache sees every call of a search, so it also counts what a server would read and write.
"""

import json
import os
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pooch
from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

from aot_chain.models.caching import FORGOTTEN


class Request(NamedTuple):
    key: str
    max_tokens: int
    text: str
    """The text of all the request's messages."""


def _request(prompt: str, llm_string: str) -> Request:
    """Parse the two parts of the key that `aot_chain.models.caching.Entry` builds."""
    about = llm_string.removeprefix("aot-chain ")
    (_, reading, max_tokens, temperature, settings), _ = json.JSONDecoder().raw_decode(about)
    settings["options"].pop("num_predict", None)
    text = "\n".join(message["kwargs"]["content"] for message in json.loads(prompt))
    return Request(json.dumps([prompt, reading, temperature, settings]), max_tokens, text)


def _fits(record: dict[str, Any], max_tokens: int) -> bool:
    """Return whether a stored reply is what the server would write under this token limit."""
    if record["ending"] == "length":
        return record["max_tokens"] == max_tokens
    return record["tokens"]["output"] <= max_tokens


class ReplyCache(BaseCache):
    """The cache of one search on an Ollama model. All searches on that model share one file."""

    def __init__(self, model: str) -> None:
        folder = Path(pooch.os_cache("aot-chain"), "replies")
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{quote(model, safe='')}.sqlite"
        self._database = sqlite3.connect(file, timeout=60, isolation_level=None)
        self._database.execute("CREATE TABLE IF NOT EXISTS replies (key, repeat, record)")
        self._database.execute("CREATE INDEX IF NOT EXISTS by_key ON replies (key, repeat)")
        self._repeats = Counter[str]()
        self._latest_text = ""
        self.calls = 0
        self.read = 0
        """The prompt tokens that a server reads, if it keeps the latest prompt and its reply."""
        self.written = 0

    def lookup(self, prompt: str, llm_string: str) -> list[ChatGeneration] | None:
        request = _request(prompt, llm_string)
        query = "SELECT record FROM replies WHERE key = ? AND repeat = ?"
        for (stored,) in self._database.execute(query, (request.key, self._repeats[request.key])):
            record = json.loads(stored)
            if _fits(record, request.max_tokens):
                self._count(request, record)
                message = AIMessage(record["reply"], response_metadata=record)
                return [ChatGeneration(message=message)]
        return None

    def update(self, prompt: str, llm_string: str, generations: Any) -> None:
        if generations is FORGOTTEN:  # The replies of a failed search are still of use here.
            return
        request = _request(prompt, llm_string)
        message = generations[0].message
        record = {"reply": message.content, "max_tokens": request.max_tokens}
        record |= message.response_metadata
        row = (request.key, self._repeats[request.key], json.dumps(record))
        self._database.execute("INSERT INTO replies VALUES (?, ?, ?)", row)
        self._count(request, record)

    def clear(self, **_: Any) -> None:
        self._database.execute("DELETE FROM replies")

    def _count(self, request: Request, record: dict[str, Any]) -> None:
        shared = len(os.path.commonprefix([request.text, self._latest_text]))  # noqa: RUF071
        new_share = 1 - shared / len(request.text)
        self._repeats[request.key] += 1
        self._latest_text = request.text + record["reply"]
        self.calls += 1
        self.read += round(new_share * record["tokens"]["input"])
        self.written += record["tokens"]["output"]
