"""What the loop measures for an evaluation: each image's class, by a whole model or by classifiers of its maps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.models.loop import Batch, Measurer
from cache_tool.models.model import Model
from cache_tool.models.readouts import decisions
from cache_tool.networks.devices import computing, send
from cache_tool.networks.positions import permute
from followup.networks import Shuffle
from followup.permutations import Retest, draw, streams
from followup.scrambles import INTACT


def predicting(model: Model, embeddings: bool = False) -> Measurer:
    """Measure each image's ``decisions``, of which it has one, or none without a read-out, and its ``embedding``."""
    frozen = model.freeze(model.scorer())

    def measure(batch: Batch) -> tuple[Tensor, ...]:
        embedding, logits = frozen(batch.images)
        return decisions(logits)[:, None] if model.readout else logits, embedding if embeddings else embedding[:, :0]

    return Measurer(model, ["decisions", "embedding"], measure, model.facts)


def predicting_from_maps(model: Model, heads: dict[str, tuple[nn.Module, Retest]]) -> Measurer:
    """Measure each named head's (images, repeats) decisions, from one pass of a model that gives maps."""
    source = model.freeze(model.network.model)
    with computing(model.device) as device:
        tests = [(head.to(device), test) for head, test in heads.values()]

    def measure(batch: Batch) -> tuple[Tensor, ...]:
        (maps,) = source(batch.images)
        return tuple(_decide(head, test, maps, np.abs(batch.pictures).tolist()) for head, test in tests)

    return Measurer(model, list(heads), measure)


def _decide(head: nn.Module, test: Retest, maps: Tensor, pictures: Sequence[int]) -> Tensor:
    """An image's random draws depend on its picture, and on no other image."""
    shape, shuffle, repeats = maps.shape[2:], getattr(head, "permute", None), []
    for drawn in zip(*(streams([test], picture) for picture in pictures), strict=True):
        if isinstance(shuffle, Shuffle):
            network, orders = head.get_submodule("network"), [shuffle.draw(shape, rng, 1) for _, rng in drawn]
        else:
            network, orders = head, [draw(scramble, shape, rng, 1) for scramble, rng in drawn if scramble != INTACT]
        repeats.append(decisions(network(permute(maps, send(np.vstack(orders), maps.device)) if orders else maps)))
    return torch.stack(repeats, 1)
