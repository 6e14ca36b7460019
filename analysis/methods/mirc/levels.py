"""Each test image's deepest MIRC level, in parts that workers share and that survive an interruption."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cache_tool.data.centres import centre_crops
from torch import Tensor, nn

from analysis.methods.mirc.search import Leaves, search
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.networks.devices import Shrinking, computing, inference_batch, to_images
from cache_tool.networks.freezing import freeze, probe
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import write_json
from cache_tool.training.feeds import read_labels

IMAGES_PER_PART = 128
LEVELS_FILE = "levels.json"


class Model:
    """A source and its classifier, frozen in float32 on a device."""

    def __init__(self, source: nn.Module, classifier: nn.Module, size: int, device: torch.device) -> None:
        self.device, self.batch = device, inference_batch(device, max(size, 64))
        example = probe((1, 3, size, size)).to(device)
        features = freeze(source, example)
        head = freeze(classifier, features(example))
        self.features, self.network = Shrinking(features), Shrinking(nn.Sequential(features, head))

    def images(self, pixels: np.ndarray) -> Iterator[Tensor]:
        return (to_images(one[None], self.device)[0] for one in pixels)

    def predict(self, pixels: np.ndarray) -> list[int]:
        batches = (
            to_images(pixels[start : start + self.batch], self.device) for start in range(0, len(pixels), self.batch)
        )
        return torch.cat([self.network(batch).argmax(1) for batch in batches]).tolist()

    def leaves(self, pixels: np.ndarray, labels: Sequence[int], **options: Any) -> list[Leaves]:
        found = dict(search(self.network, zip(self.images(pixels), labels, strict=True), self.batch, **options))
        return [found[place] for place in range(len(pixels))]

    def fallback(self, pixels: np.ndarray) -> list[int]:
        """The class given to each image when it is replaced by its median colour, and so shows nothing."""
        colours = np.median(pixels, axis=(1, 2), keepdims=True).astype(np.uint8)
        return self.predict(np.broadcast_to(colours, pixels.shape).copy())


Loader = Callable[[Job, torch.device], Model]


def sample_order(labels: np.ndarray) -> np.ndarray:
    """The test rows in a seeded order, of which any start has the classes in proportion."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    rank = np.empty(len(labels))
    for label in np.unique(labels):
        own = labels[shuffled] == label
        rank[own] = np.arange(own.sum()) / own.sum()
    return shuffled[np.argsort(rank, kind="stable")]


def deepest_levels(
    title: str, load: Loader, images: Path, preprocessing: Preprocessing, count: int, job: Job
) -> Summary:
    labels, crops = read_labels(images)["test"], partial(centre_crops, images, preprocessing=preprocessing)
    rows = sample_order(labels)[:count]
    spans = {str(start): rows[start : start + IMAGES_PER_PART] for start in range(0, len(rows), IMAGES_PER_PART)}
    search_part = partial(_search_part, load, crops)
    parts = {name: partial(search_part, span.tolist(), labels[span].tolist()) for name, span in spans.items()}
    found = [row for part in job.spread(f"MIRCs of {title}", parts) for row in part["rows"]]
    write_json(job.folder / LEVELS_FILE, found)
    ((fallback, _),) = Counter(row["blank"] for row in found).most_common(1)
    return {"fallback": fallback, "boxes": sum(row["boxes"] for row in found)}


def _search_part(
    load: Loader, crops: Callable[[list[int]], np.ndarray], rows: list[int], labels: list[int], job: Job
) -> Summary:
    pixels = crops(rows)
    with computing(job.device) as device:
        model = load(job, device)
        results = zip(rows, labels, model.leaves(pixels, labels, every_leaf=False), model.fallback(pixels), strict=True)
    return {
        "rows": [
            {
                "row": row,
                "label": label,
                "level": leaves[0].level if leaves else None,
                "boxes": leaves.boxes,
                "blank": blank,
            }
            for row, label, leaves, blank in results
        ]
    }
