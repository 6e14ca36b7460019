"""What a command still has to build, in which order, and how much time and disk that will take."""

import shutil
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.step import Route, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError
from cache_tool.system.files import bytes_under, nearest_existing
from cache_tool.system.hardware import Processor

MOST_TOGETHER = 32  # Each member of a group keeps its weights in memory throughout.
DISK_SHARE = 0.8  # Of the free space, that optional artifacts may fill. Their sizes are estimates.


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


def _correction(workspace: Workspace, kind: str, name: str) -> float:
    """Measured over estimated time, for the artifacts of this kind that the same hardware has built."""
    ratios = []
    for folder in workspace.folders(kind)[-50:]:
        with suppress(CachetoolError, OSError):
            run = Artifact.open(folder).manifest["run"]
            if run["processor"] == name and run["seconds"] > 10 and not run["resumed"]:
                ratios.append(run["seconds"] / run["estimate"])
    return statistics.median(ratios) if ratios else 1.0


def _share_left(workspace: Workspace, step: Step) -> float:
    """An interrupted cache has done part of its work, and holds part of its space already."""
    return max(0.05, 1 - bytes_under(workspace.draft(step.id)) / step.cost.disk) if step.optional else 1.0


def build_groups(steps: Sequence[Step], workers: int, drop_caches: bool = False) -> list[list[Step]]:
    """The steps that one task builds together. Groups are divided where workers would otherwise be idle."""
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(step.id if not step.group or (drop_caches and step.optional) else step.group, []).append(step)
    alike = Counter(group[0].kind for group in groups.values())
    divided = []
    for group in groups.values():
        idle = 1 if group[0].spreads else workers // alike[group[0].kind]
        pieces = min(len(group), max(idle, -(-len(group) // MOST_TOGETHER)))
        divided += [group[len(group) * n // pieces : len(group) * (n + 1) // pieces] for n in range(pieces)]
    return divided


def _routes(
    workspace: Workspace, steps: Sequence[Step], processor: Processor, workers: int
) -> list[tuple[list[Step], Step, Sequence[Route]]]:
    """Each group that has an optional parent, that parent, and the routes to what it holds."""
    return [
        (group, parent, parent.routes(workspace, [step.demand for step in group], processor))
        for group in build_groups(steps, workers)
        for parent in group[0].parents
        if parent.optional
    ]


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    estimates: dict[str, float]  # Each step's seconds, before the correction by earlier runs.
    corrections: dict[str, float]
    routes: dict[str, str]  # For each step that has an optional parent, the name of its route.
    skipped: dict[Step, str]  # The optional steps that are left out, and why.
    disks: dict[Path, float]  # Bytes at the peak, on the workspace's disk and on any that a kind is linked to.
    free: int
    drop_caches: bool
    processor: Processor  # Of each worker.
    workers: int

    @classmethod
    def of(
        cls, workspace: Workspace, targets: Sequence[Step], processor: Processor, workers: int = 1,
        drop_caches: bool | None = False, too_large: Collection[str] = (),
    ) -> "Plan":  # fmt: skip
        """An optional step that is no target is built only if it fits the disk, and saves more time than it takes.

        With ``drop_caches=None``, each is deleted after use if they would not all fit otherwise.
        """
        steps = missing(workspace, targets)
        home = workspace.disk_of(next((step.kind for step in steps if step.optional), "datasets"))
        free = shutil.disk_usage(nearest_existing(home)).free
        routes, wanted = _routes(workspace, steps, processor, workers), {target.id for target in targets}
        left = {step.id: _share_left(workspace, step) for step in steps}
        estimates = {step.id: left[step.id] * step.cost.work / processor.speed for step in steps}
        for group in build_groups(steps, workers, bool(drop_caches)):
            for step in sorted(group, key=lambda step: step.cost.shared)[:-1]:
                estimates[step.id] -= left[step.id] * step.cost.shared / processor.speed
        needs = {step.id: left[step.id] * step.cost.disk for step in steps}
        saved = {step.id: -estimates[step.id] for step in steps if step.optional and step.id not in wanted}
        for _, parent, choices in routes:
            if parent.id in saved:
                saved[parent.id] += next(route.seconds for route in choices if not route.stored) - choices[0].seconds
        optional = sorted((step for step in steps if step.id in saved), key=lambda step: -saved[step.id])
        skipped = {step: "would take longer than it saves" for step in optional if saved[step.id] <= 0}
        paying = [step for step in optional if step not in skipped]
        disks = dict.fromkeys([home, *(workspace.disk_of(step.kind) for step in steps)], 0.0)
        for step in (step for step in steps if step.id not in saved):
            disks[workspace.disk_of(step.kind)] += needs[step.id]
        room = DISK_SHARE * (free - disks[home])
        if drop_caches is None:
            drop_caches = sum(needs[step.id] for step in paying) > room
        sizes: list[float] = []
        for step in paying:
            more = sorted([*sizes, needs[step.id]], reverse=True)[: workers if drop_caches else None]
            if sum(more) > room or step.id in too_large:
                skipped[step] = "does not fit the disk"
            else:
                sizes = more
        left_out, names = {step.id for step in skipped}, {}
        for group, parent, choices in routes:
            route = next(route for route in choices if not (route.stored and parent.id in left_out))
            for step in group:
                estimates[step.id] += route.seconds / len(group)
                names[step.id] = route.name
        steps = [step for step in steps if step.id not in left_out]
        kinds = {step.kind for step in steps}
        corrections = {kind: _correction(workspace, kind, processor.kind) / workers for kind in kinds}
        disks[home] += sum(sizes)
        return cls(steps, estimates, corrections, names, skipped, disks, free, drop_caches, processor, workers)

    @property
    def disk(self) -> float:
        return sum(self.disks.values())

    def seconds(self, steps: Sequence[Step]) -> float:
        return sum(self.estimates[step.id] * self.corrections[step.kind] for step in steps)

    def rows(self) -> list[dict[str, object]]:
        return [
            {"kind": step.kind, "title": step.title, "seconds": round(self.seconds([step]), 1)}
            | {"bytes": round(step.cost.disk), "feed": self.routes.get(step.id)}
            for step in self.steps
        ]

    def describe(self) -> str:
        lines = [
            f"Plan: about {progress.duration(self.seconds(self.steps))} and {progress.size(self.disk)} "
            f"of disk ({progress.size(self.free)} free), on {self.processor.label}"
            + f" for each of {self.workers} workers"
            * (self.workers > 1)
        ]
        for kind in dict.fromkeys(step.kind for step in self.steps):
            chosen = [step for step in self.steps if step.kind == kind]
            what = chosen[0].title if len(chosen) == 1 else f"{len(chosen)} to build"
            feeds = Counter(self.routes[step.id] for step in chosen if step.id in self.routes)
            named = ", ".join(name if len(feeds) == 1 else f"{count} {name}" for name, count in feeds.items())
            time, size = progress.duration(self.seconds(chosen)), progress.size(sum(s.cost.disk for s in chosen))
            lines.append(f"  {kind:<12}{time:>9}{size:>10}  {what}" + f" (feed: {named})" * bool(feeds))
        lines += [
            f"The cache of {step.title} ({progress.size(step.cost.disk)}) {reason}, so its maps are recomputed."
            for step, reason in self.skipped.items()
        ]
        lines += dict.fromkeys(step.remark for step in self.steps if step.remark)
        if self.drop_caches and (kept := sum(step.cost.disk for step in self.steps)) > self.disk + 1:
            lines.append(f"Each cache is deleted after its follow-ups. Keeping them all takes {progress.size(kept)}.")
        return "\n".join(lines)
