import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import CachetoolError
from cache_tool.experiments.request import Request
from cache_tool.networks.weights import seeded
from tests.analysis.planted import plant_stripes, stripe_detector
from tests.kit import TINY, centre_crops


@pytest.fixture
def planted(tmp_path):
    return plant_stripes(tmp_path / "planted.png")


@pytest.mark.parametrize(
    ("pool", "method"), [(nn.AdaptiveAvgPool2d(1), "exact"), (nn.LPPool2d(2, 28), "scrambled pixels")]
)
def test_a_planted_patch_is_found(workspace, planted, pool, method):
    result = analysis.evidence(workspace, planted, backbone=stripe_detector(pool), size=56)
    (row,), (heat,) = result.rows, np.load(result.path / "evidence.npz").values()
    assert (row["class"], row["method"]) == ("1", method)
    assert (
        abs(row["peak_x"] - 44) <= 6 >= abs(row["peak_y"] - 20)
        and abs(heat[-len(heat) // 3 :]).max() < 0.01 * heat.max()
    )
    if method == "exact":
        assert heat.mean() == pytest.approx(
            stripe_detector(pool)(centre_crops(planted.parent, [planted.name], 56))[0, 1].item(), rel=1e-4
        )


def test_a_followups_map_is_for_its_own_logit(trained, images):
    result = analysis.evidence(trained, images / "down/00.png", dataset="tiny", condition="spatial", class_="Down")
    logit = followup.load(followup.train_followup(trained, "tiny"))(centre_crops(images, ["down/00.png"]))[0, 1]
    assert (result.rows[0]["method"], result.rows[0]["logit"]) == (
        "scrambled positions",
        pytest.approx(logit.item(), abs=1e-3),
    )
    assert "--condition spatial --class Down" in analysis.report(trained).read_text()


@pytest.mark.parametrize("pool", [nn.AdaptiveAvgPool2d(1), nn.LPPool2d(2, 28)])
def test_map_evidence_equals_the_command_on_a_file_and_on_a_tensor(workspace, planted, pool):
    network, tensor = stripe_detector(pool), torch.tensor(np.array(Image.open(planted))).permute(2, 0, 1)
    model = cache_tool.open_model(network, size=56)
    stored = [analysis.evidence(workspace, image, backbone=network, size=56) for image in (planted, tensor)]
    results = [analysis.map_evidence(model, image) for image in (planted, tensor, Image.open(planted))]
    results.append(analysis.map_evidence(model, centre_crops(planted.parent, [planted.name], 56), preprocessed=True))
    for result in results:
        for artifact in stored:
            assert result.rows == [pytest.approx(artifact.rows[0])]
            (heat,) = np.load(artifact.path / "evidence.npz").values()
            assert result.files["evidence.npz"][model.name] == pytest.approx(heat, abs=1e-5)
    assert "Read-out of" in results[0].exhibits[0].caption and len(results[0].plot().axes) == 3


class Ending(nn.Module):
    def __init__(self, classes, ending):
        super().__init__()
        with seeded():
            self.conv, self.fc, self.ending = nn.Conv2d(3, 4, 4, 4), nn.Linear(4, classes), ending

    def logits(self, images):
        return self.fc(self.conv(images).mean((2, 3)))

    def forward(self, images):
        return self.ending(self.logits(images))


@pytest.mark.parametrize(
    ("classes", "ending", "logit", "probability"),
    [
        (3, lambda z: z.softmax(1), lambda z: z[0], lambda z: z.softmax(0)[0]),
        (3, torch.sigmoid, lambda z: z[0], lambda z: z[0].sigmoid()),
        (3, torch.squeeze, lambda z: z[0], lambda z: z.softmax(0)[0]),
        (1, lambda z: z, lambda z: -z[0], lambda z: 1 - z[0].sigmoid()),
    ],
    ids=["softmax", "multi-label", "squeeze", "one logit"],
)
def test_the_map_and_the_probability_follow_what_the_output_means(planted, classes, ending, logit, probability):
    network = Ending(classes, ending)
    result = analysis.map_evidence(cache_tool.open_model(network, size=56), planted, class_=0)
    logits = network.logits(centre_crops(planted.parent, [planted.name], 56))[0].detach()
    (row,), (heat,) = result.rows, result.files["evidence.npz"].values()
    assert (row["method"], row["probability"]) == ("exact", pytest.approx(probability(logits).item(), abs=1e-5))
    assert heat.std() > 0 and heat.mean() == pytest.approx(logit(logits).item(), abs=1e-5)


@pytest.mark.parametrize(
    ("kernel", "padding", "depth", "first", "stride"),
    [(5, 0, 3, 14.5, 8), (4, 0, 2, 5, 4), (3, 1, 3, 0.5, 8), (11, 5, 3, 0.5, 8)],
)
def test_cells_lie_at_the_centres_of_their_fields(kernel, padding, depth, first, stride):
    blurs = [nn.Conv2d(3, 3, kernel, 2, padding, bias=False) for _ in range(depth)]
    window = torch.bartlett_window(kernel + 2, False)[1:-1]
    for blur in blurs:
        blur.weight.data[:] = window[:, None] * window
    network = nn.Sequential(*blurs, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    network[-1].weight.data.fill_(1)
    image, (x, y) = torch.zeros(3, 64, 64), (first + stride * cell for cell in (1, 4))
    image[:, int(y), int(x)] = 1
    result = analysis.map_evidence(cache_tool.open_model(network, size=64), image, preprocessed=True)
    assert (result.rows[0]["peak_x"], result.rows[0]["peak_y"]) == pytest.approx((x, y))
    across = sorted({cell["x"] for cell in result.exhibits[0].rows})
    assert across == pytest.approx(first + stride * np.arange(len(across)))
    corner = result.plot().axes[1].collections[0].get_coordinates()[0, 0]
    assert corner.tolist() == pytest.approx([first - stride / 2 - 0.5] * 2)


def test_cells_that_see_the_whole_image_are_spread_over_what_an_earlier_map_covers(planted):
    with seeded():
        layers = nn.Conv2d(3, 4, 9, 2), nn.Conv2d(4, 4, 49, 2, 24), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        network = nn.Sequential(*layers, nn.Linear(4, 2))
    result = analysis.map_evidence(cache_tool.open_model(network, size=56), planted)
    assert sorted({cell["x"] for cell in result.exhibits[0].rows}) == pytest.approx(5.5 + 4 * np.arange(12))
    assert "its place is approximate" in result.notes[-1]


def test_a_headless_encoder_is_read_out_from_examples_and_never_on_one(workspace, images, planted):
    with seeded():
        encoder = nn.Sequential(nn.Conv2d(3, 6, 3, 2), nn.ReLU())
    options = {"backbone": encoder, "size": 32, "examples": images, "readout": "linear"}
    result = analysis.evidence(workspace, planted, class_="down", **options)
    model = cache_tool.open_model(**options)
    (row,) = result.rows
    assert (row["readout"], row["probability"]) == ("linear", pytest.approx(model.predict(planted)[0, 1], abs=1e-3))
    assert "linear (" in result.read_json("exhibits.json")[0]["caption"]
    with pytest.raises(CachetoolError, match=r"00\.png is among the `examples`"):
        analysis.map_evidence(model, images / "down/00.png")
    with pytest.raises(CachetoolError, match="no trained classifier"):
        analysis.map_evidence(cache_tool.open_model(encoder, size=32), planted)


def test_blank_pictures_and_outputs_that_are_not_finite_are_named(tmp_path):
    Image.new("RGB", (64, 64)).save(black := tmp_path / "black.png")
    network = Ending(3, lambda z: z)
    assert "blank (1): black.png" in analysis.map_evidence(cache_tool.open_model(network, size=56), black).notes[-1]
    network.conv.bias.data.zero_(), network.fc.bias.data.zero_()
    network.ending = lambda z: z / z.abs().sum(1, keepdim=True)
    with pytest.raises(CachetoolError, match=r"not finite for the images black\.png"):
        analysis.map_evidence(cache_tool.open_model(network, size=56), black)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2}, "`epochs` needs `condition`"),
        ({"condition": "spatial", "readout": "head"}, "`readout` is for whole networks"),
        ({"condition": "spatial", "permutation_seed": 1}, "`permutation_seed` needs a scramble"),
    ],
)
def test_options_that_cannot_apply_are_refused(trained, images, options, message):
    with pytest.raises(CachetoolError, match=message):
        analysis.evidence(trained, images / "down/00.png", dataset="tiny", **options)


def test_a_base_scales_a_deep_image_as_its_dataset_did(workspace, tmp_path):
    rng = np.random.default_rng(0)
    for name, top in (("dim", 900), ("bright", 40_000)):
        (tmp_path / "deep" / name).mkdir(parents=True)
        for number in range(6):
            Image.fromarray(rng.integers(0, top, (36, 36), np.uint16)).save(tmp_path / "deep" / name / f"{number}.png")
    cache_tool.add_data(workspace, "deep", tmp_path / "deep", **TINY | {"epochs": 1, "resize": 36})
    base, trial = cache_tool.load_base(cache_tool.train(workspace, "deep")), Request.of(workspace, "deep", [11]).trial
    test = trial.images.open(workspace)
    images = test.take([test.labels.index("dim")])
    logits = base(torch.from_numpy(images.crops(trial.source.preprocessing)).permute(0, 3, 1, 2) / 255)[0]
    (row,) = analysis.evidence(workspace, tmp_path / "deep" / images.paths[0], dataset="deep", class_="dim").rows
    assert row["logit"] == pytest.approx(logits[1].item(), abs=1e-4)
