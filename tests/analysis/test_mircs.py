import csv
import functools

import numpy as np
import pytest
import torch
from torch import nn

import analysis
import cache_tool
import followup
from analysis import find_mircs
from analysis.methods.mirc.clustering import nearest_members
from analysis.methods.mirc.search import search
from tests.kit import centre_crops


def plain_leaves(model, image, label, levels=10):
    """The paper's recursion, one patch at a time in float32. Remembering results changes no leaf."""
    _, height, width = image.shape

    @functools.cache
    @torch.no_grad()
    def right(box):
        patch = image[None, :, box[1] : box[3], box[0] : box[2]]
        return model(nn.functional.interpolate(patch, (height, width), mode="bilinear")).argmax().item() == label

    @functools.cache
    def descend(level, box):
        w, h = round(width * 0.75 ** (level + 1)), round(height * 0.75 ** (level + 1))
        corners = [(x, y, x + w, y + h) for x in (box[0], box[2] - w) for y in (box[1], box[3] - h)]
        good = [corner for corner in corners if level < levels and right(corner)]
        return frozenset().union(*(descend(level + 1, corner) for corner in good)) or frozenset([(level, box)])

    return descend(0, (0, 0, width, height)) if right((0, 0, width, height)) else frozenset()


class Toy(nn.Module):
    """Class 1 wherever ``rule`` holds."""

    def __init__(self, rule):
        super().__init__()
        self.rule, self.passes = rule, 0

    def forward(self, patches):
        self.passes += len(patches)
        return nn.functional.one_hot(self.rule(patches).long(), 2).float()


def both_dots(patches):
    return (patches[:, :2].amax((2, 3)) > 0).all(1)


def always(patches):
    return torch.ones(len(patches))


def dotted(height=32, width=32):
    image = torch.zeros(3, height, width)
    image[0, 8, 9] = image[1, 17, 15] = 1
    return image


@pytest.mark.parametrize("batch", [1, 7, 64])
@pytest.mark.parametrize("shape", [(32, 32), (40, 27)])
def test_leaves_are_those_of_the_plain_recursion_and_hold_both_dots(batch, shape):
    leaves = find_mircs(Toy(both_dots), dotted(*shape), 1, batch=batch)
    assert len(leaves) > 1 and not leaves.truncated
    assert sorted((leaf.level, leaf.box) for leaf in leaves) == sorted(plain_leaves(Toy(both_dots), dotted(*shape), 1))
    assert all(box[0] <= 9 and box[1] <= 8 and box[2] > 15 and box[3] > 17 for _, box, _ in leaves)
    assert leaves[0].probability == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_misclassified_image_has_no_mirc_and_a_models_mode_is_restored():
    model = Toy(both_dots).train()
    assert find_mircs(model, dotted(), 0) == [] and model.training


def test_an_always_right_classifier_ends_the_histogram_in_under_50_passes_an_image():
    model = Toy(always)
    found = list(search(model, [(torch.zeros(3, 224, 224), 1)] * 5, 16, every_leaf=False))
    assert [leaves[0].level for _, leaves in found] == [10] * 5
    assert model.passes < 50 * 5


def test_each_box_is_classified_once_and_a_bound_marks_the_result():
    model = Toy(always)
    leaves = find_mircs(model, dotted(), 1, batch=8)
    assert {(leaf.level, leaf.box) for leaf in leaves} == plain_leaves(Toy(always), dotted(), 1)
    assert model.passes == leaves.boxes < 4000
    cut = find_mircs(model, dotted(), 1, max_boxes=100)
    assert cut.truncated and cut.boxes <= 100 and 0 < len(cut) < len(leaves) and set(cut) < set(leaves)


def test_the_command_finds_the_plain_recursions_levels_on_trained_networks(trained, images):
    result = analysis.mirc(trained, "tiny", erf=11, models="base,spatial", limit=6, class_="down")
    models = {
        "base": cache_tool.load_base(cache_tool.train(trained, "tiny")),
        "spatial": followup.load(followup.train_followup(trained, "tiny")),
    }
    rows = list(csv.DictReader((result.path / "levels.csv").open()))
    assert [row["class"] for row in rows].count("down") == 4
    for row in (row for row in rows if row["fallback"] == "False"):
        (image,), label = centre_crops(images, [row["image"]]), ["across", "down", "plain"].index(row["class"])
        expected = plain_leaves(models[row["model"]], image, label)
        assert row["level"] == str(max((level for level, _ in expected), default=""))
        assert {(leaf.level, leaf.box) for leaf in find_mircs(models[row["model"]], image, label)} == expected
    for row in result.rows:
        colours = centre_crops(images, sorted({row["image"] for row in rows})).flatten(2).median(2).values
        blank = models[row["model"]](colours[..., None, None].expand(-1, -1, 32, 32)).argmax(1)
        votes = dict(zip(("across", "down", "plain"), blank.bincount(minlength=3).tolist(), strict=True))
        assert votes[row["fallback_class"]] == max(votes.values())
    assert sum(row["share"] for row in result.summary["histogram"]) == pytest.approx(2)
    assert len(list(result.path.glob("clusters-*.svg"))) == 1

    path = next(row["image"] for row in rows if row["class"] == "down" and row["level"])
    (cell,) = analysis.mirc(trained, "tiny", erf=11, models="base", image=images / path, max_boxes=10_000).rows
    best = find_mircs(models["base"], centre_crops(images, [path])[0], 1)[0]
    assert (cell["class"], cell["level"], cell["probability"]) == (
        "down",
        best.level,
        pytest.approx(best.probability, abs=1e-4),
    )


def test_clusters_show_their_nearest_members_from_distinct_images():
    rng = np.random.default_rng(0)
    blobs, owners = np.repeat(np.arange(5), 40), np.tile(np.arange(10), 20)
    features = 20 * np.eye(5)[blobs] + rng.normal(size=(200, 5))
    for size, members in nearest_members(features, owners):
        own = np.flatnonzero(blobs == blobs[members[0]])
        assert (size, len(set(owners[members])), set(members) <= set(own)) == (40, 8, True)
        assert members[0] == own[np.linalg.norm(features[own] - features[own].mean(0), axis=1).argmin()]


@pytest.mark.parametrize("kind", ["base", "followup"])
def test_a_long_search_freezes_a_base_and_finds_the_same_leaves(finished, images, monkeypatch, kind):
    from analysis.methods.mirc import search as finding

    frozen, freeze = [], finding.freeze
    monkeypatch.setattr(finding, "FREEZING_PIXELS", 3 * 32**2)
    monkeypatch.setattr(finding, "freeze", lambda *given: frozen.append(1) or freeze(*given))
    base, network = cache_tool.train(finished, "tiny"), followup.train_followup(finished, "tiny")
    model = cache_tool.load_base(base) if kind == "base" else followup.load(network)
    (image,) = centre_crops(images, ["across/00.png"])
    label = int(model(image[None]).argmax())
    leaves = find_mircs(model, image, label, levels=4)
    assert {(leaf.level, leaf.box) for leaf in leaves} == plain_leaves(model, image, label, 4)
    assert frozen == [1]
