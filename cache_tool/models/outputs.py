"""What a network's output means: which part has the classes' scores, on what scale, and what its classifier reads."""

import math
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError, some_of
from cache_tool.loading.checkpoints import is_inside
from cache_tool.models.taps import Tap
from cache_tool.models.tracing import IMAGES, LayerRun, Path, Trace, is_vector
from cache_tool.networks.normalised import Declared

LOGITS, PROBABILITIES, SIGMOIDS, EMBEDDING = "logits", "probabilities", "sigmoids", "embedding"
_EMBEDDING_KEYS = ("pooler_output", "image_embeds")  # transformers' own names.


class Output(NamedTuple):
    path: Path
    meaning: str
    size: int  # The numbers that it has for each image.
    head: Tap | None = None  # The layer whose input is the embedding. Without one, the output itself is.
    head_gives_logits: bool = False  # Whether that layer's output is the logits, before any softmax or sigmoid.


def _close(first: Tensor, second: Tensor) -> bool:
    first, second = first.reshape(IMAGES, -1), second.reshape(IMAGES, -1)
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-6)


def _forms(logits: Tensor) -> list[tuple[str, Tensor]]:
    """What a network may make of its logits, with the meaning of each."""
    logits = logits.reshape(IMAGES, -1)
    softmax = [(PROBABILITIES, logits.softmax(1)), (PROBABILITIES, logits.log_softmax(1))] * (logits.shape[1] > 1)
    return [(LOGITS, logits), *softmax, (SIGMOIDS, logits.sigmoid()), (SIGMOIDS, nn.functional.logsigmoid(logits))]


def _choose(traced: Trace, stated: int, name: str) -> Path:
    """Of several outputs, the one called logits, or the only vector that no layer reads, or of the stated length."""
    outputs = traced.outputs
    if not outputs:
        raise InputError(f"{name} returns nothing that has a row for each image.")
    vectors = [path for path, output in outputs.items() if is_vector(output)]
    read = [run.given for run in traced.runs if run.given is not None and run.given.shape[:1] == (IMAGES,)]
    derived = [form for path in vectors for _, form in _forms(outputs[path])[1:]]
    for fits in (
        lambda path: path[-1:] == ("logits",),
        lambda path: outputs[path].numel() == IMAGES * stated,
        lambda path: not any(_close(outputs[path], given) for given in read),
        lambda path: not any(_close(outputs[path], form) for form in derived),
    ):
        vectors = list(filter(fits, vectors)) or vectors
    if not all(_close(outputs[path], outputs[vectors[0]]) for path in vectors[1:]):
        shapes = some_of([f"{'.'.join(map(str, path))} {tuple(outputs[path].shape[1:])}" for path in vectors])
        raise InputError(
            f"{name} has several outputs that may be its logits: {shapes}. Name its classes with --classes if only "
            "one has their number, or wrap it in a module that returns just that one."
        )
    return vectors[0] if vectors else list(outputs)[-1]


def _width(run: LayerRun) -> int:
    """The outputs of a convolution or a linear layer, and 0 for any other module."""
    weight = getattr(run.module, "weight", None)
    return len(weight) if isinstance(weight, Tensor) and weight.ndim > 1 else 0


def _is_embedding(values: Tensor, traced: Trace) -> bool:
    """Whether a vector has unit length, is a hidden layer's activation, or is a map that no classifier has read."""
    if values.shape[1] == 1:
        return False
    if _close(values.norm(dim=1), torch.ones(IMAGES)):
        return True
    later = list(takewhile(lambda run: not _width(run), traced.runs[::-1]))  # What runs after the last layer.
    last = traced.runs[-len(later) - 1] if len(later) < len(traced.runs) else None
    norms = [run for run in later if "norm" in type(run.module).__name__.lower() and hasattr(run.module, "weight")]
    if traced.product is not None:
        activations = (torch.relu, torch.tanh, nn.functional.gelu, nn.functional.silu, nn.functional.hardswish)
        active = any(_close(values, function(traced.product)) for function in activations)
        shrunk = traced.product.ndim == 4 and bool(norms)  # A small image may leave a map of one position.
        return shrunk or (active and not _close(values, traced.product))
    maps = [run.shape for run in later if len(run.shape) == 3 and min(run.shape) > 1]
    gated = last and last.made is not None and maps  # The last layer only scales the channels of a map.
    flattened = values.shape[1] in map(math.prod, maps) and values.min() >= 0
    return bool(last and (gated or flattened or norms))


def find_output(traced: Trace, declared: Declared, stated: int, name: str) -> Output:
    """Measure it, unless the library says. ``stated`` is the number of classes that the user has named, if any."""
    path = _choose(traced, stated, name)
    output, size = traced.outputs[path], traced.outputs[path].numel() // IMAGES
    weighted = list(filter(_width, traced.runs))
    untrained = [run.tap for run in weighted if is_inside(run.tap.layer, declared.unloaded)]
    if declared.classifier is False and untrained and untrained[-1] == weighted[-1].tap and is_vector(output):
        return Output(path, EMBEDDING, size, untrained[0])  # Its head has no weights, so what that reads counts.
    if not is_vector(output) or declared.classifier is False or (path and path[-1] in _EMBEDDING_KEYS):
        return Output(path, EMBEDDING, size)
    values = output.reshape(IMAGES, -1)
    if values.isnan().any() or values.max() == torch.inf:
        raise InputError(f"The output of {name} is not finite. Check its weights.")
    for run in weighted[::-1]:
        for meaning, form in _forms(run.made) if run.made is not None and _width(run) == size else ():
            if _close(values, form):
                return Output(path, meaning, size, run.tap, head_gives_logits=True)
    if size > 1 and values.min() >= 0 and _close(values.sum(1), torch.ones(IMAGES)):
        meaning = PROBABILITIES
    elif any(_close(values, sigmoid) for sigmoid in traced.sigmoids):
        meaning = SIGMOIDS
    elif declared.classifier or stated or not _is_embedding(values, traced):
        meaning = LOGITS
    else:
        return Output(path, EMBEDDING, size)
    return Output(path, meaning, size, _head(weighted[-1], traced, size) if weighted else None)


def _head(last: LayerRun, traced: Trace, size: int) -> Tap | None:
    """The last layer, if it is the classifier: its scores may then be pooled over a map, scaled or picked from."""
    if traced.product is None:
        return last.tap if _width(last) == size else None
    return last.tap if last.made is not None and _close(last.made, traced.product) else None
