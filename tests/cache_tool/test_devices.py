"""The GPU paths, on a stand-in. test_accelerators.py has what needs a real device."""

import json
import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import analysis
import cache_tool
import followup
from benchmarks import gpu as gpu_suite
from benchmarks.inputs import Inputs
from cache_tool import CachetoolError
from cache_tool.cache.precision import MapCoder
from cache_tool.cache.steps import Cache
from cache_tool.cli.commands import app
from cache_tool.networks.devices import inference_batch
from cache_tool.networks.freezing import lowered
from cache_tool.system import hardware
from cache_tool.training import loop as training
from tests.kit import TINY, centre_crops, flip_bit, relative_error, run, small_cnn
from tests.pretend import pretend

QUICK = TINY | {"epochs": 1, "width": 0.05, "resize": 48}


def test_the_stand_in_refuses_what_a_device_would():
    with pretend("cuda") as gpu:
        there = torch.ones(2).to("cuda")
        with pytest.raises(AssertionError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()
        before = gpu.waits
        assert (float(there.sum()), gpu.waits) == (2, before + 1)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_every_command_runs_on_the_device_and_says_so(workspace, images, kind, caplog, monkeypatch):
    cache_tool.add_data(workspace, "d", images, **QUICK)
    monkeypatch.setattr("analysis.demonstration.RECIPE", QUICK | {"batch": 64})
    monkeypatch.setattr("cache_tool.training.settings.MOST_EPOCHS", 1)
    monkeypatch.setattr("analysis.methods.mirc.steps.CLUSTER_IMAGES", 1)
    shutil.copytree(images, workspace.path / "downloads/demo-84px")
    (workspace.path / "downloads/demo-84px/down").rename(workspace.path / "downloads/demo-84px/arrangement")
    commands = [
        "train", "extract", "followup --no-cache --optimizer adamw --validation --kind linear",
        "followup --scramble local:2,random", "ablate --no-curve --repeats 1", "classes",
        "mirc --limit 1 --max-boxes 50 --models base,spatial --class down",
        f"mirc --max-boxes 50 --models scrambled --image {images}/down/00.png",
        f"features {images} --layer all --pool none", f"evaluate --on {images} --repeats 1",
        f"reliance {images}/down --grid 2", f"evidence {images}/down/00.png",
        f"evidence {images}/down/00.png --condition spatial",
    ]  # fmt: skip
    with pretend(kind), caplog.at_level(logging.INFO, "cachetool"):
        for words in [*(f"{command} --dataset d --erf 11" for command in commands), "demo"]:
            done = CliRunner().invoke(app, [*words.split(), "--workspace", str(workspace.path)], catch_exceptions=False)
            assert done.exit_code == 0, words
        analysis.rsa(workspace, "d", erf=11)
        own = {"backbone": small_cnn(), "size": 32}
        analysis.rsa(workspace, stimuli=images / "down", **own)
        analysis.mirc(workspace, image=images / "down/00.png", max_boxes=50, **own)
        cache_tool.extract(workspace, "d", layer="early,late", **own)
        assert analysis.study(workspace, "d", erf=11, dry_run=True)["device"] == kind
        cache = cache_tool.extract(workspace, "d")
        flip_bit(cache.path / "test/features/c.0.0.0.0.0")
        assert [row["outcome"] for row in cache_tool.verify(workspace)] == ["rebuilt"]
    assert f"({kind})" in caplog.text and cache.manifest["run"]["device"] == kind
    test, base = cache_tool.open_cache(cache.path).test, cache_tool.load_base(cache_tool.train(workspace, "d"))
    truth = base.forward_features(torch.stack([base.transform(images / path) for path in test.paths])).detach()
    assert relative_error(torch.stack([maps for maps, _ in test]), truth) < 0.01


@pytest.mark.parametrize("route", [None, *gpu_suite.ROUTES], ids=lambda route: route.name if route else "base")
def test_a_training_step_never_makes_the_host_wait(workspace, images, monkeypatch, route):
    cache_tool.add_data(workspace, "d", images, **QUICK | {"epochs": 2})
    waits, epoch = [], training.train_epoch

    def counted(*given):
        before = gpu.waits
        epoch(*given)
        waits.append(gpu.waits - before)

    if route:
        cache_tool.extract(workspace, "d")
        monkeypatch.setattr(Cache, "routes", lambda *given: [route])
    monkeypatch.setattr(training, "train_epoch", counted)
    with pretend("cuda") as gpu:
        if route:
            followup.train_followup(workspace, "d", scramble="none,random", optimizer="adamw", epochs=2)
        else:
            cache_tool.train(workspace, "d")
    assert waits[1:] == [0]  # The first epoch sends a few constants.


def test_a_driver_that_torch_cannot_use_stops_the_job_and_the_cpu_goes_on(trained, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "99"}
    words = ["followup", "--dataset", "tiny", "--epochs", 1]
    refused = run(trained, *words, env=variables)
    assert (refused.returncode, "Plan" in refused.stderr, trained.drafts()) == (1, False, [])
    assert "cannot be used" in refused.stderr and "--device cpu" in refused.stderr
    assert "CPU core" in run(trained, *words, "--device", "cpu", env=variables).stderr


def test_a_card_that_torch_has_no_code_for_is_refused(monkeypatch):
    with pretend("cuda"), monkeypatch.context() as patch, pytest.raises(CachetoolError, match=r"capability 7\.0"):
        patch.setattr("torch.cuda.get_device_capability", lambda: (7, 0))
        hardware.processor("auto")


SETTINGS = """
import torch
from cache_tool.networks.float32 import true_float32
backends = torch.backends
def state():
    values = []
    for name in ("torch.get_float32_matmul_precision()", "backends.cudnn.allow_tf32", "backends.cudnn.benchmark",
                 "backends.cuda.matmul.fp32_precision", "backends.cudnn.conv.fp32_precision",
                 "backends.mkldnn.matmul.fp32_precision"):
        try:
            values.append(eval(name))
        except (RuntimeError, AttributeError):
            values.append(None)
    return values
old = ["pass", "torch.set_float32_matmul_precision('medium')", "backends.cudnn.benchmark = True"]
new = ["backends.cudnn.conv.fp32_precision = 'ieee'", "backends.fp32_precision = 'tf32'",
       "torch.set_float32_matmul_precision('highest')", "backends.cuda.matmul.fp32_precision = 'tf32'"]
for choice in old + new * hasattr(backends, "fp32_precision"):
    exec(choice)
    before = state()
    with true_float32():
        assert all(value in (None, False, "highest", "ieee") for value in state()), (choice, state())
    assert state() == before, (choice, before, state())
"""


def test_float32_is_true_under_any_of_the_callers_settings_which_are_restored():
    done = subprocess.run([sys.executable, "-c", SETTINGS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_memory_that_torch_keeps_for_reuse_counts_as_free(monkeypatch):
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda: 7e9)
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda: 1e9)
    with pretend("cuda", free=1e9):
        assert (hardware.processor("cuda").gpu_memory, inference_batch(torch.device("cuda"), 224)) == (7e9, 32)


def test_inference_batches_shrink_until_they_fit(trained, images):
    shutil.rmtree(trained.path / "caches")
    options = {"erf": 11, "models": "base", "limit": 2, "max_boxes": 50}
    with pretend("cuda") as gpu:
        gpu.largest_batch = 7
        test = cache_tool.open_cache(cache_tool.extract(trained, "tiny")).test
        assert analysis.mirc(trained, "tiny", **options).rows
    truth = cache_tool.load_base(cache_tool.train(trained, "tiny")).forward_features(centre_crops(images, test.paths))
    assert relative_error(torch.stack([maps for maps, _ in test]), truth.detach()) < 0.01


def test_norm_layers_follow_their_input_to_sixteen_bits():
    with pretend("cuda"), torch.no_grad():
        network = nn.Sequential(nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4), nn.LayerNorm(8), nn.Conv2d(4, 4, 1)).to("cuda")
        images = torch.rand(2, 3, 8, 8).to("cuda")
        low = lowered(network, images, 0, torch.float16)(images)
        assert low.dtype == torch.float16 and relative_error(low.cpu(), network(images).cpu()) < 0.01


def test_recomputing_starts_again_in_float32_when_float16_overflows(trained, monkeypatch):
    call, calls = MapCoder.run, []

    def overflowing(self, *given):
        maps = call(self, *given)
        calls.append(maps.dtype)
        return maps * torch.inf if calls.count(torch.float16) > 12 and maps.dtype == torch.float16 else maps

    monkeypatch.setattr(MapCoder, "usual_share", lambda self, pixels: 0.5)
    monkeypatch.setattr(MapCoder, "run", overflowing)
    with pretend("cuda"):
        result = followup.train_followup(trained, "tiny", cache=False, epochs=3, kind="linear")
    curve = np.loadtxt(result.path / "curve.csv", delimiter=",", skiprows=1)
    assert (calls[0], calls[-1], len(curve)) == (torch.float16, torch.float32, 3) and np.isfinite(curve).all()


def test_a_factory_may_return_a_module_on_the_gpu(trained):
    def head(channels, classes):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)).to("cuda")

    def backbone():
        return nn.Sequential(nn.Conv2d(3, 8, 4, 4)).to("cuda")

    with pretend("cuda"):
        result = followup.train_followup(trained, "tiny", network=head, backbone=backbone, layer="0", epochs=1)
        assert followup.load(result, network=head, backbone=backbone)(torch.rand(1, 3, 32, 32)).shape == (1, 3)


def test_windows_gets_one_message_that_names_wsl():
    script = "import sys; sys.platform = 'win32'; import cache_tool.cli.main"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (1, 1, True)


def test_the_gpu_suite_checks_and_times_everything(tmp_path):
    recipe = gpu_suite.PAPER | {"size": 32, "width": 0.125, "epochs": 1}
    with pretend("cuda"):
        assert gpu_suite.main(Inputs(tmp_path), tmp_path / "gpu.json", 40, recipe, repeats=1) is None
    found = json.loads((tmp_path / "gpu.json").read_text())
    assert (len(found["checks"]), len(found["timings"]), "cuda" in found["card"]) == (5, 10, True)
    assert all(row["passed"] for row in found["checks"]) and all(row["ratio"] > 0 for row in found["timings"])
