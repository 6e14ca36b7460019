"""Results in 16 bits, which are forced on: within 1% for each image, and the same whatever is run beside it."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn

import cache_tool
from cache_tool.models import probes
from cache_tool.models.frozen import Frozen
from tests.kit import photos, relative_error

PLAIN = {"mean": 0.5, "std": 0.25, "size": 32, "fit": "squash"}


@pytest.fixture(autouse=True)
def sixteen_bits(monkeypatch):
    monkeypatch.setattr("cache_tool.models.frozen.low_dtype", lambda device: torch.bfloat16)


def network():
    torch.manual_seed(0)
    layers = [part for n in (3, 16, 16, 16) for part in (nn.Conv2d(n, 16, 3, padding=1, bias=False), nn.ReLU())]
    return nn.Sequential(*layers).eval()


@pytest.fixture
def mixed(tmp_path):
    """Photos, sketches, silhouettes, blanks, and a picture on which the network's input nearly cancels."""
    root, rng = photos(tmp_path / "mixed", [f"a/{n}.png" for n in range(6)]), np.random.default_rng(0)
    (root / "b").mkdir()
    for number in range(6):
        drawn = Image.new("RGB", (32, 32), "white")
        corners = rng.integers(4, 28, 8).tolist()
        ImageDraw.Draw(drawn).line(corners, 0, 2) if number % 2 else ImageDraw.Draw(drawn).polygon(corners, 0)
        drawn.save(root / f"b/{number}.png")
    for level in (0, 127, 255):
        Image.new("RGB", (32, 32), (level,) * 3).save(root / f"b/blank{level}.png")
    Image.fromarray(rng.integers(126, 130, (32, 32, 3), np.uint8)).save(root / "b/faint.png")
    return root


def truth(root, paths):
    pixels = np.stack([Image.open(root / path).resize((32, 32), Image.Resampling.BILINEAR) for path in paths])
    return network()((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25).detach()


def test_pictures_are_told_apart_by_kind():
    for kind in (probes.PHOTO, probes.DRAWING):
        assert np.mean(probes.picture_kinds(probes.probe_pictures(kind, 96)) == kind) > 0.8
    assert probes.picture_kinds(np.full((1, 96, 96, 3), 0.3, np.float32)).tolist() == [probes.FAINT]


def test_features_are_within_the_bound_and_depend_on_no_neighbour_or_history(workspace, mixed, tmp_path):
    options = PLAIN | {"backbone": network(), "layer": "7", "pool": "none"}
    cache_tool.features(workspace, mixed / "a", **options)
    later = cache_tool.features(workspace, mixed, **options)
    assert 1e-4 < relative_error(later["7"], truth(mixed, later.paths)) < 0.01  # Some of it did run in 16 bits.
    fresh = cache_tool.features(cache_tool.Workspace(tmp_path / "fresh"), mixed, **options)
    model = cache_tool.open_model(network(), **PLAIN)
    alone = np.concatenate([model.features(mixed / path, "7", "none")["7"] for path in later.paths])
    assert max(relative_error(fresh["7"], later["7"]), relative_error(alone, later["7"])) < 1e-3


def test_cached_maps_are_within_the_bound_also_for_images_added_later(workspace, mixed, tmp_path):
    root = photos(tmp_path / "growing", [f"{name}/p{n}.jpg" for name in "ab" for n in range(3)])
    for _ in range(2):
        cache_tool.add_data(workspace, "d", root, preset="small", views=1, flip=False)
        cache = cache_tool.open_cache(cache_tool.extract(workspace, "d", backbone=network(), layer="7", **PLAIN))
        shutil.copytree(mixed, root, dirs_exist_ok=True)
    maps = torch.stack([maps for split in (cache.train, cache.test) for maps, _ in split])
    rows = [row for row, path in enumerate(cache.train.paths + cache.test.paths) if path.endswith(".png")]
    paths = np.array(cache.train.paths + cache.test.paths)[rows]
    assert len(rows) == 16 and relative_error(maps[rows], truth(mixed, paths)) < 0.01


class Template(nn.Module):
    """It gives how an image's map differs from that of one picture."""

    def __init__(self, picture):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv2d(3, 8, 1, bias=False)
        self.known = 0.99 * self.conv(picture).detach()

    def forward(self, images):
        return self.conv(images).float() - self.known


@torch.no_grad()
def test_an_output_that_is_small_for_its_kind_is_run_again_in_float32():
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(1))
    template = Template(images[:1])
    frozen = Frozen(template, 32, torch.device("cpu"), room=lambda truth: 0.03)
    assert relative_error(frozen.at(frozen.lowering(probes.PHOTO).exact_share)(images), template(images)) > 0.1
    assert relative_error(frozen(images, np.full(2, probes.PHOTO))[0], template(images)) < 0.03
