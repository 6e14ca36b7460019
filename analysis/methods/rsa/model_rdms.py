"""From a model and some images to the RDMs of its layers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from analysis.methods.rsa import GAP, MAP, SOFTMAX
from analysis.methods.rsa.activations import is_chain, layer_by_layer, one_pass
from analysis.methods.rsa.distances import rdm
from analysis.methods.rsa.pooling import pooled_maps
from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.model import Model
from cache_tool.models.taps import Cuts, Tap
from cache_tool.networks.devices import computing
from cache_tool.networks.freezing import as_tuple
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.positions import pool
from cache_tool.system import hardware

NamedRdms = dict[str, np.ndarray]  # Each is (images, images) float32.


def _rdms(model: Model, images: Images, outputs: Iterable[tuple[str, Any]], grids: bool) -> NamedRdms:
    """An RDM of each named output, where ``softmax`` holds logits. With ``grids``, also of each map's poolings."""
    rdms = {}
    with computing(model.device) as device, threadpool_limits(hardware.cores(), "blas"):
        for name, output in outputs:
            forms = {name: model.classifier.probabilities(torch.tensor(output).double()) if name == SOFTMAX else output}
            if grids and output.ndim == 4:
                forms |= {name.removesuffix(MAP) + grid: pooled for grid, pooled in pooled_maps(output).items()}
            for form, values in forms.items():
                distances = rdm(values, device=device.type, names=images.paths, layer=f"{form} of {model.name}")
                rdms[form] = distances.astype(np.float32)
    return rdms


class _Logits(nn.Module):
    def forward(self, scored: tuple[Tensor, Tensor]) -> Tensor:
        return scored[1]


def _has_softmax(model: Model) -> bool:
    """Two probabilities correlate by 1 or -1, and outputs of unknown meaning have none."""
    with suppress(InputError):
        return len(model.classes) > 2
    return False


def model_rdms(
    model: Model, images: Images, layers: Sequence[str], grids: bool, scratch: Path
) -> tuple[NamedRdms, list[str]]:
    """The RDMs called LAYER/map or LAYER/vector, with ``grids`` also LAYER/GRID, and ``softmax``; and any notes.

    Activations that do not fit in memory go into temporary files in ``scratch``.
    """
    chosen = model.anatomy.layers(layers)
    names = {layer.name: f"{layer.name}/{MAP if layer.map_shape else 'vector'}" for layer in chosen}
    if is_chain(model):
        outputs, notes = layer_by_layer(model, images, scratch)
        names[model.network.declared.layers[-1]] = SOFTMAX
        return _rdms(model, images, ((names[name], values) for name, values in outputs if name in names), grids), notes
    network, taps, called = model.network, [layer.tap for layer in chosen], list(names.values())
    if not taps:
        raise InputError(f"{model.name} has no layer that gives a map. Name one with --layer.")
    if _has_softmax(model):
        network, called = Normalised(nn.Sequential(model.scorer(), _Logits())), [*called, SOFTMAX]
        taps = [*(tap._replace(layer=f"0.network.model.{tap.layer}") for tap in taps), Tap("1")]
    arrays, notes = one_pass(model, images, Cuts(network, taps), called, scratch)
    return _rdms(model, images, arrays.items(), grids), notes


class Classifier(NamedTuple):
    """A head on one of several maps, and the RDMs that are wanted of it."""

    head: nn.Module
    place: int  # Of its map.
    layers: Sequence[str]  # Some of map, gap and softmax.
    embeds: bool  # Whether gap is what a follow-up's last layer reads, in place of the pooled map.
    grids: bool


class _Classified(nn.Module):
    """Images to each classifier's layers, with every map computed once."""

    def __init__(self, features: nn.Module, classifiers: Sequence[Classifier]) -> None:
        super().__init__()
        self.features, self.heads = features, nn.ModuleList(classifier.head for classifier in classifiers)
        self.wanted = [(classifier.place, classifier.layers, classifier.embeds) for classifier in classifiers]

    @property
    def tapped(self) -> Any:
        return getattr(self.features, "tapped", ())

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps, outputs, embeddings = as_tuple(self.features(images)), list[Tensor](), list[Tensor]()
        for head, (place, layers, embeds) in zip(self.heads, self.wanted, strict=True):
            last = head.get_submodule("network.classifier" * embeds)
            with last.register_forward_pre_hook(lambda _, given: embeddings.append(given[0])):
                made = {MAP: maps[place], SOFTMAX: head(maps[place])}
            made[GAP] = embeddings[-1] if embeds else pool(maps[place])
            outputs += [made[layer] for layer in layers]
        return tuple(outputs)


def classifier_rdms(
    model: Model, images: Images, features: nn.Module, classifiers: Sequence[Classifier], scratch: Path
) -> tuple[list[NamedRdms], list[str]]:
    """Each classifier's RDMs, from one pass of the ``features`` of a model, which give a tuple of maps."""
    names = [f"{number} {layer}" for number, classifier in enumerate(classifiers) for layer in classifier.layers]
    arrays, notes = one_pass(model, images, _Classified(features, classifiers), names, scratch)
    outputs = iter(arrays.values())
    return [
        _rdms(model, images, zip(classifier.layers, outputs, strict=False), classifier.grids)
        for classifier in classifiers
    ], notes
