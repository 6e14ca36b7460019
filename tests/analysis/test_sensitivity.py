import numpy as np
import pytest
from scipy.stats import chi2_contingency

import analysis
import cache_tool
import followup
from analysis.demo_images import ARRANGEMENTS, GAP, PART, SIDE, TEXTURES, part_corners
from analysis.demonstration import RECIPE
from analysis.methods.classes.groups import extreme_groups
from cache_tool.training.predictions import load_predictions
from tests.kit import run, run_json


def test_groups_are_the_extremes_of_the_reliable_classes_and_never_overlap():
    before, ratios = np.array([0.9, 0.75, 0.8, 1.0, 0.9, 0.95]), np.array([0.5, 0.0, 0.1, 1.0, 0.7, 0.9])
    scores, clear = (before, before * ratios), np.zeros(6)
    assert extreme_groups(*scores, clear, 0.75, 20) == {"sensitive": [2, 0], "insensitive": [3, 5]}
    assert extreme_groups(*scores, clear, 0.75, 1) == {"sensitive": [2], "insensitive": [3]}
    assert extreme_groups(*scores, np.array([0, 0, 0.2, 0, 0, 0]), 0.75, 20)["sensitive"] == [0]


def test_too_few_classes_name_the_option(trained):
    printed = run(trained, "classes", "--dataset", "tiny", "--erf", 11, "--min-f1", 1).stdout
    assert "0 of 3 classes" in printed and "--min-f1 moves the threshold" in printed and "not testable" in printed


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_no_erf11_patch_spans_two_parts_of_the_demo_or_a_part_and_a_border(name):
    rng = np.random.default_rng(0)
    corners = np.stack([part_corners(name, rng) for _ in range(500)])
    slack = SIDE - RECIPE["size"]
    assert GAP > 11 and corners.min() - slack >= GAP and SIDE - slack - PART - corners.max() >= GAP
    assert (np.abs(corners[:, 0] - corners[:, 1]).max(1) - PART >= GAP).all()


def test_the_demos_parts_lie_alike_between_a_followups_strides_in_every_class():
    rng = np.random.default_rng(0)
    phases = np.array([[part_corners(name, rng).ravel() % 16 for _ in range(8000)] for name in ARRANGEMENTS])
    kinds, which = np.unique(phases.reshape(-1, 4), axis=0, return_inverse=True)
    assert chi2_contingency([np.bincount(own, minlength=len(kinds)) for own in which.reshape(3, -1)]).pvalue > 0.001


def test_the_demo_gives_its_known_answer(tmp_path):
    base, spatial, scrambled = run_json(tmp_path, "demo")["rows"]
    # The demo's brief follow-up scores 92% to 97%, by seed and processor. The bound allows 4 more mistakes in 72.
    assert base["arrangement"] < 0.5 and spatial["arrangement"] > 0.85 and scrambled["arrangement"] < 0.5
    # A longer one must solve the task.
    assert followup.train_followup(cache_tool.Workspace(tmp_path), "demo", epochs=30).accuracy > 0.975
    assert min(row["texture"] for row in (base, spatial, scrambled)) > 0.95
    ranked = [row["class"] for row in analysis.classes(cache_tool.Workspace(tmp_path), "demo", erf=11).rows]
    assert (set(ranked[:3]), set(ranked[3:])) == (set(ARRANGEMENTS), set(TEXTURES))
    orderless = followup.train_followup(cache_tool.Workspace(tmp_path), "demo", scramble="random")
    predicted, labels = load_predictions(orderless)
    right = predicted[0] == labels
    assert right[labels < 3].mean() < 0.5 and right[labels >= 3].mean() > 0.95  # The arrangements sort first.
