"""Running a network fast, with as little float32 as keeps each image's outputs within 1% of float32's.

The choice is made for each kind of picture, on fixed pictures. So it depends on no other image, and on nothing stored.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.models.probes import FAINT, probe_pictures
from cache_tool.networks.devices import Shrinking, inference_batch, send, to_images, training_dtype
from cache_tool.networks.freezing import as_tuple, folded, lowered, packed, probe, relative_errors

BOUND = 0.01
EXACT_SHARES = (0.0, 0.08, 0.15, 0.22, 0.3, 0.4, 0.5, 0.75)
# Over thousands of images, the worst error of a map was up to 1.5 times the worst of the fixed pictures, and that of
# a vector, which averages less, up to 1.8 times.
MAP_MARGIN, VECTOR_MARGIN = 1.5, 2.0


class Lowering(NamedTuple):
    """How one kind of picture is run. The lists have a value for each output, or none if all is float32."""

    exact_share: float = 1.0  # Of the multiply-adds, from the input on, that are done in float32.
    errors: tuple[float, ...] = ()  # What rounding may be expected to reach.
    floors: tuple[float, ...] = ()  # In an output of a smaller norm, the usual rounding would fill the room.


def low_dtype(device: torch.device) -> torch.dtype:
    # float16 keeps three more bits than bfloat16. An image that overflows it is run again in float32.
    return training_dtype(device) if device.type == "cpu" else torch.float16


class Frozen:
    """A copy of a network for one device. ``room`` gives the error that an output may have, from its true values."""

    def __init__(
        self, network: nn.Module, size: int, device: torch.device, paired: bool = False,
        room: Callable[[Tensor], float] = lambda truth: BOUND,
    ) -> None:  # fmt: skip
        self._example, self._paired, self._room = probe((1 + paired, 3, size, size)).to(device), paired, room
        self._folded, self.batch = folded(network, self._example), inference_batch(device, size)
        self.exact = packed(self._folded, self._example)
        self._lowered: dict[float, nn.Module] = {1.0: self.exact}
        self._lowerings: dict[int, Lowering] = {}

    def _lower(self, exact_share: float) -> nn.Module:
        dtype = low_dtype(self._example.device)
        return packed(lowered(self._folded, self._example, exact_share, dtype), self._example)

    def at(self, exact_share: float) -> nn.Module:
        if exact_share not in self._lowered:
            self._lowered[exact_share] = self._lower(exact_share)
        return self._lowered[exact_share]

    def run(self, network: Callable[..., Any], *given: Tensor) -> Any:
        """One of its networks, in batches that fit the device."""
        pieces = Shrinking(network, self.batch, self._paired)
        outputs, self.batch = pieces(*given), pieces.batch
        return outputs

    def lowering(self, kind: int) -> Lowering:
        if kind == FAINT or low_dtype(self._example.device) == torch.float32:
            return Lowering()
        if kind not in self._lowerings:
            self._lowerings[kind] = self._choose(kind)
        return self._lowerings[kind]

    def _choose(self, kind: int) -> Lowering:
        images = to_images(probe_pictures(kind, self._example.shape[-1]), self._example.device)
        truth = as_tuple(self.run(self.exact, images))
        margins = [MAP_MARGIN if sum(n > 1 for n in true.shape[1:]) > 1 else VECTOR_MARGIN for true in truth]
        rooms = [self._room(true) / margin for true, margin in zip(truth, margins, strict=True)]
        passed = {1.0: (Lowering(), self.exact)}

        def errors(network: nn.Module, count: int) -> list[Tensor]:
            pairs = zip(as_tuple(self.run(network, images[:count])), truth, strict=True)
            return [relative_errors(made, true[:count]).cpu() for made, true in pairs]

        def passes(share: float) -> bool:
            try:
                network = self._lowered.get(share) or self._lower(share)
                if any(error.max() > room for error, room in zip(errors(network, 2), rooms, strict=True)):
                    return False  # Most settings fail on two images.
                measured = list(zip(errors(network, len(images)), rooms, truth, strict=True))
            except RuntimeError:  # This network cannot mix precisions at that point.
                return False
            if any(error.max() > room for error, room, _ in measured):
                return False
            reach = tuple(float(max(error.max(), error.mean() + 4 * error.std())) for error, *_ in measured)
            floors = tuple(float((error * _norms(true).cpu()).median()) / room for error, room, true in measured)
            passed[share] = Lowering(share, reach, floors), network
            return True

        if all(rooms):
            bisect_left(EXACT_SHARES, True, key=passes)
        lowering, self._lowered[min(passed)] = passed[min(passed)]
        return lowering

    def __call__(self, images: Tensor, kinds: np.ndarray | None = None) -> tuple[Tensor, ...]:
        """The network's outputs. Without the images' ``picture_kinds``, all is float32."""
        if kinds is None:
            return as_tuple(self.run(self.exact, images))
        if len(set(kinds.tolist())) > 1:
            groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
            parts = [self(images[send(rows, images.device)], kinds[rows]) for rows in groups]
            order = send(np.concatenate(groups).argsort(), images.device)
            return tuple(torch.cat([part.float() for part in same])[order] for same in zip(*parts, strict=True))
        lowering = self.lowering(int(kinds[0]))
        outputs = as_tuple(self.run(self.at(lowering.exact_share), images))
        if lowering.floors:
            norms = torch.stack([_norms(output) for output in outputs], 1).cpu().numpy()
            if len(rows := np.flatnonzero(~(np.isfinite(norms) & (norms >= lowering.floors)).all(1))):
                again, outputs = send(rows, images.device), tuple(output.float() for output in outputs)
                for output, exact in zip(outputs, self(images[again]), strict=True):
                    output[again] = exact
        return outputs


def _norms(outputs: Tensor) -> Tensor:
    return torch.linalg.vector_norm(outputs, dim=tuple(range(1, outputs.ndim)), dtype=torch.float32)
