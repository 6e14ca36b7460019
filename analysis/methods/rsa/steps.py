"""The artifacts of RSA: a set of images, each model's RDMs on it, and the comparison of them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.methods.classes.steps import MIN_F1, Sensitivity
from analysis.methods.rsa import GAP, MAP, POOLED, STIMULI
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import Dataset, DecodedImages, ImageSet
from cache_tool.errors import CachetoolError
from cache_tool.experiments.networks import Network
from cache_tool.experiments.trials import TrialsResult, by_source, widest
from cache_tool.loading.origin import ALL
from cache_tool.sources.source import Source
from cache_tool.system.files import checksum, write_json
from followup.steps import FollowUp, base_condition, fit_notes_of

if TYPE_CHECKING:
    from analysis.methods.rsa.references.reading import Subjects

CLASSES, PER_CLASS = 50, 8
POOL_PER_CLASS = 50  # Of each sensitive and insensitive class, from which the 100 repeats draw.


@dataclass(frozen=True)
class Stimuli(Step):
    """A seeded sample of test images, the test images of a ranking's two groups, or the user's own images."""

    kind = "stimuli"
    revision = 2
    images: Dataset | ImageSet
    classes: int = CLASSES
    per_class: int = PER_CLASS
    ranking: Sensitivity | None = None

    @property
    def own(self) -> bool:
        return isinstance(self.images, ImageSet)

    @property
    def title(self) -> str:
        return self.images.name + ("" if self.own else " class groups" if self.ranking else " sample")

    @property
    def parents(self) -> Sequence[Step]:
        return (self.images, self.ranking) if self.ranking else (self.images,)

    @property
    def spec(self) -> dict[str, Any]:
        return {"classes": self.classes, "per_class": self.per_class}

    @property
    def count(self) -> int:
        """The number of images, or a bound on it."""
        if isinstance(self.images, ImageSet):
            return self.images.count
        return min(min(self.classes, self.images.classes) * self.per_class, self.images.test)

    @property
    def cost(self) -> Cost:
        return Cost(0.1, 100 * self.count)

    def build(self, job: Job) -> Summary:
        from analysis.methods.rsa.stimuli import own_stimuli, sample_stimuli

        if isinstance(self.images, ImageSet):
            images = self.images.open(job.workspace)
            listed = bool(self.images.root) and list(images.paths) == sorted(images.paths)  # Or the user's order holds.
            rows, summary = own_stimuli(images, listed), {"listed": listed}
        else:
            ranking = job.parent(self.ranking).summary if self.ranking else None
            index = job.parent(self.images).read_json(INDEX)
            rows, summary = sample_stimuli(index, self.classes, self.per_class, ranking)
        write_json(job.folder / STIMULI, rows)
        return {"images": len(rows)} | summary


@dataclass(frozen=True)
class Rdms(Step):
    """One network's RDMs. Of a source under a classifier, the ``layers`` are some of map, gap and softmax."""

    kind = "rdms"
    on_device = spreads = True

    network: Network
    stimuli: Stimuli
    layers: tuple[str, ...]
    grids: bool = False  # Whether maps are also pooled over grids.

    @property
    def of_followup(self) -> bool:
        return isinstance(self.network.classifier, FollowUp) and self.network.classifier.network != "linear"

    @property
    def title(self) -> str:
        return f"{self.stimuli.title} {self.network.label}" + " follow-up" * self.of_followup

    @property
    def images(self) -> DecodedImages | ImageSet:
        """Those among which the stimuli are."""
        images = self.stimuli.images
        return DecodedImages(images, self.network.preprocessing) if isinstance(images, Dataset) else images

    @property
    def parents(self) -> Sequence[Step]:
        return (self.stimuli, self.images, *self.network.parents)

    @property
    def spec(self) -> dict[str, Any]:
        return {"input": self.network.spec, "layers": self.layers, "grids": self.grids}

    @property
    def cost(self) -> Cost:
        count, weights = self.stimuli.count, self.network.weights
        if self.network.classifier:
            return Cost(0.3 + 1.5 * count * self.network.seconds, 8 * count**2)
        if isinstance(weights, Source):
            distances = weights.load.values * (count * 1.2e-11 + 4e-9)
            return Cost(0.3 + count * (self.network.seconds + distances), 48 * count**2)
        return Cost(4 + 2 * count * self.network.seconds, 400 * count**2)

    @property
    def group(self) -> str | None:
        """A backbone's layers come from one pass."""
        source = self.network.weights
        if isinstance(source, Source) and not source.has_head:
            return f"{self.kind} {source.shared_pass} {self.stimuli.key}"
        return None

    def key_of(self, name: str) -> tuple[str, str]:
        """The source and the layer by which results call one of its RDMs."""
        label, (depth, _, form) = self.network.label, name.rpartition("/")
        if not depth:
            return label, "followup-" * self.of_followup + name
        if not self.network.trained_on:
            return f"{label}/{depth}", form
        return label, depth if form in (MAP, "vector") else f"{depth}-{form}"

    def compute(self, job: Job) -> Summary:
        return self.compute_together([self], [job])[0]

    @staticmethod
    def compute_together(steps: Sequence["Rdms"], jobs: Sequence[Job]) -> list[Summary]:
        from analysis.methods.rsa.exchange import write_rdms
        from analysis.methods.rsa.model_rdms import Classifier, classifier_rdms, model_rdms

        first, job = steps[0], jobs[0]
        if not (rows := [row["row"] for row in job.parent(first.stimuli).read_json(STIMULI)]):
            return [{"layers": [], "notes": []} for _ in steps]
        images = replace(first.images.open(job.workspace).take(rows), name=first.stimuli.images.name)
        model = first.network.open(job)
        if first.network.classifier:
            sources: list[Any] = list({step.network.weights.key: step.network.weights for step in steps}.values())
            classifiers = [
                Classifier(
                    step.network.classifier.head(job.parent(step.network.classifier)),
                    sources.index(step.network.weights), step.layers, step.of_followup, step.grids,
                )
                for step in steps
            ]  # fmt: skip
            features = sources[0].all_features(sources, job.parent(sources[0]))
            results, notes = classifier_rdms(model, images, features, classifiers, job.scratch)
        else:
            *results, notes = model_rdms(model, images, first.layers, first.grids, job.scratch)
        for rdms, its_job in zip(results, jobs, strict=True):
            write_rdms(its_job.folder / "rdms.zarr", list(rdms.values()), {"layer": list(rdms)}, images.paths)
        return [{"layers": list(rdms), "notes": notes} for rdms in results]


@dataclass(frozen=True)
class Reference:
    """A file of the user's RDMs."""

    path: str
    digest: str


@dataclass(frozen=True)
class Similarity(TrialsResult):
    """The comparison of all the networks' RDMs with each other, and with any references."""

    kind = "rsa"
    revision = 2
    stimuli: Stimuli
    followups: bool = True
    min_f1: float = MIN_F1
    references: tuple[Reference, ...] = ()
    method: str = "pearson"
    networks: tuple[Rdms, ...] = ()  # Of whole pretrained networks.
    subjects: str = ""  # How references are grouped.
    only: tuple[str, ...] = ()
    values: str = "auto"
    numbers: str = "auto"

    @property
    def title(self) -> str:
        return super().title if self.trials else ",".join(rdms.network.label for rdms in self.networks)

    @cached_property
    def models(self) -> list[Rdms]:
        """Each source's layers with its own classifier, and then those of its follow-up."""
        steps = []
        for trial in self.trials:
            if trial.source.has_head:
                steps.append(Rdms(Network.of(trial), self.stimuli, (ALL, GAP), bool(self.references)))
            else:
                network = Network.of(trial, base_condition(trial))
                steps.append(Rdms(network, self.stimuli, (MAP, *POOLED), bool(self.references)))
            steps += [Rdms(Network.of(trial, FollowUp(trial)), self.stimuli, POOLED)] * self.followups
        return steps

    @cached_property
    def contrasted(self) -> list[Rdms]:
        """The narrowest and the widest source, on the classes that the narrowest one's ranking picks out."""
        if not self.followups or self.stimuli.own:
            return []
        sources = by_source(self.trials)
        narrow, wide = min(sources, key=lambda label: sources[label][0].source.field), widest(self.trials)
        if narrow == wide:
            return []
        ranking = Sensitivity(tuple(sources[narrow]), self.min_f1)
        stimuli = Stimuli(self.stimuli.images, 2 * ranking.count, POOL_PER_CLASS, ranking)
        trials = (*sources[narrow], *sources[wide])
        return [Rdms(Network.of(trial, base_condition(trial)), stimuli, POOLED) for trial in trials]

    @property
    def parents(self) -> Sequence[Step]:
        groups = (step.stimuli for step in self.contrasted[:1])
        return (self.stimuli, *self.models, *self.contrasted, *groups, *self.networks)

    @property
    def spec(self) -> dict[str, Any]:
        files = [(Path(reference.path).stem, reference.digest) for reference in self.references]
        scoring = [files, self.method, self.subjects, self.only, self.values, self.numbers]
        sources = [*by_source(self.trials), *(rdms.network.label for rdms in self.networks)]
        return {"sources": sources, "references": scoring if files else []}

    @property
    def cost(self) -> Cost:
        pairs = self.stimuli.count**2 * (7 * len(self.models) + 50 * len(self.networks))
        return Cost(5 + 1e-6 * pairs * bool(self.references), 5e5 + 5 * pairs)

    def read_references(self, workspace: Workspace) -> "dict[str, Subjects]":
        from analysis.methods.rsa.references.reading import read_references

        stimuli = workspace.get(self.stimuli)
        names = [row["image"] for row in stimuli.read_json(STIMULI)]
        paths = [Path(reference.path) for reference in self.references]
        options = (self.subjects or "auto", self.only, self.values, self.numbers)
        return read_references(paths, names, stimuli.summary.get("listed", False), *options) if paths else {}

    def compute(self, job: Job) -> Summary:
        from analysis.methods.rsa.exchange import Layers, export_layers, mean_over_seeds
        from analysis.methods.rsa.summary import GroupRdms, summarise

        def read(steps: Sequence[Rdms]) -> Layers:
            stored = zip(steps, map(job.parent, steps), strict=True)
            return mean_over_seeds([([*map(step.key_of, rdms.summary["layers"])], rdms.path) for step, rdms in stored])

        for reference in self.references:
            if checksum(Path(reference.path)) != reference.digest:
                raise CachetoolError(f"{reference.path} changed while the command ran. Repeat the command.")
        stimuli, trained, contrast = job.parent(self.stimuli).read_json(STIMULI), read(self.models), None
        layers = trained | read(self.networks)
        if self.stimuli.own:
            stimuli = [{column: row[column] for column in ("image", "class")} for row in stimuli]
        if self.contrasted:
            groups, narrow = job.parent(self.contrasted[0].stimuli), self.contrasted[0].network.label
            contrast = GroupRdms(narrow, read(self.contrasted), groups.read_json(STIMULI), groups.summary)
        every = (*self.models, *self.contrasted, *self.networks)
        notes = list(dict.fromkeys(note for step in every for note in job.parent(step).summary["notes"]))
        notes += fit_notes_of((step.network.classifier or step.network.weights for step in self.models), job.workspace)
        summary = summarise(
            layers, trained, stimuli, widest(self.trials) if self.trials else "", contrast,
            self.read_references(job.workspace), self.method, notes,
        ).save(job.folder)  # fmt: skip
        return summary | {"notes": summary["notes"] + export_layers(job.folder, layers, stimuli)}
