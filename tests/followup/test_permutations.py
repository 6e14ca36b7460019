import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cache_tool import InputError
from followup import FollowUpNet, permutation
from followup.networks import Permute

sides, seeds = st.integers(1, 13), st.integers(0, 10**6)


@st.composite
def scrambles(draw):
    height, width, size = draw(sides), draw(sides), draw(st.integers(1, 6))
    name = draw(st.sampled_from(["none", "global", f"local:{size}", f"tiles:{size}"]))
    shape = (size * (height % 4 + 1), size * (width % 4 + 1)) if name.startswith("tiles") else (height, width)
    return shape, permutation(name, shape, draw(seeds))


@given(scrambles())
def test_every_scramble_is_a_bijection_that_moves_whole_vectors(scramble):
    (height, width), p = scramble
    assert sorted(p) == list(range(height * width))
    maps = torch.rand(2, 3, height, width)
    assert Permute(p)(maps).flatten(2).equal(maps.flatten(2)[:, :, p])


@given(sides, sides, st.integers(1, 8), seeds)
def test_local_scrambles_stay_in_their_tile(height, width, size, seed):
    for place, source in enumerate(permutation(f"local:{size}", (height, width), seed)):
        assert (place // width // size, place % width // size) == (source // width // size, source % width // size)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), seeds)
def test_whole_tiles_keep_their_insides(down, across, size, seed):
    grid = permutation(f"tiles:{size}", (down * size, across * size), seed).reshape(down, size, across, size)
    inside = np.arange(size)[:, None, None] * across * size + np.arange(size)
    assert (grid - grid[:, :1, :, :1] == inside).all()


@given(scrambles())
def test_no_scramble_changes_a_pointwise_followups_predictions(scramble):
    shape, p = scramble
    torch.manual_seed(0)
    network, maps = FollowUpNet(16, 5, "pointwise").eval(), torch.rand(3, 16, *shape)
    torch.testing.assert_close(network(Permute(p)(maps)), network(maps))


@pytest.mark.parametrize(("name", "reach"), [("global", 16), ("local:2", 4), ("tiles:2", 4)])
def test_a_position_takes_each_allowed_source_equally_often(name, reach):
    counts = np.unique([permutation(name, (4, 4), seed)[0] for seed in range(1600)], return_counts=True)[1]
    assert counts == pytest.approx([1600 / reach] * reach, rel=0.3)


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.arange(5), r"its shape is \(5,\)"),
        (np.arange(1, 7), "run from 1 to 6, not 0 to 5"),
        (np.array([0, 1, 2, 3, 4, 4]), "4 appears 2 times, and 5 never"),
        (np.arange(6) / 2, "whole numbers"),
        (np.array([{}] * 6), "cannot be read"),
    ],
)
def test_a_file_that_is_no_permutation_is_refused_with_the_reason(tmp_path, array, reason):
    np.save(tmp_path / "p.npy", array)
    with pytest.raises(InputError, match=rf"p\.npy .*{reason}"):
        permutation(tmp_path / "p.npy", (2, 3))
