from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import SGD, AdamW

import cache_tool
import followup
from benchmarks.textbook import textbook_base, textbook_followup
from cache_tool import BaseNet
from cache_tool.networks.architecture import KERNELS, base_parameters, matched_width
from cache_tool.networks.freezing import freeze
from cache_tool.networks.layers import _WideConv
from cache_tool.recipe import make_recipe
from cache_tool.training.learner import Learner
from cache_tool.training.loop import shuffled
from cache_tool.training.settings import Training
from followup import FollowUpNet
from tests.kit import TINY, centre_crops


def receptive_field(*networks):
    chain = nn.Sequential(*networks).double().eval()
    for layer in chain.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
    image = torch.ones(1, 3, 320, 320, dtype=torch.float64, requires_grad=True)
    maps = chain(image)
    maps[0, :, maps.shape[2] // 2, maps.shape[3] // 2].sum().backward()
    touched = image.grad[0].ne(0).any(0).nonzero()
    return (touched.amax(0) - touched.amin(0) + 1).tolist()


@pytest.mark.parametrize("erf", KERNELS)
def test_a_base_sees_a_patch_of_its_erf(erf):
    assert receptive_field(BaseNet(erf, 2, 0.0625).trunk) == [erf, erf]


def test_a_spatial_followup_widens_erf11_to_235():
    class Features(FollowUpNet):
        forward = FollowUpNet.forward_features

    assert receptive_field(BaseNet(11, 2, 0.0625).trunk, Features(64, 2)) == [235, 235]


def with_same_weights(ours, textbook):
    """Both networks list their layers in one order. BatchNorm gets statistics that are not the identity."""
    for layer in ours.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            layer.running_mean.normal_(0, 0.1)
    textbook.load_state_dict(dict(zip(textbook.state_dict(), ours.state_dict().values(), strict=True)))
    return ours.eval(), textbook.eval()


@pytest.mark.parametrize("erf", KERNELS)
@pytest.mark.parametrize("dense", [False, True])
def test_early_strides_give_the_textbook_outputs(erf, dense):
    torch.manual_seed(erf)
    ours, textbook = with_same_weights(BaseNet(erf, 5, 0.125, dense=dense), textbook_base(erf, 5, 0.125))
    images = torch.rand(2, 3, 61, 48)
    torch.testing.assert_close(ours.forward_features(images), textbook[:-3](images))
    torch.testing.assert_close(ours(images), textbook(images))
    torch.testing.assert_close(freeze(ours, images)(images), textbook(images))


@pytest.mark.parametrize("erf", [11, 23])
def test_blank_positions_are_computed_once_with_the_same_result(erf):
    torch.manual_seed(0)
    ours, textbook = with_same_weights(BaseNet(erf, 5, 0.125), textbook_base(erf, 5, 0.125))
    images = torch.ones(3, 3, 160, 152)
    images[:, :, 40:44, 20:90] = torch.rand(3, 3, 4, 70)
    frozen, computed = freeze(ours.trunk, images[:1]), []
    frozen[-1].register_forward_pre_hook(lambda layers, given: computed.append(given[0][:, 0].numel()))
    torch.testing.assert_close(frozen(images), textbook[:-3](images))
    assert computed[0] < 3 * 20 * 19 / 3


def test_a_frozen_network_leaves_its_input_alone():
    maps = torch.rand(2, 32, 6, 6).contiguous(memory_format=torch.channels_last)
    before, network = maps.clone(), FollowUpNet(32, 5, "pointwise").eval()
    torch.testing.assert_close(freeze(network, maps)(maps), network(before))
    assert maps.equal(before)


@pytest.mark.parametrize("size", range(17, 25))
def test_erf11_closes_its_gaps_at_any_size(size):
    torch.manual_seed(size)
    ours, textbook = with_same_weights(BaseNet(11, 5, 0.125), textbook_base(11, 5, 0.125))
    images = torch.rand(2, 3, size, 41 - size)
    torch.testing.assert_close(ours.forward_features(images), textbook[:-3](images))


@pytest.mark.parametrize("kind", ["spatial", "pointwise"])
def test_followups_give_the_textbook_outputs(kind):
    torch.manual_seed(0)
    ours, textbook = with_same_weights(FollowUpNet(32, 5, kind), textbook_followup(kind, 32, 5))
    maps = torch.rand(3, 32, 13, 10)
    torch.testing.assert_close(ours(maps), textbook(maps))


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_parameter_counts_are_the_documented_ones():
    networks = [BaseNet(erf, 50) for erf in KERNELS] + [FollowUpNet(1024, 50, k) for k in ("spatial", "pointwise")]
    assert [round(count(network) / 1e6, 2) for network in networks] == [2.36, 2.41, 2.54, 2.93, 7.01, 6.62, 2.42]
    assert [base_parameters(erf, 1, 50) for erf in KERNELS] == [count(network) for network in networks[:5]]


@pytest.mark.parametrize(("erf", "width"), [(11, 1.0), (11, 0.25), (47, 0.25)])
def test_a_wide_base_has_the_parameters_of_erf227(erf, width):
    wide = BaseNet(erf, 50, matched_width(erf, width, 50))
    assert count(wide) == pytest.approx(count(BaseNet(227, 50, width)), rel=0.02)


@pytest.mark.parametrize(
    ("name", "theirs", "decay"),
    [("sgd", partial(SGD, momentum=0.9), 0), ("sgd", partial(SGD, momentum=0.9), 0.5), ("adamw", AdamW, 0.5)],
)
def test_a_step_is_that_of_torchs_optimiser(monkeypatch, name, theirs, decay):
    monkeypatch.setattr("cache_tool.system.hardware.cpu_has_bfloat16", lambda: False)
    torch.manual_seed(0)
    ours = FollowUpNet(16, 3).double()
    plain = FollowUpNet(16, 3).double().to(memory_format=torch.contiguous_format)
    plain.load_state_dict(ours.state_dict())
    training = Training(make_recipe().schedule, 0, optimizer=name, weight_decay=decay)
    learner = Learner("test", ours, ours, training)
    learner.start(torch.device("cpu"))
    optimiser = theirs(plain.parameters(), 0.01, weight_decay=decay)
    for _ in range(3):
        maps, labels = torch.rand(16, 16, 12, 12).double(), torch.arange(16) % 3
        learner.step(maps, labels, 0.01)
        optimiser.zero_grad()
        nn.functional.cross_entropy(plain(maps), labels).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def test_the_schedule_is_the_papers_and_epochs_stretch_it():
    paper, doubled = make_recipe("paper").schedule, make_recipe("paper", epochs=150).schedule
    assert [paper.rate(epoch) for epoch in (0, 9, 10, 12)] == pytest.approx(0.01 * np.exp([0, 0, -0.1, -0.3]))
    assert [doubled.rate(2 * epoch) for epoch in range(75)] == pytest.approx([paper.rate(e) for e in range(75)])


@pytest.mark.parametrize("images", [2, 3, 65, 1000])
def test_batches_hold_every_image_once_and_never_one_alone(images):
    draws = shuffled(np.arange(images), 64, 0, 0)
    assert sorted(np.concatenate([draw.rows for draw in draws])) == list(range(images))
    assert all(2 <= len(draw.rows) <= 64 for draw in draws)


def test_files_sorted_by_class_still_give_mixed_batches():
    shares = [np.mean(draw.rows < 3200) for draw in shuffled(np.arange(6400), 64, 0, 0)]
    assert np.std(shares) == pytest.approx(0.5 / 8, rel=0.25)


def test_a_loaded_base_scores_what_training_reported(finished, images):
    artifact = cache_tool.train(finished, "tiny")
    test = cache_tool.open_cache(cache_tool.extract(finished, "tiny")).test
    base = cache_tool.load_base(artifact.path)
    assert not base.training
    assert np.mean(base(centre_crops(images, test.paths)).argmax(1).numpy() == test.labels) == artifact.accuracy > 0.6
    assert len((artifact.path / "curve.csv").read_text().splitlines()) == 1 + TINY["epochs"]


def test_saved_batchnorm_statistics_are_those_of_the_final_weights(finished, images):
    stem = cache_tool.load_base(cache_tool.train(finished, "tiny")).trunk[0]
    paths = cache_tool.open_cache(cache_tool.extract(finished, "tiny")).train.paths
    variance = stem.conv(4 * centre_crops(images, paths) - 2).var((0, 2, 3))
    torch.testing.assert_close(stem.norm.running_var, variance, rtol=0.15, atol=0)


def test_a_loss_that_is_not_finite_publishes_nothing(trained):
    class Exploding(nn.Linear):
        def forward(self, maps):
            logits = super().forward(maps.mean((2, 3)))
            return logits * torch.inf if len(maps) > 4 else logits

    with pytest.raises(cache_tool.CachetoolError, match="no longer finite"):
        followup.train_followup(trained, "tiny", network=Exploding)
    assert len(trained.folders("followups")) == 1


def test_a_wide_layers_gradients_are_those_of_a_plain_convolution():
    torch.manual_seed(0)
    maps, weight = (torch.rand(shape).double().requires_grad_() for shape in ((2, 5, 3, 4), (6, 5, 1, 1)))
    ours, plain = (
        torch.autograd.grad(convolve(maps, weight).square().sum(), [maps, weight])
        for convolve in (_WideConv.apply, nn.functional.conv2d)
    )
    torch.testing.assert_close(ours, plain)
