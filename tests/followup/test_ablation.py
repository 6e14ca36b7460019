import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score

import cache_tool
import followup
from cache_tool.cache.reading import CachedSplit
from cache_tool.training.predictions import accuracies
from followup.statistics import describe_runs, f1_scores, independent_runs, learned_nothing
from followup.steps import CONDITIONS
from tests.kit import run


@given(st.integers(0, 1000), st.integers(2, 12))
def test_f1_agrees_with_scikit_learn(seed, classes):
    predicted, labels = np.random.default_rng(seed).integers(classes, size=(2, 30))
    expected = f1_score(labels, predicted, labels=range(classes), average=None, zero_division=0)
    np.testing.assert_allclose(f1_scores(predicted, labels, classes), expected)


def ends(row):
    return row["low"], row["high"]


def test_a_paired_change_agrees_with_scipys_bootstrap_and_widens_with_the_spread_over_seeds():
    rng = np.random.default_rng(0)
    before, after = np.array([[1.0, 0], [1, 1], [0, 0], [0, 1]])[rng.choice(4, 800, p=[0.1, 0.4, 0.2, 0.3])].T
    expected = stats.bootstrap([after - before], np.mean, method="percentile", rng=rng).confidence_interval
    assert ends(describe_runs(after[None], before[None])) == pytest.approx(tuple(expected), abs=0.005)
    low, high = ends(describe_runs(np.stack([0.6 * after, 0.8 * after, after]), np.stack([before] * 3)))
    assert high - low > 2 * (expected.high - expected.low)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_intervals_cover_the_truth_when_seeds_vary_most(seeds):
    rng = np.random.default_rng(seeds)
    chances = 0.6 + rng.uniform(-0.15, 0.15, (2000, 1, 400)) + rng.normal(0, 0.08, (2000, seeds, 1))
    low, high = np.transpose([ends(describe_runs(runs)) for runs in 1.0 * (rng.random(chances.shape) < chances)])
    assert 0.92 <= np.mean((low <= 0.6) & (high >= 0.6)) <= 0.99


def test_seeds_that_tie_by_luck_do_not_narrow_the_interval_over_images():
    rng = np.random.default_rng(0)
    after, before = np.array([rng.permutation(np.repeat([0.0, 1], 200)) for _ in range(6)]).reshape(2, 3, 400)
    arm = 1.96 * (after - before).mean(0).std() / 400**0.5
    assert ends(describe_runs(after, before)) == pytest.approx([-arm, arm], rel=0.15)


def test_followups_on_one_base_count_as_one_run_beside_other_bases():
    assert independent_runs([[0], [2], [4], [8]], [0, 0, 1, 1]).tolist() == [[1], [6]]
    assert len(independent_runs([[0], [2], [4]], [0, 0, 0])) == 3


def test_learning_is_judged_class_by_class():
    labels, rng = np.array([0] * 200 + [1] * 4), np.random.default_rng(0)
    assert not learned_nothing(labels, labels) and learned_nothing(0 * labels, labels)
    assert np.mean([learned_nothing(rng.permutation(labels), labels) for _ in range(200)]) > 0.95
    guess = rng.integers(2, size=(1, 204))
    assert accuracies(guess, labels)["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, guess[0]))
    assert "balanced_accuracy" not in accuracies(guess, np.arange(204) % 2)


def test_one_seeds_captions_claim_nothing_about_seeds(trained):
    result = followup.ablate(trained, "tiny", erf=11, conditions="base,spatial")
    assert all("With one seed" in one["caption"] for one in result.read_json("exhibits.json"))
    assert "and seeds" not in (result.path / "exhibits.json").read_text()


def test_ablate_gives_the_whole_table_and_reuses_what_exists(trained):
    base = cache_tool.train(trained, "tiny")
    result = followup.ablate(trained, "tiny", erf="11,23,11-wide", seeds=2, repeats=2, epochs=4)
    cells = {(row["source"], row["seed"], row["condition"]): row["accuracy"] for row in result.rows}
    controls = [("erf11-wide", seed, "base") for seed in (0, 1)]
    assert list(cells) == [(s, n, c) for s in ("erf11", "erf23") for n in (0, 1) for c in CONDITIONS] + controls
    assert cache_tool.train(trained, "tiny").manifest == base.manifest
    assert len({cache_tool.Artifact.open(folder).manifest["weights"] for folder in trained.folders("bases")}) == 6
    with np.load(result.path / "predictions.npz") as kept:
        for (source, seed, condition), accuracy in cells.items():
            assert np.mean(kept[f"{source} seed{seed} {condition}"] == kept["labels"]) == accuracy
    gain = result.summary["differences"][0]
    assert gain["difference"] == pytest.approx(
        np.mean([cells["erf11", n, "spatial"] - cells["erf11", n, "base"] for n in (0, 1)])
    )
    assert gain["low"] <= gain["difference"] <= gain["high"]
    assert [float(row["accuracy"]) for row in csv.DictReader((result.path / "results.csv").open())] == list(
        cells.values()
    )
    assert json.loads((result.path / "results.json").read_text())["rows"] == result.rows
    curve = {(p["family"], p["pixels"]): p["accuracy"] for p in result.summary["curve"] if p["source"] == "erf11"}
    means = {row["condition"]: row["accuracy"] for row in result.summary["means"] if row["source"] == "erf11"}
    assert curve["local", 8] == curve["tiles", 32] == means["spatial"]
    assert curve["local", 32] == curve["tiles", 8] == means["test-global"]
    assert {path.stem for path in result.path.glob("*.svg")} == {
        "accuracy",
        "conditions",
        "gains",
        "costs",
        "wide",
        "scramble-size",
    }
    words = ["--erf", "11,23,11-wide", "--seeds", 2, "--repeats", 2, "--epochs", 4]
    again = run(trained, "ablate", "--dataset", "tiny", *words)
    assert (again.stderr, "±" in again.stdout) == ("", True)


def test_all_test_scrambles_take_one_pass_and_do_not_depend_on_each_other(trained, monkeypatch):
    maps, read = [], CachedSplit.read
    monkeypatch.setattr(CachedSplit, "read", lambda self, rows, views: maps.extend(rows) or read(self, rows, views))
    followup.ablate(trained, "tiny", erf=11, conditions="test-global,test-local")
    assert sorted(maps) == list(range(15))
    (folder,) = (folder for folder in trained.folders("scrambles") if "tested-global" in folder.name)
    together = (folder / "predictions.npz").read_bytes()
    cache_tool.remove(trained, folder)
    followup.ablate(trained, "tiny", erf=11, conditions="test-global", curve=False)
    assert (folder / "predictions.npz").read_bytes() == together
