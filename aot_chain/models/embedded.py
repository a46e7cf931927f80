"""The chat model behind the model strings `embedded` and `embedded:FOLDER`.

`embedded` is a tiny Game of 24 model whose weights ship with this package. `embedded:FOLDER` is any
model that `aot-chain train` made from scratch. Both run on CTranslate2, so they do not need torch.
"""

import re
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.local import tuned
from aot_chain.local.sampling import Sampling, Token, Turns
from aot_chain.models.in_process import LocalChatModel

WEIGHTS = str(Path(__file__).parent / "weights")
CONTEXT = 4096
LARGEST = 20
"""The largest number that may appear in a game for the shipped model."""
_WRITE_UP_TOKEN = "The\u0120winning\u0120moves:"
"""The single token with which the shipped model begins to write up a solution that it has found."""
_GAME_REQUEST = re.compile(
    r"(?P<cue>[A-Za-z ]+: )?(?P<numbers>[-\d/]+(?:,? [-\d/]+)*)(?P<target>\nTarget: \d+)?"
)
_SEARCH_STATE_CUES = ("Next moves from: ", "Judge: ")
"""The openings of Tree of Thoughts' requests, which may be about a game that is partly played."""


@lru_cache(maxsize=4)
def _load_tokenizer(folder: Path, modified: float) -> tuple[Any, frozenset[int]]:
    """Check that a model loads, and return its tokenizer and the tokens that contain a line break.

    `modified` is the time of the model's file. It is only a cache key, so that a model which has
    been trained again is loaded again.
    """
    try:
        from ctranslate2 import Generator
        from tokenizers import Tokenizer
    except ImportError:
        raise MissingExtra.needed("The embedded model", "local") from None
    Generator(str(folder), intra_threads=1)  # A damaged model fails here, and not in a search.
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = range(tokenizer.get_vocab_size())
    return tokenizer, frozenset(token for token in tokens if "\n" in tokenizer.decode([token]))


def _turns_for_shipped_model(turns: Turns) -> Turns:
    """Return a conversation in the form that the shipped model was trained on.

    That is the user's last game, with its numbers in descending order, and the turns that follow
    it. Instructions and examples before it are removed. Raises InvalidProblem if there is no game,
    or if it is of a kind that the model has not learnt.
    """
    for index, (role, text) in reversed(list(enumerate(turns))):
        if role != "user":
            continue
        request = _GAME_REQUEST.fullmatch(text.strip())
        if not request:
            continue
        if request["target"]:  # A request states its target only if that is not 24.
            break
        cue = request["cue"] or ""
        numbers = request["numbers"].replace(",", "").split()
        if cue in _SEARCH_STATE_CUES and len(numbers) < 4:
            return turns[index:]  # The numbers that are left after some moves can be anything.
        if len(numbers) == 4 and all(map(_is_in_range, numbers)):
            game = cue + " ".join(sorted(numbers, key=int, reverse=True))
            return [(role, game), *turns[index + 1 :]]
        break
    raise InvalidProblem(
        f"the embedded model only plays games of four whole numbers from 1 to {LARGEST} with "
        "the target 24: for anything else, choose another model"
    )


def _is_in_range(number: str) -> bool:
    return number.isdigit() and 0 < int(number) <= LARGEST


class EmbeddedChatModel(LocalChatModel):
    """A tiny chat model that ships with this package, and is trained to search the Game of 24.

    Pass `seed=` to a call to make its sampling reproducible.

    Args:
        model: A folder that `aot-chain train` wrote, to load in place of the shipped weights.
        temperature: The sampling temperature. At 0, the model always takes the likeliest token.
        max_tokens: The maximum number of tokens in a reply.
    """

    model: str = WEIGHTS

    @property
    def _llm_type(self) -> str:
        return "aot-chain-embedded"

    def load(self) -> tuple[Any, frozenset[int]]:
        """Check that the model loads, and return its tokenizer and the tokens that end a line."""
        folder = Path(self.model) / tuned.RUNTIME
        if not (folder / "model.bin").is_file():
            raise ValueError(
                f"{self.model} holds no model that `aot-chain train` made from scratch: give the "
                "--out folder of such a training, or use hf:FOLDER for a model trained with --base"
            )
        return _load_tokenizer(folder, (folder / "model.bin").stat().st_mtime)

    def admit(self, request: str) -> None:
        if self.model == WEIGHTS:
            _turns_for_shipped_model([("user", request)])  # Raises if the game is out of range.

    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        if self.model == WEIGHTS:
            turns = _turns_for_shipped_model(turns)
        text = tuned.render(turns)
        tokenizer, _ = self.load()
        return tokenizer.encode(text).ids, CONTEXT

    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        from tokenizers.decoders import DecodeStream

        from aot_chain.local.ctranslate import Generation

        tokenizer, line_ends = self.load()
        folder = Path(self.model) / tuned.RUNTIME
        decoder = DecodeStream(skip_special_tokens=True)
        # A checked search cancels the stream once it has a solution, and never reads the write-up.
        # CTranslate2 runs ahead of its reader, so we stop it at the write-up, and generate the rest
        # in a second pass only if the caller keeps reading.
        stop_tokens: list[str | None] = [None]
        if self.model == WEIGHTS and sampling.by_line and not sampling.temperature:
            stop_tokens = [_WRITE_UP_TOKEN, None]
        tokens = list(map(tokenizer.id_to_token, prompt))
        for stop_token in stop_tokens:
            generation = Generation(folder, sampling, line_ends, stop_token)
            with closing(generation.pieces(list(tokens), limit)) as pieces:
                for piece in pieces:
                    tokens += map(tokenizer.id_to_token, piece)
                    limit -= len(piece)
                    yield Token(decoder.step(tokenizer, piece) or "", length=len(piece))
            if tokens[-1] != stop_token or not limit:
                return
