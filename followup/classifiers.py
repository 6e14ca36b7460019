"""A stored follow-up's network, with its trained weights and its permutation."""

import numpy as np
from torch import nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.networks.weights import load_weights
from cache_tool.system.files import WEIGHTS
from followup.design import Design
from followup.learners import behind_scramble, fixed_permutation, new_network
from followup.scrambles import INTACT, ORDERLESS

PERMUTATION = "permutation.npy"


def load_network(design: Design, artifact: Artifact) -> nn.Module:
    network = new_network(design)
    load_weights(network, artifact.file(WEIGHTS))
    return network.eval()


def load_head(design: Design, artifact: Artifact) -> nn.Module:
    moves = design.scramble not in (INTACT, ORDERLESS)
    permutation = np.load(artifact.file(PERMUTATION)) if moves else fixed_permutation(design)
    return behind_scramble(design, load_network(design, artifact), permutation)
