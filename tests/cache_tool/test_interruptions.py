"""Commands are stopped from outside. Each test waits for a file to appear, never for a time."""

import json
import random
import resource
import signal
import subprocess
import time

import pytest

import cache_tool
from cache_tool.artifacts.artifact import Artifact
from tests.kit import TINY, run, run_json, stripes, words

RECIPE = TINY | {"resize": 384, "size": 32, "batch": 64, "epochs": 2, "views": 12, "width": 0.125}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return stripes(tmp_path_factory.mktemp("many") / "images", count=400, side=12)


def add(workspace, many):
    cache_tool.add_data(workspace, "d", many, **RECIPE)


def contents(workspace):
    artifacts = map(Artifact.open, workspace.all_folders())
    return {artifact.id: artifact.checksums["files"] for artifact in artifacts}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, many):
    workspace = cache_tool.Workspace(tmp_path_factory.mktemp("unbroken"))
    add(workspace, many)
    cache_tool.extract(workspace, "d")
    return contents(workspace)


def start(workspace, *arguments):
    return subprocess.Popen(words(workspace, *arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stop_at(workspace, pattern, number, delay=0.0):
    process = start(workspace, "extract", "--dataset", "d")
    while not list((workspace.path / ".building").glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    time.sleep(delay)
    process.send_signal(number)
    return process.communicate(timeout=120)[1], process.returncode


MOMENTS = [
    "images-*/.scratch/parts/train-0.json",
    "bases-*/.scratch/checkpoint.safetensors",
    "caches-*/train/features/c.0*",
]


def test_kill_9_in_decoding_training_and_extraction_changes_nothing(workspace, many, unbroken):
    add(workspace, many)
    rng, log = random.Random(0), ""
    for moment in ["images-*/train/pixels/c.0*", *MOMENTS]:
        errors, code = stop_at(workspace, moment, signal.SIGKILL, rng.uniform(0, 0.03))
        assert code == -signal.SIGKILL
        log += errors
    run_json(workspace, "extract", "--dataset", "d")
    assert "Training d erf11 seed0: resuming at 50%" in log
    assert contents(workspace) == unbroken
    assert cache_tool.verify(workspace, repair=False) == []


def test_signals_and_a_full_disk_give_a_message_and_lose_no_work(workspace, many, unbroken):
    add(workspace, many)
    for moment, number in zip(MOMENTS, (signal.SIGINT, signal.SIGTERM), strict=False):
        errors, code = stop_at(workspace, moment, number)
        assert (code, "Traceback" in errors) == (128 + number, False)
        assert f"Stopped by {number.name}. Finished work is kept" in errors

    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    full = run(workspace, "extract", "--dataset", "d", preexec_fn=quota)
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert "resuming at 50%" in full.stderr and "Built bases" in full.stderr and "quota is full" in full.stderr
    cache_tool.extract(workspace, "d")
    assert contents(workspace) == unbroken


def test_training_resumes_inside_an_epoch(workspace, finished, images, monkeypatch):
    from cache_tool.training.learner import Learner

    step = Learner.step

    def until_the_sixth(self, *given):
        if self.steps == 6:
            raise KeyboardInterrupt
        step(self, *given)

    cache_tool.add_data(workspace, "tiny", images, **TINY)
    monkeypatch.setattr("cache_tool.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Learner, "step", until_the_sixth)
    with pytest.raises(KeyboardInterrupt):
        cache_tool.train(workspace, "tiny")
    seen = []
    monkeypatch.setattr(Learner, "step", lambda self, *given: seen.append(self.steps) or step(self, *given))
    assert cache_tool.train(workspace, "tiny").checksums == cache_tool.train(finished, "tiny").checksums
    assert seen == list(range(6, 4 * TINY["epochs"]))


def test_of_two_processes_one_builds_and_the_other_waits(trained):
    from cache_tool.experiments.request import Request

    step = Request.of(trained, "tiny", [23]).trial.source
    with trained.lock(step.id):
        processes = [start(trained, "train", "--dataset", "tiny", "--erf", 23, "--json") for _ in range(2)]
        for process in processes:
            assert any("Waiting for another process" in line for line in process.stderr)
    logs = [process.stderr.read() for process in processes]
    assert sorted("Built bases" in log for log in logs) == [False, True]
    assert len({json.loads(process.communicate()[0])["path"] for process in processes}) == 1
