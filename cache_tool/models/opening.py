"""``open_model``."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from cache_tool.errors import InputError, one_of
from cache_tool.loading.backbone import load_backbone
from cache_tool.models.choices import PROMPT, choose_readout, class_list
from cache_tool.models.model import Model
from cache_tool.networks.devices import computing
from cache_tool.public import flag, public


@public
def open_model(
    backbone: Any,
    *,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    size: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: str | None = None,
    classes: str | Path | Collection[str] | None = None,
    readout: str | None = None,
    examples: Any = None,
    prompt: str | None = None,
    device: str = "auto",
) -> Model:
    """Open any network with its preprocessing and a read-out. It needs no workspace, and your module is only copied.

    Args:
        backbone: A module, a function that makes one, or timm:NAME, torchvision:NAME, hf:NAME or MODULE:FACTORY.
        weights: Your own checkpoint for it.
        weights_key: Which network of the checkpoint to load, such as teacher.
        size: The side of the images that it expects.
        mean: What is subtracted from RGB in [0, 1]: 1 or 3 numbers.
        std: What its input is then divided by.
        fit: How an image becomes square: crop, pad or squash. The default is its library's way.
        classes: The names of its outputs in order, or of a text read-out's classes: a list or a file.
        readout: head, text, prototypes or linear. The default is prototypes with examples, text for a model that has
            a text tower, and otherwise its own head, if it has one.
        examples: Labelled images, for prototypes or linear.
        prompt: The sentence of a text read-out. The default is "a photo of a {}."
        device: auto, cpu, cuda or mps.

    Returns:
        The ``Model``, with its ``layers``, ``features`` and ``predict``.

    Example:
        >>> network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 5), torch.nn.Conv2d(8, 4, 3))
        >>> model = cache_tool.open_model(network, size=32)
        >>> model.layers.table["receptive_field"].tolist(), model.features("stimuli", "1")["1"].shape
        ([5, 7], (25, 4))
    """
    for name, text in {"weights_key": weights_key, "readout": readout, "prompt": prompt}.items():
        if not isinstance(text, str | None):
            raise InputError(f"{flag(name)} must be text, not a {type(text).__name__}.")
    one_of("--device", device, ("auto", "cpu", "cuda", "mps"))
    names = class_list(classes)
    with computing("cpu"):
        loaded = load_backbone(
            backbone, weights=weights, weights_key=weights_key, mean=mean, std=std, size=size, fit=fit
        )
    has_text = loaded.network.declared.encode_text is not None
    kind = choose_readout(readout, has_text, examples is not None, prompt, bool(names))
    model = Model(*loaded, device=device, classes=names, prompt=(prompt or PROMPT) * (kind == "text"))
    if examples is not None:
        return model.fitted(kind, model.gather(examples, name="the examples"))
    if kind == "head" or names:
        return model.changed(readout=model.classifier)  # What was asked for is refused now, if it cannot be had.
    return model


def as_model(model: Any) -> Model:
    """A ``Model`` as it is, and anything else as ``open_model`` opens it by default."""
    return model if isinstance(model, Model) else open_model(model)
