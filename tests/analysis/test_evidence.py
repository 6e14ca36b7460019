import csv

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import analysis
import followup
from tests.kit import centre_crops


@pytest.fixture
def planted(tmp_path):
    """Faint noise, with stripes whose middle is at x 44 and y 20 of the 56 px crop."""
    pixels = np.random.default_rng(0).integers(120, 136, (64, 64, 3), np.uint8)
    pixels[18:30, 42:54] = 255 * (np.arange(12) % 2)[:, None, None]
    Image.fromarray(pixels).save(tmp_path / "planted.png")
    return tmp_path / "planted.png"


def detector(pool):
    """Class 1 is horizontal stripes."""
    kernel = nn.Conv2d(3, 1, 4, 2, 1)
    kernel.weight.data[:], kernel.bias.data[:] = torch.tensor([1.0, -1, 1, -1])[:, None] / 24, -0.6
    classifier = nn.Linear(1, 2)
    classifier.weight.data[:], classifier.bias.data[:] = torch.tensor([[0.0], [200]]), torch.tensor([0.5, 0])
    return nn.Sequential(kernel, nn.ReLU(), pool, nn.Flatten(), classifier)


@pytest.mark.parametrize(
    ("pool", "method"), [(nn.AdaptiveAvgPool2d(1), "exact"), (nn.LPPool2d(2, 28), "scrambled pixels")]
)
def test_a_planted_patch_is_found(workspace, planted, pool, method):
    result = analysis.evidence(workspace, planted, backbone=detector(pool), size=56)
    (row,), (heat,) = result.rows, np.load(result.path / "evidence.npz").values()
    assert (row["class"], row["method"]) == ("1", method)
    assert (
        abs(row["peak_x"] - 44) <= 6 >= abs(row["peak_y"] - 20)
        and abs(heat[-len(heat) // 3 :]).max() < 0.01 * heat.max()
    )
    if method == "exact":
        assert heat.mean() == pytest.approx(
            detector(pool)(centre_crops(planted.parent, [planted.name], 56))[0, 1].item(), rel=1e-4
        )


def test_a_followups_map_is_for_its_own_logit(trained, images):
    result = analysis.evidence(trained, images / "down/00.png", dataset="tiny", condition="spatial", class_="Down")
    logit = followup.load(followup.train_followup(trained, "tiny"))(centre_crops(images, ["down/00.png"]))[0, 1]
    assert (result.rows[0]["method"], result.rows[0]["logit"]) == (
        "scrambled positions",
        pytest.approx(logit.item(), abs=1e-3),
    )
    assert "--condition spatial --class Down" in analysis.report(trained).read_text()


def test_mircs_under_a_networks_own_head_come_with_their_best_failing_child(workspace, planted):
    model, options = detector(nn.AdaptiveAvgPool2d(1)), {"size": 56, "image": planted}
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
    (blank,) = analysis.mirc(workspace, backbone=model, class_="0", **options).rows
    assert (blank["note"], blank["level"], blank["mircs"]) == ("fall-back class", None, 0)
