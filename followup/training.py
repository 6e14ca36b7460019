"""Training follow-ups that share a source, on one feed."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool import progress
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Summary
from cache_tool.cache.precision import FastSource, sample_images
from cache_tool.cache.reading import open_cache
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import computing
from cache_tool.networks.feeds import Feed, ImageFeed
from cache_tool.networks.learner import Learner
from cache_tool.networks.training import fit
from cache_tool.networks.weights import seeded
from cache_tool.store import ArrayReader
from followup.feeds import CacheFeed, Maps, RecomputeFeed, home_for, resident_bytes
from followup.networks import FollowUpNet
from followup.permutations import draw
from followup.steps import FollowUp

PERMUTATION = "permutation.npy"


def new_network(step: FollowUp) -> nn.Module:
    channels, classes = step.trial.source.map_shape[0], step.trial.dataset.classes
    with seeded(step.trial.seed):
        if isinstance(step.network, str):
            return FollowUpNet(channels, classes, step.network, width=step.shape[0], strides=step.shape[1])
        if step.network.make is None:
            raise CachetoolError(f"{step.title} is your own module. Pass it as network= from Python.")
        return step.network.make(channels, classes)


def reader(step: FollowUp, network: nn.Module) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[Tensor], Tensor]]:
    """Which of (..., positions) a network reads, as a grid, and the network's function of just those."""
    shape = step.trial.source.map_shape[1:]
    stride = 1
    forward: Callable[[Tensor], Tensor] = network
    if isinstance(step.network, str) and isinstance(network, FollowUpNet):
        stride, forward = network.stride, network.forward_thinned

    def grid(permutations: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(permutations.reshape(*permutations.shape[:-1], *shape)[..., ::stride, ::stride])

    return grid, forward


def new_learner(step: FollowUp, job: Job, device: torch.device) -> tuple[Learner, np.ndarray]:
    network = new_network(step)
    (permutation,) = draw(step.scramble, step.trial.source.map_shape[1:], np.random.default_rng(step.trial.seed), 1)
    np.save(job.folder / PERMUTATION, permutation)
    grid, forward = reader(step, network)
    positions = torch.from_numpy(grid(permutation)).to(device)

    def logits(maps: Maps) -> Tensor:
        return forward(maps.take(positions))

    return Learner(step.title, network, job, logits), np.unique(grid(permutation))


def _recomputing(step: FollowUp, job: Job, device: torch.device) -> RecomputeFeed:
    source, images = step.trial.source, job.parent(step.trial.images).path
    network = FastSource(source.features(job.parent(source)), source.preprocessing.size, device)
    network.calibrate(
        sample_images(ArrayReader(images, "train/pixels"), source.preprocessing, device), 16, source.title
    )
    return RecomputeFeed(ImageFeed(images, source.preprocessing, step.trial.recipe.schedule.flip, device), network)


def train_together(steps: Sequence[FollowUp], jobs: Sequence[Job]) -> list[Summary]:
    trial, job = steps[0].trial, jobs[0]
    with computing(job.device) as device:
        learners, positions = zip(*(new_learner(s, j, device) for s, j in zip(steps, jobs, strict=True)), strict=True)

        def train(group: Sequence[Learner], feed: Feed, how: str) -> list[Summary]:
            return [summary | {"feed": how} for summary in fit(group, feed, trial.recipe.schedule, trial.seed, device)]

        if not steps[0].cached:
            return train(learners, _recomputing(steps[0], job, device), "recomputed")
        cache = open_cache(job.parent(trial.cache))
        union = np.unique(np.concatenate(positions))
        if home := home_for(resident_bytes(cache, len(union)), device):
            return train(learners, CacheFeed(cache, union, device, home), "resident")
        homes = [home_for(resident_bytes(cache, len(own)), device) for own in positions]
        if all(homes):
            return [
                train([learner], CacheFeed(cache, own, device, home), "resident")[0]
                for learner, own, home in zip(learners, positions, homes, strict=True)
            ]
        size = progress.size(resident_bytes(cache, len(union)))
        progress.listener.note(f"The working set of {size} does not fit in memory, so it is streamed.")
        return train(learners, CacheFeed(cache, union, device, None), "streamed")
