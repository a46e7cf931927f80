"""The embedded model, and any other that `aot-chain train` made from scratch. No torch."""

import re
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.models import tuned
from aot_chain.models.local import LocalChatModel, Sampling, Token, Turns

WEIGHTS = str(Path(__file__).parent / "weights")
CONTEXT = 4096
LARGEST = 20
_WRITE_UP = "The\u0120winning\u0120moves:"  # One token of the shipped model.
_REQUEST = re.compile(r"([A-Za-z ]+: )?([-\d/]+(?:,? [-\d/]+)*)(\nTarget: \d+)?")


@lru_cache(maxsize=4)
def _load(folder: Path, modified: float) -> tuple[Any, frozenset[int]]:
    """The tokenizer, and its tokens that end a line."""
    try:
        from ctranslate2 import Generator
        from tokenizers import Tokenizer
    except ImportError:
        raise MissingExtra.needed("The embedded model", "local") from None
    Generator(str(folder), intra_threads=1)  # A damaged model fails here, and not in a search.
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = range(tokenizer.get_vocab_size())
    return tokenizer, frozenset(token for token in tokens if "\n" in tokenizer.decode([token]))


def _within_range(turns: Turns) -> Turns:
    """The shipped model's view: the last game asked and what follows it, with no examples."""
    for at, (role, text) in reversed(list(enumerate(turns))):
        if role != "user" or not (request := _REQUEST.fullmatch(text.strip())):
            continue
        cue, words = request[1] or "", request[2].replace(",", "").split()
        if cue in ("Next moves from: ", "Judge: ") and len(words) < 4 and not request[3]:
            return turns[at:]  # A state inside a search.
        if (
            len(words) == 4
            and not request[3]
            and all(w.isdigit() and 0 < int(w) <= LARGEST for w in words)
        ):
            return [(role, cue + " ".join(sorted(words, key=int, reverse=True))), *turns[at + 1 :]]
        break
    raise InvalidProblem(
        f"the embedded model only plays games of four whole numbers from 1 to {LARGEST} with "
        "the target 24: for anything else, choose another model"
    )


class EmbeddedChatModel(LocalChatModel):
    """A tiny model that has learnt to search the Game of 24.

    A call takes `seed=`, which makes its sampling repeat.

    Args:
        model: A folder that `aot-chain train` wrote, in place of the shipped weights.
        temperature: 0 is greedy.
        max_tokens: The longest reply.
    """

    model: str = WEIGHTS

    @property
    def _llm_type(self) -> str:
        return "aot-chain-embedded"

    def load(self) -> tuple[Any, frozenset[int]]:
        folder = Path(self.model) / tuned.RUNTIME
        if not (folder / "model.bin").is_file():
            raise ValueError(
                f"{self.model} holds no model that `aot-chain train` made from scratch"
            )
        return _load(folder, (folder / "model.bin").stat().st_mtime)

    def admit(self, request: str) -> None:
        if self.model == WEIGHTS:
            _within_range([("user", request)])

    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        text = tuned.render(_within_range(turns) if self.model == WEIGHTS else turns)
        return self.load()[0].encode(text).ids, CONTEXT

    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        from tokenizers.decoders import DecodeStream

        from aot_chain.models.generation import Generation

        tokenizer, line_ends = self.load()
        folder, decoder = Path(self.model) / tuned.RUNTIME, DecodeStream(skip_special_tokens=True)
        # A checked search leaves before the write-up, so that is written only once it is asked for.
        pauses = self.model == WEIGHTS and sampling.by_line and not sampling.temperature
        tokens = list(map(tokenizer.id_to_token, prompt))
        for until in (_WRITE_UP if pauses else None, None):
            generation = Generation(folder, sampling, line_ends, until)
            with closing(generation.pieces(tokens[:], limit)) as pieces:
                for piece in pieces:
                    tokens += map(tokenizer.id_to_token, piece)
                    limit -= len(piece)
                    yield Token(decoder.step(tokenizer, piece) or "", length=len(piece))
            if tokens[-1] != until or not limit:
                return
