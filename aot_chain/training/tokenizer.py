"""Training the tokenizer for a model that is trained from scratch.

Text is split only around numbers and line breaks, and not at spaces. So BPE learns a single token
for each common number, and also for each common phrase, such as "The winning moves:".
"""

from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from aot_chain.local.tuned import CHAT_TEMPLATE, END, ROLES
from aot_chain.search.prompt import Turn

_PIECES = r"\d+|\n|[^\d\n]+"
"""The pieces that no token may cross: a number, a line break, or a run of any other text."""


def train_tokenizer(lessons: Iterable[list[Turn]]) -> PreTrainedTokenizerFast:
    """Train a byte-level BPE tokenizer of at most 1,024 tokens on some sample conversations."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECES), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1024,
        min_frequency=2,
        special_tokens=[END, *ROLES.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = (text for turns in lessons for role, text in turns if role != "system")
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=END,
        eos_token=END,
        pad_token=END,
        chat_template=CHAT_TEMPLATE,
    )
