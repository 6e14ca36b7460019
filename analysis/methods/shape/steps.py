"""The artifact of ``shape``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from analysis.methods.reliance.steps import Decisions, Scrambled
from analysis.methods.shape.categories import LABELS
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.data.catalogue import SHAPE_TESTS
from cache_tool.data.steps import ImageSet
from cache_tool.errors import CachetoolError
from cache_tool.system.files import checksum


@dataclass(frozen=True)
class ShapeTests(Scrambled):
    kind = "shape"

    images: tuple[ImageSet, ...]  # For each test.
    trials: tuple[tuple[tuple[str, str], ...], ...]  # For each test, each person's file and its checksum.

    @cached_property
    def tests(self) -> list[list[Decisions]]:
        """For each test and network. Only the cue-conflict images are scrambled."""
        others = [[Decisions(one, images, categories=LABELS) for one in self.networks] for images in self.images[1:]]
        return [self.decisions(self.images[0], LABELS), *others]

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.images, *(step for test in self.tests for step in test))

    @property
    def spec(self) -> dict[str, Any]:
        return {"trials": [[digest for _, digest in test] for test in self.trials]}

    def compute(self, job: Job) -> Summary:
        from analysis.methods.shape.summary import Test, summarise

        tests = {}
        for name, images, people, steps in zip(SHAPE_TESTS, self.images, self.trials, self.tests, strict=True):
            if changed := [file for file, digest in people if checksum(Path(file)) != digest]:
                raise CachetoolError(f"{changed[0]} changed while the command ran. Repeat the command.")
            decided = {step.network.label: job.parent(step) for step in steps}
            tests[name] = Test(images.files(job.workspace).paths, [Path(file) for file, _ in people], decided)
        return summarise(tests, self.grids, job.folder)
