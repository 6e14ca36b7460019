"""Making any trained network fast to run: BatchNorm folded, channels-last, late layers in 16 bits."""

import copy
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cache_tool.networks import onednn
from cache_tool.networks.layers import NormalisedConv, Trunk
from cache_tool.networks.weights import clone


def probe(shape: tuple[int, ...]) -> Tensor:
    """A fixed input in [0, 1]."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def as_tuple(outputs: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def relative_errors(values: Tensor, truth: Tensor) -> Tensor:
    """Each image's relative L2 error. It is infinite where ``values`` are not finite."""
    truth = truth.float()
    error = (values.float() - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1).clamp_min(1e-30)
    return error.nan_to_num(torch.inf)


@torch.no_grad()
def _calls(network: nn.Module, example: Tensor) -> list[tuple[str, Any, Tensor, Tensor]]:
    """Each convolution, linear layer and BatchNorm that runs, in order, with its name, input and output."""
    calls = []

    def record(name: str, layer: nn.Module, given: tuple[Tensor, ...], made: Tensor) -> None:
        calls.append((name, layer, given[0], made))

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if type(layer) in (nn.Conv2d, nn.Linear, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        network(example)
    return calls


@torch.no_grad()
def _if_same(candidate: nn.Module, network: nn.Module, example: Tensor) -> nn.Module:
    """A rewritten network, provided that it runs and gives the same output. Any module may come here."""
    rounding = max(torch.finfo(weight.dtype).eps for weight in (example, *network.parameters()))
    try:
        pairs = zip(as_tuple(candidate(example)), as_tuple(network(example)), strict=True)
        error = max(relative_errors(*pair).max() for pair in pairs)
        same = bool(error < max(1e-3, 10 * rounding))
    except (RuntimeError, AttributeError, TypeError):
        same = False
    return candidate if same else network


@torch.no_grad()
def folded(network: nn.Module, example: Tensor) -> nn.Module:
    """An eval-mode, channels-last copy on the example's device, with each BatchNorm inside its convolution."""
    network = clone(network).to(example.device).eval().requires_grad_(False)
    candidate = copy.deepcopy(network)
    calls = _calls(candidate, example)
    tapped = getattr(candidate, "tapped", ())  # Layers whose own outputs are wanted.
    uses = Counter(name for name, *_ in calls)
    makers = {id(made): (name, layer) for name, layer, _, made in calls if isinstance(layer, nn.Conv2d)}
    for name, norm, given, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and id(given) in makers:
            conv_name, conv = makers[id(given)]
            if uses[name] == uses[conv_name] == 1 and conv not in tapped:
                candidate.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
                candidate.set_submodule(name, nn.Identity())
    for layer in candidate.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return _if_same(candidate, network, example)


def _cast_input(layer: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (given[0].to(layer.weight.dtype),)


def _follow_input(layer: Any, given: tuple[Any, ...]) -> None:
    if given and isinstance(given[0], Tensor) and given[0].is_floating_point() and layer.weight.dtype != given[0].dtype:
        layer.to(given[0].dtype)


def lowered(network: nn.Module, example: Tensor, exact_share: float, dtype: torch.dtype) -> nn.Module:
    """A copy that does the first ``exact_share`` of its multiply-adds in float32, and the rest in ``dtype``.

    Early layers cause most of the error: on a sketch they subtract a large constant background.
    """
    network = copy.deepcopy(network)
    calls = [call for call in _calls(network, example) if not isinstance(call[1], nn.BatchNorm2d)]
    macs = [made.numel() * layer.weight[0].numel() for _, layer, _, made in calls]
    done = 0
    for (_, layer, _, _), cost in zip(calls, macs, strict=True):
        if done >= exact_share * sum(macs):
            layer.to(dtype).register_forward_pre_hook(_cast_input)
        done += cost
    if dtype == torch.float16:  # A CPU's norm layers take 16-bit input with float32 weights, and a GPU's may not.
        handled = {layer for _, layer, _, _ in calls}
        for layer in network.modules():
            if layer not in handled and isinstance(getattr(layer, "weight", None), Tensor):
                layer.register_forward_pre_hook(_follow_input)
    return network


class _Inferring(Trunk):
    forward = Trunk.infer


def packed(network: nn.Module, example: Tensor) -> nn.Module:
    """On a CPU, a copy whose convolutions call oneDNN directly, with weights already in its layout.

    Left to itself, torch reorders the weights at every call, and on one thread it sends 1x1 convolutions
    to a BLAS that may be far slower: resnet50 then takes 1.6 times as long.
    """
    if example.device.type != "cpu" or not onednn.available():
        return network
    candidate = copy.deepcopy(network)
    # What a unit adds is the output of the one before, which nothing else needs. A first unit's is the caller's.
    inner = [unit.expand for trunk in candidate.modules() if isinstance(trunk, Trunk) for unit in list(trunk)[1:]]
    for name, layer in candidate.named_modules():
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            owner: Any = candidate.get_submodule(name.rpartition(".")[0])
            whole = type(owner) is NormalisedConv and isinstance(owner.norm, nn.Identity)
            replaced: Any = owner if whole else layer  # In our own layers, the addition and ReLU are fused too.
            replaced.forward = onednn.packed_forward(layer, whole and owner.relu, owner in inner)
    for trunk in (layer for layer in candidate.modules() if type(layer) is Trunk):
        if set(getattr(candidate, "tapped", ())).isdisjoint(list(trunk.modules())[1:]):  # Hooks need whole maps.
            trunk.__class__ = _Inferring
    return _if_same(candidate, network, example)


def freeze(network: nn.Module, example: Tensor) -> nn.Module:
    """A copy for inference, which computes the same function to float32's rounding."""
    return packed(folded(network, example), example)
