"""Test-time scrambles: every repeat of every scramble, in one pass over the test maps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.cache.routes import Demand
from cache_tool.cache.steps import Trial
from cache_tool.networks.devices import computing, send
from cache_tool.training.feeds import Feed, in_order
from cache_tool.training.predictions import save_predictions
from followup.classifiers import load_network
from followup.design import Design
from followup.feed_choice import open_feed
from followup.learners import Maps, reader
from followup.permutations import Retest, draw, streams

BATCH = 128


@torch.no_grad()
def score_together(
    trial: Trial, design: Design, trained: Artifact,
    tests: Sequence[Retest], demands: Sequence[Demand], jobs: Sequence[Job],
) -> list[Summary]:  # fmt: skip
    job, shape = jobs[0], design.map_shape[1:]
    with computing(job.device) as device:
        grid, forward = reader(design, load_network(design, trained).to(device))
        feed, _ = open_feed(trial, demands, np.arange(np.prod(shape)), job, device)
        labels = feed.labels["test"]
        predict = partial(
            _predict, design, tests, feed, lambda maps, order: forward(maps.take(send(grid(order), device)))
        )
        predicted = predict()
        predicted = predict() if feed.overflowed() else predicted
    return [save_predictions(job.folder, test.numpy(), labels) for job, test in zip(jobs, predicted, strict=True)]


def _predict(
    design: Design, tests: Sequence[Retest], feed: Feed, logits: Callable[[Maps, np.ndarray], Tensor]
) -> list[Tensor]:
    """Each test's (repeats, images) classes."""
    images, shape, drawn = len(feed.labels["test"]), design.map_shape[1:], streams(tests)
    predicted = []
    with progress.listener.track(f"Scrambling the test maps of {design.title}", images) as advance:
        for maps in feed.batches("test", in_order(np.arange(images), BATCH)):
            count = len(maps.vectors)
            orders = (draw(scramble, shape, rng, count) for scramble, rng in drawn)
            predicted.append(torch.stack([logits(maps, order).argmax(1) for order in orders]))
            advance(count)
    return list(torch.cat(predicted, 1).cpu().split([test.repeats for test in tests]))
