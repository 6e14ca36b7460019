"""A network's decisions on some images: intact, and scrambled at each place and grid."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from cache_tool.models.heads import Logits
from torch import Tensor

from analysis.methods.reliance.places import Place, examine, move, usual_layers
from analysis.methods.reliance.resuming import calls_until, resume, run_changed, run_keeping
from analysis.methods.reliance.tiles import fits, tile_orders, tile_positions
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.errors import InputError
from cache_tool.experiments.networks import Network
from cache_tool.images.listing import Files
from cache_tool.loading.origin import ALL
from cache_tool.models.outputs import Tap
from cache_tool.networks.devices import Shrinking, computing, inference_batch, send
from cache_tool.networks.freezing import freeze, probe
from cache_tool.networks.positions import permute
from cache_tool.system.files import write_json
from cache_tool.training.feeds import file_batches
from cache_tool.training.predictions import PREDICTIONS

PIXELS = "pixels"
CLASSES = "classes.json"
PASSES_PER_PART = 1024


class Scrambling(NamedTuple):
    network: Network
    layers: Sequence[str] | None  # None for the usual ones.
    grids: Sequence[int]
    repeats: int
    seed: int
    categories: Sequence[Sequence[int]]  # If given, it decides among these sets of ImageNet's classes.


def decide(work: Scrambling, files: Files, job: Job) -> Summary:
    """Stores ``intact`` (images,) and, for each of the summary's ``scrambles``, (repeats, images) decisions."""
    (found,) = job.spread(f"Examining {work.network.label}", {"places": partial(_examine, work)})
    places = [Place(name, Tap(*tap), *more) for name, tap, *more in found["places"]]
    scrambles = [
        (place, grid) for place in places for grid in work.grids if not place.verdict and fits(place.side, grid)
    ]
    twins = [(places[0] if place.like_pixels and not place.side % grid else place, grid) for place, grid in scrambles]
    run = [pair for n, pair in enumerate(twins) if pair not in twins[:n]]
    length = 32 * max(1, PASSES_PER_PART // 32 // (1 + work.repeats * len(run)))
    parts = {str(start): partial(_part, work, run, some) for start, some in files.pieces(length)}
    doing = f"{'Scrambling' if run else 'Running'} {work.network.label}"
    decided = np.hstack([part["decided"] for part in job.spread(doing, parts)])
    scrambled = decided[1:].reshape(len(run), work.repeats, len(files.paths))[[run.index(pair) for pair in twins]]
    np.savez_compressed(job.folder / PREDICTIONS, intact=decided[0], scrambled=scrambled)
    write_json(job.folder / CLASSES, found["classes"])
    return {
        "places": [{"layer": place.name, "side": place.side, "verdict": place.verdict} for place in places],
        "scrambles": [[place.name, grid] for place, grid in scrambles],
    }


def load_decisions(artifact: Artifact) -> tuple[np.ndarray, dict[tuple[str, int], np.ndarray]]:
    with np.load(artifact.file(PREDICTIONS)) as arrays:
        return arrays["intact"], dict(zip(map(tuple, artifact.summary["scrambles"]), arrays["scrambled"], strict=True))


def _examine(work: Scrambling, job: Job) -> Summary:
    network, size = work.network, work.network.preprocessing.size
    with computing("cpu"):
        loaded = job.once("loaded", lambda: network.load(job.workspace))
        classes = network.classes(job.workspace, loaded)
        if work.categories and not classes.is_imagenet:
            raise InputError(
                f"{network.label} has {len(classes.names):,} classes of its own, and this needs ImageNet's."
            )
        names = [ALL] if work.layers is None else [name for name in work.layers if name != PIXELS]
        layers = network.find_layers(job.workspace, loaded, names) if names else []
        layers = usual_layers(layers, loaded.model) if work.layers is None else layers
        places = [Place(PIXELS, Tap(""), size), *(examine(loaded, layer, size) for layer in layers)]
    return {"places": places, "classes": classes}


def _classify(
    network: Logits, scrambles: Sequence[tuple[Place, int]], calls: dict[str, Any], images: Tensor, *moves: Tensor
) -> Tensor:
    """(images, 1 + moves, classes). ``moves`` has the repeats of each scramble in turn."""
    intact, kept = run_keeping(network, images, {call for own in calls.values() for call in own})
    logits = [intact]
    for number, positions in enumerate(moves):
        place, _ = scrambles[number * len(scrambles) // len(moves)]
        change = partial(move, positions=positions, order=place.order, model=network.network.model)
        if place.name == PIXELS:
            logits.append(network(permute(images, positions)))
        elif place.resumable:
            logits.append(resume(network, images, place.tap, change, calls[place.name], kept))
        else:
            logits.append(run_changed(network, images, place.tap, change))
    return torch.stack(logits, 1)


@torch.no_grad()
def _part(work: Scrambling, scrambles: Sequence[tuple[Place, int]], files: Files, job: Job) -> Summary:
    size, decided = work.network.preprocessing.size, []
    with computing(job.device) as device:

        def load() -> Shrinking:
            inner = [place for place, _ in scrambles if place.name != PIXELS]
            example = probe((1, 3, size, size)).to(device)
            loaded = job.once("loaded", lambda: work.network.load(job.workspace))
            network: Any = freeze(Logits(loaded, [place.tap for place in inner]), example)
            taps = {place.name: place.tap for place in inner if place.resumable}
            calls = {name: calls_until(network, tap, example) for name, tap in taps.items()}
            return Shrinking(partial(_classify, network, scrambles, calls))

        classify, batch = job.once(device, load), inference_batch(device, size)
        batches = file_batches(files, work.network.preprocessing, batch, device)
        for (_, some), images in zip(files.pieces(batch), batches, strict=True):
            moves = [
                send(tile_positions(tile_orders(some.digests, grid, repeat, work.seed), place.side, grid), device)
                for place, grid in scrambles
                for repeat in range(work.repeats)
            ]
            scores = classify(images, *moves).float().cpu()
            if work.categories:
                chances = scores.double().softmax(2)
                scores = torch.stack([chances[..., list(own)].mean(2) for own in work.categories], 2)
            decided.append(scores.argmax(2).T)
    return {"decided": torch.cat(decided, 1).tolist()}
