"""A Dask cluster on this machine, with one worker to a GPU."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import LocalCluster, Security

from cache_tool.errors import InputError
from cache_tool.system import hardware
from cache_tool.system.hardware import has_nvidia_driver

_BEFORE_SPAWN = "distributed.nanny.pre-spawn-environ"


def _gpus(device: str) -> list[str]:
    if device not in ("auto", "cuda") or not has_nvidia_driver():
        return []
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def default_workers(device: str, tasks: int) -> int:
    """One worker a GPU, or else as many as there are tasks, cores and 8 GB shares of memory, as training needs."""
    return max(1, min(tasks, len(_gpus(device)) or min(hardware.cores(), hardware.memory() // 8_000_000_000)))


def _grow(cluster: LocalCluster, workers: int) -> None:
    async def started() -> None:
        await cluster  # Unlike waiting for workers, this raises if one cannot start.

    cluster.scale(workers)
    cluster.sync(started)


@contextmanager
def local_cluster(workers: int, device: str) -> Iterator[LocalCluster]:
    gpus = _gpus(device)
    if gpus and workers > len(gpus):
        raise InputError(f"--workers {workers} needs a GPU for each, and there are {len(gpus)}.")
    threads = str(max(1, hardware.cores() // workers))
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    settings: dict[str, Any] = {
        _BEFORE_SPAWN: limits | {"MALLOC_ARENA_MAX": "1"},
        "distributed.scheduler.worker-ttl": None,
        "distributed.scheduler.http.routes": [],  # They would answer anyone on this machine.
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.gil.enabled": False,
    }
    before = dict(os.environ)
    os.environ.update(limits)  # An exported value would win over Dask's, and oversubscribe the cores.
    try:
        with (
            dask.config.set(settings),
            LocalCluster(
                n_workers=0,
                processes=True,
                threads_per_worker=1,
                memory_limit=0,  # Tasks size their own buffers. Dask has nothing to spill, and would only pause.
                host="127.0.0.1",
                security=Security.temporary(),  # Without keys, any user of the machine could have it run code.
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            ) as cluster,
        ):
            # A worker imports the user's script as it starts, which may claim a GPU. It inherits this process's
            # environment, so those with GPUs start one by one.
            for count, gpu in enumerate(gpus[:workers], 1):
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                with dask.config.set({f"{_BEFORE_SPAWN}.CUDA_VISIBLE_DEVICES": gpu}):
                    _grow(cluster, count)
            _grow(cluster, workers)
            yield cluster
    finally:
        os.environ.clear()  # Dask writes its workers' settings into this process's environment.
        os.environ.update(before)
