import os
import shutil

# Test processes run side by side, one to a core. Commands that they start inherit this.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

import cache_tool
import followup
from tests.kit import TINY, stripes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return stripes(tmp_path_factory.mktemp("images") / "stripes")


@pytest.fixture(scope="session")
def finished(tmp_path_factory, images):
    """A workspace with the dataset `tiny`, its ERF11 base, cache and spatial follow-up. Do not change it."""
    workspace = cache_tool.Workspace(tmp_path_factory.mktemp("finished"))
    cache_tool.add_data(workspace, "tiny", images, **TINY)
    followup.train_followup(workspace, "tiny")
    return workspace


@pytest.fixture
def trained(finished, tmp_path):
    """A copy of `finished`, to change."""
    return cache_tool.Workspace(shutil.copytree(finished.path, tmp_path / "trained"))


@pytest.fixture
def workspace(tmp_path):
    return cache_tool.Workspace(tmp_path / "workspace")
