"""A command's options, checked, as the trials that they name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cache_tool.artifacts.artifact import Artifact, with_rows
from cache_tool.artifacts.building import build
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.opening import OPTIONS as BACKBONE_OPTIONS
from cache_tool.backbones.registry import open_backbones
from cache_tool.cache.steps import Trial
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import INDEX
from cache_tool.errors import InputError, one_of
from cache_tool.experiments.options import Options, SweepOptions, chosen_seeds, followup_settings, listed
from cache_tool.images.listing import find_class
from cache_tool.networks.architecture import KERNELS, matched_width
from cache_tool.public import refuse_options
from cache_tool.recipe import describe
from cache_tool.sources.source import Source
from cache_tool.sources.steps import Base
from cache_tool.tables import distinct
from cache_tool.training.settings import followup_training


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
    trials: tuple[Trial, ...]  # By source, then by seed, then by the follow-ups' settings.
    compute: Compute
    trains_followups: bool

    @classmethod
    def of(
        cls, workspace: Workspace, dataset: str | Path, default_erf: Sequence[int | str], known: type = Options,
        /, **options: Any,
    ) -> "Request":  # fmt: skip
        """``known`` lists the options that the command has."""
        compute = Compute.of(options)
        seeds, settings = chosen_seeds(options, "seed") or [0], followup_settings(options, known is SweepOptions)
        backbones, layers = listed(options.get("backbone")), listed(options.get("layer"))
        if not backbones:
            reason = "needs --backbone. A base's input is set by `cachetool data add`"
            refuse_options(options, reason, ("layer", *BACKBONE_OPTIONS))
        names = listed(options.get("erf")) or ([] if backbones else default_erf)
        if not names and known is Options:
            refuse_options(options, "needs --erf: a backbone's maps depend on no seed", ("seed", "seeds"))
        erfs = sorted({_erf(name) for name in names}, key=lambda pair: pair[::-1])
        data, recipe = open_dataset(workspace, dataset)
        seeded: list[tuple[Source, int]] = []
        for erf, wide in erfs:
            width = matched_width(erf, recipe.width, data.classes) if wide else recipe.width
            seeded += [(Base(recipe.preprocessing, data, erf, width, recipe.schedule, n, wide), n) for n in seeds]
        if backbones:
            sources = open_backbones(workspace, backbones, layers, options, recipe.preprocessing)
            seeded += product(sources, seeds)
        trials = [
            Trial(data, recipe, source, seed, followup_training(recipe.schedule, data.train, seed, **given))
            for source, seed in seeded
            for given in settings
        ]
        return cls(workspace, tuple(trials), compute, known is not Options)

    @property
    def trial(self) -> Trial:
        if len(self.trials) > 1:
            raise InputError("This takes one source and one seed.")
        return self.trials[0]

    @property
    def preamble(self) -> str:
        inputs = dict.fromkeys(trial.source.describe_input(self.workspace) for trial in self.trials)
        unused = () if "" in inputs else ("size", "resize", "fit")  # Only bases take these from the recipe.
        recipe = {key: value for key, value in self.trials[0].recipe.settings().items() if key not in unused}
        lines = [f"Recipe of {self.trials[0].dataset.name}: {describe(recipe)}", *filter(None, inputs)]
        if self.trains_followups:
            options = [trial.training.options() for trial in self.trials]
            names = [name for name in options[0] if not name.endswith("seed")]
            values = {name: "/".join(map(str, distinct(options, name))) for name in names}
            lines.append(f"Follow-ups: {describe(values)}")
        return "\n".join(lines)

    def class_names(self) -> list[str]:
        return build(self.workspace, [self.trials[0].dataset], quiet=True)[0].read_json(INDEX)["classes"]

    def class_label(self, name: str) -> int:
        names = self.class_names()
        if (label := find_class(name, names)) is None:
            one_of("--class", name, names)
        return label or 0

    def build(self, steps: Sequence[Step], **options: Any) -> list[Artifact]:
        return build(self.workspace, steps, self.compute, preamble=self.preamble, **options)

    def build_each(self, step: Callable[[Trial], Step]) -> Artifact:
        """Build one step for each trial. The result has a row for each."""
        artifacts = self.build([step(trial) for trial in self.trials])
        rows = [
            {
                "source": trial.source.label,
                "seed": trial.seed,
                "path": str(artifact.path),
                "accuracy": artifact.accuracy,
                "balanced_accuracy": artifact.summary.get("balanced_accuracy"),
            }
            for trial, artifact in zip(self.trials, artifacts, strict=True)
        ]
        return with_rows(artifacts, rows)


def preamble_of(requests: Sequence[Request]) -> str:
    return "\n".join(dict.fromkeys(line for request in requests for line in request.preamble.splitlines()))
