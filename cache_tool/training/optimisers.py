"""SGD with momentum, and AdamW. They use torch's functional forms, because an Optimizer takes 2 s to import."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


class Optimiser:
    def __init__(self, name: str, parameters: Sequence[Tensor], weight_decay: float, device: torch.device) -> None:
        self._name, self._parameters = name, list(parameters)
        self._options: dict[str, Any] = {"weight_decay": weight_decay, "fused": device.type != "mps", "maximize": False}
        self._buffers = {"momentum": [torch.zeros_like(parameter) for parameter in parameters]}
        if name == "adamw":
            self._buffers["variance"] = [torch.zeros_like(parameter) for parameter in parameters]
            home = device if self._options["fused"] else "cpu"
            self._buffers["count"] = [torch.zeros((), device=home) for _ in parameters]

    def state(self) -> dict[str, Tensor]:
        return {f"{name}.{n}": tensor for name, tensors in self._buffers.items() for n, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        # The fused kernels pair elements by address, so a gradient must be laid out like its parameter.
        laid_out = [
            gradient if _order(gradient) == _order(parameter) else torch.empty_like(parameter).copy_(gradient)
            for gradient, parameter in zip(gradients, self._parameters, strict=True)
        ]
        given: Any = self._parameters, laid_out, self._buffers["momentum"]
        if self._name == "sgd":
            sgd(*given, lr=rate, momentum=0.9, dampening=0.0, nesterov=False, **self._options)
        else:
            more: Any = self._buffers["variance"], [], self._buffers["count"]
            adamw(*given, *more, lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, **self._options)


def _order(tensor: Tensor) -> list[int]:
    return [stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1]
