"""Seeded simulations of networks whose true accuracies are known."""

import numpy as np
import pytest
from scipy.stats import wilcoxon

from analysis.methods.classes.groups import choose_groups, choosing_half, group_test, held_out_f1

CLASSES, RUNS = 50, 300
LABELS = np.repeat(np.arange(CLASSES), 60)


def predictions(rng, accuracy, repeats=1):
    wrong = (LABELS + rng.integers(1, CLASSES, (repeats, len(LABELS)))) % CLASSES
    return np.where(rng.random(wrong.shape) < np.broadcast_to(accuracy, CLASSES)[LABELS], LABELS, wrong)


def shares(base, before, after):
    """How often each group's test is significant, and how often any class is called sensitive."""
    rng, found = np.random.default_rng(0), []
    for _ in range(RUNS):
        plain, intact, scrambled = predictions(rng, base), predictions(rng, before), predictions(rng, after, 5)
        groups = choose_groups(intact, scrambled, LABELS, CLASSES, 0.75, 20)
        tests = [group_test(intact, plain, LABELS, CLASSES, own)["result"] == "significant" for own in groups.values()]
        found.append([*tests, bool(groups["sensitive"])])
    return np.mean(found, 0)


@pytest.mark.parametrize("after", [0.78, 0.3])
def test_equally_good_networks_are_rarely_told_apart(after):
    sensitive, insensitive, called = shares(0.78, 0.78, after)
    assert max(sensitive, insensitive) <= 0.08
    assert called <= 0.08 if after == 0.78 else called == 1


def test_a_large_planted_gain_is_found():
    planted = np.arange(CLASSES) < 25
    sensitive, _, _ = shares(np.where(planted, 0.65, 0.85), 0.85, np.where(planted, 0.3, 0.85))
    assert sensitive >= 0.8


def test_each_class_has_half_of_its_images_on_either_side():
    labels = np.random.default_rng(0).integers(7, size=200)
    assert (np.bincount(labels[choosing_half(labels)]) == -(-np.bincount(labels) // 2)).all()


def test_wilcoxon_is_scipys_and_under_six_classes_give_no_p_value():
    rng = np.random.default_rng(0)
    first, second, group = predictions(rng, 0.8), predictions(rng, 0.7), list(range(20))
    expected = wilcoxon(*(held_out_f1(one, LABELS, CLASSES)[group] for one in (first, second))).pvalue
    assert group_test(first, second, LABELS, CLASSES, group)["p_classes"] == pytest.approx(expected)
    for other, few in ((second, group[:5]), (first, group), (second, [])):
        found = group_test(first, other, LABELS, CLASSES, few)
        assert (found["p"], found["result"]) == (None, "not testable")
