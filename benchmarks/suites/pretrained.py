"""Commands that only run a pretrained network. Each contender is a whole program, start-up included."""

import shutil
import sys

import numpy as np
from scipy.spatial.distance import pdist, squareform

from benchmarks.harness import Timing, command, measure, watch
from benchmarks.inputs import RESNET, clear

RESNET18 = "timm:resnet18.a1_in1k"
VIT = "timm:vit_small_patch16_224.augreg_in21k_ft_in1k"
STAGES = "layer1,layer2,layer3,layer4"
BLOCKS = ",".join(f"blocks.{number}" for number in range(1, 12, 2))


def _ready(inputs, backbone):
    """A workspace that has the weights and nothing else, as the baselines have them downloaded."""
    workspace = inputs.folder / "workspace-pretrained"
    layers = [row["layer"] for row in command(workspace, "layers", "--backbone", backbone).extra["rows"]]
    clear(workspace, *{path.name for path in workspace.iterdir() if path.is_dir()} - {"pretrained", "surveys"})
    return workspace, layers


def _script(module, *words, python=sys.executable):
    return watch([python, "-m", f"benchmarks.{module}", *words])


def features(inputs):
    """Pooled features of 1,000 photos from resnet50, and peak memory from 2,000 to 20,000 images."""
    images, backbone = inputs.images("photos", 1000, 5), RESNET["backbone"]
    workspace, layers = _ready(inputs, backbone)
    words = ("features", images, "--backbone", backbone, "--output", inputs.folder / "features.npz", "--layer")
    ours, task = command(workspace, *words, "all"), ("features", images, backbone[5:], ",".join(layers))
    against = {"hook loop": _script("scripts", *task)}
    if inputs.thingsvision:
        against["thingsvision"] = _script("peer", *task, python=inputs.thingsvision)
    yield f"`features`, {len(layers)} layers", ours, against, ""
    few, words = inputs.images("photos", 250, 5), ("--backbone", backbone, "--layer")
    _ready(inputs, backbone)
    called = measure("ours.features", repeats=1, warm=False, workspace=workspace, images=few, backbone=backbone)
    four, one = (command(workspace, "features", few, *words, names) for names in (STAGES, "layer4"))
    yield (
        "`features`, four layers of 250 photos",
        four,
        {},
        f"{four.seconds / one.seconds:.2f}x the time of the deepest",
    )
    yield "The same from Python, after the imports", called, {}, ""
    words = ("--backbone", RESNET18, "--size", 32, "--layer", "all", "--output", inputs.folder / "features.npz")
    small, large = (command(workspace, "features", inputs.tiny_files(n, 100), *words) for n in (2000, 20_000))
    note = f"{large.seconds / small.seconds:.1f}x the time and {large.peak / small.peak:.2f}x the memory of 2,000"
    yield "`features`, 20,000 images of 32 px", large, {}, note


def added(inputs):
    """Extracting resnet50's layer3 again after 100 photos have joined 1,900, with two views of each."""
    workspace, _ = _ready(inputs, RESNET["backbone"])
    images = inputs.folder / "growing"
    shutil.rmtree(images, ignore_errors=True)
    late = sorted(shutil.copytree(inputs.images("photos", 2000, 5), images).glob("*/*"))[::20]
    for file in late:
        file.rename(file.with_name(f".{file.name}"))
    command(workspace, "data", "add", "d", images, "--views", 2)
    words = ("extract", "--dataset", "d", "--backbone", RESNET["backbone"], "--layer", RESNET["layer"])
    first = command(workspace, *words)
    for file in late:
        file.with_name(f".{file.name}").rename(file)
    again = command(workspace, *words)
    yield "`extract`, 5% more images", again, {"the first time": first}, f"{again.seconds / first.seconds:.0%} of it"


def reliance(inputs):
    """`reliance` with its default layers and grids, on photos."""
    for backbone, count, layers in ((RESNET18, 200, STAGES), (VIT, 40, BLOCKS)):
        workspace, images = _ready(inputs, backbone)[0], inputs.images("photos", count, 5)
        ours = command(workspace, "reliance", images, "--backbone", backbone)
        against = {"hook loop": _script("scripts", "reliance", images, backbone[5:], layers)}
        yield f"`reliance`, {backbone[5:].partition('.')[0]}, {count} photos", ours, against, ""


def brain(inputs):
    """From 92 images to the tested figure for all of resnet50's layers, against four subjects."""
    (workspace, layers), images = _ready(inputs, RESNET["backbone"]), inputs.images("photos", 92, 4)
    subjects, rdms = inputs.folder / "subjects.npy", inputs.folder / "rdms.npz"
    np.save(subjects, [squareform(pdist(one)) for one in np.random.default_rng(0).normal(size=(4, 92, 20))])
    ours = command(workspace, "rsa", "--backbone", RESNET["backbone"], "--stimuli", images, "--reference", subjects)
    against, note = {}, f"{len(ours.extra['scores'])} RDMs"
    if inputs.thingsvision:
        first = _script(
            "peer", "rdms", images, RESNET["backbone"][5:], ",".join(layers), rdms, python=inputs.thingsvision
        )
        second = _script("toolbox", rdms, subjects)
        against = {"thingsvision and rsatoolbox": Timing(first.seconds + second.seconds, first.peak)}
        note += (
            f" against {len(layers)}, which take {first.seconds:.0f} s and {first.peak / 1e9:.1f} GB before rsatoolbox"
        )
    yield "`rsa`, resnet50 on 92 images", ours, against, note
