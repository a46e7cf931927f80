"""`hf:` models, run by transformers."""

import threading
from collections.abc import Generator
from functools import lru_cache
from typing import Any

from aot_chain.errors import MissingExtra
from aot_chain.models.local import LocalChatModel, Turns

try:
    import torch
    import transformers
    from tokenizers.decoders import DecodeStream
except ImportError:
    raise MissingExtra.needed("An hf: model", "hf") from None

_loading = threading.Lock()


@lru_cache(maxsize=2)
def _load(name: str) -> tuple[Any, Any]:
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
    return model.to("cuda" if gpu else "cpu").eval(), tokenizer


class HuggingFaceChatModel(LocalChatModel):
    """Generates a token only when one is asked for, so closing the stream stops the work."""

    @property
    def _llm_type(self) -> str:
        return "aot-chain-hf"

    def load(self) -> tuple[Any, Any]:
        with _loading:
            return _load(self.model)

    def _encode(self, turns: Turns) -> tuple[list[int], int]:
        model, tokenizer = self.load()
        prefill = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        messages = [{"role": role, "content": text} for role, text in turns]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        ids = tokenizer(text + prefill, add_special_tokens=False, verbose=False)["input_ids"]
        return ids, getattr(model.config, "max_position_embeddings", 32_768)

    def _continue(
        self, prompt: list[int], limit: int, temperature: float
    ) -> Generator[str, None, None]:
        model, tokenizer = self.load()
        ends = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        decoder, cache, ids = DecodeStream(skip_special_tokens=True), None, prompt
        for _ in range(limit):
            with torch.inference_mode():
                inputs = torch.tensor([ids], device=model.device)
                output = model(inputs, cache=cache, use_cache=True, logits_to_keep=1)
                logits, cache = output.logits[0, -1].float(), output.cache
                best = (
                    (logits / temperature).softmax(-1).multinomial(1)
                    if temperature
                    else logits.argmax()
                )
            if (token := int(best)) in ends:
                return
            ids = [token]
            yield decoder.step(tokenizer.backend_tokenizer, token) or ""
