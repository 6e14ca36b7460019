"""Choosing a device, and the precision that is native and safe on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cache_tool import hardware, machine
from cache_tool.errors import InputError


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(candidate for candidate, there in available.items() if there)
    elif not available.get(name):
        raise InputError(f"--device {name} is not available here. Use --device auto or cpu.")
    return torch.device(name)


@contextmanager
def computing(name: str) -> Iterator[torch.device]:
    """Set torch up for a job, and leave the caller's threads, seeds and flags as they were."""
    device = choose_device(name)
    machine.keep_freed_memory()
    threads = torch.get_num_threads()
    # A user's lower thread count stands. On a worker it is Dask's, which is 1 whatever the worker's share.
    torch.set_num_threads(machine.cores() if machine.sharers else min(threads, machine.cores()))
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), true_float32():
            yield device
    finally:
        torch.set_num_threads(threads)


def true_float32() -> AbstractContextManager[Any]:
    """cuDNN's default is TF32, which keeps 10 bits. Deterministic kernels let a resumed run end the same."""
    if not torch.cuda.is_available():
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. It has float32's range, so no loss scaling is needed."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and hardware.cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    dtype = training_dtype(device)
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def inference_batch(device: torch.device, size: int) -> int:
    """Images a forward pass. On a CPU, few enough that activations stay in its cache."""
    return max(1, (4 if device.type == "cpu" else 128) * 224**2 // size**2)


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """A host tensor from which ``.to(device, non_blocking=True)`` does not stall the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def send(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = staged(values, device) if isinstance(values, np.ndarray) else values
    return tensor.to(device, non_blocking=device.type == "cuda")
