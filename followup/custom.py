"""The user's own nn.Module as a follow-up."""

from functools import partial
from typing import Any

from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.identity import identify
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError, blaming
from cache_tool.loading.hashing import layer_outputs, settings
from cache_tool.networks.freezing import probe
from cache_tool.networks.weights import clone, made_on_cpu, seeded
from cache_tool.system.files import fingerprint
from followup.design import Custom
from followup.learners import network_maker


def identify_network(workspace: Workspace, network: Any, trial: Trial) -> Custom:
    """``network`` is a module, or a function or class that makes one from (channels, classes)."""
    make = network_maker(network)
    shape, classes = trial.source.map_shape, trial.dataset.classes
    with seeded():
        maps = 4 * probe((4, *shape)) - 1
        wanted = f"network= must turn maps of shape {tuple(maps.shape)} into logits of shape {(4, classes)}"
        with blaming(wanted):
            module = made_on_cpu(partial(make, shape[0], classes))
            outputs = [clone(module).train(mode)(maps).detach() for mode in (False, True)]
            inner = [
                one for mode in (False, True) for one in layer_outputs(clone(module).train(mode), maps, inputs=True)
            ]
    if outputs[0].shape != (4, classes):
        raise InputError(f"{wanted}, and it gives {tuple(outputs[0].shape)}.")
    if trial.cache.retired:  # Version 0.1.0 looked no further, and its follow-ups are still loaded.
        return Custom(type(module).__name__, identify(workspace, module, outputs), make)
    return Custom(type(module).__name__, fingerprint([identify(workspace, module, inner), settings(module)]), make)
