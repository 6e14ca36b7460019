"""The fixtures are what releases stored. Never make one again: add one when a release stores something new."""

import json
import platform
import runpy
import tarfile

import pytest
import torch

import analysis
import cache_tool
import followup
from cache_tool.artifacts.records import from_record
from tests.kit import ROOT

LASTING = ("datasets", "images", "pretrained", "backbones", "bases", "caches", "followups")  # Their keys never change.


def opened(name, folder):
    """The workspace and what is expected of it, once its networks and caches have their old keys and logits."""
    with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    workspace, expected = cache_tool.Workspace(folder / "workspace"), json.loads((folder / "expected.json").read_text())
    assert {row["state"] for row in cache_tool.list_artifacts(workspace)} == {"ok"}
    assert cache_tool.verify(workspace, repair=False) == []
    for artifact in map(cache_tool.Artifact.open, workspace.all_folders()):
        if artifact.manifest["kind"] in LASTING:
            assert from_record(artifact.manifest["step"]).id == artifact.id
    (path,) = workspace.path.glob("followups/*-spatial-*")
    logits = followup.load(path)(torch.full((1, 3, 32, 32), 0.25))
    assert logits[0].tolist() == pytest.approx(expected["logits"], abs=1e-3)
    return workspace, expected


def test_a_workspace_of_format_1_opens_whole(tmp_path):
    workspace, expected = opened("workspace-format-1", tmp_path)
    before = cache_tool.list_artifacts(workspace)
    (network,), (stored,), (table,) = (workspace.folders(kind) for kind in ("followups", "caches", "ablations"))
    cache = cache_tool.open_cache(stored)
    assert cache_tool.Artifact.open(table).rows == expected["rows"]
    assert cache.test.paths == expected["paths"]
    assert float(cache.test[0][0].sum()) == pytest.approx(expected["map_sum"])
    again = followup.train_followup(workspace, "tiny", scramble="global")
    assert again.path != network and cache_tool.extract(workspace, "tiny").path != stored
    after = cache_tool.list_artifacts(workspace)
    assert all(row in after for row in before) and len(workspace.folders("bases")) == 1
    del cache
    assert [row["path"] for row in cache_tool.prune(workspace)["rows"]] == [str(stored)]
    cache_tool.add_data(workspace, "tiny", cache_tool.list_data(workspace)[0]["path"], views=3)
    assert "on views that were not shifted" in analysis.report(workspace).read_text()


def test_the_kinds_of_result_that_version_0_2_added_open_whole(tmp_path):
    workspace, expected = opened("workspace-0.2.0", tmp_path)
    stored = {f"{folder.parent.name}/{folder.name}": folder for folder in workspace.all_folders()}
    assert {name: cache_tool.Artifact.open(path).summary.get("rows") for name, path in stored.items()} == expected[
        "rows"
    ]
    page = analysis.report(workspace).read_text()
    assert all(f'id="{name}"' in page for name in ("conditions", "sweep", "transfer", "reliance", "evidence"))


def test_the_backbones_and_analyses_of_version_0_2_open_whole(tmp_path):
    workspace, expected = opened("workspace-0.2.0-networks", tmp_path)
    stored = {
        f"{folder.parent.name}/{folder.name}": cache_tool.Artifact.open(folder) for folder in workspace.all_folders()
    }
    assert {name: artifact.summary.get("rows") for name, artifact in stored.items()} == expected["rows"]
    page = analysis.report(workspace).read_text()
    assert [name for name in expected["sections"] if f'id="{name}"' not in page] == []


def test_no_network_or_cache_of_version_0_2_is_built_again(tmp_path, monkeypatch):
    workspace, expected = opened("workspace-0.2.0-networks", tmp_path)
    before = [workspace.folders(kind) for kind in LASTING]
    spatial = followup.train_followup(workspace, "tiny", erf=11, epochs=2)
    cache_tool.extract(workspace, "tiny", erf=11)
    cache_tool.train(workspace, "other", erf=11)
    # The key of a user's module comes from its bytecode, which differs between versions of Python.
    if spatial.manifest["versions"]["Python"].split(".")[:2] == list(platform.python_version_tuple()[:2]):
        monkeypatch.syspath_prepend(tmp_path)
        code, image = runpy.run_path(str(tmp_path / "own_networks.py")), torch.full((1, 3, 32, 32), 0.25)
        pooled = followup.train_followup(workspace, "tiny", erf=11, epochs=2, network=code["Pooled"])
        source = {"backbone": "own_networks:backbone", "layer": "late", "size": 32}
        linear = followup.train_followup(workspace, "tiny", kind="linear", epochs=2, **source)
        cache_tool.extract(workspace, "tiny", **source)
        for name, classifier in (
            ("own_followup", followup.load(pooled, network=code["Pooled"])),
            ("own_backbone", followup.load(linear, backbone=code["backbone"]())),
        ):
            assert classifier(image)[0].tolist() == pytest.approx(expected[name], abs=1e-3)
    assert [workspace.folders(kind) for kind in LASTING] == before
