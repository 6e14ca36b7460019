"""The training loop. It serves bases and follow-ups, and several networks that share one feed."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cache_tool import progress
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import BatchNorm, send
from cache_tool.training.feeds import Draw, Feed, in_order
from cache_tool.training.learner import Learner
from cache_tool.training.predictions import accuracies, balanced_accuracy

CHECKPOINT_SECONDS = 120  # Also at the end of every epoch.
NORM_IMAGES = 2048
CURVE_NORM_IMAGES = 256  # Or a sixteenth of the training images, so that the curve stays a small part of an epoch.
CURVE_TEST_IMAGES = 512
SCORING_BATCH = 32


def shuffled(rows: np.ndarray, batch: int, *seed: int) -> list[Draw]:
    """The rows in random order. Batches differ in size by one at most, so none is too small for BatchNorm."""
    order = rows[np.random.default_rng(seed).permutation(len(rows))]
    batches = np.array_split(order, max(1, min(-(-len(rows) // batch), len(rows) // 2)))
    return [Draw(some, (*seed, 1 + place)) for place, some in enumerate(batches)]


def train_epoch(
    learners: Sequence[Learner], feed: Feed, draws: Sequence[Draw], epoch: int,
    device: torch.device, advance: progress.Advance = lambda count: None,
) -> None:  # fmt: skip
    """Take each learner from where it stands in this epoch's draws to the end of them."""
    first, per_epoch = min(learner.steps for learner in learners), len(draws)
    draws = draws[first - epoch * per_epoch :]
    for learner in learners:
        learner.network.train()
    saved = clock = time.perf_counter()
    for step, (draw, batch) in enumerate(zip(draws, feed.batches("train", draws), strict=True), first):
        labels = send(feed.labels["train"][draw.rows], device)
        due = [learner for learner in learners if learner.steps == step]
        for learner in due:
            _seed_dropout(device, learner.training.seed << 32 | step)
            learner.step(batch, labels, learner.training.rate(step, per_epoch))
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
    """A user's network may draw random numbers. They must not depend on the others in its group, or on a resumption."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(hash((seed,)) % 2**32)
    else:
        getattr(torch, device.type).manual_seed(seed)


@torch.no_grad()
def recompute_norms(learners: Sequence[Learner], feed: Feed, draws: Sequence[Draw]) -> np.ndarray:
    """Give BatchNorm the statistics of the weights as they stand. Returns each balanced accuracy on the draws.

    Running averages lag behind the weights. With them, an ERF11 base on sketches swings by 20 points
    between late epochs, which would pass for a follow-up's gain.
    """
    norms = [layer for learner in learners for layer in learner.network.modules() if isinstance(layer, BatchNorm)]
    momenta = [norm.momentum for norm in norms]
    for learner in learners:
        learner.network.eval()
    for norm in norms:
        norm.reset_running_stats()
        norm.train()
    predicted = []
    for done, batch in enumerate(feed.batches("train", draws)):
        for norm in norms:
            norm.momentum = 1 / (done + 1)
        predicted.append(_classes(learners, batch))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        norm.eval()
    labels = feed.labels["train"][np.concatenate([draw.rows for draw in draws])]
    return balanced_accuracy(torch.cat(predicted, 1).cpu().numpy(), labels)


def _classes(learners: Sequence[Learner], batch: object) -> torch.Tensor:
    return torch.stack([learner.logits(batch).argmax(1) for learner in learners])


@torch.no_grad()
def predict(learners: Sequence[Learner], feed: Feed, split: str, rows: np.ndarray) -> np.ndarray:
    """Each learner's predicted classes for the given images: (learners, rows).

    This is float32 even for the learning curve: in bfloat16, an ERF11 base's points on sketches swing by 20.
    """
    batches = feed.batches(split, in_order(rows, SCORING_BATCH))
    return torch.cat([_classes(learners, batch) for batch in batches], 1).cpu().numpy()


def fit(
    learners: Sequence[Learner], feed: Feed, seed: int, device: torch.device, held_out: np.ndarray | None = None
) -> list[dict[str, Any] | CachetoolError]:
    """Train the learners, and return their scores. A result does not depend on the other learners or on interruptions.

    The learners have the same epochs and batch, and ``seed`` decides their batches. The training rows in
    ``held_out`` are only scored. A learner that diverges has an error as its result, and the others go on.
    """
    labels, schedule = feed.labels["test"], learners[0].training.schedule
    rows = np.setdiff1d(np.arange(len(feed.labels["train"])), [] if held_out is None else held_out)
    # Shifted maps repeat their edges, and test maps do not.
    norm_draws = [draw._replace(shifted=False) for draw in shuffled(rows, schedule.batch, seed, 1 << 20)]
    per_epoch = len(norm_draws)
    for learner in learners:
        learner.start(device)
    done = min(learner.steps for learner in learners) * len(rows) // per_epoch
    title = learners[0].title + (f" and {len(learners) - 1} more" if len(learners) > 1 else "")

    def settle(group: Sequence[Learner], images: int) -> np.ndarray:
        return recompute_norms(group, feed, norm_draws[: -(-images // schedule.batch)])

    sample = np.unique(np.linspace(0, len(labels) - 1, CURVE_TEST_IMAGES).astype(int))
    with progress.listener.track(f"Training {title}", schedule.epochs * len(rows), done) as advance:
        for epoch in range(schedule.epochs):
            going = [learner for learner in learners if not (learner.diverged or learner.trained)]
            if due := [learner for learner in going if len(learner.curve) == epoch]:
                train_epoch(due, feed, shuffled(rows, schedule.batch, seed, epoch), epoch, device, advance)
                settle(due, min(CURVE_NORM_IMAGES, -(-len(rows) // 16)))
                for learner, predicted in zip(due, predict(due, feed, "test", sample), strict=True):
                    rate = learner.training.rate(learner.steps - 1, per_epoch)
                    learner.end_epoch(len(rows), rate, float(np.mean(predicted == labels[sample])))
                    learner.save_checkpoint()
    scores = {"train_accuracy": settle(learners, NORM_IMAGES)}
    for learner in learners:
        learner.take_final_weights()  # With the statistics that they were saved with.
    if held_out is not None:
        right = predict(learners, feed, "train", held_out) == feed.labels["train"][held_out]
        scores["validation_accuracy"] = right.mean(1)
    results: list[dict[str, Any] | CachetoolError] = []
    for place, predicted in enumerate(predict(learners, feed, "test", np.arange(len(labels)))):
        learner = learners[place]
        if learner.diverged or not learner.check():
            results.append(CachetoolError(f"The loss of {learner.title} is no longer finite, so it was not saved."))
            continue
        learner.predicted = predicted
        results.append(
            accuracies(predicted[None], labels)
            | {name: float(values[place]) for name, values in scores.items()}
            | {"images_per_second": schedule.epochs * len(rows) / learner.seconds if learner.seconds else None}
        )
    return results
