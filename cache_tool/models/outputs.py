"""What a network's output means: which part has the classes' scores, on what scale, and what its classifier reads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError, some_of
from cache_tool.loading.checkpoints import is_inside
from cache_tool.models.taps import Tap
from cache_tool.models.tracing import IMAGES, Path, Run, Trace, is_vector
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


def _choose(traced: Trace, stated: int, name: str) -> Path:
    """Of several outputs, the one called logits, or the only vector that no layer reads, or of the stated length."""
    outputs = {path: output for path, output in traced.outputs.items() if len(output) == IMAGES}
    if not outputs:
        raise InputError(f"{name} returns nothing that has a row for each image.")
    vectors = [path for path, output in outputs.items() if is_vector(output)]
    candidates = [outputs[path] for path in vectors]
    read = [run.given for run in traced.runs if run.given is not None]
    for fits in (
        lambda path: path[-1:] == ("logits",),
        lambda path: outputs[path].numel() == IMAGES * stated,
        lambda path: not any(_close(outputs[path], given) for given in read if given.shape[:1] == (IMAGES,)),
        lambda path: not any(_is_softmax(outputs[path], other) for other in candidates if other is not outputs[path]),
    ):
        vectors = list(filter(fits, vectors)) or vectors
    if len(vectors) > 1:
        shapes = some_of([f"{'.'.join(map(str, path))} {tuple(outputs[path].shape[1:])}" for path in vectors])
        raise InputError(
            f"{name} has several outputs that may be its logits: {shapes}. Name its classes with --classes if only "
            "one has their number, or wrap it in a module that returns just that one."
        )
    return vectors[0] if vectors else next(iter(outputs))


def _is_softmax(output: Tensor, logits: Tensor) -> bool:
    return _close(output, logits.reshape(IMAGES, -1).softmax(1))


def _is_embedding(values: Tensor, head: Run | None, later: list[Run]) -> bool:
    """Whether a vector has unit length, or has passed an activation or a map's normalisation after its last layer."""
    if values.shape[1] == 1:
        return False
    if _close(values.norm(dim=1), torch.ones(IMAGES)):
        return True
    if head is None:
        return False
    if head.made is None:
        return any("norm" in type(run.module).__name__.lower() for run in later)
    activations = (torch.relu, torch.tanh, nn.functional.gelu, nn.functional.silu, nn.functional.hardswish)
    return not _close(values, head.made) and any(_close(values, function(head.made)) for function in activations)


def find_output(traced: Trace, declared: Declared, stated: int, name: str) -> Output:
    """Measure it, unless the library says. ``stated`` is the number of classes that the user has named, if any."""
    path = _choose(traced, stated, name)
    output, size = traced.outputs[path], traced.outputs[path].numel() // IMAGES
    weighted = [run for run in traced.runs if getattr(getattr(run.module, "weight", None), "ndim", 0) > 1]
    untrained = [run.tap for run in weighted if is_inside(run.tap.layer, declared.unloaded)]
    if declared.classifier is False and untrained and untrained[-1] == weighted[-1].tap and is_vector(output):
        return Output(path, EMBEDDING, size, untrained[0])  # Its head has no weights, so what that reads counts.
    if not is_vector(output) or declared.classifier is False or (path and path[-1] in _EMBEDDING_KEYS):
        return Output(path, EMBEDDING, size)
    values = output.reshape(IMAGES, -1)
    if not values.isfinite().all() and (values.isnan().any() or values.max() == torch.inf):
        raise InputError(f"The output of {name} is not finite. Check its weights.")
    head = next((run for run in weighted[::-1] if len(run.module.weight) == size), None)  # type: ignore[arg-type]
    if size > 1 and values.min() >= 0 and _close(values.sum(1), torch.ones(IMAGES)):
        meaning = PROBABILITIES
    elif any(_close(values, sigmoid) for sigmoid in traced.sigmoids):
        meaning = SIGMOIDS
    elif declared.classifier or stated:
        meaning = LOGITS
    else:
        later = traced.runs[[run is head for run in traced.runs].index(True) + 1 :] if head else []
        meaning = EMBEDDING if _is_embedding(values, head, later) else LOGITS
    if meaning == EMBEDDING or head is None:
        return Output(path, meaning, size)
    logits = None if head.made is None else head.made.reshape(IMAGES, -1)
    forms = () if logits is None else (logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    return Output(path, meaning, size, head.tap, any(_close(values, form) for form in forms))
