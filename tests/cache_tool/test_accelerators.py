import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform

import analysis
import cache_tool
import followup
from tests.kit import TINY, centre_crops, relative_error

AVAILABLE = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pytestmark = pytest.mark.parametrize(
    "device",
    [pytest.param(d, marks=pytest.mark.skipif(not there, reason=f"no {d} device")) for d, there in AVAILABLE.items()],
)


def test_the_main_job_on_the_device_matches_float32_on_the_cpu(workspace, images, device):
    cache_tool.add_data(workspace, "tiny", images, **TINY)
    test = cache_tool.open_cache(cache_tool.extract(workspace, "tiny", device=device)).test
    crops = centre_crops(images, test.paths)
    truth = cache_tool.load_base(cache_tool.train(workspace, "tiny")).forward_features(crops).detach()
    assert relative_error(torch.stack([maps for maps, _ in test]), truth) < 0.01
    for cache in (True, False):
        network = followup.train_followup(workspace, "tiny", scramble="global", cache=cache, device=device)
        right = followup.load(network)(crops).argmax(1).numpy() == test.labels
        assert right.mean() == pytest.approx(network.accuracy, abs=0.07)
    assert len(analysis.study(workspace, "tiny", erf=11, mirc_limit=3, device=device)["results"]) == 4


def test_streamed_and_resident_followups_agree_on_the_device(trained, device, monkeypatch):
    resident = followup.train_followup(trained, "tiny", scramble="local:2", device=device)
    cache_tool.remove(trained, resident.path)
    monkeypatch.setattr("cache_tool.system.hardware.gpu_memory", lambda: 0)
    monkeypatch.setenv("CACHETOOL_MEMORY_GB", "0.00001")
    cache_tool.remove(trained, trained.folders("images")[0])  # So that recomputing is no choice.
    streamed = followup.train_followup(trained, "tiny", scramble="local:2", device=device)
    assert (streamed.summary["feed"], streamed.accuracy) == ("streamed", pytest.approx(resident.accuracy, abs=0.07))


@pytest.mark.parametrize("metric", ["correlation", "cosine", "euclidean"])
def test_rdms_on_the_device_match_scipy(device, metric):
    x = 100 + torch.randn(20, 70_000, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(analysis.rdm(x.to(device), metric), squareform(pdist(x.double(), metric)), atol=1e-5)
