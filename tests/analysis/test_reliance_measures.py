from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cosine
from sklearn.metrics import cohen_kappa_score

from analysis.methods.reliance import measures
from analysis.methods.reliance.measures import agreement, kappa, similarity
from cache_tool.results.intervals import difference


def decisions(rng, images, classes, kept, fallback, repeats):
    """Intact decisions, and those after a change and after a stronger one. Some classes and images are easier."""
    common = 1 / np.arange(1, classes + 1)
    draw, shape = partial(rng.choice, classes, p=common / common.sum()), (repeats, images)
    intact, hardness = draw(images), rng.random(images)

    def change(share):
        stays = np.where(rng.random(shape) < 0.7, hardness, rng.random(shape)) < share
        return np.where(stays, intact, np.where(rng.random(shape) < fallback, 0, draw(shape)))

    return intact, change(kept), change(0.7 * kept)


def embeddings(rng, images, noise, repeats):
    """Likewise for embeddings, which are far from the origin. A change moves all alike, and some more than others."""
    scales = np.arange(1, 13) ** -0.5
    intact, hardness = 3 + scales * rng.normal(size=(images, 12)), rng.lognormal(0, 0.3, (images, 1))
    moves = scales * (0.5 + hardness * rng.normal(size=(2, repeats, images, 12)))
    return intact, intact + noise * moves[0], intact + 1.5 * noise * moves[1]


def mean_cosine(intact, changed):
    centre = intact.mean(0)
    return np.mean(
        [1 - cosine(a - centre, b - centre) for repeat in changed for a, b in zip(intact, repeat, strict=True)]
    )


def test_agreement_and_kappa_equal_a_plain_loop_and_scikit_learn():
    intact, changed, _ = decisions(np.random.default_rng(0), 250, 9, 0.5, 0.4, 3)
    pairs = [(a, b) for repeat in changed for a, b in zip(intact, repeat, strict=True)]
    same = sum(a == b for a, b in pairs) / len(pairs)
    chance = sum(np.mean(intact == label) * np.mean(changed == label) for label in range(9))
    assert agreement(intact, changed).value == pytest.approx(same)
    assert kappa(intact, changed).value == pytest.approx((same - chance) / (1 - chance))
    assert kappa(intact, changed).value == pytest.approx(cohen_kappa_score(*zip(*pairs, strict=True)))


def test_similarity_equals_a_plain_loop_with_the_jackknifes_correction(monkeypatch):
    monkeypatch.setattr(measures, "_CHUNK", 5)
    intact, changed, _ = embeddings(np.random.default_rng(0), 12, 1, 2)
    without = [mean_cosine(np.delete(intact, n, 0), np.delete(changed, n, 1)) for n in range(12)]
    expected = 12 * mean_cosine(intact, changed) - 11 * np.mean(without)
    assert similarity(intact, changed).value == pytest.approx(expected)


def test_similarity_is_exactly_one_for_no_change_and_about_zero_for_other_images():
    intact = embeddings(np.random.default_rng(0), 1000, 1, 1)[0].astype(np.float32)
    assert similarity(intact, np.stack([intact] * 3)).value == 1
    assert similarity(intact, intact[None, ::-1]).value == pytest.approx(0, abs=0.05)


def test_similarity_needs_ten_images_that_differ_by_more_than_rounding():
    intact, changed, _ = embeddings(np.random.default_rng(0), 18, 1, 1)
    assert similarity(intact[:10], changed[:, :10]) is not None
    assert similarity(np.vstack([intact[:9], intact[:9] * (1 + 1e-7)]), changed) is None


def test_no_interval_collapses_when_all_images_behave_alike():
    intact = np.arange(20) % 4
    for measure in (agreement, kappa):
        assert measure(intact, intact[None]).value == 1 and measure(intact, intact[None]).low < 0.9
    constant = kappa(intact, 0 * intact[None])
    assert constant.value == 0 and constant.low < -0.02 and constant.high > 0.02
    assert kappa(0 * intact, 0 * intact[None]) is None


def truth(measure, intact, changed):
    if measure is similarity:
        a, b = intact - intact.mean(0), changed - intact.mean(0)
        return np.mean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))
    if measure is kappa:
        return cohen_kappa_score(np.tile(intact, len(changed)), changed.ravel())
    return np.mean(intact == changed)


DECISIONS = [
    partial(decisions, classes=7, kept=0.5, fallback=0.3, repeats=1),
    partial(decisions, classes=100, kept=0.25, fallback=0.5, repeats=3),
    partial(decisions, classes=10, kept=0.85, fallback=0.2, repeats=3),
]
EMBEDDINGS = [partial(embeddings, noise=noise, repeats=n) for noise, n in ((0.25, 2), (2, 1))]


@pytest.mark.parametrize("images", [20, 50, 200])
@pytest.mark.parametrize("measure", [agreement, kappa, similarity])
def test_intervals_cover_the_truth_for_a_measure_and_its_paired_and_unpaired_differences(measure, images):
    rng = np.random.default_rng(images)
    for sample in EMBEDDINGS if measure is similarity else DECISIONS:
        intact, *changes = sample(rng, 60_000)
        mild, strong = (truth(measure, intact, changed) for changed in changes)
        runs = []
        for _ in range(700 if images < 200 else 500):
            intact, *changes = sample(rng, images)
            runs.append([measure(intact, changed) for changed in changes])
        covered = []
        for (first, second), (_, of_other_images) in zip(runs, runs[1:] + runs[:1], strict=True):
            estimates = first, difference(first, second, paired=True), difference(first, of_other_images)
            truths = mild, mild - strong, mild - strong
            covered.append([e.low <= value <= e.high for e, value in zip(estimates, truths, strict=True)])
        assert all(0.92 <= coverage <= 0.99 for coverage in np.mean(covered, 0))
