"""The artifacts of RSA: a set of images, each model's RDMs on it, and the comparison of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from analysis.sensitivity.steps import MIN_F1, Sensitivity
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.records import stored
from cache_tool.artifacts.step import Cost, Section, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.listing import Files
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError
from cache_tool.experiments.trials import TrialsResult, by_source, widest
from cache_tool.system.files import checksum
from followup.steps import FollowUp, base_condition, fit_notes_of

CLASSES, PER_CLASS = 50, 8
POOL_PER_CLASS = 50  # Of each sensitive and insensitive class, from which the 100 repeats draw.


@dataclass(frozen=True)
class Stimuli(Step):
    """A seeded sample of test images, the test images of a ranking's two groups, or a folder of the user's."""

    kind = "stimuli"
    dataset: Dataset
    classes: int = CLASSES
    per_class: int = PER_CLASS
    ranking: Sensitivity | None = None
    folder: str = ""
    files: tuple[tuple[str, str], ...] = ()  # Each one's path in the folder, and its hash.

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {'own images' if self.files else 'class groups' if self.ranking else 'sample'}"

    @property
    def parents(self) -> Sequence[Step]:
        return () if self.files else (self.dataset, self.ranking) if self.ranking else (self.dataset,)

    @property
    def spec(self) -> dict[str, Any]:
        return {"files": self.files} if self.files else {"classes": self.classes, "per_class": self.per_class}

    @property
    def count(self) -> int:
        """The number of images, or a bound on it."""
        return len(self.files) or min(min(self.classes, self.dataset.classes) * self.per_class, self.dataset.test)

    @property
    def cost(self) -> Cost:
        return Cost(0.1, 100 * self.count)

    def build(self, job: Job) -> Summary:
        from analysis.similarity import stimuli

        if self.files:
            return stimuli.check_folder(self.folder, [name for name, _ in self.files], job.folder)
        index = job.parent(self.dataset).read_json(INDEX)
        ranking = job.parent(self.ranking).summary if self.ranking else None
        return stimuli.choose(index, self.classes, self.per_class, ranking, job.folder)


@dataclass(frozen=True)
class Rdms(Step):
    """One model's RDMs. ``layers`` is ``all``, ``pooled`` (GAP and softmax) or ``followup`` (those of it)."""

    kind = "rdms"
    on_device = True
    trial: Trial
    stimuli: Stimuli
    layers: str = "all"

    @property
    def title(self) -> str:
        return f"{self.trial.title} {self.layers}"

    @property
    def classifier(self) -> Any:
        return FollowUp(self.trial) if self.layers == "followup" else base_condition(self.trial)

    @property
    def parents(self) -> Sequence[Step]:
        images = () if self.stimuli.files else (self.trial.images,)
        return (self.stimuli, *images, self.trial.source, self.classifier)

    @property
    def spec(self) -> dict[str, Any]:
        return {"layers": self.layers}

    @property
    def cost(self) -> Cost:
        count, load = self.stimuli.count, self.trial.source.load
        dense = 4 * load.inference + load.values * (count * 1.2e-11 + 4e-9) if self.layers == "all" else 0
        return Cost(0.3 + count * (dense or 1.5 * load.inference), 4 * count**2 * (12 if dense else 2))

    def compute(self, job: Job) -> Summary:
        from analysis.similarity.activations import model_rdms
        from analysis.similarity.stimuli import STIMULI
        from cache_tool.data.centres import file_crops

        chosen, source = job.parent(self.stimuli), self.trial.source
        rows, scale = chosen.read_json(STIMULI), chosen.summary.get("range", ())
        if self.stimuli.files:
            names, digests = zip(*self.stimuli.files, strict=True)
            files = Files(self.stimuli.folder, names, digests, scale)
            crops = partial(lambda span: file_crops(files, list(range(len(rows)))[span], source.preprocessing))
        else:
            test_crops = self.trial.test_crops(job.workspace)
            crops = partial(lambda span: test_crops([row["row"] for row in rows[span]]))
        head = self.classifier.head(job.parent(self.classifier))
        return model_rdms(source, job.parent(source), head, self.layers, [row["image"] for row in rows], crops, job)


@stored
@dataclass(frozen=True)
class Reference:
    path: str
    digest: str


@dataclass(frozen=True)
class Similarity(TrialsResult):
    kind = command = "rsa"
    sections = (
        Section(31, "trajectories", "Representations, layer by layer", "3a"),
        Section(32, "rdms", "RDMs of the last layers", "3c"),
        Section(33, "explained", "Likeness to the widest source", "3d to 3f"),
        Section(34, "contrast", "Likeness on sensitive and insensitive classes", "3g"),
        Section(35, "reference", "Match to your RDMs", optional=True),
    )
    stimuli: Stimuli
    followups: bool = True
    min_f1: float = MIN_F1
    references: tuple[Reference, ...] = ()
    method: str = "pearson"

    @property
    def arguments(self) -> dict[str, Any]:
        sample = {"classes": self.stimuli.classes, "per_class": self.stimuli.per_class, "min_f1": self.min_f1}
        shown = {"stimuli": Path(self.stimuli.folder).name} if self.stimuli.files else sample
        scoring = {"method": self.method, "reference": [Path(one.path).name for one in self.references]}
        return super().arguments | shown | {"followups": self.followups and ""} | (scoring if self.references else {})

    @property
    def topic(self) -> str:
        return " ".join(self.spec["references"])

    @cached_property
    def models(self) -> list[Rdms]:
        kinds = ("all", "followup") if self.followups else ("all",)
        return [Rdms(trial, self.stimuli, layers) for trial in self.trials for layers in kinds]

    @cached_property
    def contrasted(self) -> list[Rdms]:
        """The narrowest and the widest source, on the classes that the narrowest one's ranking picks out."""
        sources = by_source(self.trials)
        narrow, wide = min(sources, key=lambda label: sources[label][0].source.field), widest(self.trials)
        if narrow == wide or not self.followups or self.stimuli.files:
            return []
        ranking = Sensitivity(tuple(sources[narrow]), self.min_f1)
        stimuli = Stimuli(self.stimuli.dataset, 2 * ranking.count, POOL_PER_CLASS, ranking)
        return [Rdms(trial, stimuli, "pooled") for trial in (*sources[narrow], *sources[wide])]

    @property
    def parents(self) -> Sequence[Step]:
        return (self.stimuli, *self.models, *self.contrasted, *(step.stimuli for step in self.contrasted[:1]))

    @property
    def spec(self) -> dict[str, Any]:
        scored = [self.method, *(reference.digest for reference in self.references)] if self.references else []
        return {"sources": list(by_source(self.trials)), "references": scored}

    @property
    def cost(self) -> Cost:
        pairs = self.stimuli.count**2 * 7 * len(self.models)
        return Cost(5 + 1e-6 * pairs * bool(self.references), 5e5 + 5 * pairs)

    def compute(self, job: Job) -> Summary:
        from analysis.similarity.summary import Contrast, summarise

        def stored_rdms(steps: Sequence[Rdms]) -> list[tuple[str, Artifact]]:
            return [(step.trial.source.label, job.parent(step)) for step in steps]

        for reference in self.references:
            if checksum(Path(reference.path)) != reference.digest:
                raise CachetoolError(f"{reference.path} changed while the command ran. Repeat the command.")
        groups = self.contrasted and job.parent(self.contrasted[0].stimuli)
        return summarise(
            stored_rdms(self.models), job.parent(self.stimuli), widest(self.trials),
            Contrast(stored_rdms(self.contrasted), groups) if groups else None,
            [Path(reference.path) for reference in self.references], self.method,
            fit_notes_of((model.classifier for model in self.models), job.workspace), job.folder,
        )  # fmt: skip
