"""The options that every command shares, and the trials that they name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.data.registry import open_dataset
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.networks.architecture import KERNELS, matched_width
from cache_tool.sources import Base

if TYPE_CHECKING:
    from torch import nn

    BackboneName = str | nn.Module | Callable[[], nn.Module]


class Options(TypedDict, total=False):
    erf: int | str | Sequence[int | str] | None  # 11, "11,23", [11, "11-wide"]
    backbone: "BackboneName | Sequence[BackboneName] | None"
    layer: str | Sequence[str] | None
    weights: str | Path | None
    seed: int | None
    seeds: int | None
    device: str
    workers: int | None
    scheduler: str | None


def listed(value: Any) -> list[Any]:
    """One value, several values or comma-separated text, as a list."""
    values = [] if value is None else value if isinstance(value, list | tuple | range) else [value]
    parts = [part for item in values for part in (item.split(",") if isinstance(item, str) else [item])]
    return [part.strip() if isinstance(part, str) else part for part in parts]


def _erf(name: object) -> tuple[int, bool]:
    match = re.fullmatch(r"(?:erf)?(\d+)(-wide)?", str(name).lower())
    if not match or int(match[1]) not in KERNELS:
        raise InputError(
            f"--erf {name} is not known. Choose from {', '.join(map(str, KERNELS))}, or 11-wide and so on."
        )
    return int(match[1]), bool(match[2])


@dataclass(frozen=True)
class Request:
    workspace: Workspace
    trials: tuple[Trial, ...]  # By source, then by seed.
    compute: Compute

    @classmethod
    def of(
        cls, workspace: Workspace, dataset: str | Path, default_erf: Sequence[int | str], **options: Unpack[Options]
    ) -> "Request":
        for name in options:
            one_of("The option", name, list(Options.__annotations__))
        compute = Compute(options.get("device", "auto"), options.get("workers"), options.get("scheduler"))
        seed, count = options.get("seed"), options.get("seeds")
        if seed is not None and count is not None:
            raise InputError("Give --seed for one seed or --seeds for 0 to N-1, not both.")
        in_range("--seed", 0 if seed is None else seed, 0, 2**31 - 1)
        in_range("--seeds", 1 if count is None else count, 1, 1000)
        seeds = list(range(count)) if count else [seed or 0]
        backbones, layers = listed(options.get("backbone")), listed(options.get("layer"))
        if not backbones and (layers or options.get("weights")):
            raise InputError("--layer and --weights need --backbone.")
        names = listed(options.get("erf")) or ([] if backbones else default_erf)
        erfs = sorted({_erf(name) for name in names}, key=lambda pair: pair[::-1])
        data, recipe = open_dataset(workspace, dataset)
        trials = []
        for erf, wide in erfs:
            width = matched_width(erf, recipe.width, data.classes) if wide else recipe.width
            for seed in seeds:
                base = Base(recipe.preprocessing, data, erf, width, recipe.schedule, seed, wide)
                trials.append(Trial(data, recipe, base, seed))
        if backbones:
            from cache_tool.backbones.registry import open_backbones

            sources = open_backbones(workspace, backbones, layers, options.get("weights"), recipe.preprocessing)
            trials += [Trial(data, recipe, source, seed) for source in sources for seed in seeds]
        return cls(workspace, tuple(trials), compute)

    @property
    def trial(self) -> Trial:
        if len(self.trials) > 1:
            raise InputError("This takes one source and one seed.")
        return self.trials[0]

    @property
    def preamble(self) -> str:
        return f"Recipe of {self.trials[0].dataset.name}: {self.trials[0].recipe}"

    def build(self, steps: Sequence[Step], drop_caches: bool = False) -> list[Artifact]:
        return build(self.workspace, steps, self.compute, preamble=self.preamble, drop_caches=drop_caches)

    def build_each(self, step: Callable[[Trial], Step]) -> Artifact:
        """Build one step for each trial. The result is the first one's, with a row for each."""
        artifacts = self.build([step(trial) for trial in self.trials])
        rows = [
            {
                "source": trial.source.label,
                "seed": trial.seed,
                "path": str(artifact.path),
                "accuracy": artifact.accuracy,
            }
            for trial, artifact in zip(self.trials, artifacts, strict=True)
        ]
        first = artifacts[0]
        return replace(first, manifest=first.manifest | {"summary": first.summary | {"rows": rows}})


def by_source(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """Each source's trials, one for each seed."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.source.label, []).append(trial)
    return groups


def title_of(trials: Sequence[Trial]) -> str:
    seeds = sorted({trial.seed for trial in trials})
    seeded = f"seed{seeds[0]}" if len(seeds) == 1 else f"{len(seeds)} seeds"
    labels = ",".join(sources := by_source(trials))
    return f"{trials[0].dataset.name} {labels if len(labels) < 50 else f'{len(sources)} sources'} {seeded}"


def without_controls(trials: Sequence[Trial]) -> tuple[Trial, ...]:
    """Beside other sources, a wide base is only a control for their accuracy, and gets no follow-ups."""
    return tuple(trial for trial in trials if not trial.source.label.endswith("-wide")) or tuple(trials)


def widest(trials: Sequence[Trial]) -> str:
    """The source that others are compared with: the one that sees most, ERF227 in the paper."""
    return max(trials, key=lambda trial: trial.source.field).source.label
