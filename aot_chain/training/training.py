"""The training loop: from scratch or from a Hugging Face model, resumable."""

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
from aot_chain.models import tuned
from aot_chain.training import packing, precision, runtime
from aot_chain.training.batches import Encoded, Feed, encode
from aot_chain.training.lessons import Curriculum
from aot_chain.training.tokenizer import train_tokenizer

CONTEXT = 4096
_CHECKPOINT = "checkpoint.pt"
_SAVE_SECONDS = 60
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Recipe:
    """What to train, and for how long: `minutes`, if given, replaces `steps`."""

    base: str | None = None
    steps: int = 2000
    minutes: float | None = None
    tokens_per_step: int = 2048
    learning_rate: float | None = None
    layers: int = 4
    width: int = 192
    validations: int = 8
    seed: int = 0


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    """One entry a validation: step, minutes, and `solved` or `loss`."""

    def share(self, recipe: Recipe) -> float:
        done = self.seconds / 60 / recipe.minutes if recipe.minutes else self.step / recipe.steps
        return min(done, 1.0)


class Trainer:
    """Trains into a folder, which holds the best model so far and a checkpoint to resume from."""

    def __init__(
        self, curriculum: Curriculum, recipe: Recipe, out: Path, threads: int | None = None
    ) -> None:
        self.curriculum, self.recipe, self.out = curriculum, recipe, out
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
        self.tokenizer, self.model = self._create(resuming=bool(saved))
        self.optimizers = self._optimizers()
        self.limit = min(CONTEXT, getattr(self.model.config, "max_position_embeddings", CONTEXT))
        # A GPU learns lessons faster than one core writes them.
        workers = min((os.cpu_count() or 1) // 3, _MOST_WORKERS) if self.on_gpu else 0
        self.feed = Feed(curriculum, self.tokenizer, self.limit, recipe.seed, workers)
        self.progress = Progress()
        if saved:
            self._load_weights(saved["model"])
            for optimizer, state in zip(self.optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(state)
            self.progress = Progress(**saved["progress"])
            self.feed.tokens, self.feed.lessons = saved["tokens"], saved["lessons"]

    def run(self, report: Callable[[Progress], None]) -> Progress:
        progress, recipe = self.progress, self.recipe
        saved_at = time.monotonic()
        while progress.share(recipe) < 1:
            started = time.monotonic()
            self._step()
            progress.seconds += time.monotonic() - started
            due = int(progress.share(recipe) * recipe.validations) > len(progress.history)
            if due or progress.share(recipe) == 1:
                self._validate()
            if due or progress.share(recipe) == 1 or started - saved_at > _SAVE_SECONDS:
                self._write_checkpoint()
                saved_at = time.monotonic()
            report(progress)
        return progress

    def _create(self, resuming: bool) -> tuple[Any, Any]:
        recipe = self.recipe
        if recipe.base:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(recipe.base)
            if not tokenizer.chat_template:
                raise ValueError(f"{recipe.base} has no chat template: choose an instruct model")
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                recipe.base, dtype=torch.float32
            )
            return tokenizer, model.to(self.device).train()
        # Another release's lessons would give another tokenizer than the one that was learnt.
        if resuming and (self.out / "tokenizer.json").exists():
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(self.out)
        else:
            tokenizer = train_tokenizer(self.curriculum.sample(5000, recipe.seed))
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
        # transformers' own attention also keeps lessons apart, with one mask over the whole row.
        attention = "sdpa" if self.on_gpu else packing.ATTENTION
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        return tokenizer, model.to(self.device)

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        """From scratch, Muon moves the inner matrices: it needs fewer steps than AdamW."""
        if self.recipe.base:
            return [torch.optim.AdamW(self.model.parameters(), weight_decay=0.0)]
        named = list(self.model.named_parameters())
        inner = [p for name, p in named if "_proj" in name]
        outer = [p for name, p in named if "_proj" not in name]
        return [
            torch.optim.Muon(inner, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(outer, betas=(0.9, 0.98), weight_decay=0.0),
        ]

    def _loss(self, batch: Sequence[Encoded]) -> float:
        """The mean loss a learnt token. Gradients add up where they are on."""
        count = sum(len(ids) - start for ids, start in batch)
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
                torch.autograd.backward(loss / count)
            total += loss.item() / count
        return total

    def _step(self) -> None:
        progress, recipe = self.progress, self.recipe
        peak = recipe.learning_rate or (1e-4 if recipe.base else 2e-3)
        rate = peak * min((progress.step + 1) / 50, 1, (1 - progress.share(recipe)) / 0.6)
        loss = self._loss(self.feed.take(recipe.tokens_per_step))
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            with precision.for_optimizer(self.device):
                optimizer.step()
            optimizer.zero_grad()
        progress.step += 1
        progress.loss += (loss - progress.loss) / min(progress.step, 50)

    def _validate(self) -> None:
        """Judge the model as it stands, and keep it if no earlier one was better."""
        progress, candidate = self.progress, self.out / "candidate"
        self.model.save_pretrained(candidate)
        self.tokenizer.save_pretrained(candidate)
        entry: dict[str, Any] = {"step": progress.step, "minutes": round(progress.seconds / 60, 1)}
        if not self.recipe.base:
            runtime.convert(candidate)
        if self.curriculum.validation and not self.recipe.base:
            entry["solved"] = runtime.solved(candidate, self.curriculum, torch.get_num_threads())
            entry["of"] = len(self.curriculum.validation)
        else:
            held_back = [encode(self.tokenizer, t, self.limit) for t in self.curriculum.held_back]
            with torch.no_grad():
                entry["loss"] = round(self._loss(held_back), 4)
        progress.history.append(entry)
        best = max(reversed(progress.history), key=lambda e: (e.get("solved"), -e.get("loss", 0)))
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
        path = self.out / _CHECKPOINT
        if not path.exists():
            if (self.out / "config.json").exists():
                raise ValueError(f"{self.out} already holds a model: choose another --out")
            return None
        saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        formats.readable("checkpoint", saved["version"], path)
        if changed := [k for k, v in self.settings.items() if saved["settings"].get(k) != v]:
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
                f"{self.out} was started with another tokenizer or base model than today's: "
                "choose another --out"
            ) from error

    def _write_checkpoint(self) -> None:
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
