import tracemalloc

import dask.array
import numpy as np
import pytest
import torch
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from analysis import compare, noise_ceiling, rdm
from analysis.methods.rsa.comparing import Vectors
from analysis.methods.rsa.distances import _blocks
from cache_tool import InputError
from tests.kit import rsatoolbox

METRICS = ["correlation", "cosine", "euclidean"]
THEIR_NAMES = {"pearson": "corr", "spearman": "spearman", "cka": "cosine_cov"}


def oracle(x, metric="correlation"):
    return squareform(pdist(np.asarray(x, np.float64).reshape(len(x), -1), metric))


@given(
    st.integers(0, 99), st.sampled_from(METRICS), st.sampled_from([2, 37, 4096, 20_001]),
    st.sampled_from([0, 1e3, 1e6]), st.sampled_from([np.float32, np.float64]), st.booleans(),
)  # fmt: skip
def test_rdms_agree_with_scipy_under_any_offset(seed, metric, features, offset, dtype, by_feature):
    rng = np.random.default_rng(seed)
    x = (30 * rng.normal(size=(7, features)) + offset * (rng.random(features) if by_feature else 1)).astype(dtype)
    x[1] = x[0]
    np.testing.assert_allclose(rdm(x, metric), oracle(x, metric), atol=1e-5, rtol=0)


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_values_whose_squares_leave_float32_are_handled(scale):
    x = (scale * np.random.default_rng(0).normal(size=(5, 5000))).astype(np.float32)
    np.testing.assert_allclose(rdm(x), oracle(x), atol=1e-5)


def test_sparse_activations_with_a_spike_in_the_first_feature_are_accurate():
    x = np.maximum(np.random.default_rng(0).normal(size=(6, 200_704)), 0).astype(np.float32)
    x[:, ::4096] = 3e3
    np.testing.assert_allclose(rdm(x), oracle(x), atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bool"])
def test_every_kind_of_array_gives_the_same_rdm(metric, dtype, monkeypatch):
    monkeypatch.setattr("analysis.methods.rsa.distances.READ_BYTES", 700)
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 200, (6, 3, 20, 9)).astype(dtype)
    tensor = torch.from_numpy(x)
    kinds = [x, x.tolist(), zarr.array(x, chunks=(2, 1, 7, 9)), dask.array.from_array(x, 4), tensor, tensor.bfloat16()]
    for array in [*kinds, tensor.float().requires_grad_().contiguous(memory_format=torch.channels_last)]:
        np.testing.assert_allclose(rdm(array, metric), oracle(x, metric), atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_the_gpu_arithmetic_agrees_when_run_on_a_cpu(metric):
    x = 50 + np.random.default_rng(0).normal(size=(5, 70_000)).astype(np.float32)
    np.testing.assert_allclose(rdm(x, metric, device="cpu:0"), oracle(x, metric), atol=1e-5)


def test_a_lazy_array_is_never_held_whole(monkeypatch):
    monkeypatch.setattr("analysis.methods.rsa.distances.READ_BYTES", 2_000_000)
    x = dask.array.random.default_rng(0).random((10, 50, 20_000), chunks=(10, 1, 20_000))
    tracemalloc.start()
    distances = rdm(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_allclose(distances, oracle(x), atol=1e-5)


@pytest.mark.parametrize(
    ("value", "metric", "why"),
    [
        (0.1, "correlation", "is constant"),
        (0, "cosine", "is all zeros"),
        *((v, m, "has values that are not finite") for v in (np.nan, np.inf) for m in METRICS),
    ],
)
def test_a_row_without_a_distance_names_its_image_and_layer(value, metric, why):
    x = np.random.default_rng(0).random((3, 9001), np.float32)
    x[1] = value
    with pytest.raises(InputError, match=f"Image b.png in unit3 {why}"):
        rdm(x, metric, names=["a.png", "b.png", "c.png"], layer="unit3")


@pytest.fixture
def stacks():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(14, 20))
    rdms = np.stack([oracle(shared + rng.normal(size=shared.shape)).round(1) for _ in range(6)])  # With ties.
    return rdms[:2], rdms[2:]


@pytest.mark.parametrize("method", THEIR_NAMES)
def test_comparisons_agree_with_rsatoolbox(stacks, method):
    expected = rsatoolbox.rdm.compare(*map(rsatoolbox.rdm.RDMs, stacks), THEIR_NAMES[method]).mean(1)
    score, low, high = compare(*stacks, method)
    np.testing.assert_allclose(score, expected, atol=1e-6)
    assert (low < score).all() and (score < high).all()


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_noise_ceilings_agree_with_rsatoolbox(stacks, method):
    expected = rsatoolbox.inference.boot_noise_ceiling(rsatoolbox.rdm.RDMs(stacks[1]), THEIR_NAMES[method])
    assert noise_ceiling(stacks[1], method) == pytest.approx(expected, abs=1e-6)


def test_cka_is_that_of_the_features():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 30))
    x, y = x - x.mean(0), y - y.mean(0)
    expected = np.linalg.norm(x.T @ y) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y))
    assert compare(rdm(x, "euclidean") ** 2, rdm(y, "euclidean") ** 2, "cka").score == pytest.approx(expected)


@pytest.mark.parametrize(("method", "test"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr)])
def test_a_weighted_resample_equals_an_explicit_one(stacks, method, test):
    drawn = np.random.default_rng(0).integers(14, size=14)
    first, second = (drawn[places] for places in np.triu_indices(14, 1))
    a, b = stacks[0][:, first, second][:, first != second]
    units = Vectors(stacks[0], method).unit(np.bincount(drawn, minlength=14))
    assert units[0] @ units[1] == pytest.approx(test(a, b).statistic)


@pytest.mark.parametrize("rows", [3, 2_000, 10_000])
def test_a_gpus_blocks_take_at_most_a_gigabyte_with_their_float64_copies(rows):
    blocks = list(_blocks(torch.empty(rows, 200_000, device="meta"), torch, "meta"))
    assert sum(block.shape[1] for block in blocks) == 200_000
    assert max((4 + 8 + 8) * block.numel() for block in blocks) <= 1e9
