"""The user's own nn.Module as a follow-up."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.identity import agree, computes_as_recorded, identify
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError, blaming
from cache_tool.loading.hashing import layer_outputs, settings
from cache_tool.networks.freezing import probe
from cache_tool.networks.renaming import accept_old_names
from cache_tool.networks.weights import clone, load_weights, made_on_cpu, seeded
from cache_tool.system.files import WEIGHTS, fingerprint
from followup.design import Custom, Design
from followup.learners import network_maker, new_network

LOGITS = "probe.npz"


def _probe_maps(shape: tuple[int, ...]) -> Tensor:
    return 4 * probe((4, *shape)) - 1


def _untrained(network: Any, trial: Trial) -> tuple[nn.Module, list[list[Tensor]], list[list[Tensor]]]:
    """A new module, its logits for fixed maps, and what its layers get and give: in eval mode, then in training."""
    shape, classes = trial.source.map_shape, trial.dataset.classes
    maps = _probe_maps(shape)
    wanted = f"network= must turn maps of shape {tuple(maps.shape)} into logits of shape {(4, classes)}"
    with seeded(), blaming(wanted):
        module = made_on_cpu(partial(network_maker(network), shape[0], classes))
        logits = [[clone(module).train(mode)(maps).detach()] for mode in (False, True)]
        inner = [layer_outputs(clone(module).train(mode), maps, inputs=True) for mode in (False, True)]
    if logits[0][0].shape != (4, classes):
        raise InputError(f"{wanted}, and it gives {tuple(logits[0][0].shape)}.")
    return module, logits, inner


def identify_network(workspace: Workspace, network: Any, trial: Trial) -> Custom:
    """``network`` is a module, or a function or class that makes one from (channels, classes)."""
    module, _, (evaluating, training) = _untrained(network, trial)
    identity = fingerprint([identify(workspace, module, evaluating + training), settings(module)])
    return Custom(type(module).__name__, identity, network_maker(network))


def _trained_logits(module: nn.Module, weights: Path, shape: tuple[int, ...]) -> np.ndarray:
    load_weights(module, weights)
    with seeded(), torch.no_grad():
        return module.eval()(_probe_maps(shape)).float().nan_to_num(0, 0, 0).numpy()


def record_logits(design: Design, folder: Path) -> None:
    """Store beside a module's trained weights what it computes with them, and the order of its tensors."""
    module = new_network(design)
    logits = _trained_logits(module, folder / WEIGHTS, design.map_shape)
    np.savez(folder / LOGITS, logits=logits, names=list(module.state_dict()))


def restore_network(artifact: Artifact, custom: Custom, network: Any, trial: Trial) -> tuple[Custom, bool]:
    """A stored follow-up with the user's module put back, and whether that still computes what it did."""
    module, *readings = _untrained(network, trial)
    weights, stored = artifact.file(WEIGHTS), load_file(artifact.file(WEIGHTS))
    if artifact.fault(LOGITS):  # Then there is only a record of the untrained module, as one reading or the other.
        same = any(computes_as_recorded(artifact, custom.identity, module, *reading) for reading in readings)
        accept_old_names(module, stored, ordered=False)
    else:
        with np.load(artifact.file(LOGITS)) as record:
            accept_old_names(module, {name: stored[name] for name in record["names"].tolist()}, ordered=True)
            same = agree(record["logits"], _trained_logits(module, weights, trial.source.map_shape))
    return replace(custom, make=network_maker(module)), same
