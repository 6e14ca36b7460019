"""Training follow-ups that share a source, on one feed."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.cache.routes import Demand
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.splitting import make_split
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import computing, send
from cache_tool.training.learner import Learner
from cache_tool.training.loop import fit
from followup.classifiers import PERMUTATION, new_network
from followup.design import Design
from followup.feed_choice import open_feed, recomputing
from followup.feeds import Maps
from followup.networks import FollowUpNet
from followup.permutations import draw, shuffle_within
from followup.scrambles import INTACT, ORDERLESS


def reader(design: Design, network: nn.Module) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[Tensor], Tensor]]:
    """Which of (..., positions) a network reads, as a grid, and the network's function of just those."""
    shape, stride = design.map_shape[1:], design.stride

    def grid(permutations: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(permutations.reshape(*permutations.shape[:-1], *shape)[..., ::stride, ::stride])

    if isinstance(design.network, str) and isinstance(network, FollowUpNet):
        return grid, network.forward_thinned
    return grid, network


def new_learner(design: Design, job: Job, device: torch.device) -> tuple[Learner, np.ndarray]:
    """The learner, and the flat positions that it reads."""
    network, training, orderless = new_network(design), design.training, design.scramble == ORDERLESS
    rng = np.random.default_rng(training.permutation_seed)
    (permutation,) = draw(INTACT if orderless else design.scramble, design.map_shape[1:], rng, 1)
    grid, forward = reader(design, network)
    read = grid(permutation)
    positions = send(read, device)

    def in_fixed_order(maps: Maps) -> Tensor:
        return forward(maps.take(positions))

    def in_no_order(maps: Maps) -> Tensor:
        rows, seed = maps.draw.rows, maps.draw.seed
        rng = np.random.default_rng([training.permutation_seed, len(seed), *seed, rows[0]])
        return forward(maps.take(send(grid(shuffle_within(read, len(permutation), rng, len(rows))), device)))

    if not orderless:
        np.save(job.folder / PERMUTATION, permutation)
    return Learner(design.title, network, job, in_no_order if orderless else in_fixed_order, training), read.ravel()


def validation_rows(trial: Trial, job: Job) -> np.ndarray:
    """A fifth of each class's training images, chosen by their content."""
    train = job.parent(trial.dataset).read_json(INDEX)["splits"]["train"]
    unset = [""] * len(train["labels"])
    rows = np.flatnonzero(np.array(make_split(train["labels"], train["digests"], unset, unset)) == "test")
    if not len(rows):
        raise CachetoolError(f"--validation needs two training images of some class of {trial.dataset.name}.")
    return rows


def train_together(
    trial: Trial, designs: Sequence[Design], demands: Sequence[Demand] | None, jobs: Sequence[Job]
) -> list[Summary | CachetoolError]:
    """Without ``demands`` on the cache, they train on fresh crops."""
    job = jobs[0]
    held_out = validation_rows(trial, job) if trial.training.validation else None
    with computing(job.device) as device:
        learners, read = zip(*(new_learner(d, j, device) for d, j in zip(designs, jobs, strict=True)), strict=True)
        positions = np.unique(np.concatenate(read))
        if demands:
            feed, name = open_feed(trial, demands, positions, job, device)
        else:
            feed, name = recomputing(trial, positions, job, device, fresh=True), "recomputed"
        results = fit(learners, feed, trial.seed, device, held_out)
        if feed.overflowed():  # No checkpoint was saved from then on.
            again = [new_learner(design, own, device)[0] for design, own in zip(designs, jobs, strict=True)]
            results = fit(again, feed, trial.seed, device, held_out)
    fed = {"feed": name, "shifted": bool(feed.views and feed.views.shifts)}
    advice = "Use a lower --learning-rate. Any follow-ups that trained beside it are kept."
    return [CachetoolError(f"{r} {advice}") if isinstance(r, CachetoolError) else r | fed for r in results]
