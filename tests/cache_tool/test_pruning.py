import shutil

import torch

import cache_tool
import followup
from tests.kit import TINY, picture, run, small_cnn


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


def test_after_pruning_all_every_network_loads_and_nothing_is_trained_again(trained):
    network = followup.train_followup(trained, "tiny")
    own = cache_tool.extract(trained, "tiny", backbone=small_cnn(), layer="late")
    (own.path / "notes.txt").write_text("mine")
    freed = cache_tool.prune(trained, all=True)
    assert {row["name"].split("/")[0] for row in freed["rows"]} == {"images", "caches"}
    assert "weights of your own" in freed["notes"][0] and next(trained.path.glob("kept/*/notes.txt")).exists()
    assert followup.load(network)(torch.rand(1, 3, 32, 32)).shape == (1, 3) and cache_tool.verify(trained) == []
    assert followup.train_followup(trained, "tiny").manifest == network.manifest
    assert cache_tool.extract(trained, "tiny").manifest["lineage"] == network.manifest["lineage"]


def test_the_only_copy_of_some_images_and_a_cache_in_use_stay(workspace, images, tmp_path):
    folder, options = shutil.copytree(images, tmp_path / "copy"), {"backbone": small_cnn(), "layer": "late"}
    cache_tool.add_data(workspace, "d", folder, **TINY)
    reading = cache_tool.open_cache(cache_tool.extract(workspace, "d", **options))
    picture(folder / "down/new.png")
    cache_tool.extract(workspace, "d", **options)
    assert states(workspace, "images") == ["ok", "superseded"]
    freed = cache_tool.prune(workspace)
    assert len(freed["rows"]) == 1 and "in use" in freed["notes"][0]
    del reading
    shutil.rmtree(folder)
    freed = cache_tool.prune(workspace, all=True)
    assert freed["rows"] == [] and "images of d are gone" in freed["notes"][0]
