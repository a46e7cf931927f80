"""Choosing the floating-point precision for training.

We use bfloat16 only on hardware that supports it natively. Where it has to be emulated, a training
step takes more than twice as long.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def for_model(device: torch.device) -> AbstractContextManager[Any]:
    """Return the context for a forward pass: autocast to bfloat16, if the device supports it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device))


def for_optimizer(device: torch.device) -> AbstractContextManager[Any]:
    """Return the context for an optimizer step, which avoids bfloat16 if the device lacks it."""
    return nullcontext() if _has_bfloat16(device) else _StayInFloat32()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return any(is_present for name, is_present in capabilities.items() if name.endswith("bf16"))


class _StayInFloat32(TorchFunctionMode):
    """A context in which `Tensor.bfloat16()` returns a copy in the tensor's own precision.

    torch's Muon optimizer casts its updates to bfloat16, and has no setting to prevent that.
    """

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
