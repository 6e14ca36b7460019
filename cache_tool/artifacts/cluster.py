"""The Dask runner. It gives each worker one task at a time, and knows no kinds of task."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker

from cache_tool import progress
from cache_tool.artifacts.artifact import SCRATCH
from cache_tool.artifacts.local_cluster import local_cluster
from cache_tool.artifacts.runner import Compute, Runner, Task
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError, InputError
from cache_tool.system import hardware, process
from cache_tool.system.files import files_under, shared_like
from cache_tool.system.locks import local_locking
from cache_tool.version import VERSION

_one_task = threading.Lock()  # Seeds and thread counts belong to a process, and a worker may have threads.


def _on_worker(task: Task, sharers: int, workspace: Path) -> Any:
    with _one_task, shared_like(workspace):
        hardware.sharers, process.owned = sharers, True
        return task()


def _prober(marker: str) -> Task:
    # A nested function travels by value, so it also runs on a worker that lacks this package.
    def probe() -> dict[str, Any]:
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        version = __import__("cache_tool").__version__ if find_spec("cache_tool") else None
        facts = {"version": version, "sees": os.path.exists(marker), "place": [socket.gethostname(), cores]}
        return facts | {
            "locking": version == VERSION and import_module("cache_tool.system.locks").local_locking(Path(marker))
        }

    return probe


class DaskRunner(Runner):
    remote = True

    def __init__(self, client: Client, marker: Path) -> None:
        self._client, self._marker, self._workspace = client, marker, marker.parent.parent
        self._address, self._deserted = getattr(client.scheduler, "address", ""), False
        self._places: dict[str, Any] = {}  # Each checked worker's host and cores.
        self._busy: set[str] = set()
        self._change = threading.Condition()
        self.closed = False

    @property
    def slots(self) -> int:
        with self._change:
            return max(1, len(self._workers()))

    def _workers(self) -> list[str]:
        """The workers there are now. Each is checked when it is first seen, as a batch queue adds them late."""
        present = list(self._client.nthreads())
        if new := [address for address in present if address not in self._places]:
            found = self._client.run(_prober(str(self._marker)), workers=new, on_error="ignore")
            for address, facts in found.items():
                if facts["version"] != VERSION:
                    has = f"cachetool {facts['version']}" if facts["version"] else "no cachetool"
                    raise CachetoolError(f"The worker at {address} has {has}. Install cachetool {VERSION} there.")
                if not facts["sees"]:
                    raise CachetoolError(
                        f"The worker at {address} cannot see the workspace {self._workspace}. "
                        "Put it on a file system that every worker mounts at that path."
                    )
                if facts["place"][0] != socket.gethostname() and (
                    why := facts["locking"] or local_locking(self._marker)
                ):
                    raise CachetoolError(
                        f"The workspace {self._workspace} is on a mount whose locks stay on one node ({why}), so the "
                        f"worker on {facts['place'][0]} could damage it. Use another file system, or only this node."
                    )
                self._places[address] = facts["place"]
        if not present and not self._deserted:
            progress.listener.note(
                f"The cluster has no worker. Waiting for one to join {self._address}. Finished work is kept."
            )
        self._deserted = not present
        return [address for address in present if address in self._places]

    def run(self, task: Task) -> Any:
        with self._change:
            while not (idle := [w for w in self._workers() if w not in self._busy]):
                self._change.wait(1)
                if self.closed:
                    raise CachetoolError("The cluster has closed.")
            worker = idle[0]
            self._busy.add(worker)
            sharers = sum(self._places[other] == self._places[worker] for other in self._workers())
        work = partial(_on_worker, task, max(1, sharers), self._workspace)
        try:
            while True:
                saved = self._last_progress()
                try:  # pure=False, because the same paths can hold new contents.
                    return self._await(
                        self._client.submit(work, pure=False, workers=[worker], allow_other_workers=True)
                    )
                except KilledWorker:
                    # Dask gives up after a few deaths, and a long task may outlive any number of time limits.
                    if self._last_progress() <= saved:
                        raise CachetoolError(self._why_killed()) from None
        finally:
            with self._change:
                self._busy.discard(worker)
                self._change.notify()

    def _await(self, future: Any) -> Any:
        while not self.closed:
            with suppress(TimeoutError):
                return future.result(timeout=2)
            if future.done():  # The task's own error was a time-out.
                return future.result()
            with self._change:
                self._workers()
        raise CachetoolError("The cluster has closed.")

    def _last_progress(self) -> float:
        """When a task last saved a checkpoint or a part."""
        times = [0.0]
        for draft in Workspace(self._workspace).drafts():
            with suppress(FileNotFoundError):
                times += [file.stat().st_mtime for file in files_under(draft / SCRATCH) if file.suffix]
        return max(times)

    def _why_killed(self) -> str:
        if self._client.cluster is None:
            cause = ". Their logs or the batch system say why. If it is a time limit, raise that"
        else:
            cause = ", most likely for lack of memory. Use fewer --workers"
        return f"Workers keep ending before one task saves any progress{cause}, then repeat the command to continue."

    def map(self, tasks: Sequence[Task]) -> Iterator[Any]:
        pool = ThreadPoolExecutor(self.slots)
        try:
            for future in as_completed([pool.submit(self.run, task) for task in tasks]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def dask_runner(compute: Compute, workspace: Path) -> Iterator[DaskRunner]:
    with ExitStack() as stack:
        marker = workspace / ".locks" / f"client-{secrets.token_hex(8)}"
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        stack.callback(marker.unlink, missing_ok=True)
        address = compute.scheduler or stack.enter_context(local_cluster(compute.workers or 1, compute.device))
        try:
            client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at --scheduler {address}: {error}") from None
        runner = DaskRunner(client, marker)
        stack.callback(setattr, runner, "closed", True)
        if compute.scheduler and not client.nthreads():
            progress.listener.note(f"Waiting for a worker to join {address}.")
        client.wait_for_workers(compute.workers or 1)
        progress.listener.note(f"Running on Dask, workers: {runner.slots}.")
        yield runner
