"""`hf:` models, run by transformers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aot_chain.errors import MissingExtra

try:
    import llguidance.hf
    import torch
    import transformers
except ImportError:
    raise MissingExtra.needed("An hf: model", "hf") from None

from aot_chain.models.decoding import Logits, shared
from aot_chain.models.rewinding import RewindingChatModel


class TransformersDecoder:
    width = 1

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        gpu = torch.cuda.is_available()
        try:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype="auto" if gpu else torch.float32
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot load the model hf:{name}: {error}") from None
        if not tokenizer.chat_template:
            raise ValueError(f"hf:{name} has no chat template: choose an instruct model")
        self._model, self._tokenizer = model.to("cuda" if gpu else "cpu").eval(), tokenizer
        ends = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        ends = [end for end in dict.fromkeys(ends) if end is not None]
        self.vocabulary = llguidance.hf.from_tokenizer(tokenizer, eos_token=ends)
        self.context: int = getattr(model.config, "max_position_embeddings", 32_768)
        self._seen: list[int] = []
        self._cache: Any = None

    def render(self, messages: list[dict[str, str]], **variables: Any) -> str:
        settings = {"tokenize": False, "add_generation_prompt": True}
        return str(self._tokenizer.apply_chat_template(messages, **settings, **variables))

    def tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        (tokens,), seen, self._seen = sequences, self._seen, []  # An error leaves nothing cached.
        kept, cache = 0, None
        with suppress(RuntimeError):  # A sliding window cannot be rolled back.
            if (length := shared(seen, tokens[:-1])) and length < len(seen):
                self._cache.crop(length - len(seen))
            kept, cache = length, self._cache if length else None
        with torch.inference_mode():
            inputs = torch.tensor([tokens[kept:]], device=self._model.device)
            output = self._model(inputs, cache=cache, use_cache=True, logits_to_keep=1)
        self._seen, self._cache = list(tokens), output.cache
        return [output.logits[0, -1, : self.vocabulary.vocab_size].float().cpu().numpy()]


class HuggingFaceChatModel(RewindingChatModel):
    decoder = staticmethod(TransformersDecoder)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-hf"
