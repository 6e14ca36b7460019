"""A model as a workspace describes it: by the artifacts that it is made of, and with no torch until it is opened."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import Dataset, ImageSet
from cache_tool.models.choices import Categories, text_classes
from cache_tool.recipe import Preprocessing
from cache_tool.sources.source import Source

if TYPE_CHECKING:
    from cache_tool.models.model import Model
    from cache_tool.models.readouts import Readout

READOUT = "readout.npz"


@dataclass(frozen=True)
class Network:
    """A pretrained network, a trained base, or a source with the ``classifier`` of its maps."""

    weights: Pretrained | Source
    preprocessing: Preprocessing
    seconds: float  # An estimate for one image, on one core.
    trained_on: Dataset | None = None
    classifier: Any = None  # A step that has a ``head``: a follow-up, or the base itself.
    classes: tuple[str, ...] = ()  # As the user has named them, or those of a text read-out.
    readout: str = ""  # text, prototypes or linear. Empty for its own head, if it has one.
    prompt: str = ""
    examples: ImageSet | None = None
    categories: tuple[tuple[str, tuple[str | int, ...]], ...] = ()
    name: str = ""  # The user's, in place of that of its weights.
    fit: str = ""  # As the user has asked for it. Only the command that repeats a result needs it.
    classes_file: str = ""  # Likewise, the name of the file that ``classes`` came from.

    @classmethod
    def of(cls, trial: Trial, classifier: Step | None = None, name: str = "") -> "Network":
        """A trial's source under a classifier. Without one it is a base with all of its units, each as a whole map."""
        source = trial.source
        seconds = source.load.inference * (1 if classifier else 4)
        return cls(source, source.preprocessing, seconds, trial.dataset, classifier, name=name)

    @property
    def label(self) -> str:
        return self.name or self.weights.label

    @property
    def parents(self) -> list[Step]:
        """What a step that opens it must have among its own parents."""
        fitted = FittedReadout(replace(self, categories=(), name="")) if self.readout else None
        return list(
            {step.id: step for step in (self.weights, self.trained_on, self.classifier, fitted) if step}.values()
        )

    @property
    def spec(self) -> dict[str, Any]:
        """What such a step's key needs beside those. Its ``label`` is no part of that."""
        return asdict(self.preprocessing) | {"classes": self.classes, "categories": self.categories}

    def deciding(self, labels: Iterable[str] = (), categories: Categories | None = None) -> "Network":
        """The network for one task, as ``Model.deciding`` gives it."""
        if self.readout == "text" and not self.classes:
            return replace(self, classes=text_classes(labels, categories))
        return replace(self, categories=tuple((categories or {}).items()))

    def open(self, job: Job) -> "Model":
        model = self.open_bare(job)
        if self.readout:
            model = model.changed(readout=FittedReadout.load(job, self.parents[-1]))
        return model.deciding(categories=dict(self.categories))

    def open_bare(self, job: Job) -> "Model":
        """The model with no read-out but its own head."""
        from torch import nn

        from cache_tool.models.model import Model
        from cache_tool.networks.normalised import Declared, Normalised

        if isinstance(self.weights, Pretrained):
            network, stated = self.weights.network(job.workspace), () if self.readout else self.classes
            return Model(self.label, network, self.preprocessing, device=job.device, classes=stated)
        assert self.trained_on
        source, artifact = self.weights, job.parent(self.weights)
        if self.classifier:
            layers = {"map": source.features(artifact), "logits": self.classifier.head(job.parent(self.classifier))}
        else:
            pooling = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
            layers = source.stages(artifact) | {"gap": pooling, "logits": source.head(artifact)}
        names = job.parent(self.trained_on).read_json(INDEX)["classes"]
        declared = Declared(classifier=True, class_names=tuple(names), layers=tuple(layers))
        network, scale = (
            Normalised(nn.Sequential(OrderedDict(layers)), declared=declared).eval(),
            self.trained_on.value_range,
        )
        return Model(self.label, network, self.preprocessing, device=job.device, value_range=tuple(scale))


@dataclass(frozen=True)
class FittedReadout(Step):
    """The weights of a read-out from text or from examples, so that they are computed once."""

    kind = "readouts"
    on_device = True

    network: Network

    @property
    def title(self) -> str:
        return f"{self.network.label} {self.network.readout}"

    @property
    def parents(self) -> Sequence[Step]:
        return (*replace(self.network, readout="").parents, *filter(None, [self.network.examples]))

    @property
    def spec(self) -> dict[str, Any]:
        network = self.network
        examples = [network.examples.name, asdict(network.preprocessing)] if network.examples else None
        return {"readout": network.readout, "prompt": network.prompt, "classes": network.classes, "examples": examples}

    @property
    def cost(self) -> Cost:
        network = self.network
        passes = network.examples.count if network.examples else (len(network.classes) or 1000) / 3
        return Cost(3 + passes * network.seconds)

    def compute(self, job: Job) -> Summary:
        import numpy as np

        network, model = self.network, self.network.open_bare(job)
        if network.examples:
            readout = model.fitted(network.readout, network.examples.open(job.workspace)).classifier
        else:
            readout = model.text_readout(network.classes, network.prompt)
        arrays: Any = {name: getattr(readout, name) for name in ("weights", "biases", "examples")}
        np.savez(job.folder / READOUT, classes=readout.classes, **arrays)
        return {"kind": readout.kind, "about": readout.about}

    @staticmethod
    def load(job: Job, step: Step) -> "Readout":
        import numpy as np

        from cache_tool.models.classes import named_classes
        from cache_tool.models.readouts import Readout

        artifact = job.parent(step)
        arrays = dict(np.load(artifact.file(READOUT)))
        return Readout(classes=named_classes(arrays.pop("classes").tolist()), **artifact.summary, **arrays)


@dataclass(frozen=True)
class NetworksResult(Step):
    """A result that shows some networks side by side."""

    networks: tuple[Network, ...]

    @property
    def title(self) -> str:
        labels = ",".join(dict.fromkeys(network.label for network in self.networks))
        return labels if len(labels) < 50 else f"{len(self.networks)} networks"

    @property
    def parents(self) -> Sequence[Step]:
        return [parent for network in self.networks for parent in network.parents]

    @property
    def spec(self) -> dict[str, Any]:
        return {"networks": [[network.label, network.spec] for network in self.networks]}
