"""`hf:` models, run by transformers."""

import threading
import warnings
from collections.abc import Generator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any

from aot_chain.errors import MissingExtra
from aot_chain.models.grammars import loosened
from aot_chain.models.local import LocalChatModel, Sampling, Token, Turns

try:
    import llguidance.hf
    import torch
    import transformers
    from tokenizers.decoders import DecodeStream
except ImportError:
    raise MissingExtra.needed("An hf: model", "hf") from None

_loading = threading.Lock()
_TOP_K = 50
"""As in transformers' own sampling. One draw from the long tail sends a small model into noise."""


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


_last_context: dict[str, tuple[list[int], Any]] = {}
"""For each model, the tokens of its latest call and their keys and values."""


def _take_context(name: str, prompt: list[int]) -> tuple[list[int], Any]:
    """What a new prompt shares with the latest. A call takes it away, so no two can clash."""
    tokens, cache = _last_context.pop(name, ([], None))
    pairs = zip(tokens, prompt[:-1], strict=False)  # The last token must be read, for its logits.
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared:
        with suppress(RuntimeError):  # A sliding window cannot be rolled back.
            cache.crop(shared - len(tokens))
            return tokens[:shared], cache
    return [], None


@lru_cache(maxsize=2)
def _vocabulary(name: str) -> Any:
    return llguidance.hf.from_tokenizer(_load(name)[1])


def _matcher(name: str, schema: dict[str, Any]) -> Any:
    """A pattern may look ahead, as that of a Decimal does, and no grammar can."""
    options: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    for held in (schema, loosened(schema, ["pattern"])):
        grammar = llguidance.LLMatcher.grammar_from_json_schema(held, options | {"lenient": True})
        if not (
            matcher := llguidance.LLMatcher(_vocabulary(name), grammar, log_level=0)
        ).is_error():
            return matcher
    warnings.warn(f"hf:{name} is only shown this schema: {matcher.get_error()}", stacklevel=2)
    return None


def _allowed_only(logits: torch.Tensor, matcher: Any) -> torch.Tensor:
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    allowed = torch.nn.functional.pad(allowed, (0, len(logits) - len(allowed)))
    return logits.masked_fill(allowed.to(logits.device) == 0, -torch.inf)


def _draw(logits: torch.Tensor, temperature: float, random: torch.Generator | None) -> int:
    if not temperature:
        return int(logits.argmax())
    likeliest = logits.topk(min(_TOP_K, len(logits)))
    place = (likeliest.values / temperature).softmax(-1).multinomial(1, generator=random)
    return int(likeliest.indices[place])


def _alternatives(logits: torch.Tensor, token: int, count: int, tokenizer: Any) -> dict[str, Any]:
    logprobs = logits.log_softmax(-1)

    def entry(at: int) -> dict[str, Any]:
        return {"token": tokenizer.decode([at]), "logprob": float(logprobs[at])}

    return entry(token) | {"top_logprobs": list(map(entry, logprobs.topk(count).indices.tolist()))}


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
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        model, tokenizer = self.load()
        ends = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        decoder, temperature = DecodeStream(skip_special_tokens=True), sampling.temperature
        matcher = None if sampling.schema is None else _matcher(self.model, sampling.schema)
        seed = sampling.seed
        random = None if seed is None else torch.Generator(model.device).manual_seed(seed)
        seen, cache = _take_context(self.model, prompt)
        new = prompt[len(seen) :]
        with suppress(GeneratorExit):  # After any other error, the cache may be half written.
            for _ in range(limit):
                with torch.inference_mode():
                    inputs = torch.tensor([new], device=model.device)
                    output = model(inputs, cache=cache, use_cache=True, logits_to_keep=1)
                logits, cache, seen = output.logits[0, -1].float(), output.cache, seen + new
                logits = _allowed_only(logits, matcher) if matcher else logits
                if (token := _draw(logits, temperature, random)) in ends:
                    break
                if matcher:
                    matcher.consume_token(token)
                new, count = [token], sampling.alternatives
                text = decoder.step(tokenizer.backend_tokenizer, token) or ""
                yield Token(text, _alternatives(logits, token, count, tokenizer) if count else None)
        _last_context[self.model] = seen, cache
