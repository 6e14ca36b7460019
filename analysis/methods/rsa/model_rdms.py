"""The RDMs of a base, of a backbone's layers, or of a whole network."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from cache_tool.models.heads import classes_of
from cache_tool.models.layers import Seen, is_before_positions
from cache_tool.models.token_order import token_order
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from analysis.methods.rsa.activations import all_outputs, as_batches, stage_activations
from analysis.methods.rsa.distances import rdm
from analysis.methods.rsa.exchange import write_rdms
from analysis.methods.rsa.pooling import MAP, pooled_maps
from cache_tool import progress
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.experiments.networks import Network
from cache_tool.models.outputs import Cut, Cuts, Tap, as_map
from cache_tool.networks.devices import Shrinking, computing, inference_batch, to_images
from cache_tool.networks.freezing import freeze, probe
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.positions import pool
from cache_tool.sources.source import Source
from cache_tool.system import hardware

Crops = Callable[[list[int]], np.ndarray]


@torch.no_grad()
def _pooled(head: nn.Module, batches: Iterable[Tensor], followup: bool) -> dict[str, Tensor]:
    """The GAP and softmax layers of a source's classifier, or of its follow-up."""
    before: list[Tensor] = []
    if followup:
        head.get_submodule("network.classifier").register_forward_pre_hook(lambda _, given: before.append(given[0]))
    logits = []
    for maps in batches:
        before += [] if followup else [pool(maps)]
        logits.append(head(maps))
    return {"gap": torch.cat(before), "softmax": torch.cat(logits).cpu().double().softmax(1)}


class _Rdms:
    """One artifact's RDMs as they are computed."""

    def __init__(self, names: list[str], title: str, device: torch.device) -> None:
        self._names, self._title, self._device = names, title, device
        self.found: dict[str, np.ndarray] = {}

    def add(self, layer: str, values: np.ndarray | Tensor) -> None:
        self.found[layer] = rdm(values, device=self._device.type, names=self._names, layer=f"{layer} of {self._title}")

    def add_pooled(self, prefix: str, maps: np.ndarray) -> None:
        for pooling, values in pooled_maps(maps).items():
            self.add(prefix + pooling, values)

    def add_head(self, head: nn.Module, maps: Iterable[Tensor], followup: bool) -> None:
        for layer, values in _pooled(head.to(self._device), maps, followup).items():
            self.add("followup-" * followup + layer, values)

    def save(self, folder: Path) -> Summary:
        if self.found:
            write_rdms(
                folder / "rdms.zarr", np.stack(list(self.found.values())), {"layer": list(self.found)}, self._names
            )
        return {"layers": list(self.found)}


class Model(NamedTuple):
    source: Source
    head: nn.Module
    layers: str  # all, pooled or followup.
    grids: bool  # Whether maps are also pooled over grids.


def model_rdms(models: Sequence[Model], names: list[str], crops: Crops, jobs: Sequence[Job]) -> list[Summary]:
    """One base's, or those of several layers of a backbone. ``crops`` gives the pixels of rows of the images."""
    job, source, rows = jobs[0], models[0].source, list(range(len(names)))
    with computing(job.device) as device, threadpool_limits(hardware.cores(), "blas"):
        size, found = source.preprocessing.size, [_Rdms(names, model.source.title, device) for model in models]
        example = probe((1, 3, size, size)).to(device)
        batch = inference_batch(device, 2 * size if source.has_head else size)
        images = (to_images(crops(rows[n : n + batch]), device) for n in rows[::batch])
        if names and source.has_head:
            _base_rdms(models[0], found[0], images, len(names), example, job)
        elif names:
            sources = list({model.source.key: model.source for model in models}.values())
            network = source.all_features(sources, job.parent(source))
            arrays = all_outputs(network, images, len(names), example, job.scratch)
            for model, own in zip(models, found, strict=True):
                maps = arrays[sources.index(model.source)]
                if model.layers == "all":
                    own.add(MAP, maps)
                if model.layers == "all" and model.grids:
                    own.add_pooled("", maps)
                own.add_head(model.head, as_batches(maps, batch, device), model.layers == "followup")
    return [own.save(job.folder) for own, job in zip(found, jobs, strict=True)]


def _base_rdms(model: Model, found: _Rdms, images: Iterable[Tensor], count: int, example: Tensor, job: Job) -> None:
    source, weights = model.source, job.parent(model.source)
    if model.layers != "all":
        features = Shrinking(freeze(source.features(weights), example))
        found.add_head(model.head, map(features, images), model.layers == "followup")
        return
    stages = source.stages(weights)
    with progress.listener.track(f"RDMs of {source.title}", len(stages)) as advance:
        for layer, outputs in stage_activations(stages, images, count, example, job.scratch):
            found.add(layer, outputs)
            if model.grids:
                found.add_pooled(f"{layer}-", outputs)
            advance(1)
    found.add_head(
        model.head, as_batches(outputs, inference_batch(example.device, example.shape[-1]), example.device), False
    )


class _Layers(Cuts):
    """Maps as maps, and anything else as a vector."""

    def read(self, place: int, output: Tensor) -> Tensor:
        return (
            output.reshape(len(output), -1)
            if as_map(output, self.network.model) is None
            else super().read(place, output)
        )


def _token_orders(network: Normalised, layers: Sequence[Seen], size: int) -> list[list[int]]:
    """The first layer of each size is measured for all of them, because later ones mix their tokens."""
    measured: dict[tuple[int, ...], list[int]] = {}
    for one in layers:
        if len(one.shape) == 2 and one.map_shape and one.shape not in measured and not is_before_positions(one.name):
            measured[one.shape] = token_order(Cut(network, [one.tap], [()]), size, one.map_shape[1])
    return [[] if is_before_positions(one.name) else measured.get(one.shape, []) for one in layers]


def network_rdms(network: Network, wanted: Sequence[str], names: list[str], crops: Crops, job: Job) -> Summary:
    """Of a whole network's layers, each at every pooling, and of its own softmax if it has one."""
    size, rows = network.preprocessing.size, list(range(len(names)))
    with computing(job.device) as device, threadpool_limits(hardware.cores(), "blas"):
        loaded = network.load(job.workspace)
        layers = network.find_layers(job.workspace, loaded, wanted)
        classes = classes_of(loaded, size, network.weights.unloaded_parts(job.workspace))
        softmax = bool(classes and len(classes.names) > 2)  # Two probabilities correlate by 1 or -1.
        taps = [one.tap for one in layers] + [Tap("")] * softmax
        orders = _token_orders(loaded, layers, size) + [[]] * softmax
        batch, found = inference_batch(device, size), _Rdms(names, network.label, device)
        images = (to_images(crops(rows[n : n + batch]), device) for n in rows[::batch])
        arrays = all_outputs(
            _Layers(loaded, taps, orders), images, len(names), probe((1, 3, size, size)).to(device), job.scratch
        )
        for layer, values in zip(layers, arrays, strict=False):
            found.add(f"{layer.name}/{MAP if layer.map_shape else 'vector'}", values)
            if layer.map_shape:
                found.add_pooled(f"{layer.name}/", values)
        if softmax:
            found.add("softmax", torch.from_numpy(arrays[-1]).double().softmax(1))
    return found.save(job.folder)
