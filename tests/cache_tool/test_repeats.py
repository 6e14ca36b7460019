"""Training on distinct vectors only, against the textbook network on all of them."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from benchmarks.textbook import textbook_followup
from cache_tool import BaseNet
from cache_tool.networks.repeats import find_repeats
from followup import FollowUpNet


def mostly_blank(channels, height, width, images=6):
    """Each image has its own paper, and its own amount of ink."""
    maps = torch.rand(images, channels, 1, 1).repeat(1, 1, height, width)
    for rows, one in enumerate(maps):
        one[:, 2 : 2 + rows, 1:9] = torch.rand(channels, rows, 8)
    return maps.contiguous(memory_format=torch.channels_last)


def step(network, forward, inputs):
    """The logits, the gradients of the input and the weights, and BatchNorm's statistics."""
    inputs = inputs.clone().requires_grad_()
    logits = forward(inputs)
    loss = cross_entropy(logits, torch.arange(len(inputs)) % 3)
    return [logits, *torch.autograd.grad(loss, [inputs, *network.parameters()]), *network.buffers()]


def rows_seen(unit):
    seen = []
    unit.register_forward_pre_hook(lambda unit, given: seen.append(given[0][:, 0].numel()))
    return seen


def with_textbook(channels):
    torch.manual_seed(0)
    ours, textbook = FollowUpNet(channels, 3, "pointwise"), textbook_followup("pointwise", channels, 3)
    textbook.load_state_dict(dict(zip(textbook.state_dict(), ours.state_dict().values(), strict=True)))
    return ours, textbook


def test_a_pointwise_followup_trains_as_the_textbook_one():
    ours, textbook = (network.double() for network in with_textbook(32))
    maps, seen = mostly_blank(32, 14, 12).double(), rows_seen(ours.units[0])
    found, truth = step(ours, ours.forward_thinned, maps), step(textbook, textbook, maps)
    torch.testing.assert_close(found, truth, rtol=1e-5, atol=1e-7)
    assert seen[0] < 6 * 14 * 12 / 4


@pytest.mark.parametrize("erf", [11, 23])
def test_a_base_trains_as_on_every_position(erf):
    torch.manual_seed(0)
    ours = BaseNet(erf, 3, 0.125).double()
    plain, images, seen = copy.deepcopy(ours), mostly_blank(3, 120, 104).double(), rows_seen(ours.trunk[-1])
    found, truth = step(ours, ours.forward_distinct, images), step(plain, plain, images)
    torch.testing.assert_close(found, truth, rtol=1e-4, atol=1e-6)
    assert seen[0] < 6 * 15 * 13 / 2


@pytest.mark.parametrize("blank", [True, False])
def test_bfloat16_gradients_are_as_near_to_float32_as_the_textbook_ones(blank):
    ours, textbook = with_textbook(1024)  # Wide enough for weight gradients to be matrix products.
    maps = mostly_blank(1024, 10, 10) if blank else torch.rand(6, 1024, 5, 5) + torch.rand(6, 1024, 1, 1)

    def gradients(network, forward, low):
        with torch.autocast("cpu", torch.bfloat16, low):
            loss = cross_entropy(forward(maps.bfloat16() if low else maps.bfloat16().float()), torch.arange(6) % 3)
        return torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(network.parameters()))])

    truth = gradients(textbook, textbook, False)
    errors = [(gradients(*pair, True) - truth).norm() for pair in ((ours, ours.forward_thinned), (textbook, textbook))]
    assert errors[0] < 1.25 * errors[1] < 0.5 * truth.norm()


@given(st.integers(0, 999), st.integers(1, 5), st.integers(8, 20), st.sampled_from([torch.float32, torch.bfloat16]))
def test_selected_vectors_restore_the_maps_even_if_their_sums_collide(seed, images, side, dtype):
    generator = torch.Generator().manual_seed(seed)
    words = torch.rand(2, 4, generator=generator).to(dtype)
    palette = torch.stack([words.flatten(), words.flip(0).flatten(), torch.zeros(8, dtype=dtype)])
    choices = torch.randint(9, (images, side, side), generator=generator).clamp_max(2)
    maps = palette[choices].permute(0, 3, 1, 2)
    repeats = find_repeats(maps)
    assert repeats.restore(repeats.select(maps)).equal(maps)
    torch.testing.assert_close(repeats.pool(repeats.select(maps)), maps.float().mean((2, 3)), rtol=0.01, atol=0)


def test_public_forward_keeps_whole_maps_for_hooks_and_saliency():
    network = BaseNet(11, 3, 0.125).eval()
    seen = rows_seen(network.trunk[-1])
    network(mostly_blank(3, 120, 104))
    assert seen == [6 * 15 * 13]
