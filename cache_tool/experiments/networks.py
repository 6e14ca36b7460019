"""Whole networks, for the commands that only run one: a pretrained network, or a trained base."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.opening import OPTIONS, open_all
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.data.config import mark_workspace
from cache_tool.data.registry import open_dataset
from cache_tool.errors import InputError
from cache_tool.experiments.options import NetworkOptions, listed
from cache_tool.experiments.request import Request
from cache_tool.public import refuse_options
from cache_tool.recipe import PRESETS, Preprocessing
from cache_tool.sources.steps import Base

if TYPE_CHECKING:
    from cache_tool.models.heads import Classes
    from cache_tool.models.layers import Seen
    from cache_tool.networks.normalised import Normalised

USES_OF_A_WEIGHT = 170  # In one forward pass at 224 px. It is about the same in ResNets and ViTs.


@dataclass(frozen=True)
class Network:
    weights: Pretrained | Base
    preprocessing: Preprocessing
    seconds: float  # An estimate for one image, on one core.

    @property
    def label(self) -> str:
        return self.weights.label

    @property
    def spec(self) -> dict[str, Any]:
        """What a step's key needs beside the weights, which are its parent."""
        return asdict(self.preprocessing)

    def load(self, workspace: Workspace) -> "Normalised":
        return self.weights.network(workspace)

    def find_layers(self, workspace: Workspace, loaded: "Normalised", names: Sequence[str]) -> "list[Seen]":
        from cache_tool.models.layers import find_layers

        return find_layers(loaded, names, self.preprocessing.size, self.weights.unloaded_parts(workspace))

    def classes(self, workspace: Workspace, loaded: "Normalised") -> "Classes":
        from cache_tool.models.heads import classes_of

        found = classes_of(loaded, self.preprocessing.size, self.weights.unloaded_parts(workspace))
        if found is None:
            raise InputError(f"{self.label} has no trained classifier. `cachetool ablate` trains some on its layers.")
        return found


@dataclass(frozen=True)
class NetworksResult(Step):
    """A result that shows some whole networks side by side."""

    networks: tuple[Network, ...]

    @property
    def title(self) -> str:
        labels = ",".join(network.label for network in self.networks)
        return labels if len(labels) < 50 else f"{len(self.networks)} networks"


def open_networks(workspace: Workspace, options: Mapping[str, Any]) -> tuple[Network, ...]:
    """From ``NetworkOptions``."""
    backbones, dataset, networks = listed(options.get("backbone")), options.get("dataset"), []
    Compute.of(options)
    mark_workspace(workspace)
    if not backbones and not dataset:
        raise InputError("Give --backbone for a pretrained network, or --dataset and --erf for a trained base.")
    for needed, given, names in (("--backbone", backbones, OPTIONS), ("--dataset", dataset, ("erf", "seed"))):
        refuse_options(options, f"needs {needed}", () if given else names)
    if dataset and (listed(options.get("erf")) or not backbones):
        for trial in Request.of(workspace, dataset, [11], erf=options.get("erf"), seed=options.get("seed")).trials:
            assert isinstance(trial.source, Base)
            networks.append(Network(trial.source, trial.source.preprocessing, 4 * trial.source.load.inference))
    # A module of the user's that comes with no preprocessing gets the recipe's.
    recipe = open_dataset(workspace, dataset)[1] if dataset and backbones else PRESETS["paper"]
    for step, preprocessing in open_all(workspace, backbones, options, recipe.preprocessing):
        macs = USES_OF_A_WEIGHT * workspace.get(step).manifest["bytes"] / 4 * (preprocessing.size / 224) ** 2
        networks.append(Network(step, preprocessing, macs / 100e9))
    return tuple(networks)


def refuse_training_options(options: Mapping[str, Any], needed: str) -> None:
    """For a command that can run either whole networks or follow-ups."""
    refuse_options(options, f"needs {needed}", [name for name in options if name not in NetworkOptions.__annotations__])


def describe_inputs(workspace: Workspace, networks: Sequence[Network]) -> str:
    """Which pixels each pretrained network gets."""
    return "\n".join(
        network.weights.describe_input(workspace, network.preprocessing)
        for network in networks
        if isinstance(network.weights, Pretrained)
    )


def build_for(workspace: Workspace, networks: Sequence[Network], step: Step, options: Mapping[str, Any]) -> Artifact:
    return build(workspace, [step], Compute.of(options), preamble=describe_inputs(workspace, networks))[0]
