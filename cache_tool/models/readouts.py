"""Read-outs turn what a network gives into the scores of classes: its own head, text, prototypes or a linear probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cache_tool.errors import InputError
from cache_tool.models.classes import Classes, named_classes
from cache_tool.models.outputs import EMBEDDING, PROBABILITIES, SIGMOIDS, Output
from cache_tool.models.taps import Tap, Tapped
from cache_tool.models.tracing import tensors_in
from cache_tool.networks.layers import Head
from cache_tool.networks.normalised import Declared, Normalised

PROTOTYPE_MARGIN = 8.0  # The logit by which an image at a prototype beats another one at the mean distance.


@dataclass(frozen=True)
class Readout:
    """The network's own head, or with ``weights`` a linear function of its embedding."""

    kind: str  # head, text, prototypes or linear.
    classes: Classes
    about: str = ""  # What it was made from, for captions.
    weights: np.ndarray | None = None  # (classes, D)
    biases: np.ndarray | None = None
    multi_label: bool = False  # Whether each class has a sigmoid of its own.
    examples: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # The pictures that it was fitted to.
    members: Sequence[Sequence[int]] = ()  # If its classes are categories, the outputs that each has.

    def __str__(self) -> str:
        return f"{self.kind} ({self.about})" if self.about else self.kind

    def grouped(self, categories: Mapping[str, Sequence[str | int]]) -> "Readout":
        """One whose classes are the categories, each with the mean probability of its members."""
        return replace(self, classes=Classes(list(categories)), members=self.classes.members(categories))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multi_label and not self.members else logits.softmax(-1)


def from_text(declared: Declared, names: Sequence[str], prompt: str, model: str) -> Readout:
    """Zero-shot classes. Underscores and plus signs in a name are spaces in its prompt."""
    if declared.encode_text is None:
        raise InputError(f"{model} has no text tower with trained weights. Give it classes with --examples.")
    classes = named_classes(names)
    synonyms = classes.synonyms or [()] * len(classes)
    words = [known[1] if known else name for name, known in zip(classes, synonyms, strict=True)]
    prompts = [prompt.replace("{}", word.replace("_", " ").replace("+", " ")) for word in words]
    weights, biases = declared.encode_text(prompts)
    return Readout("text", classes, f'"{prompt}"', weights.numpy(), biases.numpy())


def from_examples(kind: str, embeddings: np.ndarray, labels: Sequence[str], pictures: np.ndarray, name: str) -> Readout:
    """``prototypes`` are the classes' mean unit embeddings, and ``linear`` is logistic regression on z-scores."""
    names, targets = np.unique(labels, return_inverse=True)
    embeddings = embeddings.astype(np.float64)
    if kind == "prototypes":
        units = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-30)
        means = np.stack([units[targets == target].mean(0) for target in range(len(names))])
        sharpness = PROTOTYPE_MARGIN / max(2 * means.var(0, ddof=1).sum(), 1e-12)
        weights, biases = 2 * sharpness * means, -sharpness * np.square(means).sum(1)
    else:
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(embeddings)
        fitted = LogisticRegression(max_iter=1000).fit(scaler.transform(embeddings), targets)
        weights = fitted.coef_ / scaler.scale_
        biases = fitted.intercept_ - weights @ scaler.mean_
        if len(names) == 2:
            weights, biases = np.vstack([0 * weights, weights]), np.r_[0, biases]
    about = f"{len(targets):,} examples of {name}"
    return Readout(kind, named_classes(names.tolist()), about, weights, biases, examples=pictures)


class Scorer(Tapped):
    """Images to their (N, D) embeddings and (N, classes) logits. Without a read-out there are no classes.

    Freezing leaves the outputs of its ``taps`` as they are.
    """

    weights: Tensor | None
    biases: Tensor | None
    log_shares: Tensor | None

    def __init__(self, network: Normalised, output: Output, readout: Readout | None, taps: Sequence[Tap] = ()) -> None:
        super().__init__(network, taps)
        self.output, self.kind = output, readout.kind if readout else ""
        self.multi_label = bool(readout and readout.multi_label)
        weights, biases, shares = None, None, None
        if readout and readout.weights is not None:
            weights, biases = (
                torch.tensor(values, dtype=torch.float32) for values in (readout.weights, readout.biases)
            )
        if readout and readout.members:
            shares = torch.zeros(len(readout.members), 1 + max(map(max, readout.members)))
            for row, outputs in zip(shares, readout.members, strict=True):
                row[list(outputs)] = 1 / len(outputs)
        for name, values in (
            ("weights", weights),
            ("biases", biases),
            ("log_shares", None if shares is None else shares.log()),
        ):
            self.register_buffer(name, values)

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding, and the network's own scores."""
        head, calls = self.output.head, list[tuple[Tensor, Tensor]]()

        def keep(layer: nn.Module, given: Any, made: Tensor) -> None:
            calls.append((_pooled(given[0], isinstance(layer, nn.Conv2d | Head)), made.clone()))

        if head is None:
            returned = self.network(images)
        else:
            with self.network.model.get_submodule(head.layer).register_forward_hook(keep):
                returned = self.network(images)
        scores = dict(tensors_in(returned))[self.output.path]
        if head is None:
            return _pooled(scores, scores.ndim == 4 and scores.shape[2] == scores.shape[3]), scores
        embedding, logits = calls[head.step - 1]
        return embedding, logits if self.output.head_gives_logits else scores

    def _own_logits(self, scores: Tensor) -> Tensor:
        logits = scores.reshape(len(scores), -1).float()
        if not self.output.head_gives_logits and self.output.meaning in (PROBABILITIES, SIGMOIDS):
            logits = logits.log() if self.output.meaning == PROBABILITIES else logits.logit(1e-7)
        logits = logits.masked_fill(logits == -torch.inf, -100)  # A probability of 0.
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embedding, scores = self._run(images)
        if self.weights is not None:
            read = embedding if self.kind == "linear" else normalize(embedding, dim=1)
            logits = nn.functional.linear(read, self.weights, self.biases)
        elif self.kind and self.output.meaning != EMBEDDING:
            logits = self._own_logits(scores)
        else:
            return embedding, embedding[:, :0]
        if self.log_shares is not None:
            chances = nn.functional.logsigmoid(logits) if self.multi_label else logits.log_softmax(1)
            logits = (chances[:, None, : self.log_shares.shape[1]] + self.log_shares).logsumexp(2)
        return embedding, logits


def _pooled(values: Tensor, channels_first: bool) -> Tensor:
    """One vector for each image. Maps and tokens are averaged."""
    if sum(length > 1 for length in values.shape[1:]) <= 1:
        return values.reshape(len(values), -1).to(torch.float32, copy=True)
    return (values.flatten(2).mT if channels_first else values.flatten(1, -2)).float().mean(1)


def decisions(logits: Tensor) -> Tensor:
    """Each image's class, as a float that is NaN where its logits are not finite, so that the loop names the image."""
    return logits.argmax(-1) + 0 * logits.sum(-1)
