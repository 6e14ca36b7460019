import json

import numpy as np
import pytest

import cache_tool
import followup
from cache_tool import CachetoolError, DamageError, InputError
from cache_tool.system import hardware
from tests.kit import TINY, flip_bit


def states(workspace):
    return {row["name"].split("/")[0]: row["state"] for row in cache_tool.list_artifacts(workspace)}


def retrain_differently(workspace, monkeypatch):
    """The same key with other weights, as on other hardware."""
    cache_tool.remove(workspace, cache_tool.train(workspace, "tiny").path)
    monkeypatch.setattr("cache_tool.recipe.Schedule.rate", lambda self, epoch: 0.011)
    return cache_tool.train(workspace, "tiny")


def test_a_retrained_base_never_meets_the_old_cache_or_followup(trained, monkeypatch):
    cache, network = cache_tool.extract(trained, "tiny"), followup.train_followup(trained, "tiny")
    before = cache_tool.open_cache(cache).test[0][0]
    base = retrain_differently(trained, monkeypatch)
    assert (states(trained)["caches"], states(trained)["followups"]) == ("stale", "stale")
    for opener, artifact in ((cache_tool.open_cache, cache), (followup.load, network)):
        with pytest.raises(CachetoolError, match="stale"):
            opener(artifact.path)
    assert list(followup.train_followup(trained, "tiny").manifest["lineage"].values()) == [base.manifest["weights"]]
    assert not np.allclose(cache_tool.open_cache(cache.path).test[0][0], before)


def test_removing_a_retrained_base_revives_nothing(trained, monkeypatch):
    cache_tool.remove(trained, retrain_differently(trained, monkeypatch).path)
    assert states(trained)["caches"] == "stale"


def test_deleting_a_cache_invalidates_no_result(trained):
    before = followup.train_followup(trained, "tiny")
    removed = cache_tool.remove(trained, cache_tool.extract(trained, "tiny").manifest["key"][:6])
    assert removed["dependants"] == [f"followups/{before.path.name}"]
    assert followup.train_followup(trained, "tiny").manifest == before.manifest
    assert "caches" not in states(trained)


def test_the_recipe_decides_what_is_shared(trained, images):
    base, cache = cache_tool.train(trained, "tiny"), cache_tool.extract(trained, "tiny")
    cache_tool.add_data(trained, "other", images, **TINY | {"views": 3})
    assert cache_tool.train(trained, "other").path == base.path
    assert cache_tool.extract(trained, "other").path != cache.path


def test_remove_spares_images_artifacts_in_use_and_those_not_confirmed(trained, images):
    for name in (images, "..", "caches", trained.path):
        with pytest.raises(InputError, match="no artifact"):
            cache_tool.remove(trained, name)
    path = cache_tool.extract(trained, "tiny").path
    assert not cache_tool.remove(trained, path, confirm=lambda row: False)["removed"]
    cache = cache_tool.open_cache(path)
    with pytest.raises(CachetoolError, match="in use"):
        cache_tool.remove(trained, path)
    del cache
    assert cache_tool.remove(trained, path)["removed"] and not path.exists()


def test_damaged_weights_are_refused_and_verify_restores_them(trained):
    base = cache_tool.train(trained, "tiny")
    flip_bit(base.path / "weights.safetensors", 0.9)
    with pytest.raises(DamageError, match="cachetool verify"):
        cache_tool.load_base(base.path)
    assert [row["outcome"] for row in cache_tool.verify(trained)] == ["rebuilt"]
    assert cache_tool.train(trained, "tiny").manifest["weights"] == base.manifest["weights"]
    assert set(states(trained).values()) == {"ok"}


def test_an_edited_manifest_is_damage(trained):
    file = followup.train_followup(trained, "tiny").path / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["summary"]["accuracy"] += 0.01
    file.write_text(json.dumps(manifest))
    assert states(trained)["followups"] == "damaged"
    with pytest.raises(DamageError, match="cachetool verify"):
        followup.train_followup(trained, "tiny")
    cache_tool.verify(trained)
    assert followup.train_followup(trained, "tiny").accuracy == pytest.approx(manifest["summary"]["accuracy"] - 0.01)


@pytest.mark.parametrize("name", ["manifest.json", "cachetool.toml"])
def test_a_newer_format_asks_for_an_upgrade_and_is_left_alone(trained, name):
    file = (cache_tool.train(trained, "tiny").path if name == "manifest.json" else trained.path) / name
    file.write_text(file.read_text().replace('"format": 1', '"format": 2').replace("format = 1", "format = 2"))
    with pytest.raises(CachetoolError, match=r"format 2.*Upgrade cachetool"):
        cache_tool.train(trained, "tiny")
    assert file.exists()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job", {"slurm/memory.max": "3000000000", "slurm/job/memory.max": "max",
                          "slurm/job/cpu.max": "400000 100000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": "3000000000", "cpu,cpuacct/job/cpu.cfs_quota_us": "400000",
             "cpu,cpuacct/job/cpu.cfs_period_us": "100000", "cpu,cpuacct/cpu.cfs_quota_us": "-1"},
        ),
    ],
)  # fmt: skip
def test_cores_and_memory_follow_the_cgroup_and_are_divided_among_workers(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(hardware, "affinity", lambda: range(16))
    assert (hardware.cores(), hardware.memory()) == (4, 3e9)
    monkeypatch.setattr(hardware, "sharers", 2)
    assert (hardware.cores(), hardware.memory()) == (2, 1.5e9)
    monkeypatch.setattr(hardware, "affinity", lambda: range(2))
    assert hardware.cores() == 1
