"""What a report makes for itself: each dataset's answer, and its learning curves."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from analysis.methods.classes.steps import Sensitivity
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Section, Step
from cache_tool.experiments.trials import without_controls
from cache_tool.system.files import CURVE
from followup.ablation.steps import Ablation


@dataclass(frozen=True)
class Curves(Step):
    """It names its networks by folder and weights, not as parents: a report never trains anything."""

    kind = "curves"
    command = "train"
    sections = (Section(99, "learning", "Learning curves"),)
    dataset: str
    networks: tuple[tuple[str, str, str, str], ...]  # Folder, weights, source and the kind of network.

    @property
    def title(self) -> str:
        return self.dataset

    @property
    def spec(self) -> dict[str, Any]:
        return {"networks": self.networks}

    def compute(self, job: Job) -> Summary:
        from cache_tool.exhibits import exhibiting, legend_below, panels, short, source_style

        kinds = list(dict.fromkeys(kind for *_, kind in self.networks))
        columns = min(len(kinds), 5)
        lines = -(-len(kinds) // columns)
        rows, ends, named = [], [], set()
        with exhibiting(job.folder) as exhibits:
            figure, grid = panels(2 * lines, columns, max(4.4, 1.7 * columns), 3.2 * lines + 0.6, sharey="row")
            for axes in grid.flat:
                axes.set_visible(False)
            for folder, _, source, kind in self.networks:
                artifact = Artifact.open(job.workspace.path / folder)
                table = csv.DictReader(artifact.file(CURVE).read_text().splitlines())
                curve = [{key: float(value) for key, value in row.items()} for row in table]
                rows += [{"network": artifact.manifest["title"], **point} for point in curve]
                ends.append(artifact.summary["accuracy"])
                line, column = divmod(kinds.index(kind), columns)
                top, bottom = grid[2 * line : 2 * line + 2, column]
                style = source_style(source) | {"markersize": 2, "linewidth": 1}
                epochs, label = ([point["epoch"] for point in curve], None if source in named else short(source))
                top.plot(epochs, [100 * point["test_accuracy"] for point in curve], label=label, **style)
                bottom.plot(epochs, [point["loss"] for point in curve], **style)
                top.set(visible=True, title=short(kind, 22), ylabel="" if column else "Test accuracy (%)")
                bottom.set(visible=True, xlabel="Epoch", ylabel="" if column else "Training loss")
                named.add(source)
            legend_below(figure, named, min(6, columns + 2))
            caption = (
                f"Networks trained: {len(ends)}, with final test accuracies from {min(ends):.1%} to {max(ends):.1%}. "
                "A point uses up to 512 test images. The last epoch is the result; nothing is chosen from these curves."
            )
            exhibits.add("learning", caption, rows, figure)
        return {}


@dataclass(frozen=True)
class Answer(Step):
    """What opens the report for one dataset."""

    kind = "answers"

    ablation: Ablation
    ranking: Sensitivity | None

    @property
    def title(self) -> str:
        return self.ablation.trials[0].dataset.name

    @property
    def parents(self) -> Sequence[Step]:
        return (self.ablation, self.ranking) if self.ranking else (self.ablation,)

    def compute(self, job: Job) -> Summary:
        from analysis.reporting import answer

        trial = min(without_controls(self.ablation.trials), key=lambda trial: trial.source.field)
        source, ablation = trial.source, job.parent(self.ablation).summary

        def example() -> tuple[Any, Any]:
            import torch

            from cache_tool.training.feeds import to_images

            pixels = trial.test_crops(job.workspace)([0])
            with torch.no_grad():
                return pixels[0], source.features(job.parent(source))(to_images(pixels, torch.device("cpu")))[0].numpy()

        at_hand = source.runnable and all(map(job.workspace.find, (trial.images, source, *source.parents)))
        answer.draw(ablation, source.label, 1 / trial.dataset.classes, example if at_hand else None, job.folder)
        ranking = job.parent(self.ranking).summary if self.ranking else None
        return {"sentences": answer.sentences(ablation, ranking, source.label, source.caveat, trial.dataset.test)}
