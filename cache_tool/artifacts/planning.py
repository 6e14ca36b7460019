"""What a command still has to build, in which order, and how much time and disk that will take."""

import shutil
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cache_tool import hardware, machine, progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError

GPU_CORES = 200  # A first guess at a GPU's worth in CPU cores. Finished artifacts correct it.


def missing(workspace: Workspace, targets: Sequence[Step]) -> list[Step]:
    """The steps to build, parents first. The parents of an artifact that exists are never looked for."""
    seen: set[str] = set()
    steps: list[Step] = []

    def visit(step: Step) -> None:
        if step.id not in seen:
            seen.add(step.id)
            if workspace.find(step) is None:
                for parent in step.parents:
                    visit(parent)
                steps.append(step)

    for target in targets:
        visit(target)
    return steps


def processor(device: str) -> tuple[str, float]:
    """A name for the hardware that ``device`` stands for, and its speed in the cores of ``Cost.work``."""
    if device == "cuda" or (device == "auto" and hardware.has_nvidia_driver()):
        return "cuda", GPU_CORES
    return ("cpu-bfloat16", machine.cores()) if hardware.cpu_has_bfloat16() else ("cpu", machine.cores() / 2)


def _correction(workspace: Workspace, kind: str, name: str) -> float:
    """Measured over estimated time, for the artifacts of this kind that the same hardware has built."""
    ratios = []
    for folder in workspace.folders(kind)[-50:]:
        with suppress(CachetoolError):
            run = Artifact.open(folder).manifest["run"]
            if run["processor"] == name and run["seconds"] > 10 and not run["resumed"]:
                ratios.append(run["seconds"] / run["estimate"])
    return statistics.median(ratios) if ratios else 1.0


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    seconds: list[float]
    disk: float  # Bytes, with every cache kept.
    least_disk: float  # Bytes at the peak, with each cache dropped after use.
    free: int

    @classmethod
    def of(cls, workspace: Workspace, steps: list[Step], compute: Compute) -> "Plan":
        name, speed = processor(compute.device)
        speed *= (compute.workers or 1) if name == "cuda" else 1
        corrections = {kind: _correction(workspace, kind, name) for kind in {step.kind for step in steps}}
        seconds = [step.cost.work / speed * corrections[step.kind] for step in steps]
        disk = sum(step.cost.disk for step in steps)
        caches = sorted((step.cost.disk for step in steps if step.droppable), reverse=True)
        least = disk - sum(caches[compute.workers or 1 :])
        existing = next(folder for folder in (workspace.path, *workspace.path.parents) if folder.exists())
        return cls(steps, seconds, disk, least, shutil.disk_usage(existing).free)

    def rows(self) -> list[dict[str, object]]:
        return [
            {"kind": step.kind, "title": step.title, "seconds": round(seconds, 1), "bytes": round(step.cost.disk)}
            for step, seconds in zip(self.steps, self.seconds, strict=True)
        ]

    def describe(self, drop_caches: bool) -> str:
        disk = self.least_disk if drop_caches else self.disk
        lines = [
            f"Plan: about {progress.duration(sum(self.seconds))} and {progress.size(disk)} "
            f"of disk ({progress.size(self.free)} free)"
        ]
        for kind, count in Counter(step.kind for step in self.steps).items():
            chosen = [(s, t) for s, t in zip(self.steps, self.seconds, strict=True) if s.kind == kind]
            what = chosen[0][0].title if count == 1 else f"{count} to build"
            time, size = sum(t for _, t in chosen), sum(s.cost.disk for s, _ in chosen)
            lines.append(f"  {kind:<12}{progress.duration(time):>9}{progress.size(size):>10}  {what}")
        if drop_caches and self.disk > self.least_disk:
            lines.append(
                f"Each cache is deleted after its follow-ups. Keeping them all takes {progress.size(self.disk)}."
            )
        elif disk > self.free > self.least_disk:
            lines.append(
                "The caches will not all fit. `cachetool study --drop-caches` deletes each one after use, "
                f"and needs {progress.size(self.least_disk)}."
            )
        return "\n".join(lines)
