import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import qmc
from torch import nn

import cache_tool
import followup
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.planning import Plan
from cache_tool.cache.reading import CachedSplit
from cache_tool.cache.routes import MapRoute
from cache_tool.cache.steps import Cache
from cache_tool.cache.views import Views, shifted_lines, view_places
from cache_tool.experiments.options import SweepOptions
from cache_tool.experiments.request import Request
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import digest
from cache_tool.system.hardware import Processor
from cache_tool.training.feeds import Draw
from followup.feed_choice import open_feed, recomputing
from followup.steps import FollowUp
from tests.kit import TINY, relative_error, stripes

CPU = torch.device("cpu")
ROOMY = TINY | {"size": 48, "resize": 64, "epochs": 2, "views": 3}  # Crops can move by two positions.
ROUTES = [
    MapRoute("resident", 0, True, 1.0),
    MapRoute("partly resident", 0, True, 0.4),
    MapRoute("streamed", 0, True),
    MapRoute("recomputed", 0, False),
]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return stripes(tmp_path_factory.mktemp("roomy") / "images", count=15, side=64)


@pytest.fixture(scope="module")
def extracted(photos):
    workspace = cache_tool.Workspace(photos.parent / "workspace")
    cache_tool.add_data(workspace, "d", photos, **ROOMY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cache_tool.cache.routes.LONG_ROW", 1)  # As at the paper's size.
        cache_tool.extract(workspace, "d")
    return workspace


@pytest.fixture
def roomy(extracted, tmp_path):
    return cache_tool.Workspace(shutil.copytree(extracted.path, tmp_path / "roomy"))


def force(monkeypatch, route):
    monkeypatch.setattr(Cache, "routes", lambda *given: [route])


def one_batch(workspace, positions, draw):
    trial = Request.of(workspace, "d", [11]).trial
    job = Job(workspace, workspace.path, "cpu")
    feed, _ = open_feed(trial, [FollowUp(trial).demand], np.unique(positions), job, CPU)
    (maps,) = feed.batches("train", [draw])
    return maps.take(torch.from_numpy(positions)), feed.views


@torch.no_grad()
def test_a_shifted_erf11_map_is_the_map_of_the_shifted_crop_away_from_its_edges(extracted, photos):
    draw = Draw(np.arange(36), (5,))
    maps, views = one_batch(extracted, np.arange(36).reshape(6, 6), draw)
    chosen, paths = views.choose("train", draw), cache_tool.open_cache(extracted.folders("caches")[0]).train.paths
    base, moves = cache_tool.load_base(cache_tool.train(extracted, "d")), set()
    for row, path in enumerate(paths):
        top, left, flipped = views.places["train"][row, chosen.views[row]].tolist()
        down, right = int(chosen.rows[row, 2]) - 2, int(chosen.columns[row, 2]) - 2
        top, left = top + 8 * down, left + 8 * right * (1 - 2 * flipped)
        assert 0 <= min(top, left) <= max(top, left) <= 16
        crop = np.array(Image.open(photos / path).crop((left, top, left + 48, top + 48)))[:, :: 1 - 2 * flipped]
        truth = base.forward_features(torch.from_numpy(crop.copy()).permute(2, 0, 1)[None] / 255)
        assert relative_error(maps[row, None, :, 2:-1, 2:-1], truth[..., 2:-1, 2:-1]) < 0.02
        moves.add((down, right))
    assert len(moves) >= 6


@given(st.integers(1, 30), st.integers(-3, 3))
def test_only_the_first_line_comes_from_the_padded_border(side, move):
    (lines,) = shifted_lines(side, np.array([move]))
    assert lines[0] == 0 and all(0 < line < side for line in lines[1:])
    assert all(lines[n] == n + move for n in range(1, side) if 0 < n + move < side)


@pytest.mark.parametrize("positions", [np.arange(36).reshape(6, 6)[::2, ::2].copy(), np.array([[35, 2], [7, 24]])])
@pytest.mark.parametrize("bits", [8, 5])
def test_every_feed_gives_the_same_maps(roomy, photos, monkeypatch, positions, bits):
    cache_tool.add_data(roomy, "d", photos, bits=bits)
    cache_tool.extract(roomy, "d")
    found = []
    for route in ROUTES:
        force(monkeypatch, route)
        found.append(one_batch(roomy, positions, Draw(np.random.default_rng(0).permutation(36), (1, 2)))[0])
    assert found[0].equal(found[1]) and found[0].equal(found[2])
    assert relative_error(found[3].reshape(1, -1), found[0].reshape(1, -1)) < 0.01


@torch.no_grad()
def test_no_cache_runs_the_base_on_a_fresh_crop_of_each_image(extracted, photos):
    trial, positions = Request.of(extracted, "d", [11]).trial, np.array([[0, 8], [21, 35]])
    feed = recomputing(trial, positions.ravel(), Job(extracted, extracted.path, "cpu"), CPU, fresh=True)
    batches = feed.batches("train", [Draw(np.array([0]), (seed,)) for seed in range(12)])
    drawn = torch.cat([maps.take(torch.from_numpy(positions)) for maps in batches]).flatten(1)
    path = cache_tool.open_cache(extracted.folders("caches")[0]).train.paths[0]
    image = torch.from_numpy(np.array(Image.open(photos / path))).permute(2, 0, 1) / 255
    crops = torch.stack([image[:, y : y + 48, x : x + 48] for y in range(17) for x in range(17)])
    every = cache_tool.load_base(extracted.folders("bases")[0]).forward_features(torch.cat([crops, crops.flip(3)]))
    errors, nearest = torch.cdist(drawn.double(), every.flatten(2)[..., positions].flatten(1).double()).min(1)
    assert (errors / drawn.norm(dim=1)).max() < 0.02 and len(set(nearest.tolist())) > 2 * ROOMY["views"]


def test_no_cache_builds_no_cache(roomy):
    shutil.rmtree(roomy.path / "caches")
    summary = followup.train_followup(roomy, "d", cache=False, epochs=2).summary
    assert (summary["feed"], summary["shifted"], roomy.folders("caches")) == ("recomputed", False, [])


def test_streamed_followups_share_reads_and_end_as_resident_ones_trained_alone(roomy, monkeypatch):
    variants = [{}, {"kind": "pointwise"}, {"scramble": "global"}, {"scramble": "random"}]
    force(monkeypatch, ROUTES[0])
    alone = [followup.train_followup(roomy, "d", epochs=3, **variant) for variant in variants]
    shutil.rmtree(roomy.path / "followups")
    force(monkeypatch, ROUTES[2])
    reads, read = [], CachedSplit.read
    monkeypatch.setattr(CachedSplit, "read", lambda self, *given: reads.append(1) or read(self, *given))
    followup.train_followup(roomy, "d", epochs=3)
    for_one = len(reads)
    shutil.rmtree(roomy.path / "followups")
    followup.ablate(roomy, "d", erf=11, epochs=3, conditions="spatial,pointwise,scrambled,orderless")
    assert len(reads) == 2 * for_one
    for variant, resident in zip(variants, alone, strict=True):
        streamed = followup.train_followup(roomy, "d", epochs=3, **variant)
        assert (resident.summary["feed"], streamed.summary["feed"]) == ("resident", "streamed")
        assert streamed.summary["shifted"] and streamed.manifest["weights"] == resident.manifest["weights"]


def planned(workspace, memory=1e9, gpu=0, **options):
    trial = Request.of(workspace, "d", [11], SweepOptions, **options).trial
    processor = Processor("cuda", "", 200, 4, memory, gpu) if gpu else Processor("cpu", "", 2, 4, memory)
    plan = Plan.of(workspace, [FollowUp(trial)], processor)
    return [step.kind for step in plan.steps], plan.rows()[-1]["feed"], plan.describe()


def test_the_plan_takes_the_feed_that_ends_soonest(workspace, photos, monkeypatch):
    cache_tool.add_data(workspace, "d", photos)  # The paper's size, where 297 maps take 241 MB.
    for memory, feed in ((1e9, "resident"), (1e8, "partly resident"), (1e6, "streamed")):
        kinds, chosen, text = planned(workspace, memory)
        assert (kinds[-2], chosen, f"(feed: {feed})" in text) == ("caches", feed, True)
    kinds, chosen, text = planned(workspace, epochs=1)
    assert ("caches" in kinds, chosen, "would take longer than it saves" in text) == (False, "recomputed", True)
    for gpu, feed in ((1e6, "recomputed"), (8e10, "resident")):  # Four cores cannot stream at a GPU's pace.
        assert planned(workspace, 1e6, gpu, epochs=300)[1] == feed
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=8e7))
    kinds, chosen, text = planned(workspace)
    assert ("caches" in kinds, chosen, "does not fit the disk" in text) == (False, "recomputed", True)


def test_a_cache_that_turns_out_too_large_stops_nothing_and_changes_no_key(roomy, monkeypatch):
    options = {"erf": 11, "conditions": "spatial,test-global", "curve": False}
    cached = followup.ablate(roomy, "d", **options)
    for kind in ("caches", "followups", "scrambles", "ablations"):
        shutil.rmtree(roomy.path / kind)

    def over_quota(*given):
        raise OSError(122, "Disk quota exceeded")

    monkeypatch.setattr("errno.EDQUOT", 122)
    monkeypatch.setattr("cache_tool.system.store.ShardWriter.write", over_quota)
    assert followup.ablate(roomy, "d", **options).path == cached.path
    assert followup.train_followup(roomy, "d").summary["feed"] == "recomputed"
    assert (roomy.folders("caches"), list((roomy.path / ".building").iterdir())) == ([], [])
    with pytest.raises(OSError, match="quota"):
        cache_tool.extract(roomy, "d")


class Tokens(nn.Conv2d):
    def __init__(self, strength):
        super().__init__(3, 16, 8, 8)
        self.register_buffer("where", strength * torch.randn(16, 6, 6))

    def forward(self, images):
        return super().forward(images) + self.where


@pytest.mark.parametrize(("strength", "shifted"), [(0, True), (0.1, False)])
def test_maps_whose_vectors_carry_their_position_are_not_shifted(roomy, strength, shifted):
    result = followup.train_followup(roomy, "d", backbone=lambda: nn.Sequential(Tokens(strength)), layer="0", epochs=1)
    assert result.summary["shifted"] is shifted


def source(size, resize, stride):
    return SimpleNamespace(preprocessing=Preprocessing(resize, size), stride=stride, map_shape=(8, 12, 12))


DIGESTS = [digest(str(number).encode()) for number in range(300)]


@given(st.integers(0, 40), st.integers(1, 32), st.integers(1, 9), st.booleans())
def test_views_depend_on_content_alone_and_stay_in_range(slack, stride, count, flip):
    own = source(96, 96 + slack, stride)
    places = view_places(own.preprocessing, "train", DIGESTS, count, flip)
    assert (view_places(own.preprocessing, "train", DIGESTS[:9:-3], count, flip) == places[:9:-3]).all()
    assert 0 <= places.min() <= places[..., :2].max() <= slack
    assert (places[..., 2] == np.arange(count) % 2 * flip).all()
    unshifted = Views(own, {"train": places}, 0).choose("train", Draw(np.arange(9), (1,), shifted=False))
    assert (unshifted.rows == np.arange(12)).all() and (unshifted.columns == np.arange(12)).all()


def test_views_cover_a_position_more_evenly_than_random_ones():
    ours = view_places(Preprocessing(256, 224), "train", DIGESTS, 6, False)[..., :2]
    random = np.random.default_rng(0).integers(33, size=ours.shape)
    even, uneven = (np.mean([qmc.discrepancy(own % 8 / 8, method="WD") for own in both]) for both in (ours, random))
    assert even < 0.7 * uneven and set(ours.ravel()) == set(range(33))
