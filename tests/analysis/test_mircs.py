import csv
import functools

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import analysis
import cache_tool
import followup
from analysis import find_mircs
from analysis.methods.mirc import sampling
from analysis.methods.mirc.sampling import nearest_members
from analysis.methods.mirc.search import search
from analysis.methods.mirc.summary import summarise
from cache_tool import CachetoolError
from cache_tool.networks.layers import Trunk
from cache_tool.networks.weights import seeded
from tests.analysis.planted import plant_stripes, stripe_detector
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


@pytest.fixture
def planted(tmp_path):
    return plant_stripes(tmp_path / "planted.png")


def test_mircs_under_a_networks_own_head_come_with_their_best_failing_child(workspace, planted):
    model, options = stripe_detector(nn.AdaptiveAvgPool2d(1)), {"size": 56, "image": planted}
    result = analysis.mirc(workspace, backbone=model, **options)
    image = centre_crops(planted.parent, [planted.name], 56)

    def chance(left, top, side):
        patch = nn.functional.interpolate(image[..., top : top + side, left : left + side], 56, mode="bilinear")
        return model(patch).softmax(1)[0, 1].item()

    for row in csv.DictReader((result.path / "mircs.csv").open()):
        left, top, level = (int(row[key]) for key in ("left", "top", "level"))
        side, inner = (round(56 * 0.75**n) for n in (level, level + 1))
        best = max(chance(x, y, inner) for x in (left, left + side - inner) for y in (top, top + side - inner))
        assert best < 0.5 and float(row["gap"]) == pytest.approx(chance(left, top, side) - best, abs=1e-4)
    assert result.rows[0]["mircs"] > 0 and "recognition gap" in analysis.report(workspace).read_text()
    assert "fall-back" not in " ".join([*result.notes, result.read_json("exhibits.json")[0]["caption"]])
    blank = analysis.mirc(workspace, backbone=model, class_="0", **options)
    assert [blank.rows[0][key] for key in ("note", "level", "mircs")] == ["fall-back class", None, 0]
    assert "fall-back" in blank.notes[-1] and "and it answers 1." in blank.notes[-2]


def stored_mircs(result):
    rows = csv.DictReader((result.path / "mircs.csv").open())
    return {(int(row["level"]), tuple(int(row[side]) for side in ("left", "top", "right", "bottom"))) for row in rows}


def test_find_mircs_on_a_model_equals_the_command_on_a_file_and_on_a_tensor(workspace, planted):
    network = stripe_detector(nn.AdaptiveAvgPool2d(1))
    model, tensor = cache_tool.open_model(network, size=56), torch.tensor(np.array(Image.open(planted)))
    expected = plain_leaves(network, centre_crops(planted.parent, [planted.name], 56)[0], 1)
    for image in (planted, tensor):
        assert {leaf[:2] for leaf in find_mircs(model, image, "1")} == expected
        result = analysis.mirc(workspace, backbone=network, size=56, image=image, min_probability=0)
        assert stored_mircs(result) == expected


class Faint(nn.Module):
    """Of 100 classes, 1 wins wherever there is any red, and is likely only with green too."""

    def forward(self, patches):
        red, green = (patches[:, :2].amax((2, 3)) > 0).float().T
        logits = torch.zeros(len(patches), 100)
        logits[:, 1] = 2 * red - 1 + 4 * red * green
        return logits


def test_with_no_dataset_a_crop_counts_only_from_the_least_probability_on(workspace):
    whole = nn.functional.pad(dotted(28, 28), (2, 2, 2, 2))
    options = {"backbone": Faint(), "size": 28, "image": whole, "max_boxes": 10_000}
    floored, unfloored = (analysis.mirc(workspace, min_probability=floor, **options) for floor in (None, 0))
    assert stored_mircs(floored) == plain_leaves(Toy(both_dots), dotted(28, 28), 1)
    assert floored.notes[0].endswith("comes first, with a probability of 0.2 or more.")
    assert floored.rows[0]["probability"] == pytest.approx(np.exp(5) / (np.exp(5) + 99))
    assert unfloored.rows[0]["probability"] == pytest.approx(np.e / (np.e + 99))
    assert ["need not be minimal" in result.notes[-1] for result in (floored, unfloored)] == [False, True]
    leaves = find_mircs(cache_tool.open_model(Faint(), size=28), whole, 1)
    assert {leaf[:2] for leaf in leaves} == plain_leaves(Faint(), dotted(28, 28), 1)
    unsure = analysis.mirc(workspace, min_probability=0.9, **options)
    assert (unsure.rows[0]["note"], unsure.rows[0]["mircs"]) == ("too unsure", 0)
    assert "gives that class 60.0%, and `min_probability` is 0.9" in unsure.notes[-1]


def test_a_fall_back_class_is_searched_above_the_probability_that_a_blank_image_gets(workspace):
    class Eager(Faint):
        def forward(self, patches):
            return super().forward(patches)[:, :2] + torch.tensor([0.0, 1.5])

    options = {"backbone": Eager(), "size": 28, "image": nn.functional.pad(dotted(28, 28), (2, 2, 2, 2))}
    assert "gives 1 0.622 when blank. Set `min_probability`" in analysis.mirc(workspace, **options).notes[-2]
    (row,) = analysis.mirc(workspace, min_probability=0.63, max_boxes=100, **options).rows
    assert not row["fallback"] and row["mircs"] > 0


def test_a_multi_label_class_is_recognised_by_its_own_sigmoid():
    class Tags(Faint):
        def forward(self, patches):
            return (super().forward(patches)[:, :2] + torch.tensor([9.0, -2])).sigmoid()

    leaves = find_mircs(cache_tool.open_model(Tags(), size=28), nn.functional.pad(dotted(28, 28), (2, 2, 2, 2)), 1)
    assert {leaf[:2] for leaf in leaves} == plain_leaves(Toy(both_dots), dotted(28, 28), 1)
    assert leaves[0].probability == pytest.approx(1 / (1 + np.exp(-3)), abs=1e-5)


def test_a_crop_whose_output_is_not_finite_is_named(planted):
    class Fragile(nn.Module):
        def forward(self, patches):
            contrast = patches.std((1, 2, 3))
            return torch.stack([0 * contrast, 9 + (contrast - 0.05).log()], 1)

    with pytest.raises(CachetoolError, match=r"not finite for a crop of planted\.png"):
        find_mircs(cache_tool.open_model(Fragile(), size=56), planted, 1)


def test_a_headless_encoder_gets_a_read_out_that_is_named(workspace, images, planted):
    with seeded():
        encoder = nn.Sequential(nn.Conv2d(3, 6, 3, 2), nn.ReLU())
    result = analysis.mirc(workspace, backbone=encoder, size=32, examples=images, image=planted, max_boxes=50)
    chances = cache_tool.open_model(encoder, size=32, examples=images).predict(planted)
    (row,) = result.rows
    assert (row["readout"], row["whole_probability"]) == ("prototypes", pytest.approx(chances.max(), abs=1e-3))
    assert "prototypes (" in result.read_json("exhibits.json")[0]["caption"]


def test_a_job_freezes_its_model_once_and_the_base_still_skips_repeats(trained, monkeypatch):
    networks, deepest_levels = [], sampling.deepest_levels
    monkeypatch.setattr("analysis.methods.mirc.steps.IMAGES_PER_PART", 1)
    monkeypatch.setattr(
        sampling, "deepest_levels", lambda s, *given: networks.append(s.network) or deepest_levels(s, *given)
    )
    analysis.mirc(trained, "tiny", erf=11, models="base", limit=3, max_boxes=50)
    assert (len(networks), len(set(networks))) == (3, 1)
    assert type(networks[0].map).forward is Trunk.infer


def test_the_embedding_of_a_base_under_its_own_head_is_its_pooled_map():
    with seeded():
        base, image = cache_tool.BaseNet(11, 3, 0.125).eval(), dotted()[None]
    embedding, _ = cache_tool.open_model(nn.Sequential(base.trunk, base.head), size=32, mean=0, std=1).scorer()(image)
    assert torch.allclose(embedding, base.trunk(image).mean((2, 3)), atol=1e-5)


def test_the_warning_about_a_fall_back_class_needs_a_recognised_image_of_it():
    def warns(fallback):
        searched = [{"row": 0, "class": "a", "level": 2}, {"row": 1, "class": "b", "level": None}]
        result = summarise([({"source": "erf11", "seed": 0, "model": "base"}, fallback, searched)], [], 50, [], [])
        return ["fall back" in text for text in (" ".join(result.notes), result.exhibits[0].caption)]

    assert (warns("a"), warns("b")) == ([True, True], [False, False])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "tiny", "min_probability": 0}, "`min_probability` is for a whole network"),
        ({"dataset": "tiny", "readout": "head"}, "`readout` is for a whole network"),
        ({"dataset": "tiny", "limit": 2}, "`limit` does not go with `image`"),
        ({"dataset": "tiny", "models": "base", "epochs": 2}, "`epochs` is a setting of follow-ups"),
        ({"backbone": Faint(), "models": "base"}, "`models` needs `dataset`"),
        ({"backbone": Faint(), "min_probability": 20}, "from 0 to 1"),
    ],
)
def test_options_that_cannot_apply_are_refused(trained, planted, options, message):
    with pytest.raises(CachetoolError, match=message):
        analysis.mirc(trained, image=planted, **options)
