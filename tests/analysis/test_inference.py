import csv

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform

import analysis
from analysis.methods.rsa.inference import differences, estimate, subject_scores
from analysis.methods.rsa.pooling import pooled_maps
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
