"""Choosing a device, and the precision that is native and safe on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.errors import is_out_of_memory
from cache_tool.networks.float32 import true_float32
from cache_tool.system import hardware, process

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm
IMAGE_BYTES = 200e6  # Twice what the widest base's forward pass takes at 224 px.


@contextmanager
def computing(name: str, gradients: bool = False) -> Iterator[torch.device]:
    """Set torch up for a job, and leave the caller's threads, seeds and flags as they were."""
    device = torch.device(hardware.choose_device(name))
    threads = torch.get_num_threads()
    # A user's lower thread count stands. On a worker it is Dask's, which is 1 whatever the worker's share.
    torch.set_num_threads(hardware.cores() if hardware.sharers else min(threads, hardware.cores()))
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
            if torch.is_inference_mode_enabled():  # Its tensors could take no part in a gradient.
                stack.enter_context(torch.inference_mode(False))
            if torch.is_autocast_enabled(device.type):
                stack.enter_context(torch.autocast(device.type, enabled=False))
            with process.reusing_memory(), true_float32(), torch.set_grad_enabled(gradients):
                yield device
    finally:
        torch.set_num_threads(threads)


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
    most = {"cpu": 4, "mps": 32}.get(device.type, 128)
    while device.type == "cuda" and most > 1 and most * IMAGE_BYTES > hardware.gpu_memory():
        most //= 2
    return max(1, most * 224**2 // size**2)


class Shrinking:
    """A function of batches, which halves them for good when memory runs out. It may give a tuple of tensors.

    With ``paired``, it never gets a single image, whose axis a network's ``squeeze()`` would drop.
    """

    def __init__(self, function: Callable[..., Any], batch: int = 1 << 30, paired: bool = False) -> None:
        self._function, self.batch, self._paired = function, batch, paired

    def _call(self, *given: Any) -> Any:
        if not self._paired or len(given[0]) > 1:
            return self._function(*given)
        made = self._function(*(single[[0, 0]] for single in given))
        return tuple(pair[:1] for pair in made) if isinstance(made, tuple) else made[:1]

    def __call__(self, *given: Any) -> Any:
        count = len(given[0])
        while True:
            size = math.ceil(count / math.ceil(count / self.batch))
            try:
                made = [self._call(*(whole[n : n + size] for whole in given)) for n in range(0, count, size)]
                if len(made) == 1:
                    return made[0]
                return tuple(map(torch.cat, zip(*made, strict=True))) if isinstance(made[0], tuple) else torch.cat(made)
            except RuntimeError as error:
                if not is_out_of_memory(error) or size == 1:
                    raise
                self.batch = size // 2


def contiguous_norms(network: nn.Module) -> None:
    """On MPS, many versions of torch crash or give wrong gradients when BatchNorm meets channels-last tensors."""

    def on_the_way_back(layer: nn.Module, given: Any, made: Tensor) -> None:
        if made.requires_grad:
            made.register_hook(lambda gradient: gradient.contiguous())

    for layer in network.modules():
        if isinstance(layer, BatchNorm | nn.InstanceNorm2d):
            layer.register_forward_pre_hook(lambda _, given: (given[0].contiguous(), *given[1:]))
            layer.register_forward_hook(on_the_way_back)


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """A host tensor from which ``.to(device, non_blocking=True)`` does not stall the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def send(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = staged(values, device) if isinstance(values, np.ndarray) else values
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_images(pixels: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """(N, H, W, 3) uint8, or floats in [0, 1], to channels-last (N, 3, H, W) in [0, 1]."""
    images = send(pixels, device).permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)
