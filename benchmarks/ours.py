"""cachetool's side of each comparison: public functions, and single epochs of the loop that they run."""

import os
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import analysis
import cache_tool
import followup
from analysis.methods.mirc.search import search
from benchmarks.harness import Work, device, timed
from benchmarks.inputs import clear
from cache_tool import progress
from cache_tool.artifacts.job import Job
from cache_tool.cache.steps import Cache
from cache_tool.experiments.options import TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.networks.devices import inference_batch, to_images
from cache_tool.networks.float32 import true_float32
from cache_tool.networks.freezing import freeze
from cache_tool.recipe import PRESETS
from cache_tool.system import process
from cache_tool.system.files import files_under
from cache_tool.training.feeds import ImageFeed
from cache_tool.training.learner import Learner
from cache_tool.training.loop import fit, shuffled, train_epoch
from cache_tool.training.settings import Training
from followup.feed_choice import open_feed
from followup.learners import new_learner
from followup.steps import condition_step

PAPER = PRESETS["paper"].schedule
SETTINGS = {"epochs": PAPER.epochs, "batch": PAPER.batch, "learning_rate": PAPER.learning_rate}


def _opened(workspace, erf):
    process.keep_freed_memory()
    workspace = cache_tool.Workspace(workspace)
    scratch = workspace.path / "scratch"
    scratch.mkdir(exist_ok=True)
    return Request.of(workspace, "d", [erf], TrainingOptions, **SETTINGS).trial, Job(workspace, scratch, "auto")


def _epochs(learners, feed, trial, load, reset=None):
    for learner in learners:
        learner.start(device())
    epochs = iter(range(10**6))

    @true_float32()
    def run():
        epoch = next(epochs)
        train_epoch(learners, feed, shuffled(np.arange(trial.dataset.train), PAPER.batch, 0, epoch), epoch, device())

    return Work(run, trial.dataset.train, reset, {"macs": load})


def base_epoch(workspace, erf):
    trial, job = _opened(workspace, erf)
    network = cache_tool.BaseNet(erf, trial.dataset.classes, trial.recipe.width)
    feed = ImageFeed(job.parent(trial.images).path, trial.source.preprocessing, True, device())
    learner = Learner("", network, network.forward_distinct, Training(PAPER, 0))
    return _epochs([learner], feed, trial, 3 * trial.source.load.macs)


def evict(folder):
    """Drop a folder's files from the page cache."""
    for file in files_under(Path(folder)):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def followup_epoch(workspace, erf, conditions, cold=False, route=None):
    """On the feed that 75 epochs would get, or on a ``route``. Reading is inside the epoch."""
    trial, job = _opened(workspace, erf)
    steps = [condition_step(trial, name) for name in conditions]
    learners, positions = zip(*(new_learner(step.design, device()) for step in steps), strict=True)
    with patch.object(Cache, "routes", lambda *given: [route]) if route else nullcontext():
        feed, name = open_feed(
            trial, [step.demand for step in steps], np.unique(np.concatenate(positions)), job, device()
        )
    # The input needs no gradient, so the layers that read it cost two passes, and the others three.
    first = {"pointwise": 784 * 1024 * 256}
    macs = sum(
        3 * s.load.macs - first.get(n, 196 * 1024 * 256 + 49 * 1024**2) for s, n in zip(steps, conditions, strict=True)
    )
    work = _epochs(learners, feed, trial, macs, (lambda: evict(job.parent(trial.cache).path)) if cold else None)
    work.extra["feed"] = name
    return work


def long_run(workspace, epochs, **options):
    """A 75-epoch call whose loop ends after ``epochs``, so that its plan and feed are those of the whole run."""
    workspace, extra = cache_tool.Workspace(workspace), {}

    def shortened(learners, *given):
        for learner in learners:
            learner.training = replace(learner.training, schedule=replace(learner.training.schedule, epochs=epochs))
        return fit(learners, *given)

    class Clock(progress.Listener):
        @contextmanager
        def track(self, label, total, done=0):
            start = time.perf_counter()
            yield lambda amount: None
            if label.startswith("Training"):
                extra["epochs"] = time.perf_counter() - start

    def run():
        with patch("followup.training.fit", shortened), patch("cache_tool.progress.listener", Clock()):
            extra["feed"] = followup.train_followup(workspace, "d", **SETTINGS | options).rows[0]["feed"]
        clear(workspace.path, "followups", "sweeps")  # They are not what their keys say.

    return Work(run, extra=extra)


def extract(workspace, **source):
    """The whole call: loading, the precision check, writing, checksums and publication."""
    extra, workspace = {"rates": []}, cache_tool.Workspace(workspace)
    cache = Request.of(workspace, "d", [], **source).trial.cache

    def run():
        artifact = cache_tool.extract(workspace, "d", **source)
        extra.update(artifact.summary, bytes=artifact.manifest["bytes"])
        extra["rates"].append(artifact.summary["images_per_second"])

    def reset():
        if folder := workspace.locate(cache.id):
            workspace.discard(folder)
        if "backbone" in source:  # Its baseline decodes the images on every run too.
            clear(workspace.path, "images")

    return Work(run, cache.maps, reset, extra)


def features(workspace, images, backbone):
    """Another pooling than the command's, so that neither finds the other's result."""
    options = {"backbone": backbone, "layer": "layer1,layer2,layer3,layer4", "pool": "max"}
    __import__("timm")
    return Work(lambda: cache_tool.features(cache_tool.Workspace(workspace), images, **options))


def decode(images, count):
    """Adding a dataset, which checks every file, and then decoding it."""

    def run():
        with tempfile.TemporaryDirectory(dir=Path(images).parent) as folder:
            workspace = cache_tool.Workspace(folder)
            cache_tool.add_data(workspace, "d", images)
            request = Request.of(workspace, "d", [11])
            request.build([request.trial.images])

    return Work(run, count)


def read_cache(workspace, reader):
    """Shuffled batches of 64 maps as float32, through open_cache or through zarr alone."""
    path = cache_tool.extract(cache_tool.Workspace(workspace), "d").path
    train = cache_tool.open_cache(path).train
    if reader == "ours":
        process.keep_freed_memory()
        return Work(lambda: sum(1 for _ in torch.utils.data.DataLoader(train, 64, shuffle=True)), len(train))
    import zarr

    features, scale, offset = (zarr.open_array(path / "train" / n, mode="r") for n in ("features", "scale", "offset"))
    batches = np.random.default_rng(0).permutation(len(train)).reshape(-1, 64).tolist()
    return Work(
        lambda: [np.stack([features[n, 0] * scale[n, 0] + offset[n, 0] for n in b]).shape for b in batches], len(train)
    )


def quick_functions(workspace):
    """The public functions that only look things up, or load them."""
    workspace, times = cache_tool.Workspace(workspace), {}
    commands = [cache_tool.train, cache_tool.extract, followup.train_followup, followup.ablate]
    commands += [analysis.classes, analysis.rsa, analysis.mirc, analysis.study]
    base, cache, network = (function(workspace, "d", erf=11) for function in commands[:3])
    calls = [partial(function, workspace, "d", erf=11) for function in commands]
    calls += [partial(f, workspace) for f in (analysis.report, cache_tool.list_data, cache_tool.list_artifacts)]
    calls += [
        partial(cache_tool.load_base, base),
        partial(cache_tool.open_cache, cache),
        partial(followup.load, network),
    ]
    calls += [partial(cache_tool.BaseNet, 227, 1000), partial(followup.FollowUpNet, 1024, 1000)]
    calls += [partial(followup.permutation, "local:2", (28, 28))]
    calls += [partial(analysis.noise_ceiling, np.random.default_rng(0).random((5, 400, 400)), "spearman")]
    return Work(lambda: times.update({f"`{call.func.__name__}`": timed(call) for call in calls}), extra=times)


def mirc_levels(base, crops, levels=10):
    process.keep_freed_memory()
    with np.load(crops) as arrays:
        images, labels = to_images(arrays["pixels"], device()), arrays["labels"].tolist()
    model, extra = cache_tool.load_base(base), {}
    model = torch.nn.Sequential(freeze(model.trunk, images[:1]), model.head.to(device()))

    @true_float32()
    def run():
        batch = inference_batch(device(), images.shape[-1])
        found = dict(search(model, zip(images, labels, strict=True), batch, every_leaf=False, levels=levels))
        extra["levels"] = [found[n][0].level if found[n] else None for n in range(len(labels))]

    return Work(run, len(labels), extra=extra)


def find_mircs(base, crops):
    with np.load(crops) as arrays:
        pairs = list(zip(to_images(arrays["pixels"], device()), arrays["labels"].tolist(), strict=True))
    model = cache_tool.load_base(base).to(device())
    return Work(lambda: [analysis.find_mircs(model, *pair) for pair in pairs], len(pairs))
