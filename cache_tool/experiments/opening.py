"""From a command's options to the networks that they name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.opening import OPTIONS, open_all
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.data.config import mark_workspace
from cache_tool.data.image_sets import open_images
from cache_tool.data.registry import open_dataset
from cache_tool.errors import InputError
from cache_tool.experiments.networks import Network
from cache_tool.experiments.options import ModelOptions, listed
from cache_tool.experiments.request import Request
from cache_tool.models.choices import PROMPT, choose_readout, class_list
from cache_tool.naming import Named, file_name, path_names, told_apart, with_names
from cache_tool.public import refuse_options
from cache_tool.recipe import PRESETS

USES_OF_A_WEIGHT = 170  # In one forward pass at 224 px. It is about the same in ResNets and ViTs.


def _named(values: Any) -> Named:
    return with_names(values if isinstance(values, Mapping) else listed(values))


def open_networks(workspace: Workspace, options: Mapping[str, Any]) -> tuple[Network, ...]:
    """The bases and then the backbones that ``NetworkOptions`` name, each under a name of its own, with no read-out.

    Backbones and checkpoints may be NAME=VALUE, or dictionaries. Several checkpoints are named after their files.
    """
    backbones, dataset, networks = _named(options.get("backbone")), options.get("dataset"), list[Network]()
    Compute.of(options)
    mark_workspace(workspace)
    if not backbones and not dataset:
        raise InputError("Give --backbone for a pretrained network, or --dataset and --erf for a trained base.")
    for needed, given, names in (("--backbone", backbones, OPTIONS), ("--dataset", dataset, ("erf", "seed"))):
        refuse_options(options, f"needs {needed}", () if given else names)
    if dataset and (listed(options.get("erf")) or not backbones):
        trials = Request.of(workspace, dataset, [11], erf=options.get("erf"), seed=options.get("seed")).trials
        networks += map(Network.of, trials)
    # A module of the user's that comes with no preprocessing gets the recipe's.
    recipe = open_dataset(workspace, dataset)[1] if dataset and backbones else PRESETS["paper"]
    checkpoints = _named(options.get("weights"))
    files = {**options, "weights": [file for _, file in checkpoints]}
    opened = open_all(workspace, [backbone for _, backbone in backbones], files, recipe.preprocessing)
    # For each network, the user's name, the default names and the key of its weights.
    naming: list[tuple[str, tuple[str, ...], str]] = [("", (base.label,), base.weights.key) for base in networks]
    typed = product(backbones, checkpoints or [("", "")])
    for ((name, _), (checkpoint, file)), (step, preprocessing) in zip(typed, opened, strict=True):
        stated, defaults = f"{name} {checkpoint}".strip(), [step.label, f"{step.library}:{step.name}"]
        if len(checkpoints) > 1 and not checkpoint:
            stated, defaults = "", [f"{name} {stem}".lstrip() for stem in path_names(file, suffix=False)]
        naming.append((stated, tuple(defaults), step.key))
        macs = USES_OF_A_WEIGHT * workspace.get(step).manifest["bytes"] / 4 * (preprocessing.size / 224) ** 2
        networks.append(Network(step, preprocessing, macs / 100e9, fit=options.get("fit") or ""))
    unique = list(dict.fromkeys(naming))  # A network that is given twice, as for two layers, has one name.
    labels = told_apart([stated for stated, *_ in unique], [defaults for _, defaults, _ in unique])
    labelled = zip(networks, (labels[unique.index(entry)] for entry in naming), strict=True)
    return tuple(network if label == network.label else replace(network, name=label) for network, label in labelled)


def with_readouts(workspace: Workspace, networks: Sequence[Network], options: Mapping[str, Any]) -> tuple[Network, ...]:
    """The networks with what ``ReadoutOptions`` ask for. Among several, a prompt is for those that can read text."""
    classes, prompt, readout = class_list(options.get("classes")), options.get("prompt"), options.get("readout")
    given = options.get("examples")
    examples = None if given is None else open_images(workspace, given, option="--examples")
    if classes and any(network.trained_on for network in networks):
        raise InputError("--classes names a backbone's outputs. Those of a base are named by its dataset.")
    reading = [isinstance(net.weights, Pretrained) and net.weights.has_text(workspace) for net in networks]
    chosen = []
    for network, has_text in zip(networks, reading, strict=True):
        own_prompt = prompt if has_text or not any(reading) else None
        kind = choose_readout(readout, has_text, examples is not None, own_prompt, bool(classes))
        settings = {"readout": "" if kind == "head" else kind, "prompt": (prompt or PROMPT) * (kind == "text")}
        settings["classes_file"] = file_name(options.get("classes"))
        chosen.append(replace(network, classes=classes, examples=examples, **settings))  # type: ignore[arg-type]
    return tuple(chosen)


def open_classifiers(workspace: Workspace, options: Mapping[str, Any]) -> tuple[Network, ...]:
    """The networks that ``ModelOptions`` name, with their read-outs."""
    return with_readouts(workspace, open_networks(workspace, options), options)


def refuse_training_options(options: Mapping[str, Any], needed: str) -> None:
    """For a command that can run either whole networks or follow-ups."""
    refuse_options(options, f"needs {needed}", [name for name in options if name not in ModelOptions.__annotations__])


def describe_inputs(workspace: Workspace, networks: Sequence[Network]) -> str:
    """Which pixels each pretrained network gets. Networks that get the same share a line."""
    labels: dict[str, dict[str, None]] = {}
    for network in networks:
        if isinstance(network.weights, Pretrained):
            pixels = network.weights.describe_input(workspace, network.preprocessing).partition(": ")[2]
            labels.setdefault(pixels, {})[network.label] = None
    return "\n".join(f"Input of {', '.join(names)}: {pixels}" for pixels, names in labels.items())


def build_for(workspace: Workspace, networks: Sequence[Network], step: Step, options: Mapping[str, Any]) -> Artifact:
    return build(workspace, [step], Compute.of(options), preamble=describe_inputs(workspace, networks))[0]
