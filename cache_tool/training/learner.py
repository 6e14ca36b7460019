"""One network in training: its optimiser state, its checkpoint and its finished files."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cache_tool import progress
from cache_tool.networks.devices import contiguous_norms, mixed_precision
from cache_tool.networks.weights import load_weights, save_weights, serialise
from cache_tool.system.files import CURVE, WEIGHTS, write_whole
from cache_tool.tables import write_csv
from cache_tool.training.optimisers import Optimiser
from cache_tool.training.predictions import save_predictions
from cache_tool.training.settings import Training

CHECKPOINT = "checkpoint.safetensors"


@dataclass
class Learner:
    """A network in training. With a ``scratch`` folder it keeps a checkpoint there, and resumes from it."""

    title: str
    network: nn.Module
    logits: Callable[[Any], Tensor]  # From a batch of the feed, through ``network``.
    training: Training
    scratch: Path | None = None
    steps: int = 0  # Batches trained on so far.
    seconds: float = 0.0
    curve: list[dict[str, float]] = field(default_factory=list)
    diverged: bool = False
    predicted: np.ndarray = field(init=False)  # The class of each test image, once ``fit`` has ended.

    def start(self, device: torch.device) -> None:
        """Move to the device, and continue from the checkpoint if there is one."""
        self._device = device
        self.network.to(device)
        if device.type == "mps":
            contiguous_norms(self.network)
        self._parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._optimiser = Optimiser(self.training.optimizer, self._parameters, self.training.weight_decay, device)
        self._totals = torch.zeros(2, device=device)  # This epoch's summed loss and right answers.
        self.take_final_weights()
        if self.scratch and (self.scratch / CHECKPOINT).exists():
            self._resume(self.scratch / CHECKPOINT)

    def _resume(self, checkpoint: Path) -> None:
        try:
            saved = load(checkpoint.read_bytes())
        except SafetensorError:
            progress.listener.warn(f"The checkpoint of {self.title} is damaged, so its training starts again.")
            return
        for name, tensor in self._state().items():
            tensor.copy_(saved[name])
        self.steps, self.seconds, self.curve = json.loads(saved["progress"].numpy().tobytes())

    @property
    def trained(self) -> bool:
        """Whether a repair has left it its final weights, so that it only needs scoring."""
        return self.scratch is not None and (self.scratch / WEIGHTS).exists()

    def take_final_weights(self) -> None:
        if self.scratch and self.trained:
            load_weights(self.network, self.scratch / WEIGHTS)

    def _state(self) -> dict[str, Tensor]:
        weights = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        return weights | self._optimiser.state() | {"totals": self._totals}

    def step(self, batch: Any, labels: Tensor, rate: float) -> None:
        """One step of the optimiser. Nothing here waits for the device."""
        with mixed_precision(self._device):
            logits = self.logits(batch)
            loss = cross_entropy(logits, labels)
        self._optimiser.step(torch.autograd.grad(loss, self._parameters, materialize_grads=True), rate)
        with torch.no_grad():
            self._totals += torch.stack([loss.float() * len(labels), (logits.argmax(1) == labels).sum().float()])
        self.steps += 1

    def end_epoch(self, images: int, rate: float, accuracy: float) -> None:
        loss, right = (self._totals / images).tolist()
        self._totals.zero_()
        point = {"loss": loss, "train_accuracy": right, "test_accuracy": accuracy, "learning_rate": rate}
        self.curve.append({"epoch": len(self.curve) + 1, **point})

    def check(self) -> bool:
        """Whether all is still finite. If not, ``diverged`` is set."""
        finite = [tensor.isfinite().all().to(self._device) for tensor in self._state().values()]
        self.diverged = not torch.stack(finite).all()
        return not self.diverged

    def save_checkpoint(self) -> None:
        if self.check() and self.scratch:
            position = json.dumps([self.steps, self.seconds, self.curve]).encode()
            extra = {"progress": torch.from_numpy(np.frombuffer(position, np.uint8).copy())}
            write_whole(self.scratch / CHECKPOINT, serialise(self._state() | extra))

    def save(self, folder: Path, labels: np.ndarray) -> None:
        """Write the final weights, the learning curve, and the test predictions beside their ``labels``."""
        save_weights(self.network, folder)
        save_predictions(folder, self.predicted[None], labels)
        if self.curve:
            write_csv(folder / CURVE, self.curve)
