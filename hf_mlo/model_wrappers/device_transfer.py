"""Copies tensors to a device without blocking the host."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def move_batch_to_device(batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        name: move_to_device(value, device) if isinstance(value, Tensor) else value for name, value in batch.items()
    }


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
