"""The fixtures are what releases stored. Never make one again: add one when a release stores something new."""

import json
import tarfile

import pytest
import torch

import analysis
import cache_tool
import followup
from cache_tool.artifacts.records import from_record
from tests.kit import ROOT


def opened(name, folder):
    """The workspace and what is expected of it, once every artifact has its old key and a follow-up its old logits."""
    with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    workspace, expected = cache_tool.Workspace(folder / "workspace"), json.loads((folder / "expected.json").read_text())
    assert {row["state"] for row in cache_tool.list_artifacts(workspace)} == {"ok"}
    assert cache_tool.verify(workspace, repair=False) == []
    for artifact in map(cache_tool.Artifact.open, workspace.all_folders()):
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
