import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr
from distributed import Client

import analysis
import cache_tool
import followup
from cache_tool import CachetoolError
from cache_tool.artifacts.cluster import DaskRunner, dask_runner
from cache_tool.artifacts.runner import Compute
from tests.kit import run, run_json, words

DASK = str(Path(sys.executable).with_name("dask"))
RSA = ("rsa", "--dataset", "tiny", "--erf", "11,23", "--no-followups")


def fresh(workspace, *kinds):
    for folder in (folder for kind in kinds for folder in workspace.folders(kind)):
        workspace.discard(folder)


def rdms(path):
    return zarr.open_array(Path(path) / "rdms.zarr/rdms", mode="r")[:]


@contextmanager
def started_apart(workers):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    )
    commands = [["scheduler", "--port", str(port)]] + [["worker", address, "--no-nanny", "--nthreads", "2"]] * workers
    processes = [subprocess.Popen([DASK, *command, *local], stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
            yield address, client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_local_cluster_gives_the_numbers_of_one_process(trained):
    def results(**hardware):
        fresh(trained, "caches", "rdms", "rsa", "depths", "mircs", "followups", "scrambles", "ablations")
        flags = [word for name, value in hardware.items() for word in (f"--{name}", value)]
        run_json(trained, "study", "--dataset", "tiny", "--erf", 11, "--mirc-limit", 4, "--keep-caches", *flags)
        return (
            cache_tool.extract(trained, "tiny").checksums["files"],
            followup.ablate(trained, "tiny", erf=11).rows,
            analysis.mirc(trained, "tiny", erf=11, limit=4, class_="across").rows,
            rdms(analysis.rsa(trained, "tiny", erf=11)).tolist(),
        )

    assert results(workers=2) == results()


def test_a_cluster_started_apart_gives_the_same_rdms_although_a_worker_is_killed(trained):
    cache_tool.train(trained, "tiny", erf=23)
    expected = rdms(run_json(trained, *RSA, "--workers", 1)["path"])
    fresh(trained, "rdms", "rsa")
    with started_apart(2) as (address, client, workers):
        process = subprocess.Popen(words(trained, *RSA, "--scheduler", address), stderr=subprocess.PIPE, text=True)
        while sum(map(bool, client.processing().values())) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        workers[0].kill()
        assert process.wait(300) == 0, process.stderr.read()
        np.testing.assert_allclose(rdms(trained.folders("rsa")[0]), expected, atol=1e-6)

        with pytest.raises(CachetoolError, match="cannot see the workspace"):
            DaskRunner(client, trained.path / ".locks" / "on another machine").run(int)
        client.run(lambda: setattr(sys.modules["cache_tool"], "__version__", "0.0.1"))
        refused = run(trained, "train", "--dataset", "tiny", "--erf", 47, "--scheduler", address)
        assert "has cachetool 0.0.1" in refused.stderr and "Traceback" not in refused.stderr
        assert not list((trained.path / ".building").iterdir())


def test_a_local_cluster_listens_on_loopback_and_leaves_the_environment_alone(tmp_path):
    before = dict(os.environ)
    with dask_runner(Compute("cpu", workers=1), tmp_path) as runner:
        assert runner.run(os.getpid) != os.getpid()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    assert dict(os.environ) == before


def test_each_worker_gets_its_own_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr("cache_tool.artifacts.cluster._gpus", lambda device: ["3", "5"])
    with dask_runner(Compute(workers=2), tmp_path) as runner:
        assert sorted(runner._client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["3", "5"]
    with pytest.raises(CachetoolError, match="needs a GPU for each"), dask_runner(Compute(workers=3), tmp_path):
        pass
