"""The tables, the sentence and the command of `reliance`. Its changes and its measures have tests of their own."""

import csv
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import norm
from sklearn.metrics import cohen_kappa_score
from torch import nn

import analysis
import cache_tool
from analysis.methods.reliance.changes import Changes
from analysis.methods.reliance.summary import summarise
from analysis.reporting.reproducing import command_for
from cache_tool import InputError
from cache_tool.cli.commands import app
from cache_tool.data.subsets import sample_rows
from cache_tool.experiments.opening import open_networks
from cache_tool.images.images import Images
from cache_tool.models import loop
from cache_tool.models.measured import Measured
from cache_tool.naming import path_names, told_apart, with_names
from tests.kit import picture, small_cnn

CLASSES = ["a", "b", "c"]
RAW = {"size": 16, "mean": 0, "std": 1, "fit": "squash"}


def pictures(count=24, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 256, (count, 3, 16, 16), np.uint8))


def folder_of(root, images, start=0):
    """In three classes, whose files sort as the images do."""
    for row, image in enumerate(images):
        file = root / CLASSES[3 * row // len(images)] / f"{start + row:03}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(file)
    return root


@torch.no_grad()
def network(seed=0):
    """Untrained, with a head that gives `pictures` different answers."""
    model = small_cnn()
    torch.manual_seed(seed)
    model.late[0].reset_parameters()
    model.head[2].weight *= 30
    model.head[2].bias -= model(pictures() / 255).mean(0)
    return model


def shuffled(maps, orders, grid):
    """Tile by tile, as one would write it."""
    moved, side = maps.clone(), maps.shape[-1] // grid
    for image, order in enumerate(orders):
        for target, source in enumerate(order):
            (y, x), (v, u) = (np.multiply(divmod(int(tile), grid), side) for tile in (target, source))
            moved[image, :, y : y + side, x : x + side] = maps[image, :, v : v + side, u : u + side]
    return moved


def plain_similarity(intact, changed):
    """The mean cosine, less the jackknife's estimate of its bias."""

    def of(rows):
        centre = intact[rows].mean(0)
        return torch.cosine_similarity(intact[rows] - centre, changed[:, rows] - centre, dim=2).mean().item()

    rows = list(range(len(intact)))
    return len(rows) * of(rows) - (len(rows) - 1) * np.mean([of(rows[:n] + rows[n + 1 :]) for n in rows])


@torch.no_grad()
def test_the_three_measures_and_the_control_equal_a_plain_loop(tmp_path):
    model, images = network(), pictures() / 255
    result = analysis.measure_reliance(cache_tool.open_model(model, **RAW), images, layer="early", grid=2, repeats=2)
    result.save(tmp_path)
    stored, pool, head = np.load(tmp_path / "predictions.npz"), model.head[:2], model.head[2]
    intact = pool(model.late(model.early(images)))
    changes = {
        "pixels": lambda orders: model.early(shuffled(images, orders, 2)),
        "early": lambda orders: shuffled(model.early(images), orders, 2),
    }
    assert [(row["layer"], row["grid"]) for row in result.rows] == [("pixels", 1), ("pixels", 2), ("early", 2)]
    for row in result.rows[1:]:
        changed = torch.stack([pool(model.late(changes[row["layer"]](orders))) for orders in stored["tiles 2"]])
        before, after = head(intact).argmax(1).numpy(), head(changed).argmax(2).numpy()
        assert (stored[f"{row['source']} {row['layer']} 2"] == after).all()
        assert 0.3 < row["agreement"] == pytest.approx((after == before).mean()) and row["agreement"] < 1
        assert row["kappa"] == pytest.approx(cohen_kappa_score(np.tile(before, 2), after.ravel()))
        assert row["similarity"] == pytest.approx(plain_similarity(intact.double(), changed.double()), abs=1e-4)
    controls = []
    for tiles in ([(0, 8), (8, 0)], [(0, 0), (8, 8)]):  # Either colour of the chessboard.
        mirrored = images.clone()
        for y, x in tiles:
            mirrored[..., y : y + 8, x : x + 8] = images[..., y : y + 8, x : x + 8].flip(3)
        controls.append(plain_similarity(intact.double(), pool(model.late(model.early(mirrored)))[None].double()))
    assert min(abs(result.rows[1]["control"] - control) for control in controls) < 1e-4
    assert result.rows[2]["control"] is None and "accuracy" not in result.rows[0]


def test_the_function_equals_the_command_on_files_and_on_a_tensor(workspace, tmp_path):
    model, images = network(), pictures()
    folder, asked = folder_of(tmp_path / "noise", images), {"grid": "2,4", "change": "shuffle,grey"}
    opened = {"mine": cache_tool.open_model(model, classes=CLASSES, **RAW)}
    stored = analysis.reliance(workspace, folder, backbone={"mine": model}, classes=CLASSES, **RAW, **asked)
    on_files, on_tensor = (analysis.measure_reliance(opened, given, **asked) for given in (folder, {"noise": images}))
    assert on_files.notes == stored.notes and len(stored.rows) == len(on_tensor.rows) > 4
    for row, of_files, of_tensor in zip(stored.rows, on_files.rows, on_tensor.rows, strict=True):
        assert of_files == pytest.approx(row, abs=1e-4) and row["accuracy"] is not None
        assert of_tensor == pytest.approx({name: row[name] for name in row if "accuracy" not in name}, abs=1e-4)
    assert {"results.csv", "reliance.png", "reliance-classes-1.csv", "predictions.npz"} <= {
        file.name for file in stored.path.iterdir()
    }


def test_only_added_images_are_run_and_a_new_name_runs_none(workspace, tmp_path, monkeypatch):
    counts, plain = [], loop.run
    monkeypatch.setattr(loop, "run", lambda measurer, images: counts.append(len(images)) or plain(measurer, images))
    model, folder, asked = network(), folder_of(tmp_path / "noise", pictures(12)), RAW | {"grid": 2}
    analysis.reliance(workspace, folder, backbone={"first": model}, **asked)
    folder_of(folder, pictures(3, seed=1), start=100)
    analysis.reliance(workspace, folder, backbone={"first": model}, **asked)
    result = analysis.reliance(workspace, f"more={folder}", backbone={"second": model}, **asked)
    fresh = analysis.measure_reliance({"second": cache_tool.open_model(model, **RAW)}, {"more": folder}, grid=2)
    assert counts == [12, 3] and result.notes == fresh.notes
    assert result.rows == [pytest.approx(row, abs=1e-4) for row in fresh.rows]


def test_checkpoints_and_sets_keep_their_names_and_are_paired_only_on_the_same_images(workspace, tmp_path, capsys):
    sets = [folder_of(tmp_path / name / "test", pictures(seed=seed)) for seed, name in enumerate(("x", "y=1,2"))]
    for seed, name in enumerate(("epoch=0", "last")):
        torch.save(network(seed).state_dict(), tmp_path / f"{name}.pt")
    weights = f"{tmp_path}/epoch=0.pt,end={tmp_path}/last.pt"
    options = {"backbone": "tests.kit:small_cnn", "weights": weights, "change": "mirror", "limit": 12}
    result = analysis.reliance(workspace, sets, **options, **RAW)
    compared = [
        (row["source"], row["images"], row["minus_source"], row["minus_images"], row["paired"])
        for row in result.summary["differences"]
    ]
    assert compared == [
        ("epoch=0", "y=1,2/test", "epoch=0", "x/test", False), ("end", "y=1,2/test", "end", "x/test", False),
        ("end", "x/test", "epoch=0", "x/test", True), ("end", "y=1,2/test", "epoch=0", "y=1,2/test", True),
    ]  # fmt: skip
    assert {row["count"] for row in result.rows} == {12} and (result.path / "differences.csv").exists()
    words = shlex.split(command_for(result))
    assert words[words.index("--weights") + 1] == "epoch=0.pt,end=last.pt" and "--grid" not in words
    flags = [f"--{name}={value}" for name, value in (options | RAW | {"workspace": workspace.path}).items()]
    app(["reliance", *map(str, sets), *flags], standalone_mode=False)
    printed = capsys.readouterr().out
    assert result.notes[0] in printed and str(result.path) in printed
    assert sum("of epoch=0 and end has no accuracy" in note for note in result.notes) == 1


def test_names_that_would_be_shared_are_told_apart(workspace):
    model = network()
    twice, alike = (
        [opened.label for opened in open_networks(workspace, RAW | {"backbone": [model, other]})]
        for other in (model, network(1))
    )
    assert twice[0] == twice[1] == alike[0] != alike[1]
    paths = ["/a/x/best.pt", "/b/x/best.pt", "/c/last.pt"]
    assert told_apart([""] * 3, [path_names(path, suffix=False) for path in paths]) == ["a/x/best", "b/x/best", "last"]
    assert told_apart(["", "", "net"], [["net"], ["net"], ["other"]]) == ["net #1", "net #2", "net"]
    assert with_names(["vit=hf:a/b", "timm:c"]) == [("vit", "hf:a/b"), ("", "timm:c")]
    with pytest.raises(InputError, match="'net' is given twice"):
        told_apart(["net", "net"], [["a"], ["b"]])


def test_a_sample_keeps_the_classes_in_proportion_and_most_of_its_images_when_some_are_added():
    labels = ["a"] * 600 + ["b"] * 300 + ["c"] * 100 + ["a"] * 50
    paths = [f"{label}/{row}.png" for row, label in enumerate(labels)]
    before, after = sample_rows(paths[:1000], labels[:1000], 100), sample_rows(paths, labels, 100)
    assert Counter(labels[row] for row in before) == {"a": 60, "b": 30, "c": 10} and before[:60] != list(range(60))
    assert len(after) == 100 and len(set(before) & set(after)) >= 88


def test_a_base_is_never_scored_on_its_training_images_and_is_in_the_report(trained, images, tmp_path):
    result = analysis.reliance(trained, "tiny", dataset="tiny", grid=2)
    assert result.table["layer"].tolist() == ["pixels", "pixels", "unit2", "unit5", "unit10"]
    assert result.rows[0]["accuracy"] == pytest.approx(cache_tool.train(trained, "tiny").accuracy)
    assert {(row["class"], row["images"]) for row in result.summary["classes"]} == {
        (name, 5) for name in ("across", "down", "plain")
    }
    assert not list(result.path.glob("reliance-classes*.png"))
    assert "cachetool reliance tiny --dataset tiny --erf 11" in analysis.report(trained).read_text()
    copy = shutil.copytree(images, tmp_path / "copy")
    picture(copy / "plain" / "new.png", size=(36, 36))
    result = analysis.reliance(trained, copy, dataset="tiny", change="mirror")
    assert result.rows[0]["count"] == 16
    assert "Images of copy that are left out as the training images of tiny: 60." in result.notes


def test_examples_are_never_scored_and_the_readout_is_named(workspace, tmp_path):
    encoder, images = nn.Sequential(*network()[:2]), pictures(30)
    examples, folder = folder_of(tmp_path / "examples", images[:9]), folder_of(tmp_path / "all", images)
    stored = analysis.reliance(workspace, folder, backbone=encoder, examples=examples, change="mirror", **RAW)
    result = analysis.measure_reliance(cache_tool.open_model(encoder, examples=examples, **RAW), folder, grid=2)
    for rows in (stored.rows, result.rows):
        assert {(row["count"], row["readout"]) for row in rows} == {(21, "prototypes")}
    assert all("prototypes (9 examples of examples)" in exhibit.caption for exhibit in result.exhibits)
    with pytest.raises(InputError, match="never scored"):
        analysis.reliance(workspace, examples, backbone=encoder, examples=examples, **RAW)


def test_an_encoder_is_measured_by_its_embedding_and_categories_group_a_classifiers_answers(tmp_path):
    model, images = network(), pictures()
    encoder = cache_tool.open_model(nn.Sequential(*model[:2]), **RAW)
    _, row = analysis.measure_reliance(encoder, images, change="mirror").rows
    assert row["similarity"] < 0.9 and row["agreement"] is row["kappa"] is row["readout"] is None
    opened, categories = cache_tool.open_model(model, **RAW), {"one": [0], "two": [1, 2]}
    _, row = analysis.measure_reliance(opened, images, change="mirror", categories=categories).rows
    before, after = (model(view / 255).softmax(1)[:, 0] > 1 / 3 for view in (images, images.flip(3)))
    assert row["agreement"] == pytest.approx((before == after).float().mean().item())


def test_too_few_images_have_no_similarity_and_keep_the_rest():
    result = analysis.measure_reliance(cache_tool.open_model(network(), **RAW), pictures(9), grid=2)
    assert all(row["similarity"] is None and row["agreement"] is not None for row in result.rows)
    assert "under 10 distinct images" in result.notes[0] and result.plot().axes[0].get_ylabel() == "Agreement"


def invented(similarities, kept=0.5, control=1.0, method="tiles", classes=3, seed=0, count=300):
    """What a network might give whose layers keep these similarities, and that share of its answers."""
    rng = np.random.default_rng(seed)
    intact, answers = rng.normal(size=(count, 32)), np.arange(count) % classes
    levels = [1, *similarities, control]
    embeddings = [level * intact + (1 - level**2) ** 0.5 * rng.normal(size=intact.shape) for level in levels]
    decisions = [answers, *(np.where(rng.random(count) < kept, answers, rng.permutation(answers)) for _ in levels[1:])]
    conditions = [{"layer": "pixels", "depth": 0, "grid": 1, "change": "none", "passes": [0], "control": []}] + [
        {"layer": f"layer{n}", "depth": n / 3, "grid": 2, "change": "shuffle", "passes": [n]}
        | {"control": [len(levels) - 1]}
        for n in range(1, len(levels) - 1)
    ]
    facts = {"readout": "head", "about": "head", "classes": [CLASSES, [], True], "examples": [], "notes": []}
    facts["conditions"] = [condition | {"method": method, "note": None} for condition in conditions]
    arrays = {"embeddings": np.stack(embeddings, 1), "decisions": np.stack(decisions, 1)}
    return Measured(arrays, 1 + np.arange(count) + count * seed, facts)


def summarised(**measured):
    names = [str(row) for row in range(300)]
    sets = {name: Images(name, names, CLASSES * 100, names) for name in measured}
    return summarise(sets, {("net", name): values for name, values in measured.items()}, Changes(grids=()))


def test_the_sentence_follows_from_the_tables(tmp_path):
    result = summarised(photos=invented([0.5, 0.7, 0.99], 0.8), sketches=invented([0.2, 0.5, 0.8], 0.3, seed=1))
    result.save(tmp_path)
    rows, compared = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("results.csv", "differences.csv")
    )
    used = [row for row in rows if row["control"] and float(row["similarity_high"]) < float(row["control"]) - 0.1]
    deepest = {row["images"]: row["layer"] for row in used}
    values, lows, highs, kappas = np.array(
        [[row[name] for row in compared] for name in ("similarity", "similarity_low", "similarity_high", "kappa")],
        float,
    )
    claimed = (values + (highs - values) * norm.ppf(0.025 / 3) / norm.ppf(0.025) < 0) & (kappas < 0)
    most = values.argmin()
    assert deepest == {"photos": "layer2", "sketches": "layer3"} and claimed.all()
    assert result.notes[0].replace("\N{MULTIPLICATION SIGN}", "x") == (
        f"net uses arrangement as deep as {deepest['photos']} (2x2 tiles) on photos; "
        f"net uses arrangement as deep as {deepest['sketches']} (2x2 tiles) on sketches; "
        f"the sets differ in {claimed.sum()} of 3 comparisons, most with 2x2 tiles at {compared[most]['layer']}, "
        f"where similarity is {-values[most]:.2f} lower for sketches than for photos "
        f"(95% interval {-highs[most]:.2f} to {-lows[most]:.2f})."
    )
    assert result.exhibits[0].caption.startswith(result.notes[0])


def test_no_difference_is_claimed_against_kappa_or_between_like_sets():
    for other in (invented([0.2], kept=0.9, seed=1), invented([0.6], seed=1)):
        assert summarised(photos=invented([0.6]), sketches=other).notes[0].endswith("the sets do not clearly differ.")


def test_no_finding_is_drawn_from_a_network_that_gives_one_answer():
    result = summarised(photos=invented([0.6]), sketches=invented([0.2], classes=1, seed=1))
    assert result.notes[0].endswith("net gives nearly one answer (no finding) on sketches.")
    assert [row["one_answer"] for row in result.rows] == [False, False, True, True]
    assert [row["differs"] for row in result.summary["differences"]] == [None] and "(a, for 100%)" in result.notes[1]


@pytest.mark.parametrize(
    ("method", "level", "control", "finding"),
    [("position codes", 0.2, 0.95, True), ("position codes", 0.2, 0.6, False), ("tiles", 0.2, 0.6, True),
     ("tiles", 0.6, 0.6, False)],
)  # fmt: skip
def test_a_row_whose_control_costs_much_is_no_finding(method, level, control, finding):
    result = summarised(photos=invented([level], control=control, method=method))
    assert result.rows[1]["note"] == (None if finding else "control costs")
    assert ("uses arrangement" in result.notes[0]) == finding


def test_a_class_that_others_fall_back_on_does_not_look_unaffected():
    measured = invented([0.5], kept=1)
    intact, changed = measured.arrays["decisions"].T[:2]
    changed[intact == 1] = 0
    rows = {row["class"]: row for row in summarised(photos=measured).summary["classes"] if row["grid"] == 2}
    assert [(rows[name]["agreement"], rows[name]["fallback"]) for name in CLASSES] == [
        (1, True),
        (0, False),
        (1, False),
    ]
    for output, name in enumerate(CLASSES):
        assert rows[name]["kappa"] == pytest.approx(cohen_kappa_score(intact == output, changed == output))
