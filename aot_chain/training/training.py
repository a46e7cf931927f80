"""The training loop, which trains a model from scratch or fine-tunes a Hugging Face model.

A training can take hours and may be interrupted, so all of its state lives in its output folder:

    checkpoint.pt     the latest weights, the optimizers' state, and the counts of lessons used
    aot_chain.json    the settings, and the result of each validation
    other files       the model that did best in validation, in transformers' format
    runtime/          that model converted for CTranslate2, if it was trained from scratch

Each lesson is generated from a seed and its index, so the counts in the checkpoint are enough to
continue the same sequence of batches. Suppose that a training of 300 steps is killed at step 150,
and last wrote its checkpoint at step 100. The same command resumes from step 100, and ends with the
weights that an uninterrupted training would have had.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from aot_chain import formats
from aot_chain.local import tuned
from aot_chain.training import packing, precision, runtime
from aot_chain.training.batches import Encoded, Feed, encode
from aot_chain.training.lessons import Curriculum
from aot_chain.training.tokenizer import train_tokenizer

CONTEXT = 4096
_CHECKPOINT = "checkpoint.pt"
_CHECKPOINT_INTERVAL_SECONDS = 60
_MAX_WORKERS = 8
"""The maximum number of processes that generate each kind of training conversation, with a GPU."""
_TOKENIZER_LESSONS = 5000
"""The number of conversations on which a new tokenizer is trained."""
_PEAK_RATE_FROM_SCRATCH = 2e-3
_PEAK_RATE_FINE_TUNING = 1e-4
_WARMUP_STEPS = 50
"""The learning rate rises linearly to its peak over this many steps."""
_DECAY_SHARE = 0.6
"""The learning rate falls linearly to zero over this last share of the training."""
_LOSS_AVERAGE_STEPS = 50
"""The reported loss is a moving average over about this many steps."""


@dataclass(frozen=True)
class Recipe:
    """The settings of a training.

    Attributes:
        base: A Hugging Face model to fine-tune. None trains a new model from scratch.
        steps: The number of optimizer steps.
        minutes: How long to train. If it is given, `steps` is ignored.
        tokens_per_step: The size of a batch, in tokens.
        learning_rate: The peak learning rate. The default depends on whether there is a `base`.
        layers: The number of layers of a new model.
        width: The hidden size of a new model.
        validations: How many times to validate, at even intervals.
        seed: The seed for the initial weights and for the lessons.
    """

    base: str | None = None
    steps: int = 2000
    minutes: float | None = None
    tokens_per_step: int = 2048
    learning_rate: float | None = None
    layers: int = 4
    width: int = 192
    validations: int = 6
    seed: int = 0


@dataclass
class Progress:
    """How far a training has come. It is saved in the checkpoint."""

    step: int = 0
    seconds: float = 0.0
    """The time spent in training steps, without validations and checkpoints."""
    loss: float = 0.0
    """A moving average of the training loss."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """An entry per validation: `step`, `minutes`, and either `solved` and `of`, or `loss`."""

    def share(self, recipe: Recipe) -> float:
        """Return the fraction of the training that is done, from 0 to 1."""
        if recipe.minutes:
            return min(self.seconds / 60 / recipe.minutes, 1.0)
        return min(self.step / recipe.steps, 1.0)


def _validation_rank(entry: dict[str, Any]) -> tuple[Any, float]:
    """Return a sort key that is higher for a validation with more solved, or with a lower loss."""
    return entry.get("solved"), -entry.get("loss", 0)


class Trainer:
    """Trains a model, and keeps the best version so far and a checkpoint in the folder `out`.

    If the folder already holds a checkpoint with the same settings, training resumes from it.
    """

    def __init__(
        self, curriculum: Curriculum, recipe: Recipe, out: Path, threads: int | None = None
    ) -> None:
        self.curriculum = curriculum
        self.recipe = recipe
        self.out = out
        self.settings = {
            "task": curriculum.name,
            "shares": dict(curriculum.shares),
            **asdict(recipe),
        }
        saved = self._read_checkpoint()
        transformers.logging.disable_progress_bar()
        if threads:
            torch.set_num_threads(threads)
        torch.manual_seed(recipe.seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.on_gpu = self.device.type == "cuda"
        self.tokenizer, self.model = self._create_tokenizer_and_model(resuming=bool(saved))
        self.optimizers = self._create_optimizers()
        self.limit = min(CONTEXT, getattr(self.model.config, "max_position_embeddings", CONTEXT))
        workers = 0
        if self.on_gpu:  # A GPU consumes lessons faster than one core can generate them.
            workers = min((os.cpu_count() or 1) // 3, _MAX_WORKERS)
        self.feed = Feed(curriculum, self.tokenizer, self.limit, recipe.seed, workers)
        self.progress = Progress()
        if saved:
            self._load_weights(saved["model"])
            for optimizer, state in zip(self.optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(state)
            self.progress = Progress(**saved["progress"])
            self.feed.tokens = saved["tokens"]
            self.feed.lessons = saved["lessons"]

    def run(self, report: Callable[[Progress], None]) -> Progress:
        """Train for the configured steps or minutes, and call `report` after every step."""
        progress = self.progress
        recipe = self.recipe
        saved_at = time.monotonic()
        while progress.share(recipe) < 1:
            started = time.monotonic()
            self._step()
            progress.seconds += time.monotonic() - started
            share_done = progress.share(recipe)
            validations_due = int(share_done * recipe.validations)
            should_validate = validations_due > len(progress.history) or share_done == 1
            if should_validate:
                self._validate()
            if should_validate or started - saved_at > _CHECKPOINT_INTERVAL_SECONDS:
                self._write_checkpoint()
                saved_at = time.monotonic()
            report(progress)
        return progress

    def _create_tokenizer_and_model(self, resuming: bool) -> tuple[Any, Any]:
        """Load the base model and its tokenizer, or create a small Llama with random weights.

        With `resuming`, a new model reuses the saved tokenizer, if there is one. The caller loads
        the checkpoint's weights.
        """
        recipe = self.recipe
        if recipe.base:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(recipe.base)
            if not tokenizer.chat_template:
                raise ValueError(f"{recipe.base} has no chat template: choose an instruct model")
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                recipe.base, dtype=torch.float32
            )
            return tokenizer, model.to(self.device).train()
        # Resume with the saved tokenizer. A newer release may generate different lessons, and a
        # tokenizer trained on those would not match the saved weights.
        if resuming and (self.out / "tokenizer.json").exists():
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(self.out)
        else:
            tokenizer = train_tokenizer(self.curriculum.sample(_TOKENIZER_LESSONS, recipe.seed))
        config = transformers.AutoConfig.for_model(
            "llama",
            vocab_size=len(tokenizer),
            hidden_size=recipe.width,
            intermediate_size=recipe.width * 8 // 3,
            num_hidden_layers=recipe.layers,
            num_attention_heads=4,
            max_position_embeddings=CONTEXT,
            bos_token_id=tokenizer.eos_token_id,
            eos_token_id=tokenizer.eos_token_id,
        )
        # A GPU uses transformers' own attention, which also keeps packed lessons apart, with one
        # mask over the whole row.
        attention = "sdpa" if self.on_gpu else packing.ATTENTION
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        return tokenizer, model.to(self.device)

    def _create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimizers, which together cover all of the model's parameters.

        Fine-tuning uses only AdamW. From scratch, Muon trains the attention and feed-forward
        matrices, because it needs fewer steps, and AdamW trains the rest.
        """
        if self.recipe.base:
            return [torch.optim.AdamW(self.model.parameters(), weight_decay=0.0)]
        named = list(self.model.named_parameters())
        projections = [parameter for name, parameter in named if "_proj" in name]
        others = [parameter for name, parameter in named if "_proj" not in name]
        return [
            torch.optim.Muon(projections, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
        ]

    def _loss(self, batch: Sequence[Encoded]) -> float:
        """Return the mean loss per reply token, and accumulate gradients if they are enabled."""
        reply_tokens = sum(len(lesson.ids) - lesson.prompt_length for lesson in batch)
        total = 0.0
        rows = map(packing.alone, batch) if self.recipe.base else [packing.pack(batch)]
        for inputs, labels in rows:
            with precision.for_model(self.device):
                on_device = {name: value.to(self.device) for name, value in inputs.items()}
                logits = self.model(**on_device, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(
                logits[0].float(), labels.to(self.device), reduction="sum"
            )
            if loss.requires_grad:
                torch.autograd.backward(loss / reply_tokens)
            total += loss.item() / reply_tokens
        return total

    def _learning_rate(self) -> float:
        """Return the learning rate for the next step. It warms up, stays level, and then decays."""
        default_peak = _PEAK_RATE_FINE_TUNING if self.recipe.base else _PEAK_RATE_FROM_SCRATCH
        peak = self.recipe.learning_rate or default_peak
        warmup = (self.progress.step + 1) / _WARMUP_STEPS
        decay = (1 - self.progress.share(self.recipe)) / _DECAY_SHARE
        return peak * min(warmup, 1, decay)

    def _step(self) -> None:
        """Train on one batch."""
        progress = self.progress
        rate = self._learning_rate()
        loss = self._loss(self.feed.take(self.recipe.tokens_per_step))
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            with precision.for_optimizer(self.device):
                optimizer.step()
            optimizer.zero_grad()
        progress.step += 1
        progress.loss += (loss - progress.loss) / min(progress.step, _LOSS_AVERAGE_STEPS)

    def _validate(self) -> None:
        """Score the current model, record the score, and keep the model if none was better.

        A model trained from scratch is scored by the validation problems that it solves, if there
        are any. Otherwise the score is the loss on the held-back conversations.
        """
        progress = self.progress
        candidate = self.out / "candidate"
        self.model.save_pretrained(candidate)
        self.tokenizer.save_pretrained(candidate)
        entry: dict[str, Any] = {"step": progress.step, "minutes": round(progress.seconds / 60, 1)}
        if not self.recipe.base:
            runtime.convert(candidate)
        if self.curriculum.validation and not self.recipe.base:
            entry["solved"] = runtime.solved(candidate, self.curriculum, torch.get_num_threads())
            entry["of"] = len(self.curriculum.validation)
        else:
            held_back = [
                encode(self.tokenizer, turns, self.limit) for turns in self.curriculum.held_back
            ]
            with torch.no_grad():
                entry["loss"] = round(self._loss(held_back), 4)
        progress.history.append(entry)
        best = max(reversed(progress.history), key=_validation_rank)  # The latest wins a tie.
        if best is entry:
            shutil.copytree(candidate, self.out, dirs_exist_ok=True)
        shutil.rmtree(candidate)
        card = {
            "version": formats.VERSIONS["trained model"],
            **self.settings,
            "parameters": self.model.num_parameters(),
            "tokens": self.feed.tokens,
            "lessons": self.feed.lessons,
            "best": best,
            "history": progress.history,
        }
        (self.out / tuned.CARD).write_text(json.dumps(card, indent=1) + "\n", encoding="utf-8")

    def _read_checkpoint(self) -> dict[str, Any] | None:
        """Return the folder's checkpoint, or None if this is a new training.

        Raises ValueError if the folder belongs to another model or a training with other settings.
        """
        path = self.out / _CHECKPOINT
        if not path.exists():
            if (self.out / "config.json").exists():
                raise ValueError(f"{self.out} already holds a model: choose another --out")
            return None
        saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        formats.readable("checkpoint", saved["version"], path)
        changed = [
            name for name, value in self.settings.items() if saved["settings"].get(name) != value
        ]
        if changed:
            raise ValueError(
                f"{self.out} was started with other settings ({', '.join(changed)}): "
                "repeat the first command to resume, or choose another --out"
            )
        return saved

    def _load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        try:
            self.model.load_state_dict(weights)
        except RuntimeError as error:
            raise ValueError(
                f"the checkpoint in {self.out} was made with another tokenizer or base model, so "
                "its weights cannot be loaded: choose another --out"
            ) from error

    def _write_checkpoint(self) -> None:
        """Replace the checkpoint atomically, so that an interruption cannot damage it."""
        self.out.mkdir(parents=True, exist_ok=True)
        if not (self.out / "tokenizer.json").exists():
            self.tokenizer.save_pretrained(self.out)
        partial = self.out / f"{_CHECKPOINT}.part"
        state = {
            "version": formats.VERSIONS["checkpoint"],
            "settings": self.settings,
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "progress": asdict(self.progress),
            "tokens": self.feed.tokens,
            "lessons": self.feed.lessons,
        }
        torch.save(state, partial)
        partial.replace(self.out / _CHECKPOINT)
