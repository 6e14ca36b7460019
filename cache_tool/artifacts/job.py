"""A job is one artifact while it is built: its draft folder and its finished parts."""

import json
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cache_tool import progress
from cache_tool.artifacts.artifact import (
    CHECKSUMS,
    MANIFEST,
    SCRATCH,
    Artifact,
    Keyed,
    Summary,
    read_sealed,
    sealed,
)
from cache_tool.artifacts.runner import Runner
from cache_tool.artifacts.workspace import Workspace
from cache_tool.system.files import checksum, files_under, sync, write_json, write_whole
from cache_tool.system.locks import locked

T = TypeVar("T")
_kept: dict[object, Any] = {}
LINEAGE = "lineage.json"
STEP = "step.json"  # Tells upkeep what a draft is to become.
Written = dict[str, tuple[str, int]]  # Each file's checksum and size.


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    folder: Path
    device: str
    runner: Runner = field(default_factory=Runner)
    # What workers report. On a network file system, their files may not be visible here yet.
    written: Written = field(default_factory=dict)
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    attempt: str = field(default_factory=secrets.token_hex)

    @classmethod
    def resume(cls, workspace: Workspace, folder: Path, lineage: dict[str, str], device: str, runner: Runner) -> "Job":
        """Open a draft. What it holds is kept only if it came from the same weights."""
        job = cls(workspace, folder, device, runner)
        origin = job.scratch / LINEAGE
        if folder.exists() and (not origin.exists() or json.loads(origin.read_bytes()) != lineage):
            shutil.rmtree(folder)
        write_json(origin, lineage)
        return job

    @property
    def scratch(self) -> Path:
        """For checkpoints and other files that outlive an interruption and are never published."""
        return self.folder / SCRATCH

    def parent(self, step: Keyed) -> Artifact:
        return self.workspace.get(step)

    def for_worker(self) -> "Job":
        return replace(self, runner=Runner(), written={}, parts={})

    def run(self, function: Callable[["Job"], Any]) -> Any:
        return run_together(partial(_only, function), [self])

    def spread(self, label: str, parts: Mapping[str, Callable[["Job"], Summary]]) -> list[Summary]:
        """Run the named parts on all workers, except those that an earlier attempt finished.

        A part's summary lists under ``files`` what it wrote, relative to the job's folder.
        """
        shared = {name: partial(_alone, part) for name, part in parts.items()}
        return [summary for (summary,) in spread_together([self], label, shared)]

    def once(self, name: object, make: Callable[[], T]) -> T:
        """What ``make`` gives, kept for the job's other parts in this process. Only one such thing is kept."""
        if (self.attempt, name) not in _kept:
            _kept.clear()
            _kept[self.attempt, name] = make()
        return _kept[self.attempt, name]

    def start_again(self) -> None:
        """Empty the draft. Its lineage goes first, so that a draft that is left half emptied is not resumed."""
        records = {path: path.read_bytes() for path in (self.scratch / STEP, self.scratch / LINEAGE) if path.exists()}
        (self.scratch / LINEAGE).unlink()
        self.parts.clear()
        shutil.rmtree(self.folder)
        for path, content in records.items():
            write_whole(path, content)

    def holds_work(self) -> bool:
        """Whether resuming the draft would save anything. One part that wrote no file has only planned the work."""
        saved = {path for path in self.scratch.glob("[!.]*") if path.name not in (LINEAGE, STEP, "locks", "parts")}
        parts = [part for path in self.scratch.glob("parts/*.json") if (part := read_sealed(path))]
        return bool(saved) or len(parts) > 1 or any(part["files"] for part in parts)

    def _record(self, name: str) -> Path:
        return self.scratch / "parts" / f"{name}.json"

    def record_part(self, name: str, summary: Summary, checksums: dict[str, str]) -> None:
        sizes = {file: (self.folder / file).stat().st_size for file in checksums}
        self.parts[name] = sealed({"summary": summary, "files": checksums, "sizes": sizes})
        write_json(self._record(name), self.parts[name])

    def finished(self, name: str) -> dict[str, Any] | None:
        record = read_sealed(self._record(name))
        sizes = {self.folder / file: size for file, size in record["sizes"].items()} if record else {}
        return record if all(f.exists() and f.stat().st_size == size for f, size in sizes.items()) else None

    def take_stock(self) -> Written:
        """Every file of the draft, made safe on disk. Those that workers have reported are not read again."""
        stock = self.written | {
            file: (digest, part["sizes"][file])
            for part in self.parts.values()
            for file, digest in part["files"].items()
        }
        for path in files_under(self.folder):
            name = path.relative_to(self.folder).as_posix()
            if name.startswith(SCRATCH) or name in stock:
                continue
            if name in (MANIFEST, CHECKSUMS) or path.name.startswith(".") or path.suffix == ".__lock":
                path.unlink(missing_ok=True)  # Left by a process that was killed while it wrote.
                continue
            sync(path)
            stock[name] = checksum(path), path.stat().st_size
        return dict(sorted(stock.items()))


def run_together(function: Callable[[Sequence[Job]], Any], jobs: Sequence[Job]) -> Any:
    """One task that fills the folders of all the jobs."""
    result, stocks = jobs[0].runner.run(partial(_run_whole, function, [job.for_worker() for job in jobs]))
    for job, stock in zip(jobs, stocks, strict=True):
        job.written.update(stock)
    return result


def _only(function: Callable[[Job], Any], jobs: Sequence[Job]) -> Any:
    return function(jobs[0])


def _run_whole(function: Callable[[Sequence[Job]], Any], jobs: Sequence[Job]) -> tuple[Any, list[Written]]:
    return function(jobs), [job.take_stock() for job in jobs]


SharedPart = Callable[[Sequence[Job]], Sequence[Summary]]


def spread_together(jobs: Sequence[Job], label: str, parts: Mapping[str, SharedPart]) -> list[list[Summary]]:
    """``Job.spread`` for parts that each fill all of the jobs' folders, and give a summary for each."""

    def remember(name: str, records: Sequence[Any]) -> None:
        for job, record in zip(jobs, records, strict=True):
            job.parts[name] = record

    tasks = []
    for name, part in parts.items():
        if all(records := [job.finished(name) for job in jobs]):
            remember(name, records)
        else:
            tasks.append(partial(_run_part, [job.for_worker() for job in jobs], name, part))
    with progress.listener.track(label, len(parts), len(parts) - len(tasks)) as advance:
        for name, records in jobs[0].runner.map(tasks):
            remember(name, records)
            advance(1)
    return [[job.parts[name]["summary"] for job in jobs] for name in parts]


def _alone(part: Callable[[Job], Summary], jobs: Sequence[Job]) -> list[Summary]:
    return [part(jobs[0])]


def _run_part(jobs: Sequence[Job], name: str, part: SharedPart) -> tuple[str, list[Any]]:
    # Dask reruns the task of a worker that it has lost touch with, and that worker may still be writing.
    with locked(jobs[0].scratch / "locks" / name):
        if all(records := [job.finished(name) for job in jobs]):
            return name, records
        for job, summary in zip(jobs, part(jobs), strict=True):
            job.record_part(name, summary, {file: checksum(job.folder / file) for file in summary.pop("files", [])})
        return name, [job.parts[name] for job in jobs]


def forget_kept() -> None:
    _kept.clear()
