"""Opening the feed that finishes soonest, now that the cache and the free memory are known."""

from collections.abc import Sequence

import numpy as np
import torch

from cache_tool.artifacts.job import Job
from cache_tool.cache.precision import MapCoder, sample_pixels
from cache_tool.cache.reading import open_cache
from cache_tool.cache.routes import Demand
from cache_tool.cache.steps import Trial
from cache_tool.cache.views import Views, shift_errors, view_places
from cache_tool.data.scanning import INDEX
from cache_tool.images.images import centre
from cache_tool.images.listing import SPLITS
from cache_tool.system import hardware
from cache_tool.system.store import ArrayReader
from cache_tool.training.feeds import ImageFeed
from followup.feeds import CacheFeed, RecomputeFeed, Wanted


def open_feed(
    trial: Trial, demands: Sequence[Demand], positions: np.ndarray, job: Job, device: torch.device
) -> tuple[CacheFeed | RecomputeFeed, str]:
    """A feed of the trial's views at the flat ``positions``, and its name."""
    stored = job.workspace.find(trial.cache)
    routes = trial.cache.routes(job.workspace, demands, hardware.processor(device.type))
    route = next(route for route in routes if stored or not route.stored)
    if not route.stored:
        return recomputing(trial, positions, job, device, fresh=False), route.name
    assert stored
    places = {split: ArrayReader(stored.path, f"{split}/crops")[...] for split in SPLITS}
    views = Views(trial.source, places, stored.summary["shift_error"])
    wanted, home = Wanted(positions, trial.source.map_shape, device), device if route.on_gpu else torch.device("cpu")
    return CacheFeed(open_cache(stored), views, wanted, device, route.resident, home), route.name


def recomputing(trial: Trial, positions: np.ndarray, job: Job, device: torch.device, *, fresh: bool) -> RecomputeFeed:
    """Open a feed that runs the source on the cache's views, or on ``fresh`` random crops."""
    source, images, cache = trial.source, job.parent(trial.images).path, trial.cache
    network = MapCoder(source.features(job.parent(source)), source.preprocessing.size, device, cache.bits)
    pixels, views = sample_pixels(ArrayReader(images, "train/pixels")), None
    if not fresh:
        splits = job.parent(trial.dataset).read_json(INDEX)["splits"]
        places = {
            name: view_places(source.preprocessing, name, splits[name]["digests"], cache.views, cache.flip)
            for name in SPLITS
        }
        views = Views(source, places, *shift_errors(network, pixels, [source], device))
    # With the cache's own bits, the arithmetic is that of its extraction, so the two differ only by quantisation.
    share = network.usual_share(centre(pixels, source.preprocessing))
    feed = ImageFeed(images, source.preprocessing, cache.flip, device)
    return RecomputeFeed(feed, network, share, Wanted(positions, source.map_shape, device), views)
