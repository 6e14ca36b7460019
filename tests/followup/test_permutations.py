import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import followup
from cache_tool import InputError
from followup import FollowUpNet, permutation
from followup.networks import Permute, Shuffle
from followup.permutations import mirrored_tiles, shuffle_within, tile_orders, tile_positions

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


def test_seeds_give_the_draws_that_stored_keys_stand_for():
    assert permutation("global", (2, 4), 1).tolist() == [2, 4, 7, 5, 0, 6, 3, 1]
    assert permutation("local:2", (2, 4), 1).tolist() == [4, 5, 2, 7, 0, 1, 6, 3]
    assert permutation("tiles:2", (2, 6), 3).tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    read = Shuffle(2, 5)(torch.arange(16).view(1, 1, 4, 4).repeat(3, 1, 1, 1))[..., ::2, ::2].flatten(1)
    assert read.tolist() == np.random.default_rng(5).permuted([[0, 2, 8, 10]] * 3, axis=1).tolist()


def test_shuffling_a_subset_leaves_the_other_positions_in_place():
    subset, rng = np.array([[1, 2], [5, 6]]), np.random.default_rng(0)
    for order in shuffle_within(subset, 8, np.random.default_rng(0), 5):
        assert order[[0, 3, 4, 7]].tolist() == [0, 3, 4, 7]
        assert order[subset.ravel()].tolist() == rng.permutation(subset.ravel()).tolist()


def test_an_images_order_of_tiles_is_its_own_and_never_the_identity():
    orders = tile_orders(range(600), 2, 0, 0)
    assert len(np.unique(orders, axis=0)) == 23 and (orders != np.arange(4)).any(1).all()
    assert (tile_orders([7, 2**70, 3], 2, 0, 0)[::2] == orders[[7, 3]]).all()


@pytest.mark.parametrize(("side", "grid"), [(6, 3), (11, 4), (3, 3)])
def test_tiles_move_whole_or_are_mirrored_in_place_inside_a_still_border(side, grid):
    size, start, order = side // grid, side % grid // 2, tile_orders([1], grid, 0, 0)
    corners = [(start + size * y, start + size * x) for y in range(grid) for x in range(grid)]
    tiles = [np.s_[y : y + size, x : x + size] for y, x in corners]
    intact = np.arange(side * side).reshape(side, side)
    moved, mirrored = intact.copy(), intact.copy()
    for place, tile in enumerate(tiles):
        moved[tile] = intact[tiles[order[0, place]]]
        mirrored[tile] = np.fliplr(intact[tile]) if sum(divmod(place, grid)) % 2 else intact[tile]
    assert tile_positions(torch.from_numpy(order), side, grid).tolist() == [moved.ravel().tolist()]
    assert mirrored_tiles(side, grid).tolist() == mirrored.ravel().tolist()


@pytest.mark.parametrize("name", ["none", "global", "local:3", "tiles:2", list(range(23, -1, -1))])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", ">f8"])
def test_scrambling_maps_applies_the_permutation_of_the_same_seed(name, dtype):
    maps = np.arange(144).astype(dtype).reshape(2, 3, 4, 6)[::-1]
    expected = maps.reshape(2, 3, 24)[..., permutation(name, (4, 6), 4)].reshape(maps.shape)
    moved = followup.scramble(maps, name, seed=4)
    assert moved.dtype.name == maps.dtype.name and (moved == expected).all()
    tensor = followup.scramble(torch.tensor(maps.astype("f4"), requires_grad=True), name, seed=4)
    assert tensor.tolist() == expected.tolist() and tensor.requires_grad and tensor.is_contiguous()


def test_the_random_scramble_gives_each_map_its_own_order():
    moved = followup.scramble(torch.arange(16).view(1, 1, 4, 4).expand(9, 1, 4, 4), "random").flatten(1)
    assert len(moved.unique(dim=0)) == 9 and (moved.sort().values == torch.arange(16)).all()


@pytest.mark.parametrize("maps", [[[1.0] * 999], "maps.npy", torch.ones(3, 4, 4), np.full((1, 1, 2, 2), "a")])
def test_what_is_not_maps_is_refused_briefly(maps):
    with pytest.raises(InputError, match=r"^maps must .{20,100}$"):
        followup.scramble(maps)
