"""The options that several commands share. Each is described once, for Python's help and the command line's."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from cache_tool.artifacts.runner import ComputeOptions
from cache_tool.backbones.opening import InputOptions
from cache_tool.errors import InputError, in_range
from cache_tool.public import flag, listed
from cache_tool.training.settings import checked_setting

if TYPE_CHECKING:
    from torch import nn

    BackboneName = str | nn.Module | Callable[[], nn.Module]

MOST_SETTINGS = 1000
Names = str | Sequence[str]
Numbers = float | str | Sequence[float] | None


class OneSeedOptions(TypedDict, total=False):
    erf: Annotated[
        int | str | Sequence[int | str] | None,
        "The bases, by receptive field: one or more of 11, 23, 47, 95 and 227. 11-wide is the wide control.",
    ]
    seed: Annotated[int | None, "One seed. The default is 0."]


class BaseOptions(OneSeedOptions, ComputeOptions, total=False):
    seeds: Annotated[int | None, "Runs seeds 0 to N-1, each with its own base."]


class _Backbones(TypedDict, total=False):
    backbone: Annotated[
        "BackboneName | Sequence[BackboneName] | None",
        "Pretrained networks: timm:NAME, torchvision:NAME, hf:NAME or MODULE:FACTORY. Python also takes a module.",
    ]
    weights: Annotated[
        str | Path | Sequence[str | Path] | None, "Your own checkpoint for the backbone. Several give a network each."
    ]


class BackboneOptions(_Backbones, InputOptions, total=False):
    pass


class NetworkOptions(BackboneOptions, OneSeedOptions, ComputeOptions, total=False):
    dataset: Annotated[str | Path | None, "The dataset of a trained base, in place of a backbone or beside one."]


class ReadoutOptions(TypedDict, total=False):
    readout: Annotated[
        str | None,
        "What gives the classes: head, text, prototypes or linear. The default is prototypes with examples, text for "
        "a model that has a text tower, and otherwise its own head.",
    ]
    examples: Annotated[Any, "Labelled images for the read-outs prototypes and linear. They are never scored."]
    classes: Annotated[Any, "A file that lists the names of the outputs in order, or the classes of a text read-out."]
    prompt: Annotated[str | None, 'The sentence of a text read-out. The default is "a photo of a {}."']


class ModelOptions(NetworkOptions, ReadoutOptions, total=False):
    pass


class Options(BaseOptions, BackboneOptions, total=False):
    layer: Annotated[Names | None, "The backbone's layers, as `cachetool layers` lists them, or all."]


class TrainingOptions(Options, total=False):
    """With the settings of follow-ups. In a sweep, the optimiser, the rate and the decay take several values."""

    epochs: Annotated[int | None, "A follow-up's epochs. The default is the recipe's, or more for a small dataset."]
    batch: Annotated[int | None, "A follow-up's batch. The default is the recipe's, or less for a small dataset."]
    optimizer: Annotated[str | Sequence[str] | None, "sgd (the default), or adamw with warm-up."]
    learning_rate: Annotated[Numbers, "A follow-up's rate. The default comes from the recipe, or is 0.001 for adamw."]
    weight_decay: Annotated[Numbers, "The default is 0, or 0.01 for adamw."]
    followup_seed: Annotated[int | None, "Seeds a follow-up's initial weights and dropout. The default is the seed."]
    permutation_seed: Annotated[int | None, "Seeds the scrambles. The default is the seed."]


class AblationOptions(TrainingOptions, total=False):
    followup_seeds: Annotated[int | None, "Runs follow-up seeds 0 to N-1, all on one base."]


class SweepOptions(AblationOptions, total=False):
    permutation_seeds: Annotated[int | None, "Runs permutation seeds 0 to N-1."]
    validation: Annotated[bool | None, "Holds out a fifth of the training images, to choose settings on."]


FOLLOWUP_OPTIONS = [name for name in SweepOptions.__annotations__ if name not in Options.__annotations__]


def datasets_of(dataset: Any) -> list[Any]:
    """One dataset or several, each once."""
    return list(dict.fromkeys(listed(dataset))) or [""]


def chosen_seeds(options: Mapping[str, Any], name: str) -> list[int]:
    """What ``name`` or its plural asks for, if anything."""
    seed, count = options.get(name), options.get(f"{name}s")
    if seed is not None and count is not None:
        raise InputError(f"Give {flag(name)} for one seed or {flag(name)}s for 0 to N-1, not both.")
    in_range(flag(name), 0 if seed is None else seed, 0, 2**31 - 1)
    in_range(f"{flag(name)}s", 1 if count is None else count, 1, 1000)
    return list(range(count)) if count else listed(seed)


def followup_settings(options: Mapping[str, Any], sweep: bool) -> list[dict[str, Any]]:
    """Every combination of the settings that are given."""
    values: dict[str, list[Any]] = {"optimizer": [], "learning_rate": [], "weight_decay": []}
    for name, checked in values.items():
        for value in listed(options.get(name)):
            with suppress(ValueError):
                value = float(value) if isinstance(value, str) and name != "optimizer" else value
            checked.append(checked_setting(name, value))
    if not sweep and (several := [name for name, given in values.items() if len(given) > 1]):
        raise InputError(f"{flag(several[0])} takes one value here. `cachetool followup` compares several.")
    for name in ("epochs", "batch"):
        if options.get(name) is not None:
            values[name] = [checked_setting(name, options[name])]
    values |= {name: chosen_seeds(options, name) for name in ("followup_seed", "permutation_seed")}
    values["validation"] = [bool(options.get("validation"))]
    values = {name: list(dict.fromkeys(given)) for name, given in values.items() if given}
    if (count := math.prod(map(len, values.values()))) > MOST_SETTINGS:
        raise InputError(f"These options give {count:,} combinations of settings, and the limit is {MOST_SETTINGS:,}.")
    return [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]
