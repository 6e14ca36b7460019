"""Changing one layer's output and running the rest of a network, whatever its ``forward`` looks like.

To resume from that layer, every module that has ended by then is made to return what it gave the first time.
"""

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


def _calls_until(network: Tapped, taps: Sequence[Tap], example: Tensor) -> dict[Tap, list[Call]]:
    """For each tap, the outermost calls that have ended when the tapped one ends, with that one last."""
    model, runs = network.network.model, Counter[nn.Module]()
    wanted = [(tap, (model.get_submodule(tap.layer), tap.step)) for tap in taps]
    ended: list[list[Call]] = [[]]  # For each call that is under way, those that have ended inside it.
    until: dict[Tap, list[Call]] = {}

    def leave(layer: nn.Module, given: Any, made: Any) -> None:
        runs[layer] += 1
        ended.pop()
        ended[-1].append((layer, runs[layer]))
        until.update(
            {tap: [call for calls in ended for call in calls] for tap, last in wanted if last == ended[-1][-1]}
        )

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_: ended.append([])))
            hooks.enter_context(layer.register_forward_hook(leave))
        network(example)
    return until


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


class Rerun:
    """Runs a network on some images, and then again from any of its ``taps``, skipping what came before."""

    def __init__(self, network: Tapped, taps: Sequence[Tap], example: Tensor) -> None:
        self._network, self._calls = network, _calls_until(network, taps, example) if taps else {}

    def never_skip_to(self, tap: Tap) -> None:
        self._calls.pop(tap, None)

    def intact(self, images: Tensor) -> Any:
        """What the network gives. The other methods then work on these images."""
        self._images, self._kept, runs = images, dict[Call, Any](), Counter[nn.Module]()
        needed = {call for calls in self._calls.values() for call in calls}

        def keep(layer: nn.Module, given: Any, made: Any) -> None:
            runs[layer] += 1
            if (layer, runs[layer]) in needed:
                self._kept[layer, runs[layer]] = _cloned(made)

        with ExitStack() as hooks:
            for layer in {layer for layer, _ in needed}:
                hooks.enter_context(layer.register_forward_hook(keep))
            return self._network(images)

    def _answered(self, outputs: Iterable[tuple[Call, Any]]) -> Any:
        answers: dict[nn.Module, deque[Any]] = {}
        for (layer, _), output in outputs:
            answers.setdefault(layer, deque()).append(output)
        with ExitStack() as stack:
            for layer, queue in answers.items():
                stack.enter_context(_answering(layer, queue))
            return self._network(self._images)

    def _before(self, tap: Tap) -> list[tuple[Call, Any]]:
        return [(call, _cloned(self._kept[call])) for call in self._calls.get(tap, [])[:-1]]

    def changed(self, tap: Tap, change: Change) -> Any:
        """The same as ``run_changed``."""
        if tap not in self._calls:
            return run_changed(self._network, self._images, tap, change)
        last = self._calls[tap][-1]
        return self._answered([*self._before(tap), (last, _changed(self._kept[last], tap, change))])

    def through(self, tap: Tap) -> Any:
        """Run the tapped layer again, and all that follows it."""
        return self._answered(self._before(tap))
