"""One pass of a source over some images, under several classifiers and scrambles."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job, SharedPart, spread_together
from cache_tool.images.listing import Files
from cache_tool.networks.devices import Shrinking, computing, inference_batch, send
from cache_tool.networks.freezing import freeze, probe
from cache_tool.networks.positions import permute
from cache_tool.sources.source import Source
from cache_tool.training.feeds import file_batches
from cache_tool.training.predictions import PREDICTIONS
from followup.permutations import draw
from followup.scoring import Retest, streams
from followup.scrambles import INTACT

IMAGES_PER_PART = 1024
Heads = Sequence[tuple[Callable[[], nn.Module], Retest]]  # What loads each classifier of maps, and how it is tested.


def predict_images(source: Source, heads: Heads, files: Files, jobs: Sequence[Job]) -> list[Summary]:
    """Each job gets its head's (repeats, images) predictions."""
    parts: dict[str, SharedPart] = {
        str(start): partial(_part, source, heads, some, start) for start, some in files.pieces(IMAGES_PER_PART)
    }
    found = spread_together(jobs, f"Classifying with {source.title}", parts)
    for job, own in zip(jobs, zip(*found, strict=True), strict=True):
        np.savez_compressed(job.folder / PREDICTIONS, predicted=np.hstack([part["predicted"] for part in own]))
    return [{} for _ in jobs]


@torch.no_grad()
def _part(source: Source, heads: Heads, files: Files, start: int, jobs: Sequence[Job]) -> list[Summary]:
    job, size = jobs[0], source.preprocessing.size
    with computing(job.device) as device:
        example = probe((1, 3, size, size)).to(device)
        features: Any = job.once(device, lambda: Shrinking(freeze(source.features(job.parent(source)), example)))
        # Loaded for each part, so that an orderless network's draws do not depend on the parts before.
        runs = [(load().to(device), streams([test], start), list[torch.Tensor]()) for load, test in heads]
        for images in file_batches(files, source.preprocessing, inference_batch(device, size), device):
            maps = features(images)
            for head, scrambles, found in runs:
                logits = []
                for scramble, rng in scrambles:
                    order = draw(scramble, source.map_shape[1:], rng, len(maps))
                    logits.append(head(maps if scramble == INTACT else permute(maps, send(order, device))))
                found.append(torch.stack(logits).argmax(2))
        return [{"predicted": torch.cat(found, 1).tolist()} for *_, found in runs]
