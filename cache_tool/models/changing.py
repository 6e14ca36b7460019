"""Changing one layer's output and running the rest of a network, whatever its ``forward`` looks like.

To resume from that layer, every module that has ended by then is made to return what it gave the first time.
"""

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from cache_tool.models.taps import Tap, Tapped, main_tensor, with_main_tensor

Call = tuple[nn.Module, int]  # A module, and which of its runs, counted from 1.
Change = Callable[[Tensor], Tensor]  # Of a layer's output, which has the images first.


def _cloned(value: Any) -> Any:
    """Later layers may work in place."""
    if isinstance(value, Mapping):
        changed: Any = copy.copy(value)
        for key in list(value):
            changed[key] = _cloned(value[key])
        return changed
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))([_cloned(part) for part in value])
    return value.clone() if isinstance(value, Tensor) else value


def calls_until(network: Tapped, tap: Tap, example: Tensor) -> list[Call]:
    """The outermost calls that have ended when the tapped one ends, with that one last."""
    model, runs = network.network.model, Counter[nn.Module]()
    ended: list[list[Call]] = [[]]  # For each call that is under way, those that have ended inside it.
    found: list[Call] = []

    def leave(layer: nn.Module, given: Any, made: Any) -> None:
        runs[layer] += 1
        ended.pop()
        ended[-1].append((layer, runs[layer]))
        if ended[-1][-1] == (model.get_submodule(tap.layer), tap.step):
            found.extend(call for calls in ended for call in calls)

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: ended.append([])))
            hooks.enter_context(layer.register_forward_hook(leave))
        network(example)
    return found


def run_keeping(network: Tapped, images: Tensor, calls: set[Call]) -> tuple[Any, dict[Call, Any]]:
    """What the network gives, and the outputs of those calls."""
    kept, runs = {}, Counter[nn.Module]()

    def keep(layer: nn.Module, given: Any, made: Any) -> None:
        runs[layer] += 1
        if (layer, runs[layer]) in calls:
            kept[layer, runs[layer]] = _cloned(made)

    with ExitStack() as hooks:
        for layer in {layer for layer, _ in calls}:
            hooks.enter_context(layer.register_forward_hook(keep))
        return network(images), kept


def _changed(output: Any, tap: Tap, change: Change) -> Any:
    tensor: Any = main_tensor(output)
    moved = change(tensor.transpose(0, 1)).transpose(0, 1) if tap.sequence_first else change(tensor)
    return with_main_tensor(output, moved)


def run_changed(network: Tapped, images: Tensor, tap: Tap, change: Change) -> Any:
    """Run the whole network, with a hook that changes the tapped output."""
    runs = iter(range(1, 1 << 30))
    layer = network.network.model.get_submodule(tap.layer)
    with layer.register_forward_hook(lambda *call: _changed(call[2], tap, change) if next(runs) == tap.step else None):
        return network(images)


@contextmanager
def _answering(layer: nn.Module, outputs: deque[Any]) -> Iterator[None]:
    """Its first calls return the ``outputs``."""
    replaced, forward = vars(layer).get("forward"), layer.forward
    layer.forward = lambda *given, **named: outputs.popleft() if outputs else forward(*given, **named)
    try:
        yield
    finally:
        del layer.forward
        vars(layer).update({"forward": replaced} if replaced else {})


def resume(network: Tapped, images: Tensor, tap: Tap, change: Change, calls: list[Call], kept: dict[Call, Any]) -> Any:
    """The same as ``run_changed``, from what ``run_keeping`` has kept of the tap's ``calls_until``."""
    answers: dict[nn.Module, deque[Any]] = {}
    for call in calls:
        output = _changed(kept[call], tap, change) if call == calls[-1] else _cloned(kept[call])
        answers.setdefault(call[0], deque()).append(output)
    with ExitStack() as stack:
        for layer, outputs in answers.items():
            stack.enter_context(_answering(layer, outputs))
        return network(images)
