import csv
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score
from torch import nn

import analysis
from analysis.methods.shape.categories import CATEGORIES, LABELS
from cache_tool import InputError
from cache_tool.data.catalogue import SHAPE_TESTS
from tests.kit import small_cnn

NAMES = ["bear", "cat", "knife", "oven"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Each image's corner pixel says what ``Reader`` will decide, so any crop or resizing would show."""
    root, rng, answers = tmp_path_factory.mktemp("checkout"), np.random.default_rng(0), {}
    for test, (images, trials) in SHAPE_TESTS.items():
        cues = [(a, b) for a in NAMES for b in NAMES for _ in range(2)]
        files = [f"{a}/{a}{n}" + f"-{b}1" * (test == "cue-conflict") + ".png" for n, (a, b) in enumerate(cues)]
        given = np.array([[rng.choice([*pair, "dog", "na"][: 3 + bool(who)]) for pair in cues] for who in range(4)])
        for file, decision in zip(files, given[0], strict=True):
            pixels = np.zeros((32, 32, 3), np.uint8)
            pixels[0, 0] = 10 * CATEGORIES.index(decision)
            (root / images / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / images / file)
        (root / trials).mkdir(parents=True)
        for who, name in enumerate(["alexnet", "subject-01", "subject-02", "subject-03"]):
            rows = [
                (answer, f"0001_s01_0_{file.split('/')[1]}") for answer, file in zip(given[who], files, strict=True)
            ]
            with (root / trials / f"x_{name}_session_1.csv").open("w") as table:
                csv.writer(table).writerows([("object_response", "imagename"), *rows[::-1]])
        answers[test] = np.array(cues).T, given
    return root, answers


class Reader(nn.Module):
    """It gives every dog some probability, so their sum would win where their mean does not."""

    def __init__(self):
        super().__init__()
        self.early, self.unused = nn.Identity(), nn.Linear(1, 1)

    def forward(self, images):
        logits = images.new_zeros(len(images), 1000)
        for row, code in zip(logits, self.early(images)[:, 0, 0, 0].mul(25.5).round().long() % 16, strict=True):
            row[list(LABELS[code])] = 2
        return logits


def test_bias_accuracy_and_error_consistency_are_those_counted_by_hand(workspace, checkout):
    root, answers = checkout
    result = analysis.shape(workspace, backbone=Reader(), size=32, stimuli=root, layer="early", grid=32)
    for row in result.rows:
        (shapes, textures), given = answers[row["test"]]
        own, right = given[1:] if row["source"] == "humans" else given[:1], given == shapes
        pairs = combinations(right[1:], 2) if row["source"] == "humans" else ((right[0], one) for one in right[1:])
        assert row["accuracy"] == pytest.approx((own == shapes).mean())
        assert row["error_consistency"] == pytest.approx(np.mean([cohen_kappa_score(*pair) for pair in pairs]))
        if row["test"] == "cue-conflict":
            by_shape, by_texture = ((own == cue)[:, shapes != textures].sum() for cue in (shapes, textures))
            assert row["shape_bias_low"] < row["shape_bias"] == pytest.approx(by_shape / (by_shape + by_texture))
    intact, _, scrambled = result.summary["scrambled"]
    assert len(result.rows) == 6 and scrambled["shape_decisions"] < 0.1 < intact["shape_decisions"]
    assert "Where the shape decisions come from" in analysis.report(workspace).read_text()


def test_the_categories_have_207_classes_and_need_imagenets_head(workspace, checkout):
    assert len({label for own in LABELS for label in own}) == 207
    with pytest.raises(InputError, match="needs ImageNet's"):
        analysis.shape(workspace, backbone=small_cnn(), size=32, stimuli=checkout[0])
    with pytest.raises(InputError, match="must be a checkout"):
        analysis.shape(workspace, backbone=small_cnn(), size=32, stimuli=checkout[0] / "raw-data")
