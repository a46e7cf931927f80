"""Converting a model that was trained from scratch to CTranslate2, and validating the result."""

import shutil
from pathlib import Path

import ctranslate2
from ctranslate2.converters import TransformersConverter
from tokenizers import Tokenizer

from aot_chain.local import tuned
from aot_chain.training.lessons import Curriculum


def convert(folder: Path) -> None:
    """Write an int8 CTranslate2 copy of the model to a subfolder of its `folder`.

    The copy can be run without torch.
    """
    runtime = folder / tuned.RUNTIME
    TransformersConverter(str(folder)).convert(str(runtime), quantization="int8", force=True)
    shutil.copy(folder / "tokenizer.json", runtime)


def solved(folder: Path, curriculum: Curriculum, threads: int) -> int:
    """Return how many validation problems the converted model solves with one greedy reply each."""
    runtime = folder / tuned.RUNTIME
    tokenizer = Tokenizer.from_file(str(runtime / "tokenizer.json"))
    replies = ctranslate2.Generator(str(runtime), intra_threads=threads).generate_batch(
        [tokenizer.encode(tuned.render(turns)).tokens for turns, _ in curriculum.validation],
        max_batch_size=16,
        max_length=2048,
        end_token=tuned.END,
        include_prompt_in_result=False,
    )
    return sum(
        solves(tokenizer.decode(reply.sequences_ids[0]))
        for (_, solves), reply in zip(curriculum.validation, replies, strict=True)
    )
