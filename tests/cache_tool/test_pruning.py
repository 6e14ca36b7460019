import shutil

import pytest
import torch

import cache_tool
import followup
from cache_tool.system.files import WEIGHTS
from tests.kit import TINY, flip_bit, picture, run, small_cnn


def states(workspace, kind):
    return sorted(
        ["ok", "superseded"][row["superseded"]]
        for row in cache_tool.list_artifacts(workspace)
        if row["name"].startswith(kind)
    )


def test_prune_frees_only_what_no_recipe_uses_and_asks_first(trained, images):
    assert cache_tool.prune(trained)["rows"] == []
    cache_tool.add_data(trained, "tiny", images, views=1)
    current = cache_tool.extract(trained, "tiny")
    assert [states(trained, kind) for kind in ("bases", "caches", "followups")] == [
        ["ok"],
        ["ok", "superseded"],
        ["superseded"],
    ]
    assert run(trained, "list").stdout.count("superseded") == 2
    refused = run(trained, "prune", input="")
    assert "caches/tiny" in refused.stderr and "--yes" in refused.stderr and len(trained.folders("caches")) == 2
    assert "Freed" in run(trained, "prune", "--yes").stdout
    assert trained.folders("caches") == [current.path] and trained.folders("followups") and trained.folders("images")


def pruned_kinds(workspace, **options):
    return sorted(row["name"].removeprefix(".building/")[:6] for row in cache_tool.prune(workspace, **options)["rows"])


def test_after_pruning_all_every_network_loads_and_nothing_is_trained_again(trained):
    network = followup.train_followup(trained, "tiny")
    (trained.folders("caches")[0] / "notes.txt").write_text("mine")
    own = cache_tool.extract(trained, "tiny", backbone=small_cnn(), layer="late")
    freed = cache_tool.prune(trained, all=True)
    assert {row["name"].split("/")[0] for row in freed["rows"]} == {"images", "caches"}
    assert "needs your own module" in freed["notes"][0] and trained.folders("caches") == [own.path]
    assert next(trained.path.glob("kept/*/notes.txt")).exists() and len(trained.folders("pretrained")) == 1
    assert followup.load(network)(torch.rand(1, 3, 32, 32)).shape == (1, 3) and cache_tool.verify(trained) == []
    assert followup.train_followup(trained, "tiny").manifest == network.manifest
    assert cache_tool.extract(trained, "tiny").manifest["lineage"] == network.manifest["lineage"]


@pytest.fixture
def photos(trained, images, tmp_path):
    """The images of `trained`, in a folder that may be changed."""
    cache_tool.add_data(trained, "tiny", shutil.copytree(images, tmp_path / "photos"), replace=True)
    return tmp_path / "photos"


@pytest.mark.parametrize("added_again", [False, True])
@pytest.mark.parametrize("change", ["deleted", "overwritten"])
def test_the_last_copy_of_an_image_stays(trained, photos, change, added_again):
    cache_tool.features(trained, photos / "down", dataset="tiny", layer="gap")
    (photos / "down/00.png").unlink()
    if change == "overwritten":
        picture(photos / "down/00.png")
    if added_again:
        cache_tool.add_data(trained, "tiny", photos)
    freed = cache_tool.prune(trained, all=True)
    assert freed["rows"] == [] and ["gone or changed" in note for note in freed["notes"]] == [True] * 3


def test_moved_images_count_once_the_workspace_knows_where_they_are(trained, photos):
    moved = photos.rename(photos.with_name("moved"))
    assert pruned_kinds(trained, all=True) == []
    cache_tool.add_data(trained, "other", moved, **TINY)
    assert pruned_kinds(trained, all=True) == ["caches", "images"]


@pytest.mark.parametrize("change", ["removed", "damaged"])
def test_a_cache_stays_if_only_training_could_give_its_network_again(trained, change):
    (base,) = trained.folders("bases")
    cache_tool.remove(trained, base) if change == "removed" else flip_bit(base / WEIGHTS)
    assert pruned_kinds(trained, all=True) == ["images"]


def test_a_superseded_cache_goes_unless_it_is_in_use(trained, photos):
    reading = cache_tool.open_cache(trained.folders("caches")[0])
    picture(photos / "down/new.png")
    cache_tool.add_data(trained, "tiny", photos)
    freed = cache_tool.prune(trained)
    assert len(freed["rows"]) == 1 and "in use" in freed["notes"][0]
    del reading
    assert pruned_kinds(trained) == ["caches"]


def test_a_draft_goes_only_if_it_can_be_made_again(trained, photos, monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    cache_tool.prune(trained, all=True)
    monkeypatch.setattr("cache_tool.artifacts.building.publish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cache_tool.extract(trained, "tiny")
    moved = photos.rename(photos.with_name("moved"))
    assert pruned_kinds(trained, all=True) == [] and len(trained.drafts()) == 1
    moved.rename(photos)
    assert pruned_kinds(trained, all=True) == ["images"] and trained.drafts() == []
