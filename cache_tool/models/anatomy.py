"""What examining a network once shows: its layers, their places in the image, and what its output means."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from torch import nn

from cache_tool.errors import InputError, one_of
from cache_tool.loading.checkpoints import is_inside
from cache_tool.loading.origin import ALL
from cache_tool.models.layout import Layouts
from cache_tool.models.outputs import Output, find_output
from cache_tool.models.taps import Tap
from cache_tool.models.tracing import LayerRun, Trace, trace
from cache_tool.networks.devices import computing
from cache_tool.networks.normalised import Normalised


class Layer(NamedTuple):
    name: str
    tap: Tap
    shape: tuple[int, ...]  # Of one image's output.
    origin: int  # Layers that give the same tensor, as a stage and its last block do, agree in this.
    weighted: int  # The convolutions and linear layers up to here.
    macs: float  # Their multiply-adds for one image.
    values: float  # And the size of their outputs.

    @property
    def map_shape(self) -> tuple[int, ...]:
        """Its channels, height and width, or nothing if it is no map."""
        if not self.tap.side:
            return ()
        last = not self.tap.tokens_last if len(self.shape) == 2 else self.tap.channels_last
        return self.shape[-1 if last else 0], self.tap.side, self.tap.side


def _is_list(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential | nn.ModuleList)


def _is_block(module: nn.Module, parent: nn.Module) -> bool:
    """Whether it is one of a list of its kind, and holds no list of blocks itself."""
    members = (member for inner in filter(_is_list, module.modules()) for member in inner.children())
    repeated = _is_list(parent) and all(type(sibling) is type(module) for sibling in parent.children())
    return repeated and not any(list(member.children()) for member in members)


def _stages(module: nn.Module, whole: int, prefix: str = "") -> Iterator[str]:
    """The layers worth listing: stages and their blocks, but not the insides of blocks."""
    for name, child in module.named_children():
        container = _is_list(child) or hasattr(child, "blocks")
        container |= any("patch_embed" in inner for inner, _ in child.named_children())
        large = len(list(child.modules())) > max(16, whole / 3)
        if container or (large and not (prefix and _is_block(child, module))):
            yield from _stages(child, whole, f"{prefix}{name}.")
        yield prefix + name


class Anatomy:
    """Each fact is measured on the CPU when it is first needed. ``stated`` counts the classes that the user named."""

    def __init__(self, name: str, network: Normalised, size: int, stated: int = 0) -> None:
        self.name, self.network, self.size, self._stated = name, network.requires_grad_(False), size, stated

    @cached_property
    def trace(self) -> Trace:
        with computing("cpu"):
            return trace(self.network, self.size, self.name)

    @cached_property
    def output(self) -> Output:
        return find_output(self.trace, self.network.declared, self._stated, self.name)

    @cached_property
    def _listed(self) -> dict[str, LayerRun]:
        declared, model = self.network.declared, self.network.model
        names = declared.layers or _stages(model, len(list(self.network.modules())))
        last = {run.module: run for run in self.trace.runs}
        runs = {name: last.get(model.get_submodule(name)) for name in names if not is_inside(name, declared.unloaded)}
        # A table of positions is no layer of the image. Late layers may be constant too, if the signal dies out.
        alive = max((run.origin for run in self.trace.runs if run.varies), default=0)
        kept = ((name, run) for name, run in runs.items() if run and (run.varies or run.origin >= alive))
        return dict(sorted(kept, key=lambda pair: pair[1].origin))

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self.network, self.size, self.trace.runs, list(self._listed.values()))

    def _run(self, given: str) -> LayerRun:
        """From ``LAYER``, which is its last run, or ``LAYER@STEP``."""
        name, marked, step = given.partition("@")
        modules = dict(self.network.model.named_modules(remove_duplicate=False))
        if not name or name not in modules:
            one_of("--layer", name, list(self._listed))
        if marked and not re.fullmatch(r"[1-9][0-9]{0,5}", step):
            raise InputError(f"--layer {given}: what follows @ must be a step, counted from 1.")
        if is_inside(name, self.network.declared.unloaded):
            raise InputError(f"--layer {name} is in the classifier, and the weights have nothing that fits that.")
        runs = [run for run in self.trace.runs if run.module is modules[name] and int(step or 0) in (0, run.tap.step)]
        if not runs:
            raise InputError(
                f"--layer {given} {'has no such step' if step else 'does not run'}, or gives no output for each image."
            )
        return runs[-1]

    def layers(self, names: Sequence[str] = (ALL,)) -> list[Layer]:
        """The named layers, in the order in which they run. ``all`` stands for the stages and blocks that give maps."""
        runs = (self._listed if ALL in names else {}) | {name: self._run(name) for name in names if name != ALL}
        with computing("cpu"):
            layers = [
                Layer(name, self._layouts.tap(run), run.shape, run.origin, run.weighted, run.macs, run.values)
                for name, run in sorted(runs.items(), key=lambda pair: pair[1].origin)
            ]
        return [layer for layer in layers if layer.map_shape or layer.name in names]

    def maps(self, names: Sequence[str]) -> list[Layer]:
        """The same in the order of the names, each of which must give a map."""
        layers = {layer.name: layer for layer in self.layers(names)}
        if flat := [name for name in names if not layers[name].map_shape]:
            raise InputError(
                f"--layer {flat[0]} gives no feature map: its output has no measurable place in the image. "
                "`cachetool layers` lists those that do."
            )
        return [layers[name] for name in names]
