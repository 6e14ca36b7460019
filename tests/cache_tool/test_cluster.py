import logging
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, Security

import analysis
import cache_tool
import followup
from cache_tool import CachetoolError
from cache_tool.artifacts.cluster import DaskRunner, dask_runner
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.local_cluster import local_cluster
from cache_tool.artifacts.runner import Compute
from cache_tool.system.locks import locked
from tests.kit import run, run_json, small_cnn, words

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
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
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
        run_json(trained, "study", "--dataset", "tiny", "--erf", 11, "--mirc-limit", 4, "--max-boxes", 60, *flags)
        return (
            cache_tool.extract(trained, "tiny").checksums["files"],
            followup.ablate(trained, "tiny", erf=11).rows,
            analysis.mirc(trained, "tiny", erf=11, limit=4, max_boxes=60, class_="across").rows,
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


def test_a_local_cluster_takes_only_its_own_clients_work_and_leaves_the_environment_alone(tmp_path):
    before = dict(os.environ)
    with dask_runner(Compute("cpu", workers=1), tmp_path) as runner:
        assert runner.run(os.getpid) != os.getpid()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        address = runner._client.scheduler.address
        assert address.startswith("tls://")
        for stranger in (
            {"address": address.replace("tls", "tcp")},
            {"address": address, "security": Security.temporary()},
        ):
            with pytest.raises(Exception, match=r"onnect|TLS|SSL|handshake"):
                Client(**stranger, timeout=1, set_as_default=False)
    assert set(listening) == {"127.0.0.1"}
    assert dict(os.environ) == before


def test_more_workers_than_gpus_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cache_tool.artifacts.local_cluster._gpus", lambda device: ["3", "5"])
    with pytest.raises(CachetoolError, match="needs a GPU for each"), dask_runner(Compute(workers=3), tmp_path):
        pass


SCRIPT = """
import os, sys
from pathlib import Path
from cache_tool.artifacts import cluster, local_cluster
from cache_tool.artifacts.runner import Compute

os.environ["SEEN_AT_IMPORT"] = os.environ.get("CUDA_VISIBLE_DEVICES", "")
if __name__ == "__main__":
    local_cluster._gpus = lambda device: ["3", "5"]
    with cluster.dask_runner(Compute(workers=2), Path(sys.argv[1])) as runner:
        print(sorted(runner._client.run(os.getenv, "SEEN_AT_IMPORT").values()))
"""


def test_each_worker_has_its_gpu_before_the_users_script_is_imported(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py", tmp_path], capture_output=True, text=True)
    assert done.stdout.strip() == "['3', '5']", done.stderr


def test_a_client_says_what_it_waits_for_and_blames_no_memory_for_an_ended_worker(tmp_path, caplog, monkeypatch):
    marker = tmp_path / ".locks" / "marker"
    marker.parent.mkdir()
    marker.touch()
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with started_apart(3) as (address, client, workers), caplog.at_level(logging.INFO, "cachetool"):
        runner, checkpoint = DaskRunner(client, marker), tmp_path / ".building/bases-0/.scratch/checkpoint.safetensors"

        def until_the_time_limit():
            if not checkpoint.exists():  # The first attempt makes progress, so it is followed by a second.
                checkpoint.parent.mkdir(parents=True)
                checkpoint.touch()
            os._exit(1)

        with pytest.raises(CachetoolError, match="time limit") as ended:
            runner.run(until_the_time_limit)
        assert "memory" not in str(ended.value) and len(client.nthreads()) == 1

        (tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nserver:/ {tmp_path} nfs4 rw,local_lock=all 0 0\n")
        with monkeypatch.context() as patch, pytest.raises(CachetoolError, match="local_lock=all"):
            patch.setattr("cache_tool.system.locks.MOUNTS", tmp_path / "mounts")
            assert DaskRunner(client, marker).run(int) == 0  # One node may use it.
            client.run(lambda: setattr(socket, "gethostname", lambda: "another-node"))
            DaskRunner(client, marker).run(int)

        for worker in workers:
            worker.kill()
        while client.nthreads():
            time.sleep(0.05)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(runner.run, int)
            while f"Waiting for one to join {address}" not in caplog.text and not waiting.done():
                time.sleep(0.05)
            runner.closed = True
        assert f"Waiting for one to join {address}" in caplog.text


def test_locks_exclude_threads_and_the_record_locks_that_other_nodes_see(tmp_path):
    script = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'ab'), fcntl.LOCK_EX | fcntl.LOCK_NB)"

    def taken_by_a_process():
        return subprocess.run([sys.executable, "-c", script, tmp_path / "lock"], capture_output=True).returncode == 0

    with locked(tmp_path / "lock"), ThreadPoolExecutor() as pool:
        with pytest.raises(CachetoolError, match="in use"):
            pool.submit(locked(tmp_path / "lock", refuse="It").__enter__).result()
        assert not taken_by_a_process() or sys.platform != "linux"  # Although that thread has closed the file.
    assert taken_by_a_process()


def test_a_client_need_not_see_the_files_that_workers_have_just_written(trained, monkeypatch):
    def names(**hardware):
        commands = (cache_tool.extract, followup.train_followup)
        return [sorted(command(trained, "tiny", **hardware).checksums["files"]) for command in commands]

    expected = names()
    fresh(trained, "caches", "followups")
    listed = cache_tool.artifacts.job.files_under
    theirs = ("features/c.", "scale/c.", "offset/c.", "weights", "curve", "predictions", "permutation")
    # Only the client is patched. Its workers are other processes.
    monkeypatch.setattr(Job, "finished", lambda self, name: None)
    monkeypatch.setattr(
        "cache_tool.artifacts.job.files_under",
        lambda folder: [file for file in listed(folder) if not any(word in str(file) for word in theirs)],
    )
    assert (names(workers=1), cache_tool.verify(trained)) == (expected, [])


def test_workers_share_a_backbones_layers_features_and_scrambles(trained, images, monkeypatch):
    monkeypatch.setattr("cache_tool.experiments.measurements.IMAGES_PER_PART", 16)
    monkeypatch.setattr("cache_tool.system.store.SHARD_BYTES", 30_000)

    def results(**hardware):
        fresh(trained, "features", "decisions", "reliance", "predictions", "evaluations")
        options = {"backbone": small_cnn(), "size": 32} | hardware
        caches = cache_tool.extract(trained, "tiny", layer="early,late", **options)
        found = [[cache.checksums["files"] for cache in caches]]
        for cache in caches:
            cache_tool.remove(trained, cache.path)
        found += [cache_tool.features(trained, images, layer="early", pool="none", **options).checksums["files"]]
        found += [analysis.reliance(trained, images, grid=2, **options).rows]
        return [*found, followup.evaluate(trained, "tiny", on=images, conditions="spatial", **hardware).rows]

    with local_cluster(2, "cpu") as cluster:
        assert results(scheduler=cluster) == results()
