import csv
import io
from collections import OrderedDict

import numpy as np
import pandas
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import analysis
from analysis.methods.rsa.inference import differences, estimate, subject_scores
from analysis.methods.rsa.matching import match_references
from analysis.methods.rsa.pooling import pooled_maps
from analysis.methods.rsa.references.reading import Subjects
from analysis.methods.rsa.verdicts import verdict
from cache_tool.tables import csv_text
from tests.kit import centre_crops, hooked, rsatoolbox, small_cnn


def simulated(rng, weights, subjects=8, stimuli=24):
    """Two models, and subjects who mix them. Each subject leans to one, and each sample of stimuli does too."""
    features = rng.normal(size=(2, stimuli, 4))
    models = np.stack([squareform(pdist(own, "sqeuclidean")) for own in features])
    noise = [squareform(pdist(rng.normal(size=(stimuli, 4)), "sqeuclidean")) for _ in range(subjects)]
    return models, np.tensordot(weights * rng.lognormal(0, 0.3, (subjects, 2)), models, 1) + noise


@pytest.mark.parametrize(("weights", "least", "most"), [((1, 1), 0, 0.08), ((1.6, 0.4), 0.8, 1)])
def test_equal_models_are_rarely_told_apart_and_a_large_difference_is_found(weights, least, most):
    rng, found = np.random.default_rng(0), []
    for _ in range(200 if weights[0] == weights[1] else 50):
        models, subjects = simulated(rng, weights)
        (scores,) = subject_scores(models, [subjects], "pearson", 80)
        found.append(differences(scores, [(0, 1)], 24).p(2)[0] < 0.05)
    assert least <= np.mean(found) <= most


def test_scores_errors_and_verdicts_agree_with_rsatoolbox():
    models, subjects = simulated(np.random.default_rng(1), (1.5, 0.3), 10, 30)
    np.random.seed(0)
    fixed = [rsatoolbox.model.ModelFixed(str(n), squareform(one)) for n, one in enumerate(models)]
    theirs = rsatoolbox.inference.eval_dual_bootstrap(fixed, rsatoolbox.rdm.RDMs(subjects), method="corr", N=150)
    (scores,) = subject_scores(models, [subjects], "pearson")
    ours = estimate(scores[:, :2], 30)
    plain = rsatoolbox.rdm.compare(rsatoolbox.rdm.RDMs(models), rsatoolbox.rdm.RDMs(subjects), "corr").mean(1)
    assert ours.value == pytest.approx(plain) and ours.error == pytest.approx(theirs.get_sem(), rel=0.35)
    assert differences(scores, [(0, 1)], 30).p(2)[0] < 0.01 > theirs.test_pairwise()[0, 1]
    assert scores[0, -1].mean() == pytest.approx(analysis.noise_ceiling(subjects)[0])
    without = np.array([analysis.noise_ceiling(np.delete(subjects, n, 0))[0] for n in range(10)])
    assert scores[0, -1].std() == pytest.approx(9 * without.std())


def test_grids_are_torchs_adaptive_pooling():
    maps = torch.rand(3, 5, 9, 9)
    for name, pooled in pooled_maps(maps.permute(0, 2, 3, 1).numpy()).items():
        truth = torch.nn.functional.adaptive_avg_pool2d(maps, 1 if name == "gap" else int(name[4:]))
        np.testing.assert_allclose(pooled, truth.permute(0, 2, 3, 1), atol=1e-6)


def test_a_backbone_needs_no_dataset_and_shows_which_region_needs_positions(workspace, images):
    model, folder, rng = small_cnn(5), images / "across", np.random.default_rng(0)
    pixels = centre_crops(folder, [f"{n:02}.png" for n in range(25)], 36)
    outputs = hooked(model, ["early", "head"], pixels)
    truths = {
        "where": outputs["early"].flatten(1),
        "which": outputs["early"].mean((2, 3)),
        "own": outputs["head"].double().softmax(1),
    }
    truths = {name: pdist(values.double(), "correlation") for name, values in truths.items()}
    subjects = {
        name: [squareform(one + rng.normal(0, 0.02 * one.std(), one.shape)) for _ in range(4)]
        for name, one in truths.items()
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cache_tool.recipe.Preprocessing.at_size", lambda self, size: type(self)(size, size))
        result = analysis.rsa(
            workspace, backbone=model, size=36, layer="early,late", stimuli=folder, reference=subjects, method="pearson"
        )
    assert not workspace.folders("followups") and result.summary["subjects"]["own"] == ["1", "2", "3", "4"]
    best = {name: rows.loc[rows["score"].idxmax()] for name, rows in result.table.groupby("reference")}
    assert {name: (row["depth"], row["layer"]) for name, row in best.items()} == {
        "where": ("early", "map"), "which": ("early", "gap"), "own": ("softmax", "softmax"),
    }  # fmt: skip
    assert min(row["score"] for row in best.values()) > 0.99
    tests = [row for row in csv.DictReader((result.path / "tests.csv").open()) if row["family"] == "positions"]
    found = {
        row["reference"]: (row["differs"], float(row["difference"].lstrip("'")) > 0)
        for row in tests
        if row["first"].endswith("early map")
    }
    assert (found["where"], found["which"]) == (("True", True), ("True", False))
    assert (
        "Positions raise the match" in result.notes[0]
        and "Match to your RDMs" in analysis.report(workspace).read_text()
    )


def test_compare_has_the_interval_of_rsa_which_allows_for_the_subjects():
    rng = np.random.default_rng(1)
    model = rng.random(780)
    subjects = np.stack([squareform(share * model + (1 - share) * rng.random(780)) for share in (0.1, 0.3, 0.5, 0.8)])
    compared = analysis.compare(squareform(model), subjects, "spearman")
    references = {"r": Subjects(subjects, list("abcd"), 4)}
    (row,), _ = match_references({("net", "softmax"): squareform(model)}, references, "spearman")
    assert compared == pytest.approx((row["score"], row["low"], row["high"]))
    each = [stats.spearmanr(model, squareform(subject)).statistic for subject in subjects]
    assert compared.score - compared.low == pytest.approx(stats.t.ppf(0.975, 3) * stats.sem(each), rel=0.15)


def test_a_stage_and_its_last_block_count_once(workspace, images):
    torch.manual_seed(0)
    stage = torch.nn.Sequential(torch.nn.Conv2d(3, 6, 4, 4), torch.nn.Conv2d(6, 6, 4, 4))
    model = torch.nn.Sequential(OrderedDict(stage=stage))
    reference = squareform(np.random.default_rng(0).random(300))
    options = {"size": 32, "layer": "stage.0,stage.1,stage", "stimuli": images / "across", "reference": reference}
    result = analysis.rsa(workspace, backbone=model, **options)
    assert result.table["same_as"].notna().sum() == 2 and "of 1 other layers" in result.notes[0]
    tests = csv.DictReader((result.path / "tests.csv").open())
    assert [row["family"] for row in tests].count("whole maps") == 1


def random_study(rng):
    """Three layers at three poolings, a stage that repeats the last, and subjects who follow one of them, or none."""

    def rdm():
        return squareform(pdist(rng.normal(size=(16, 4))))

    layers = {(f"net/block{n}", pooling): rdm() for n in range(3) for pooling in ("map", "grid2", "gap")}
    layers |= {("net/stage", pooling): layers["net/block2", pooling] for pooling in ("map", "grid2", "gap")}
    layers["net", "softmax"] = rdm()
    truth = list(layers.values())[rng.integers(len(layers))] * rng.choice([0.1, 3]) + rdm() * rng.choice([0, 2])
    count = int(rng.choice([1, 2, 3, 8, 8]))
    subjects = np.stack([truth * rng.lognormal(0, 0.5) + rdm() for _ in range(count)])
    return layers, {"brain": Subjects(subjects, list(map(str, range(count))), count)}


def sentences_from_tables(scores, tests):
    """What the summary must say, worked out with pandas."""
    scores = scores.assign(name=scores[["network", "depth", "pooling"]].fillna("").agg(" ".join, axis=1).str.strip())
    layers = scores[scores["same_as"].isna()].set_index("name")
    assert not layers["score"].duplicated().any() and {*tests["first"], *tests["second"]} <= set(layers.index)
    best = layers.loc[layers["score"].idxmax()]
    yield f"{best.name} has the highest score ({scores['score'].max():.2f}, {best.low:.2f} to {best.high:.2f})."
    if pandas.notna(best.p_above_zero):
        yield "It is above zero." if best.p_above_zero < 0.05 else "It is not significantly above zero."
    if best.subjects > 1:
        yield f"The noise ceiling is {best.ceiling_low:.2f} to {best.ceiling_high:.2f}."
        if best.p_subjects_agree >= 0.05:
            yield "The subjects do not agree significantly, so the ceiling cannot show that a layer is good."
        elif best.p_below_ceiling < 0.05:
            yield "The score is below that."
        elif best.subjects > 2 and best.p_above_zero >= 0.05:
            yield "The data are too few to tell the score from either zero or the ceiling."
        elif best.subjects > 2:
            yield "The score is not significantly below that."
    for family in ("whole maps", "pooled maps"):
        pairs = tests[tests["family"] == family]
        members = layers.loc[sorted({*pairs["first"], *pairs["second"]})]
        leader = members["score"].idxmax()
        told = (pairs["p"][(pairs["first"] == leader) | (pairs["second"] == leader)] < 0.05).sum()
        yield f"Among {family}, {leader} leads, and the tests tell it from {told} of {len(members) - 1} other layers."
    clear = tests[(tests["family"] == "positions") & (tests["p"] < 0.05)]
    for verb, chosen in (("raise", clear["difference"] > 0), ("lower", clear["difference"] < 0)):
        if chosen.any():
            poolings = layers.loc[clear["first"][chosen]].groupby("depth")["pooling"].agg(", ".join)
            yield f"Positions {verb} the match at {', '.join(f'net {depth} ({p})' for depth, p in poolings.items())}."
    if clear.empty:
        yield "No map or grid matches significantly differently from its pooled form."
    yield f"RDMs that repeat an earlier layer's ({scores['score'].duplicated().sum()}) are counted once."


def test_every_sentence_of_the_summary_follows_from_the_tables():
    rng, said = np.random.default_rng(0), ""
    for method in ("pearson", "pearson", "pearson", "cka") * 6 + ("spearman",):
        layers, references = random_study(rng)
        scores, tests = match_references(layers, references, method)
        expected = sentences_from_tables(*(pandas.read_csv(io.StringIO(csv_text(rows))) for rows in (scores, tests)))
        text = verdict("brain", references["brain"], scores, tests)
        assert text == " ".join([f"brain is {references['brain']}.", *expected])
        said += text
    for words in ("grid2 has the", "do not agree", "is below that", "significantly below", "raise", "lower", "No map"):
        assert words in said


@pytest.mark.parametrize("method", ["spearman", "cka"])
def test_a_ceiling_of_unrelated_subjects_is_no_success(method):
    rdms = np.stack([squareform(pdist(points)) for points in np.random.default_rng(0).normal(size=(7, 16, 4))])
    references = {"r": Subjects(rdms[1:], list("abcdef"), 6)}
    text = verdict("r", "", *match_references({("net", "softmax"): rdms[0]}, references, method))
    assert "do not agree" in text and "below" not in text
