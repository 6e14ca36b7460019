"""The fixtures are what releases stored. Never make one again: add one when a release stores something new."""

import html
import json
import platform
import re
import runpy
import shlex
import tarfile

import pytest
import torch
from PIL import Image

import analysis
import cache_tool
import followup
from cache_tool.artifacts.artifact import MANIFEST, sealed
from cache_tool.artifacts.manifests import is_of_first_release
from cache_tool.artifacts.records import from_record
from tests.kit import ROOT, flip_bit

LASTING = ("datasets", "images", "pretrained", "backbones", "bases", "caches", "followups")  # Their keys never change.


def opened(name, folder):
    """The workspace and what is expected of it, once its networks and caches have their old keys and logits."""
    with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    workspace, expected = cache_tool.Workspace(folder / "workspace"), json.loads((folder / "expected.json").read_text())
    assert {row["state"] for row in cache_tool.list_artifacts(workspace)} == {"ok"}
    assert cache_tool.verify(workspace, repair=False) == []
    for artifact in map(cache_tool.Artifact.open, workspace.all_folders()):
        if artifact.manifest["kind"] in LASTING and not is_of_first_release(artifact):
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


@pytest.mark.parametrize("name", ["workspace-format-1", "workspace-0.2.0-networks"])
def test_an_earlier_release_plots_its_stored_pictures_and_learning_curves(name, tmp_path):
    workspace, _ = opened(name, tmp_path)
    ablation, base = (cache_tool.Artifact.open(next(iter(workspace.folders(kind)))) for kind in ("ablations", "bases"))
    with Image.open(ablation.path / "conditions.png") as stored:
        assert ablation.plot("conditions").axes[0].images[0].get_array().tobytes() == stored.convert("RGB").tobytes()
    assert len(base.plot().axes[1].lines[0].get_ydata()) == len((base.path / "curve.csv").read_text().splitlines()) - 1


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


def commands_in(page):
    """Each command of a report, as its leading words and its set of options."""
    lines = re.findall(r"(?:<pre>|^)cachetool (.*?)(?:</pre>)?$", html.unescape(page.partition('"reproduce"')[2]), re.M)
    return {
        (words, frozenset(options)) for words, *options in (" ".join(shlex.split(line)).split(" --") for line in lines)
    }


def test_the_report_gives_the_commands_that_version_0_2_gave_less_their_defaults(tmp_path):
    workspace, expected = opened("workspace-0.2.0-networks", tmp_path)
    then = "\n".join(line for line in expected["commands"] if not line.startswith("cachetool 0.2.0"))
    then = re.sub(" --(count 20|min-f1 0.75|scramble none|repeats 1)", "", then)
    assert commands_in(analysis.report(workspace).read_text()) == commands_in(f'"reproduce"\n{then}')


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record | {"type": "Gone"},
        lambda record: record | {"former": 1},
        lambda record: json.loads(re.sub('"type": "(Network|Stimuli|ImageSet)"', '"type": "Gone"', json.dumps(record))),
        lambda record: {
            name: value for name, value in record.items() if isinstance(value, list | dict) or name == "type"
        },
    ],
    ids=["type", "field", "inner type", "fewer fields"],
)
def test_an_artifact_that_fits_no_class_lists_verifies_stays_opens_and_is_reported(tmp_path, change):
    workspace, expected = opened("workspace-0.2.0-networks", tmp_path)
    for folder in workspace.all_folders():
        if folder.parent.name not in (*LASTING, "ablations", "comparisons", "curves", "answers"):
            manifest = cache_tool.Artifact.open(folder).manifest
            (folder / MANIFEST).write_text(json.dumps(sealed(manifest | {"step": change(manifest["step"])})))
    listed = {row["name"]: row for row in cache_tool.list_artifacts(workspace)}
    assert {row["state"] for row in listed.values()} == {"ok"} and cache_tool.verify(workspace) == []
    assert {
        name: cache_tool.Artifact.open(row["path"]).summary.get("rows") for name, row in listed.items()
    } == expected["rows"]

    tiny, other = (analysis.report(workspace, dataset=name).read_text() for name in ("tiny", "other"))
    for section in ("classes", "rdms", "reference", "mirc-levels", "mirc-image", "evidence"):
        assert f'id="{section}"' in tiny and f'id="{section}"' not in other
    assert 'id="shape-bias"' not in tiny and 'id="shape-bias"' in analysis.report(workspace).read_text()
    assert "<mark>" not in tiny

    (features,), (reliance,) = workspace.folders("features"), workspace.folders("reliance")
    assert any(features.name in note for note in cache_tool.prune(workspace, all=True)["notes"]) and features.exists()
    flip_bit(reliance / "exhibits.json")
    assert [row["outcome"][:4] for row in cache_tool.verify(workspace)] == ["kept"] and reliance.exists()


def test_a_result_whose_step_now_has_another_key_is_superseded_and_shown_until_it_is_made_again(tmp_path, monkeypatch):
    workspace, _ = opened("workspace-0.2.0-networks", tmp_path)
    monkeypatch.setattr("analysis.methods.classes.steps.Sensitivity.revision", 1000)
    monkeypatch.setattr("followup.ablation.steps.Ablation.revision", 1000)
    superseded = {row["name"].partition("/")[0] for row in cache_tool.list_artifacts(workspace) if row["superseded"]}
    assert {"classes", "ablations"} <= superseded and superseded.isdisjoint({"bases", "followups", "caches"})
    page = analysis.report(workspace).read_text()
    assert page.count('class="answer"') == 2 and 'id="ratios"' in page and "<mark>" not in page
    analysis.classes(workspace, "tiny", erf=11, epochs=2, min_f1=0.0)
    assert len(workspace.folders("classes")) == 2
    assert analysis.report(workspace).read_text().count("<figure>") == page.count("<figure>")


def test_the_results_of_a_removed_dataset_stay_in_the_report_and_are_marked(tmp_path, caplog):
    workspace, expected = opened("workspace-0.2.0-networks", tmp_path)
    cache_tool.remove_data(workspace, "tiny")
    page = analysis.report(workspace).read_text()
    assert [name for name in expected["sections"] if f'id="{name}"' not in page] == ["datasets"]
    assert "<b>tiny.</b> <mark>From a dataset that was removed." in page and "<b>other.</b> <mark>" not in page
    assert "tiny was removed" in caplog.text
    settings = {"preset": "small", "size": 32, "resize": 34, "width": 0.05, "epochs": 20, "batch": 8, "views": 1}
    cache_tool.add_data(workspace, "renamed", workspace.path / "downloads/tiny", **settings)
    page = analysis.report(workspace).read_text()
    assert "<mark>" not in page and "cachetool classes --dataset renamed --erf 11 --seed 0 --min-f1" in page
