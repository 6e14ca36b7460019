"""Any kind of images gives the same pixels, in the order in which they were given."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import analysis
import cache_tool
from cache_tool import CachetoolError, open_model
from tests.kit import ROOT, TINY, picture, small_cnn

PATHS = ["a/0.png", "a/1.png", "b/2.png", "b/3.png", "b/4.png"]
OPTIONS = {"size": 32, "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
PIPELINE = transforms.Compose([transforms.Resize(37), transforms.CenterCrop(32), transforms.ToTensor()])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("given")
    for seed, path in enumerate(PATHS):
        Image.open(picture(root / path, seed, (6, 6))).resize((50, 50), 3).save(root / path)
    (root / "table.csv").write_text("\n".join(["path", *PATHS]))
    return root


@pytest.fixture(scope="module")
def model():
    return open_model(small_cnn(), **OPTIONS)


def opened(folder):
    return [Image.open(folder / path) for path in PATHS]


def tensor(folder):
    return torch.from_numpy(np.stack(opened(folder))).permute(0, 3, 1, 2)


def maps(model, images, **options):
    return model.features(images, "late", "none", **options)["late"]


@torch.no_grad()
def expected(folder):
    crops = transforms.Normalize(OPTIONS["mean"], OPTIONS["std"])(torch.stack(list(map(PIPELINE, opened(folder)))))
    return crops, small_cnn()[:2](crops), small_cnn()(crops).softmax(1)


@pytest.mark.parametrize(
    "give",
    [
        str,
        lambda folder: folder / "table.csv",
        lambda folder: [folder / path for path in PATHS],
        lambda folder: np.array([str(folder / path) for path in PATHS]),
        lambda folder: pd.Series([str(folder / path) for path in PATHS], index=range(9, 4, -1)),
        opened,
        lambda folder: [image.convert("RGBA") for image in opened(folder)],
        lambda folder: np.stack(opened(folder)),
        lambda folder: np.stack(opened(folder)) / 255,
        lambda folder: [folder / PATHS[0], opened(folder)[1], *tensor(folder)[2:]],
        tensor,
        lambda folder: (tensor(folder) / 255).requires_grad_(),
        lambda folder: TensorDataset(tensor(folder), torch.arange(5)),
        ImageFolder,
        lambda folder: Subset(ImageFolder(folder, transforms.ToTensor()), range(5)),
    ],
)
def test_every_kind_of_images_gives_the_same_numbers(model, folder, give):
    _, truth, chances = expected(folder)
    np.testing.assert_allclose(maps(model, give(folder)), truth, atol=0.01 * truth.max())
    np.testing.assert_allclose(model.predict(give(folder)), chances, atol=1e-5)


def test_normalised_tensors_are_taken_only_when_declared(model, folder):
    crops, _, chances = expected(folder)
    np.testing.assert_allclose(model.predict(crops, preprocessed=True), chances, atol=1e-5)
    np.testing.assert_allclose(model.predict(TensorDataset(crops), preprocessed=True), chances, atol=1e-5)
    with pytest.raises(CachetoolError, match="preprocessed=True"):
        model.predict(crops)
    for wrong in (crops[..., :20], tensor(folder), folder, torch.rand(2, 4, 32, 32)):
        with pytest.raises(CachetoolError, match="With preprocessed=True"):
            model.predict(wrong, preprocessed=True)


@torch.no_grad()
def test_a_network_of_one_channel_takes_its_own_normalised_input():
    network, images = nn.Sequential(nn.Conv2d(1, 4, 3)), torch.randn(2, 1, 32, 32)
    features = open_model(network, size=32, mean=0.5, std=0.2).features(images, "0", "max", preprocessed=True)
    np.testing.assert_allclose(features["0"], network(images).amax((2, 3)), rtol=0.02)


def test_labels_come_from_folders_pairs_and_a_datasets_classes(model, folder):
    labels = [path[0] for path in PATHS]
    for given in (folder, ImageFolder(folder), list(zip(opened(folder), labels, strict=True))):
        assert list(model.gather(given).labels) == labels
    assert list(model.gather(Subset(ImageFolder(folder), [4, 0])).labels[:]) == ["b", "a"]
    numbered = model.gather(TensorDataset(tensor(folder), torch.tensor([3, 1, 0, 0, 2])))
    assert list(numbered.labels) == list("31002") and numbered.integer_labels


def test_rows_follow_a_table_with_its_repeats(model, folder, workspace, tmp_path):
    rows = [3, 0, 3, 1]
    (tmp_path / "trials.csv").write_text("\n".join(["path", *(str(folder / PATHS[row]) for row in rows)]))
    stored = cache_tool.features(workspace, tmp_path / "trials.csv", backbone=small_cnn(), layer="late", **OPTIONS)
    for features in (stored, model.features(tmp_path / "trials.csv", "late")):
        np.testing.assert_allclose(features["late"], expected(folder)[1][rows].mean((2, 3)), atol=0.01)


def test_pictures_that_come_out_blank_or_identical_are_named(model, tmp_path, caplog):
    shape = np.random.default_rng(0).integers(0, 2, (40, 40, 1), np.uint8) * 255
    Image.fromarray(np.dstack([np.full((40, 40, 3), 255, np.uint8), shape])).save(tmp_path / "white.png")
    Image.fromarray(np.pad(shape[..., 0], ((0, 0), (0, 200)))).save(tmp_path / "aside.png")
    for name, seed in (("a.png", 0), ("b.bmp", 0), ("c.png", 1)):
        picture(tmp_path / name, seed)
    model.predict(tmp_path)
    assert "blank (2): aside.png, white.png" in caplog.text and "(1): a.png = b.bmp." in caplog.text


@pytest.mark.parametrize(
    "wrong",
    [
        None, 3, "", "x" * 9000, b"x", {"a": 1}, [], [3], ["x" * 9000], [[0.5] * 900], np.zeros(9),
        np.zeros((2, 8, 8, 3), int), torch.zeros(2, 5, 8, 8), torch.zeros(3, 8, 8), torch.full((2, 3, 8, 8), 255.0),
        torch.full((2, 3, 8, 8), torch.nan), torch.zeros(2, 2, 3, 8, 8), torch.zeros(()), [{"pixels": 1}], nn.ReLU(),
        torch.zeros(2, 3, 8, 8, device="meta"), DataLoader([0]), iter([]), torch.utils.data.Dataset(),
        np.zeros((0, 3, 8, 8)),
    ],
    ids=lambda wrong: type(wrong).__name__,
)  # fmt: skip
def test_images_of_the_wrong_type_get_a_short_message(model, wrong):
    with pytest.raises(CachetoolError) as refusal:
        model.predict(wrong)
    assert len(str(refusal.value)) < 300


@torch.no_grad()
def test_a_base_scales_deep_images_as_its_dataset_did(workspace, tmp_path):
    rng = np.random.default_rng(0)
    for label, level in (("dim", 1000), ("bright", 3000)):
        (tmp_path / "deep" / label).mkdir(parents=True)
        for number in range(5):
            values = level + rng.integers(0, 900, (36, 36), np.uint16)
            Image.fromarray(values).save(tmp_path / "deep" / label / f"{number}.png")
    cache_tool.add_data(workspace, "deep", tmp_path / "deep", **TINY | {"epochs": 1})
    base = cache_tool.load_base(cache_tool.train(workspace, "deep", erf=11).path)
    levels = np.rint(np.asarray(Image.open(tmp_path / "deep/dim/0.png"))[2:-2, 2:-2] * (255 / 3899))
    truth = base.forward_features(torch.tensor(levels / 255).float().expand(1, 3, -1, -1)).mean((2, 3))[0]
    features = cache_tool.features(workspace, tmp_path / "deep/dim", dataset="deep", erf=11, layer="gap")["gap"]
    assert np.linalg.norm(features[0] - truth.numpy()) < 0.02 * truth.norm()


SLIVERS = """
import resource, sys
from itertools import product
import numpy as np, torchvision.transforms.v2
from PIL import Image
from cache_tool.images.gathering import gather
from cache_tool.recipe import Preprocessing

slivers = [Image.new("RGB", size, (200, 90, 40)) for size in ((30_000, 1), (1, 30_000))]
slivers[0].save(sys.argv[1])
images = gather([sys.argv[1], *slivers, np.asarray(slivers[0]).repeat(2, 0) / 255.001 + 1e-4])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for fit, library in product(("crop", "pad", "squash"), ("ours", "timm", "hf")):
    steps = Preprocessing(256, 224, "bicubic", library == "ours", fit == "squash", fit == "pad", library == "hf")
    assert np.abs(255 * images.crops(steps) - (200, 90, 40)).max() < 1
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (1 if sys.platform == "darwin" else 1024))
"""


def test_a_sliver_of_a_picture_takes_little_memory_under_every_fit_and_library(tmp_path):
    done = subprocess.run([sys.executable, "-c", SLIVERS, tmp_path / "a.png"], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 500e6


@pytest.mark.parametrize("options", [{"repeats": 1000}, {"grid": list(range(2, 500))}, {"repeats": 100}])
def test_more_shuffles_than_fit_in_memory_are_refused_with_the_limit(model, folder, options):
    with pytest.raises(CachetoolError, match="200"):
        analysis.measure_reliance(model, folder, **options)
