"""A model: a network, its preprocessing and its read-out."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from cache_tool import progress
from cache_tool.errors import InputError, one_of
from cache_tool.images.gathering import gather, gather_one
from cache_tool.images.images import Images
from cache_tool.models import readouts
from cache_tool.models.anatomy import Anatomy
from cache_tool.models.choices import POOLS, Categories, text_classes
from cache_tool.models.classes import IMAGENET_CLASSES, Classes, imagenet, named_classes, numbered_classes
from cache_tool.models.frozen import Frozen
from cache_tool.models.loop import DECODED_TOGETHER, Measurer, run
from cache_tool.models.measured import Measured, picture_ids, picture_notes
from cache_tool.models.outputs import EMBEDDING, LOGITS, SIGMOIDS
from cache_tool.models.pooling import Pooled
from cache_tool.models.readouts import Readout, Scorer
from cache_tool.models.survey import survey
from cache_tool.models.taps import Tap
from cache_tool.networks.devices import computing
from cache_tool.networks.normalised import Normalised
from cache_tool.recipe import Preprocessing
from cache_tool.tables import Table


class Model:
    """A network with its preprocessing and its read-out. ``open_model`` makes one. It is examined once, when needed.

    Args:
        name: What tables and figures call it.
        network: Its own eval-mode copy on the CPU, which takes RGB in [0, 1].
        preprocessing: How an image becomes its input.
        device: Where it runs: auto, cpu, cuda or mps.
        classes: The names that the user has given its outputs, or its prompts.
        prompt: With one, its read-out is text.
        value_range: Black and white in images of more than 8 bits, if its training has set those.

    Example:
        >>> model = cache_tool.open_model(cache_tool.BaseNet(11, 3, 0.125), size=32, classes=["a", "b", "c"])
        >>> model.predict(torch.rand(5, 3, 32, 32)).shape, model.classes
        ((5, 3), ['a', 'b', 'c'])
    """

    def __init__(
        self, name: str, network: Normalised, preprocessing: Preprocessing, *, device: str = "auto",
        classes: Sequence[str] = (), prompt: str = "", value_range: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        self.name, self.network, self.preprocessing, self.device = name, network, preprocessing, device
        self._stated, self._prompt, self._value_range = tuple(classes), prompt, value_range
        self.anatomy = Anatomy(name, network, preprocessing.size, 0 if prompt else len(classes))
        self._last: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.preprocessing}>"

    def changed(self, **attributes: Any) -> "Model":
        """The same network under another ``name``, ``preprocessing`` of its size, or ``readout``."""
        other = copy.copy(self)
        vars(other).update(attributes, _last={})
        return other

    @property
    def paired(self) -> bool:
        return self.anatomy.trace.paired

    @cached_property
    def layers(self) -> Table:
        """A row for each stage and block that gives a map, as `cachetool layers` lists them."""
        return Table(survey(self.anatomy, self.anatomy.layers()))

    @cached_property
    def readout(self) -> Readout | None:
        """What gives its classes. A network that has no classifier and was given no read-out has none."""
        if self._prompt:
            return self.text_readout(self._stated, self._prompt)
        output, declared = self.anatomy.output, self.network.declared
        count, names = max(2, output.size), self._stated or declared.class_names
        if output.meaning == EMBEDDING:
            if self._stated:
                raise InputError(f"--classes names the outputs of a classifier, and {self.name} has none.")
            return None
        if self._stated and len(names) != count:
            raise InputError(f"--classes has {len(names):,} names, and {self.name} has {count:,} classes.")
        names = (f"not {names[0]}", names[0]) if len(names) == 1 == output.size else tuple(names)
        classes = named_classes(names) if len(names) == count else numbered_classes(count)
        taken = [f"its {output.size:,} outputs are taken for logits"] * (
            declared.classifier is None and output.meaning == LOGITS
        )
        taken += ["its classes are taken for ImageNet's"] * (count == IMAGENET_CLASSES != len(names))
        several = output.size > 1 and (declared.multi_label or output.meaning == SIGMOIDS)
        return Readout("head", classes, ", and ".join(taken), multi_label=several)

    def text_readout(self, names: Sequence[str], prompt: str) -> Readout:
        """A zero-shot read-out of these classes, or without any of ImageNet's."""
        with computing("cpu"):
            return readouts.from_text(self.network.declared, names or imagenet(), prompt, self.name)

    @property
    def classifier(self) -> Readout:
        """Its read-out, for work that cannot do without one."""
        if self.readout is None:
            raise InputError(
                f"{self.name} has no trained classifier. Give it classes with --examples, a folder that has a folder "
                "of images for each class."
            )
        return self.readout

    @property
    def classes(self) -> Classes:
        """The names of the columns that ``predict`` gives."""
        return self.classifier.classes

    @property
    def facts(self) -> dict[str, Any]:
        """Its read-out as plain values, to store with what is measured. ``Classes(*classes)`` restores those."""
        if self.readout is None:
            return {"readout": None, "about": None, "classes": None, "examples": []}
        readout, classes = self.readout, self.readout.classes
        record = [list(classes), classes.synonyms, classes.named]
        return {
            "readout": readout.kind,
            "about": str(readout),
            "classes": record,
            "examples": readout.examples.tolist(),
        }

    def deciding(self, labels: Iterable[str] = (), categories: Categories | None = None) -> "Model":
        """The model for one task. It decides among any categories; a text read-out names those, or else the labels."""
        if self._prompt and not self._stated and (names := text_classes(labels, categories)):
            return self.changed(readout=self.text_readout(names, self._prompt), _prompt="")
        return self.changed(readout=self.classifier.grouped(categories), _prompt="") if categories else self

    def fitted(self, kind: str, examples: Images) -> "Model":
        """The model with a read-out of that kind, from labelled examples."""
        labelled = examples.take([row for row, label in enumerate(examples.labels) if label])
        if len(set(labelled.labels)) < 2:
            raise InputError(
                f"--examples {examples.name} needs two classes or more, with a folder or a label for each."
            )
        measured = self.measure(self.changed(readout=None).scoring(), labelled)
        embeddings, pictures = measured.arrays["embedding"], [measured.pictures]
        if self.preprocessing.slack:  # The shape tests crop nothing, and must know the examples all the same.
            whole = self.preprocessing.uncropped
            pictures += [picture_ids(some.crops(whole)) for _, some in self.sees(labelled).pieces(DECODED_TOGETHER)]
        readout = readouts.from_examples(kind, embeddings, labelled.labels, np.concatenate(pictures), examples.name)
        return self.changed(readout=readout, _prompt="")

    def gather(self, images: Any, preprocessed: bool = False, name: str = "images") -> Images:
        """``Images`` from anything that a caller may pass."""
        return gather(images, self.network.to_pixels if preprocessed else None, name)

    def gather_one(self, image: Any, preprocessed: bool = False) -> Images:
        return gather_one(image, self.network.to_pixels if preprocessed else None)

    def sees(self, images: Images) -> Images:
        """The images on the scale that its training used."""
        return images if self._value_range is None else replace(images, value_range=self._value_range)

    def scorer(self, taps: Sequence[Tap] = ()) -> Scorer:
        """The module from images to embeddings and logits, on the CPU."""
        return Scorer(self.network, self.anatomy.output, self.readout, taps)

    def freeze(self, network: nn.Module) -> Frozen:
        """A fast copy, on the model's device, of a module that runs its network."""
        with computing(self.device) as device:
            return Frozen(network, self.preprocessing.size, device, self.paired)

    def scoring(self) -> Measurer:
        """What measures each image's ``embedding`` and ``logits``, in float32."""
        frozen = self.freeze(self.scorer())
        return Measurer(self, ["embedding", "logits"], lambda batch: frozen(batch.images), self.facts)

    def pooling(self, names: Sequence[str], pool: str) -> Measurer:
        """What measures the features of some layers, within 1% of float32."""
        one_of("--pool", pool, POOLS)
        pooled = Pooled(self.anatomy, names, pool)
        frozen = self.freeze(pooled)
        layers = [layer.name for layer in pooled.layers]
        return Measurer(self, layers, lambda batch: frozen(batch.images, batch.kinds), {"pool": pool})

    def _measurer(self, method: str, *given: Any) -> Measurer:
        """The last one is kept, so that calls in a loop do not freeze the network again."""
        if (method, given) not in self._last:
            self._last = {(method, given): getattr(self, method)(*given)}
        return self._last[method, given]

    def measure(self, measurer: Measurer, images: Images) -> Measured:
        """Run the loop with its progress shown, and warn of blank and identical pictures."""
        measured = run(measurer, images, f"Running {self.name}")
        for note in picture_notes(images, measured.pictures):
            progress.listener.warn(note)
        return measured

    def features(
        self, images: Any, layer: str | Sequence[str], pool: str = "mean", *, preprocessed: bool = False
    ) -> dict[str, np.ndarray]:
        """A float32 array for each layer, or for `all`, with a row for each image. ``pool`` is as in ``features``."""
        names = layer.split(",") if isinstance(layer, str) else layer if isinstance(layer, Iterable) else [layer]
        if not (names := tuple(dict.fromkeys(str(name).strip() for name in names))):
            raise InputError("Give a layer: some names from `model.layers`, or all.")
        one_of("--pool", pool, POOLS)
        gathered = self.gather(images, preprocessed)
        return dict(self.measure(self._measurer("pooling", names, pool), gathered).arrays)

    def predict(self, images: Any, *, preprocessed: bool = False) -> np.ndarray:
        """The (images, classes) probabilities. ``classes`` names the columns."""
        gathered, readout = self.gather(images, preprocessed), self.classifier
        logits = self.measure(self._measurer("scoring"), gathered).arrays["logits"]
        return readout.probabilities(torch.from_numpy(logits)).numpy()
