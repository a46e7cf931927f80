"""The decoder for `hf:` models, which transformers runs in this process.

For generation, the decoder caches a single sequence, and crops it to the prefix that it shares
with the next prompt.

Next-token queries need more, because many short questions follow one long preamble. A batch in
transformers would hold a copy of the preamble for each of them. `_TokenTree` instead puts all the
questions in one row, and keeps them apart with the attention mask. For the queries `P a b` and
`P a c`, the row is `P a b c`. The token `c` has the same position as `b`, and attends only to `P`,
`a` and itself.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from aot_chain.errors import MissingExtra

try:
    import llguidance.hf
    import torch
    import transformers
except ImportError:
    raise MissingExtra.needed("An hf: model", "hf") from None

from aot_chain.local.decoding import Logits, Query, Scores, common_length

_MAX_TREE_GROWTH = 4
"""The token tree is discarded once it holds this many times the tokens of one problem's questions,
not counting the preamble."""
_NO_PARENT = -1


class _TokenTree:
    """Holds many continuations of one preamble in a single key-value cache.

    Each cached token is a node of a prefix tree. The attention mask lets it see only its
    ancestors, so unrelated questions are read in one batch and the preamble is stored once.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._nodes: dict[tuple[int, int], int] = {}
        """The cache index of each node, keyed by its parent's cache index and its own token."""
        self.size = 0
        """The number of tokens in the cache."""

    def score(self, queries: Sequence[Query]) -> Scores:
        """Add the queries to the tree, and return the logits of the token that follows each."""
        tokens: list[int] = []  # The tokens that the model has to read.
        paths: list[list[int]] = []  # For each of them, the cache indices that it attends to.
        last_rows = []  # For each query, the index in `tokens` of its last token.
        for query in queries:
            path: list[int] = []
            for position, token in enumerate(query.tokens, 1):
                parent = path[-1] if path else _NO_PARENT
                edge = (parent, token)
                # Logits are not cached, so the last token is read even if the tree has it.
                if edge in self._nodes and position < len(query.tokens):
                    path.append(self._nodes[edge])
                    continue
                path.append(self.size + len(tokens))
                self._nodes.setdefault(edge, path[-1])
                tokens.append(token)
                paths.append(list(path))
            last_rows.append(len(tokens) - 1)

        model = self._model
        self.size += len(tokens)
        mask = torch.full((len(tokens), self.size), torch.finfo(model.dtype).min, dtype=model.dtype)
        for row, path in enumerate(paths):
            mask[row, path] = 0
        with torch.inference_mode():
            output = model(
                torch.tensor([tokens], device=model.device),
                attention_mask=mask[None, None].to(model.device),
                position_ids=torch.tensor([[len(path) - 1 for path in paths]], device=model.device),
                cache=self._cache,
                use_cache=True,
                logits_to_keep=torch.tensor(last_rows, device=model.device),
            )
        self._cache = output.cache
        return Scores(list(output.logits[0].float().cpu().numpy()), len(tokens))


def _has_only_full_attention(model: Any) -> bool:
    """Return whether the model can use a `_TokenTree`.

    A sliding window or a recurrent state cannot, because it depends on the order of the cache.
    """
    layers = transformers.DynamicCache(config=model.config).layers
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    return takes_positions and all(type(layer) is transformers.DynamicLayer for layer in layers)


def _end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """Return the tokens that end a turn, according to the tokenizer or the generation config."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    distinct = dict.fromkeys([tokenizer.eos_token_id, *configured])
    return [token for token in distinct if token is not None]


class TransformersDecoder:
    """A `Decoder` that runs a Hugging Face model on transformers, on the GPU if there is one."""

    start_token: int | None = None  # In transformers, the chat template always writes it.

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        has_gpu = torch.cuda.is_available()
        try:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype="auto" if has_gpu else torch.float32
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot load the model hf:{name}: {error}") from None
        if not tokenizer.chat_template:
            raise ValueError(f"hf:{name} has no chat template: choose an instruct model")
        self._model = model.to("cuda" if has_gpu else "cpu").eval()
        self._tokenizer = tokenizer
        end_tokens = _end_tokens(model, tokenizer)
        self.vocabulary = llguidance.hf.from_tokenizer(tokenizer, eos_token=end_tokens)
        self.context: int = getattr(model.config, "max_position_embeddings", 32_768)
        self._cache: Any = None
        self._cached_tokens: list[int] = []
        """The sequence whose keys and values are in `_cache`."""
        self._tokens_read = 0
        self._tree: _TokenTree | None = None

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        settings = {"tokenize": False, "add_generation_prompt": True}
        return str(self._tokenizer.apply_chat_template(messages, **settings, **variables))

    def tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def tokenize_plain(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, split_special_tokens=True, verbose=False))

    def score(self, queries: Sequence[Query], room: int) -> Scores:
        if not _has_only_full_attention(self._model):
            return self._score_one_at_a_time(queries)
        tree = self._tree
        self._tree = None  # After an error, the half-updated tree must not be used again.
        if not tree or tree.size > queries[0].preamble_end + _MAX_TREE_GROWTH * room:
            tree = _TokenTree(self._model)
        logits, tokens_read = tree.score(queries)
        self._tree = tree
        return Scores([row[: self.vocabulary.vocab_size] for row in logits], tokens_read)

    def _score_one_at_a_time(self, queries: Sequence[Query]) -> Scores:
        logits = []
        read_before = self._tokens_read
        for query in queries:
            logits += self.logits([list(query.tokens)])
        return Scores(logits, self._tokens_read - read_before)

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        (tokens,) = sequences
        cached_tokens = self._cached_tokens
        self._cached_tokens = []  # After an error, the half-updated cache must not be used again.
        # Logits are not cached, so the last token must always be read.
        kept = common_length(cached_tokens, tokens[:-1])
        if 0 < kept < len(cached_tokens):
            try:
                self._cache.crop(kept - len(cached_tokens))
            except RuntimeError:  # A sliding window cannot be rewound, so read everything again.
                kept = 0
        cache = self._cache if kept else None
        with torch.inference_mode():
            inputs = torch.tensor([tokens[kept:]], device=self._model.device)
            output = self._model(inputs, cache=cache, use_cache=True, logits_to_keep=1)
        self._tokens_read += len(tokens) - kept
        self._cache = output.cache
        self._cached_tokens = list(tokens)
        return [output.logits[0, -1, : self.vocabulary.vocab_size].float().cpu().numpy()]
