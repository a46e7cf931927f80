"""The embedded model, and any other that `aot-chain train` made from scratch. No torch."""

import os
import re
import threading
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
_REQUEST = re.compile(r"([A-Za-z ]+: )?([-\d/]+(?:,? [-\d/]+)*)(\nTarget: \d+)?")
_loading = threading.Lock()


@lru_cache(maxsize=4)
def _load(folder: Path, modified: float) -> tuple[Any, Any]:
    try:
        from ctranslate2 import Generator
        from tokenizers import Tokenizer
    except ImportError:
        raise MissingExtra.needed("The embedded model", "local") from None
    generator = Generator(str(folder), inter_threads=min(os.cpu_count() or 1, 4), intra_threads=1)
    return generator, Tokenizer.from_file(str(folder / "tokenizer.json"))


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

    Args:
        model: A folder that `aot-chain train` wrote, in place of the shipped weights.
        temperature: 0 is greedy.
        max_tokens: The longest reply.
    """

    model: str = WEIGHTS

    @property
    def _llm_type(self) -> str:
        return "aot-chain-embedded"

    def load(self) -> tuple[Any, Any]:
        folder = Path(self.model) / tuned.RUNTIME
        if not (folder / "model.bin").is_file():
            raise ValueError(
                f"{self.model} holds no model that `aot-chain train` made from scratch"
            )
        with _loading:
            return _load(folder, (folder / "model.bin").stat().st_mtime)

    def admit(self, request: str) -> None:
        if self.model == WEIGHTS:
            _within_range([("user", request)])

    def _encode(self, turns: Turns) -> tuple[list[int], int]:
        text = tuned.render(_within_range(turns) if self.model == WEIGHTS else turns)
        return self.load()[1].encode(text).ids, CONTEXT

    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        from tokenizers.decoders import DecodeStream

        generator, tokenizer = self.load()
        steps = generator.generate_tokens(
            [tokenizer.id_to_token(token) for token in prompt],
            max_length=limit,
            sampling_topk=0 if sampling.temperature else 1,
            sampling_temperature=sampling.temperature or 1,
            end_token=tuned.END,
        )
        decoder = DecodeStream(skip_special_tokens=True)
        with closing(steps):
            for step in steps:
                if step.token != tuned.END:
                    yield Token(decoder.step(tokenizer, step.token_id) or "")
