"""bfloat16 where the hardware has it. Where it is emulated, a step takes over twice as long."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def for_model(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device))


def for_optimizer(device: torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if _has_bfloat16(device) else _StayInFloat32()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(has for name, has in torch.cpu.get_capabilities().items() if name.endswith("bf16"))


class _StayInFloat32(TorchFunctionMode):
    """torch's Muon casts its updates to bfloat16, and has no setting for it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.bfloat16:
            return args[0].clone()
        return func(*args, **(kwargs or {}))
