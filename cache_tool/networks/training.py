"""The training loop. It serves bases and follow-ups, and several networks that share one feed."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from cache_tool import progress
from cache_tool.artifacts.step import Summary
from cache_tool.networks.devices import send
from cache_tool.networks.feeds import Draw, Feed, in_order
from cache_tool.networks.learner import Learner
from cache_tool.networks.predictions import save_predictions
from cache_tool.recipe import Schedule

CHECKPOINT_SECONDS = 120  # Also at the end of every epoch.
NORM_IMAGES = 2048
CURVE_NORM_IMAGES = 256
CURVE_TEST_IMAGES = 512
SCORING_BATCH = 32


def shuffled(count: int, batch: int, *seed: int) -> list[Draw]:
    """All rows in random order. Batches differ in size by one at most, so none is too small for BatchNorm."""
    order = np.random.default_rng(seed).permutation(count)
    batches = np.array_split(order, max(1, min(-(-count // batch), count // 2)))
    return [Draw(rows, (*seed, 1 + place)) for place, rows in enumerate(batches)]


def train_epoch(
    learners: Sequence[Learner], feed: Feed, schedule: Schedule, seed: int, epoch: int,
    device: torch.device, advance: progress.Advance = lambda count: None,
) -> None:  # fmt: skip
    """Take each learner from where it stands in this epoch to the end of it."""
    draws = shuffled(len(feed.labels["train"]), schedule.batch, seed, epoch)
    first = min(learner.steps for learner in learners)
    draws = draws[first - epoch * len(draws) :]
    for learner in learners:
        learner.network.train()
    saved = clock = time.perf_counter()
    for step, (draw, batch) in enumerate(zip(draws, feed.batches("train", draws), strict=True), first):
        labels = send(feed.labels["train"][draw.rows], device)
        due = [learner for learner in learners if learner.steps == step]
        for learner in due:
            _seed_dropout(device, seed << 32 | step)
            learner.step(batch, labels, schedule.rate(epoch))
        now = time.perf_counter()
        for learner in due:
            learner.seconds += now - clock
        clock = now
        advance(len(labels))
        if now - saved > CHECKPOINT_SECONDS and draw is not draws[-1]:
            for learner in due:
                learner.save_checkpoint()
            saved = clock = time.perf_counter()


def _seed_dropout(device: torch.device, seed: int) -> None:
    """A user's network may draw random numbers. They must not depend on its company, or on a resumption."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(hash((seed,)) % 2**32)
    else:
        getattr(torch, device.type).manual_seed(seed)


@torch.no_grad()
def recompute_norms(learners: Sequence[Learner], feed: Feed, draws: Sequence[Draw]) -> None:
    """Give BatchNorm the statistics of the weights as they stand.

    Running averages lag behind the weights. With them, an ERF11 base on sketches swings by 20 points
    between late epochs, which would pass for a follow-up's gain.
    """
    norms = [layer for learner in learners for layer in learner.network.modules() if isinstance(layer, _BatchNorm)]
    momenta = [norm.momentum for norm in norms]
    for learner in learners:
        learner.network.eval()
    for norm in norms:
        norm.reset_running_stats()
        norm.train()
    for done, batch in enumerate(feed.batches("train", draws if norms else [])):
        for norm in norms:
            norm.momentum = 1 / (done + 1)
        for learner in learners:
            learner.logits(batch)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        norm.eval()


@torch.no_grad()
def predict(learners: Sequence[Learner], feed: Feed, rows: np.ndarray) -> np.ndarray:
    """Each learner's predicted classes for the given test images: (learners, rows).

    This is float32 even for the learning curve: in bfloat16, an ERF11 base's points on sketches swing by 20.
    """
    batches = feed.batches("test", in_order(rows, SCORING_BATCH))
    found = [torch.stack([learner.logits(batch).argmax(1) for learner in learners]) for batch in batches]
    return torch.cat(found, 1).cpu().numpy()


def fit(learners: Sequence[Learner], feed: Feed, schedule: Schedule, seed: int, device: torch.device) -> list[Summary]:
    """Train, score and save. A result does not depend on the other learners or on interruptions."""
    labels, count = feed.labels["test"], len(feed.labels["train"])
    norm_draws = shuffled(count, schedule.batch, seed, 1 << 20)
    per_epoch = len(norm_draws)
    for learner in learners:
        learner.start(device)
    done = min(learner.steps for learner in learners) * count // per_epoch
    title = learners[0].title + (f" and {len(learners) - 1} more" if len(learners) > 1 else "")

    def score(group: Sequence[Learner], norm_images: int, rows: np.ndarray) -> np.ndarray:
        recompute_norms(group, feed, norm_draws[: -(-norm_images // schedule.batch)])
        return predict(group, feed, rows)

    sample = np.unique(np.linspace(0, len(labels) - 1, CURVE_TEST_IMAGES).astype(int))
    with progress.listener.track(f"Training {title}", schedule.epochs * count, done) as advance:
        for epoch in range(schedule.epochs):
            if due := [learner for learner in learners if len(learner.curve) == epoch]:
                train_epoch(due, feed, schedule, seed, epoch, device, advance)
                for learner, predicted in zip(due, score(due, CURVE_NORM_IMAGES, sample), strict=True):
                    learner.end_epoch(count, schedule.rate(epoch), float(np.mean(predicted == labels[sample])))
                    learner.save_checkpoint()
    summaries = []
    for learner, predicted in zip(learners, score(learners, NORM_IMAGES, np.arange(len(labels))), strict=True):
        learner.finish()
        summary = save_predictions(learner.job.folder, predicted[None], labels)
        summaries.append(summary | {"images_per_second": schedule.epochs * count / learner.seconds})
    return summaries
