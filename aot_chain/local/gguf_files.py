"""Finding a GGUF file on disk or on Hugging Face, and loading it into llama.cpp."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import llama_cpp

_ON_THE_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)/(.+\.gguf)")
_SPLIT = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")
_TEMPLATE_KEY = "tokenizer.chat_template"


def _parts(name: str) -> list[str]:
    """Return the names of all the files of a model. llama.cpp finds the others from the first."""
    if not (split := _SPLIT.fullmatch(name)):
        return [name]
    stem, count = split.groups()
    return [f"{stem}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)] or [name]


def _first_file(name: str) -> str:
    if Path(name).is_file():
        if missing := [part for part in _parts(name) if not Path(part).is_file()]:
            raise ValueError(f"gguf:{name} is one part of a model, and {missing[0]} is missing")
        return _parts(name)[0]
    if not (place := _ON_THE_HUB.fullmatch(name)) or Path(place[1]).is_dir():
        raise ValueError(
            f"the file of gguf:{name} does not exist. To download one from Hugging Face, "
            "write gguf:OWNER/REPO/FILE.gguf"
        )
    try:
        files = [huggingface_hub.hf_hub_download(place[1], part) for part in _parts(place[2])]
    except Exception as error:
        raise ValueError(
            f"the file of gguf:{name} does not exist, and could not be downloaded from "
            f"Hugging Face: {error}"
        ) from None
    return str(files[0])


class Llama(llama_cpp.Llama):  # type: ignore[misc, unused-ignore]
    """A llama-cpp-python model whose chat template is hidden from llama-cpp-python itself.

    The library compiles the template as it loads a file, and before version 0.3.24 it fails on many
    current ones. We render the template ourselves, in `gguf_template.py`.
    """

    chat_template: str | None

    @property
    def metadata(self) -> dict[str, str]:
        return self._other_metadata

    @metadata.setter
    def metadata(self, values: dict[str, str]) -> None:
        self.chat_template = values.get(_TEMPLATE_KEY)
        self._other_metadata = {
            key: value for key, value in values.items() if not key.startswith(_TEMPLATE_KEY)
        }


def load(name: str) -> Llama:
    """Load a model onto the GPU if there is one and the model fits, and otherwise onto the CPU.

    The context that comes with it is tiny and unused, because it holds only one sequence.
    """
    file = _first_file(name)
    with suppress(ValueError):
        return Llama(file, n_gpu_layers=-1, n_ctx=32, verbose=False)
    try:
        llama = Llama(file, n_gpu_layers=0, n_ctx=32, verbose=False)
    except ValueError:
        raise ValueError(
            f"cannot load gguf:{name}: it is damaged, is not a GGUF file, needs a newer "
            "llama-cpp-python, or does not fit in memory"
        ) from None
    warnings.warn(f"gguf:{name} does not fit the GPU's memory, so it runs on the CPU", stacklevel=2)
    return llama
