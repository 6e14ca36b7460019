"""Training follow-ups that share a source, on one feed."""

from collections.abc import Sequence

import numpy as np

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.cache.routes import Demand
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.splitting import make_split
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import computing
from cache_tool.training.loop import fit
from followup.classifiers import PERMUTATION
from followup.custom import record_logits
from followup.design import Design
from followup.feed_choice import open_feed, recomputing
from followup.learners import fixed_permutation, new_learner
from followup.scrambles import ORDERLESS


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
    """Train and save follow-ups. Without ``demands`` on the cache, they train on fresh crops."""
    job, members = jobs[0], list(zip(designs, jobs, strict=True))
    held_out = validation_rows(trial, job) if trial.training.validation else None
    with computing(job.device, gradients=True) as device:
        learners, read = zip(*(new_learner(design, device, job.scratch) for design, job in members), strict=True)
        positions = np.unique(np.concatenate(read))
        if demands:
            feed, name = open_feed(trial, demands, positions, job, device)
        else:
            feed, name = recomputing(trial, positions, job, device, fresh=True), "recomputed"
        results = fit(learners, feed, trial.seed, device, held_out)
        if feed.overflowed():  # No checkpoint was saved from then on.
            learners = tuple(new_learner(design, device, job.scratch)[0] for design, job in members)
            results = fit(learners, feed, trial.seed, device, held_out)
    summaries: list[Summary | CachetoolError] = []
    for (design, job), learner, result in zip(members, learners, results, strict=True):
        if isinstance(result, CachetoolError):
            advice = "Use a lower --learning-rate. Any follow-ups that trained beside it are kept."
            summaries.append(CachetoolError(f"{result} {advice}"))
            continue
        learner.save(job.folder, feed.labels["test"])
        if not isinstance(design.network, str):
            record_logits(design, job.folder)
        if design.scramble != ORDERLESS:
            np.save(job.folder / PERMUTATION, fixed_permutation(design))
        summaries.append(result | {"feed": name, "shifted": bool(feed.views and feed.views.shifts)})
    return summaries
