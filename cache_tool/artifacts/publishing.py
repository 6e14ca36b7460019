"""From a finished draft to an artifact."""

import platform
import shutil
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cache_tool.artifacts.artifact import CHECKSUMS, MANIFEST, SCRATCH, Summary, sealed
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.records import to_record
from cache_tool.artifacts.step import Step
from cache_tool.system.files import WEIGHTS, sync, write_json
from cache_tool.version import VERSION


def publish(job: Job, step: Step, lineage: dict[str, str], summary: Summary, run: dict[str, Any]) -> None:
    """Seal the draft and rename it into place."""
    stock = job.take_stock()
    files, size = {name: digest for name, (digest, _) in stock.items()}, sum(size for _, size in stock.values())
    owned = {name: {"summary": part["summary"], "files": list(part["files"])} for name, part in job.parts.items()}
    write_json(job.folder / CHECKSUMS, sealed({"files": files, "parts": owned, "lineage": lineage}))
    manifest = {
        "kind": step.kind,
        "key": step.key,
        "title": step.title,
        "parents": [parent.id for parent in step.parents],
        "lineage": lineage,
        "weights": files.get(WEIGHTS),
        "bytes": size,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "versions": _versions(),
        "run": run,
        "summary": summary,
        "step": to_record(step),
    }
    write_json(job.folder / MANIFEST, sealed(manifest), indent=1)
    if stale := job.workspace.locate(step.id):
        job.workspace.discard(stale, precious=[WEIGHTS], replacement=files)
    if WEIGHTS in files:
        job.workspace.remember_weights(step.id, files[WEIGHTS])
    destination = job.workspace.destination(step)
    destination.parent.mkdir(exist_ok=True)
    job.folder.rename(destination)  # A rename onto a folder that has files fails.
    sync(destination.parent)
    shutil.rmtree(destination / SCRATCH, ignore_errors=True)


@cache
def _versions() -> dict[str, str]:
    from importlib.metadata import version

    packages = ("torch", "numpy", "scipy", "scikit-learn", "pillow")
    return {"cachetool": VERSION, "Python": platform.python_version()} | {name: version(name) for name in packages}
