"""A follow-up's network from its design: new, or with its trained weights and permutation."""

from collections import OrderedDict
from functools import partial

import numpy as np
from torch import nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.errors import CachetoolError
from cache_tool.networks.weights import load_weights, made_on_cpu, seeded
from cache_tool.system.files import WEIGHTS
from followup.design import Design
from followup.networks import FollowUpNet, Permute, Shuffle
from followup.scrambles import INTACT, ORDERLESS

PERMUTATION = "permutation.npy"


def new_network(design: Design) -> nn.Module:
    channels, classes = design.map_shape[0], design.classes
    with seeded(design.training.seed):
        if isinstance(design.network, str):
            return FollowUpNet(channels, classes, design.network, width=design.width, strides=design.strides)
        if design.network.make is None:
            raise CachetoolError(f"{design.title} is your own module. Pass it as network= from Python.")
    return made_on_cpu(partial(design.network.make, channels, classes), design.training.seed)


def load_network(design: Design, artifact: Artifact) -> nn.Module:
    network = new_network(design)
    load_weights(network, artifact.file(WEIGHTS))
    return network.eval()


def load_head(design: Design, artifact: Artifact) -> nn.Module:
    permute: nn.Module = nn.Identity()
    if design.scramble == ORDERLESS:
        permute = Shuffle(design.stride, design.training.permutation_seed)
    elif design.scramble != INTACT:
        permute = Permute(np.load(artifact.file(PERMUTATION)))
    return nn.Sequential(OrderedDict(permute=permute, network=load_network(design, artifact))).eval()
