"""Loading any backbone into memory, with no workspace."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cache_tool.loading.libraries import assemble, fetch, require_known_transform
from cache_tool.loading.origin import choose_preprocessing, parse_origin
from cache_tool.loading.own import examine_module
from cache_tool.networks.normalised import Normalised
from cache_tool.recipe import PRESETS, Preprocessing


class Loaded(NamedTuple):
    """A backbone that is ready to run."""

    name: str
    network: Normalised  # From (N, 3, size, size) RGB in [0, 1] to its library's output. In eval mode, on the CPU.
    preprocessing: Preprocessing


def load_backbone(
    backbone: Any,
    *,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    size: int | None = None,
    fit: str | None = None,
) -> Loaded:
    """Load anything that ``--backbone`` takes, a module or a factory. A module is copied, and stays as it was."""
    options = {"weights": weights, "weights_key": weights_key, "mean": mean, "std": std, "size": size, "fit": fit}
    origin, default = parse_origin(backbone, options), PRESETS["paper"].preprocessing
    if origin.library == "own":
        origin = examine_module(backbone, origin, default)
    require_known_transform(origin)
    model, settings = fetch(origin)
    return Loaded(origin.label, assemble(origin, model, settings), choose_preprocessing(origin, settings, default, fit))
