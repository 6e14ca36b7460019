"""Making any trained network fast to run: BatchNorm folded, channels-last, late layers in 16 bits."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def probe(shape: tuple[int, ...]) -> Tensor:
    """A fixed input in [0, 1]."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def relative_errors(values: Tensor, truth: Tensor) -> Tensor:
    """Each image's relative L2 error. It is infinite where ``values`` are not finite."""
    error = (values.float() - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1).clamp_min(1e-30)
    return error.nan_to_num(torch.inf)


@torch.no_grad()
def _calls(network: nn.Module, example: Tensor) -> tuple[list[tuple[str, nn.Module, Any, Any]], Tensor]:
    """Each convolution, linear layer and BatchNorm that runs, in order, with its name, input and output."""
    calls: list[tuple[str, nn.Module, Any, Any]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, given, made, name=name: calls.append((name, layer, given[0], made)))
        for name, layer in network.named_modules()
        if type(layer) in (nn.Conv2d, nn.Linear, nn.BatchNorm2d)
    ]
    try:
        return calls, network(example)
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def freeze(network: nn.Module, example: Tensor) -> nn.Module:
    """An eval-mode copy on the example's device, which computes the same function to float32's rounding."""
    network = copy.deepcopy(network).to(example.device).eval().requires_grad_(False)
    folded = copy.deepcopy(network)
    calls, truth = _calls(folded, example)
    uses = Counter(name for name, *_ in calls)
    makers = {id(made): (name, layer) for name, layer, _, made in calls if isinstance(layer, nn.Conv2d)}
    for name, norm, given, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and id(given) in makers:
            conv_name, conv = makers[id(given)]
            if uses[name] == uses[conv_name] == 1:
                folded.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
                folded.set_submodule(name, nn.Identity())
    try:
        folded.to(memory_format=torch.channels_last)
        same = bool(relative_errors(folded(example), truth).max() < 1e-3)
    except (RuntimeError, AttributeError):
        same = False
    # Folding is wrong for a network that reads a convolution's output twice. The example shows it.
    return folded if same else network


def _cast_input(layer: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (given[0].to(layer.weight.dtype),)  # type: ignore[arg-type]


def lowered(network: nn.Module, example: Tensor, exact_share: float, dtype: torch.dtype) -> nn.Module:
    """A copy that does the first ``exact_share`` of its multiply-adds in float32, and the rest in ``dtype``.

    Early layers cause most of the error: on a sketch they subtract a large constant background.
    """
    network = copy.deepcopy(network)
    calls = [call for call in _calls(network, example)[0] if not isinstance(call[1], nn.BatchNorm2d)]
    macs = [made.numel() * layer.weight[0].numel() for _, layer, _, made in calls]  # type: ignore[index]
    done = 0
    for (_, layer, _, _), cost in zip(calls, macs, strict=True):
        if done >= exact_share * sum(macs):
            layer.to(dtype).register_forward_pre_hook(_cast_input)
        done += cost
    return network
