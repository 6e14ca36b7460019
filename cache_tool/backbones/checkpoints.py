"""Loading a user's checkpoint into a model, without running code from it."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cache_tool.errors import InputError

# Plain data that training scripts save beside their weights.
_HARMLESS: list[Any] = [
    argparse.Namespace, PosixPath, torch.torch_version.TorchVersion, np.dtype, np.ndarray,
    np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0],
    *(type(np.dtype(code)) for code in "fdilIL?"),
]  # fmt: skip
_USUAL = ("state_dict.", "model.", "model_state_dict.", "")


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        raise InputError(
            f"--weights {path} is damaged, or holds objects that only running its code could restore. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE) or as safetensors."
        ) from None


def _tensors(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield prefix[:-1], value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _tensors(inner, f"{prefix}{key}.")


def _listing(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def load_checkpoint(model: nn.Module, path: Path) -> None:
    """Wrappers' prefixes are dropped. The last layer may have another size, as it does after fine-tuning."""
    saved = dict(_tensors(_read(path)))
    wanted = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    some = list(wanted)[:20]
    prefixes = {key[: -len(name)] for key in saved for name in some if f".{key}".endswith(f".{name}")} or {""}
    matches = {prefix: sum(prefix + name in saved for name in wanted) for prefix in prefixes}
    best = sorted(prefix for prefix in prefixes if matches[prefix] == max(matches.values()))
    usual = [prefix for prefix in best if re.sub(r"(module|_orig_mod)\.", "", prefix) in _USUAL]
    if len(best) > 1 and len(usual) != 1 and matches[best[0]] == len(wanted):
        raise InputError(f"--weights {path} holds the network several times, under {_listing(best)}. Save one alone.")
    prefix = (usual or best)[0]
    state = {key.removeprefix(prefix): tensor for key, tensor in saved.items() if key.startswith(prefix)}
    if missing := [name for name in wanted if name not in state]:
        raise InputError(f"--weights {path} lacks keys of this backbone: {_listing(missing)}.")
    # A deeper network of the same family has every key of a shallower one, and more inside the same stages.
    stages = {name.partition(".")[0] for name in wanted}
    extra = [key for key in state if key not in wanted and key.partition(".")[0] in stages and "num_batches" not in key]
    last = list(wanted)[-1].rpartition(".")[0]
    resized = [name for name in wanted if state[name].shape != wanted[name].shape]
    is_classifier = isinstance(model.get_submodule(last), nn.Linear)
    if unfit := extra + [name for name in resized if not (is_classifier and name.rpartition(".")[0] == last)]:
        raise InputError(f"--weights {path} is for another architecture. These keys do not fit: {_listing(unfit)}.")
    model.load_state_dict({name: state[name] for name in wanted if name not in resized}, strict=False)
