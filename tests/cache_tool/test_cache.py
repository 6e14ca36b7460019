import pickle
import shutil
import sys
from types import SimpleNamespace

import cloudpickle
import dask.array
import numpy as np
import pytest
import torch
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import cache_tool
import followup
from cache_tool import CachetoolError, DamageError
from cache_tool.cache.quantising import quantise
from cache_tool.networks.positions import as_vectors
from tests.kit import TINY, centre_crops, flip_bit, relative_error


def sketches(root):
    rng = np.random.default_rng(0)
    for number in range(67):
        image = Image.new("L", (36, 36), 255)
        points = np.sort(rng.integers(0, 36, (2, 2)), 0).ravel().tolist()
        getattr(ImageDraw.Draw(image), ("ellipse", "rectangle")[number % 2])(points, outline=0)
        (root / str(number % 2)).mkdir(parents=True, exist_ok=True)
        image.save(root / str(number % 2) / f"{number}.png")
    return root


@pytest.mark.parametrize(("kind", "bits", "bound"), [("photos", 8, 0.01), ("sketches", 8, 0.01), ("photos", 32, 1e-4)])
def test_plain_zarr_reads_each_views_float32_map_in_its_row(
    workspace, images, tmp_path, monkeypatch, kind, bits, bound
):
    monkeypatch.setattr(
        "cache_tool.system.store.SHARD_BYTES", 30_000
    )  # Several parts, and a last shard that is not full.
    root = images if kind == "photos" else sketches(tmp_path / "sketches")
    cache_tool.add_data(workspace, "d", root, **TINY, bits=bits)
    group = zarr.open_group(cache_tool.extract(workspace, "d").path, mode="r")
    base = cache_tool.load_base(cache_tool.train(workspace, "d"))
    assert (group["test/crops"][:] == [2, 2, 0]).all()
    assert (group["train/crops"][:, :, 2] == [0, 1]).all()
    for split in (group["train"], group["test"]):
        paths = split["paths"][:].tolist()
        assert [group.attrs["classes"][label] for label in split["labels"][:]] == [p.split("/")[0] for p in paths]
        crops = [
            np.asarray(Image.open(root / path).convert("RGB"))[top : top + 32, left : left + 32][:, :: 1 - 2 * flipped]
            for path, views in zip(paths, split["crops"][:].tolist(), strict=True)
            for top, left, flipped in views
        ]
        truth = base.forward_features(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255).detach()
        maps = split["features"][:] * split["scale"][:][:, :, None, None] + split["offset"][:][:, :, None, None]
        assert relative_error(maps.reshape(len(crops), -1), truth.permute(0, 2, 3, 1)) < bound


class Spiked(torch.nn.Conv2d):
    """A red image gets one huge vector, beside which 8 bits lose the rest of its map."""

    def forward(self, images):
        maps = super().forward(images)
        maps[:, :, 0, 0] += 60 * (images[:, 0] - images[:, 1]).mean((1, 2)).gt(0.5)[:, None]
        return maps


@pytest.mark.parametrize("workers", [None, 2])
def test_one_map_outside_the_sample_that_needs_more_bits_gets_them(workspace, images, tmp_path, monkeypatch, workers):
    monkeypatch.setattr("cache_tool.system.store.SHARD_BYTES", 30_000)
    root = shutil.copytree(images, tmp_path / "images")
    cache_tool.add_data(workspace, "d", root, **TINY)
    torch.manual_seed(0)
    model = torch.nn.Sequential(Spiked(3, 8, 1))
    plain = cache_tool.extract(workspace, "d", backbone=model, layer="0")
    victim = root / cache_tool.open_cache(plain).test.paths[-1]  # The sample has training images only.
    Image.fromarray(np.asarray(Image.open(victim)) // 3 + np.array([170, 0, 0], np.uint8)).save(victim)
    if workers:
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
    artifact = cache_tool.extract(workspace, "d", backbone=model, layer="0", workers=workers)
    test = zarr.open_group(artifact.path, mode="r")["test"]
    maps = test["features"][:] * test["scale"][:][:, :, None, None] + test["offset"][:][:, :, None, None]
    truth = model(centre_crops(root, test["paths"][:].tolist())).detach()
    assert quantise(truth, 8).errors(truth).max() > 0.01 > relative_error(maps, truth.permute(0, 2, 3, 1))
    assert (plain.summary["precision"]["bits"], artifact.summary["precision"]["bits"]) == (8, 16)
    assert artifact.manifest["bytes"] < 1.2 * plain.manifest["bytes"]
    assert cache_tool.verify(workspace) == []


def test_open_cache_xarray_and_dask_agree(finished):
    path = cache_tool.extract(finished, "tiny").path
    table = xarray.open_zarr(path, group="train", consolidated=False)
    expected = (table.features * table.scale + table.offset).transpose("image", "view", "channel", "y", "x").values
    cache = cache_tool.open_cache(path)
    maps, labels = next(iter(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(cache.train.view(1))), 100)))
    np.testing.assert_allclose(maps, expected[:, 1], atol=1e-5)
    np.testing.assert_allclose(cache.train[-1][0], expected[-1, 0], atol=1e-5)
    assert (labels.tolist(), cache.train.paths) == (table.labels.values.tolist(), table.paths.values.tolist())
    assert (dask.array.from_zarr(path / "train/features").compute() == table.features.values).all()
    assert len(list(cache.test)) == 15


@given(st.integers(0, 99), st.sampled_from([4, 6, 8, 16, 32]), st.floats(1e-6, 1e6))
def test_a_code_is_within_half_a_step_and_a_constant_channel_is_exact(seed, bits, scale):
    maps = scale * torch.randn(2, 5, 3, 4, generator=torch.Generator().manual_seed(seed))
    maps[:, 0] = maps[:, 0, :1, :1]
    vectors = as_vectors(maps)
    errors = (quantise(maps, bits).values() - vectors).abs().amax(1)
    span = vectors.amax(1) - vectors.amin(1)
    assert (errors <= (0 if bits == 32 else 0.52 * span / (2**bits - 1))).all()


def test_the_vector_that_fills_most_of_a_map_comes_back_to_rounding():
    maps = torch.rand(2, 6, 1, 1, generator=torch.Generator().manual_seed(0)).repeat(1, 1, 5, 5)
    maps[:, :, 1] = 50 * torch.randn(2, 6, 5, generator=torch.Generator().manual_seed(1))
    coded = quantise(maps, 8)
    errors = (coded.values() - as_vectors(maps)).abs()
    assert errors[:, 10:].max() < 1e-4 and (errors <= 0.501 * coded.scale[:, None]).all()


DAMAGE = {
    "flipped bit": flip_bit,
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-40]),
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "file", ["features/c.0.0.0.0.0", "scale/c.0.0.0", "labels/c.0", "paths/c.0", "offset/zarr.json"]
)
def test_damage_stops_a_reader_and_names_the_cure(trained, damage, file):
    path = cache_tool.extract(trained, "tiny").path
    DAMAGE[damage](path / "train" / file)
    with pytest.raises(DamageError, match="cachetool verify"):
        train = cache_tool.open_cache(path).train
        train.read(slice(None), slice(None)), train.paths
    if "paths" not in file:
        with pytest.raises(DamageError, match="cachetool verify"):
            followup.train_followup(trained, "tiny", kind="pointwise")


def test_verify_names_the_damage_and_rebuilds_only_that(trained):
    path = cache_tool.extract(trained, "tiny").path
    broken, sound = path / "test/features/c.0.0.0.0.0", path / "train/features/c.0.0.0.0.0"
    content, inode = broken.read_bytes(), sound.stat().st_ino
    flip_bit(broken)
    assert cache_tool.verify(trained, repair=False)[0]["damage"] == ["test/features/c.0.0.0.0.0 has changed"]
    assert [(row["name"], row["outcome"]) for row in cache_tool.verify(trained)] == [(f"caches/{path.name}", "rebuilt")]
    assert (broken.read_bytes(), sound.stat().st_ino) == (content, inode)
    assert cache_tool.verify(trained) == []


def test_extraction_checks_the_disk_before_it_writes(trained, monkeypatch):
    from cache_tool.cache.extraction import _calibrate

    shutil.rmtree(trained.path / "caches")

    def fill_the_disk(*given):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        return _calibrate(*given)

    monkeypatch.setattr("cache_tool.cache.extraction._calibrate", fill_the_disk)
    with pytest.raises(CachetoolError, match=r"The cache of .* needs about .* 1 kB free"):
        cache_tool.extract(trained, "tiny")
    assert not list(trained.path.rglob("features"))
