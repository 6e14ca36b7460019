"""The artifacts of RSA: a set of images, each model's RDMs on it, and the comparison of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.methods.classes.steps import MIN_F1, Sensitivity
from analysis.methods.rsa import STIMULI
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError
from cache_tool.experiments.networks import Network
from cache_tool.experiments.trials import TrialsResult, by_source, widest
from cache_tool.images.images import Images as Files
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import checksum
from followup.steps import FollowUp, base_condition, fit_notes_of

if TYPE_CHECKING:
    from analysis.methods.rsa.references.reading import Subjects

CLASSES, PER_CLASS = 50, 8
POOL_PER_CLASS = 50  # Of each sensitive and insensitive class, from which the 100 repeats draw.


@dataclass(frozen=True)
class Stimuli(Step):
    """A seeded sample of test images, the test images of a ranking's two groups, or a folder of the user's."""

    kind = "stimuli"
    dataset: Dataset | None  # The user's own images need none.
    classes: int = CLASSES
    per_class: int = PER_CLASS
    ranking: Sensitivity | None = None
    folder: str = ""
    files: tuple[tuple[str, str], ...] = ()  # Each one's path in the folder, and its hash.

    @property
    def title(self) -> str:
        if self.files or not self.dataset:
            return Path(self.folder).name
        return f"{self.dataset.name} {'class groups' if self.ranking else 'sample'}"

    @property
    def parents(self) -> Sequence[Step]:
        return () if self.files else tuple(filter(None, (self.dataset, self.ranking)))

    @property
    def spec(self) -> dict[str, Any]:
        return {"files": self.files} if self.files else {"classes": self.classes, "per_class": self.per_class}

    @property
    def count(self) -> int:
        """The number of images, or a bound on it."""
        if self.files or not self.dataset:
            return len(self.files)
        return min(min(self.classes, self.dataset.classes) * self.per_class, self.dataset.test)

    @property
    def cost(self) -> Cost:
        return Cost(0.1, 100 * self.count)

    def own_crops(self, preprocessing: Preprocessing, job: Job) -> tuple[list[str], Any]:
        """The names of the user's images, and a function from some of their rows to their pixels."""
        from cache_tool.data.centres import file_crops

        names, digests = zip(*self.files, strict=True)
        files = Files(self.folder, names, digests, job.parent(self).summary.get("range", ()))
        return list(names), partial(file_crops, files, preprocessing=preprocessing)

    def build(self, job: Job) -> Summary:
        from analysis.methods.rsa import stimuli

        if self.files or not self.dataset:
            return stimuli.check_folder(self.folder, [name for name, _ in self.files], job.folder)
        index = job.parent(self.dataset).read_json(INDEX)
        ranking = job.parent(self.ranking).summary if self.ranking else None
        return stimuli.choose(index, self.classes, self.per_class, ranking, job.folder)


@dataclass(frozen=True)
class Rdms(Step):
    """One model's RDMs. ``layers`` is ``all``, ``pooled`` (GAP and softmax) or ``followup`` (those of it)."""

    kind = "rdms"
    on_device = spreads = True

    trial: Trial
    stimuli: Stimuli
    layers: str = "all"
    grids: bool = False  # Whether maps are also pooled over grids.

    @property
    def title(self) -> str:
        return f"{self.trial.title} {self.layers}"

    @property
    def label(self) -> str:
        return self.trial.source.label

    @property
    def classifier(self) -> Any:
        return FollowUp(self.trial) if self.layers == "followup" else base_condition(self.trial)

    @property
    def parents(self) -> Sequence[Step]:
        images = () if self.stimuli.files else (self.trial.images,)
        return (self.stimuli, *images, self.trial.source, self.classifier)

    @property
    def spec(self) -> dict[str, Any]:
        return {"layers": self.layers} | ({"grids": True} if self.grids else {})

    @property
    def cost(self) -> Cost:
        count, load = self.stimuli.count, self.trial.source.load
        dense = 4 * load.inference + load.values * (count * 1.2e-11 + 4e-9) if self.layers == "all" else 0
        return Cost(0.3 + count * (dense or 1.5 * load.inference), 4 * count**2 * (12 if dense else 2))

    @property
    def group(self) -> str | None:
        """A backbone's layers come from one pass."""
        source = self.trial.source
        return None if source.has_head else f"{self.kind} {source.shared_pass} {self.stimuli.key}"

    def compute(self, job: Job) -> Summary:
        return self.compute_together([self], [job])[0]

    @staticmethod
    def compute_together(steps: Sequence["Rdms"], jobs: Sequence[Job]) -> list[Summary]:
        from analysis.methods.rsa.model_rdms import Model, model_rdms

        first, job = steps[0], jobs[0]
        models = [
            Model(step.trial.source, step.classifier.head(job.parent(step.classifier)), step.layers, step.grids)
            for step in steps
        ]
        if first.stimuli.files:
            return model_rdms(models, *first.stimuli.own_crops(first.trial.source.preprocessing, job), jobs)
        rows, test_crops = job.parent(first.stimuli).read_json(STIMULI), first.trial.test_crops(job.workspace)
        return model_rdms(
            models, [row["image"] for row in rows], lambda some: test_crops([rows[n]["row"] for n in some]), jobs
        )


@dataclass(frozen=True)
class NetworkRdms(Step):
    """A pretrained network's RDMs on the user's stimuli. Nothing is trained for them."""

    kind = "rdms"
    on_device = True

    network: Network
    stimuli: Stimuli
    layers: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.label} own images"

    @property
    def label(self) -> str:
        return self.network.label

    @property
    def parents(self) -> Sequence[Step]:
        return (self.stimuli, self.network.weights)

    @property
    def spec(self) -> dict[str, Any]:
        return {"input": self.network.spec, "layers": self.layers}

    @property
    def cost(self) -> Cost:
        return Cost(4 + 2 * self.stimuli.count * self.network.seconds, 400 * self.stimuli.count**2)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.rsa.model_rdms import network_rdms

        return network_rdms(self.network, self.layers, *self.stimuli.own_crops(self.network.preprocessing, job), job)


@dataclass(frozen=True)
class Reference:
    path: str
    digest: str


@dataclass(frozen=True)
class Similarity(TrialsResult):
    kind = "rsa"
    revision = 2
    stimuli: Stimuli
    followups: bool = True
    min_f1: float = MIN_F1
    references: tuple[Reference, ...] = ()
    method: str = "pearson"
    networks: tuple[NetworkRdms, ...] = ()
    subjects: str = ""  # How references are grouped.
    only: tuple[str, ...] = ()
    values: str = "auto"
    numbers: str = "auto"

    @property
    def title(self) -> str:
        return super().title if self.trials else ",".join(rdms.title for rdms in self.networks)

    @cached_property
    def models(self) -> list[Rdms]:
        kinds = ("all", "followup") if self.followups else ("all",)
        return [
            Rdms(trial, self.stimuli, layers, bool(self.references) and layers == "all")
            for trial in self.trials
            for layers in kinds
        ]

    @cached_property
    def contrasted(self) -> list[Rdms]:
        """The narrowest and the widest source, on the classes that the narrowest one's ranking picks out."""
        if not self.followups or self.stimuli.files:
            return []
        sources = by_source(self.trials)
        narrow, wide = min(sources, key=lambda label: sources[label][0].source.field), widest(self.trials)
        if narrow == wide:
            return []
        ranking = Sensitivity(tuple(sources[narrow]), self.min_f1)
        stimuli = Stimuli(self.stimuli.dataset, 2 * ranking.count, POOL_PER_CLASS, ranking)
        return [Rdms(trial, stimuli, "pooled") for trial in (*sources[narrow], *sources[wide])]

    @property
    def parents(self) -> Sequence[Step]:
        groups = (step.stimuli for step in self.contrasted[:1])
        return (self.stimuli, *self.models, *self.contrasted, *groups, *self.networks)

    @property
    def spec(self) -> dict[str, Any]:
        files = [(Path(reference.path).stem, reference.digest) for reference in self.references]
        scoring = [files, self.method, self.subjects, self.only, self.values, self.numbers]
        return {"sources": list(by_source(self.trials)), "references": scoring if files else []}

    @property
    def cost(self) -> Cost:
        pairs = self.stimuli.count**2 * (7 * len(self.models) + 50 * len(self.networks))
        return Cost(5 + 1e-6 * pairs * bool(self.references), 5e5 + 5 * pairs)

    def read_references(self, workspace: Workspace) -> "dict[str, Subjects]":
        from analysis.methods.rsa.references.reading import read_references

        names = [row["image"] for row in workspace.get(self.stimuli).read_json(STIMULI)]
        paths = [Path(reference.path) for reference in self.references]
        options = (self.subjects or "auto", self.only, self.values, self.numbers)
        return read_references(paths, names, bool(self.stimuli.files), *options) if paths else {}

    def compute(self, job: Job) -> Summary:
        from analysis.methods.rsa.exchange import Layers, export_layers, mean_over_seeds
        from analysis.methods.rsa.summary import GroupRdms, summarise

        def read(steps: Sequence[Rdms | NetworkRdms]) -> Layers:
            stored = zip(steps, map(job.parent, steps), strict=True)
            return mean_over_seeds([(step.label, rdms.summary["layers"], rdms.path) for step, rdms in stored])

        for reference in self.references:
            if checksum(Path(reference.path)) != reference.digest:
                raise CachetoolError(f"{reference.path} changed while the command ran. Repeat the command.")
        stimuli, trained, contrast = job.parent(self.stimuli).read_json(STIMULI), read(self.models), None
        layers = dict(trained)
        for (network, name), values in read(self.networks).items():
            depth, _, layer = name.rpartition("/")
            layers[f"{network}/{depth}".rstrip("/"), layer] = values
        if self.contrasted:
            groups, narrow = job.parent(self.contrasted[0].stimuli), self.contrasted[0].label
            contrast = GroupRdms(narrow, read(self.contrasted), groups.read_json(STIMULI), groups.summary)
        summary = summarise(
            layers, trained, stimuli, widest(self.trials) if self.trials else "", contrast,
            self.read_references(job.workspace), self.method,
            fit_notes_of((model.classifier for model in self.models), job.workspace),
        ).save(job.folder)  # fmt: skip
        return summary | {"notes": summary["notes"] + export_layers(job.folder, layers, stimuli)}
