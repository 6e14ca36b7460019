"""Running a model on each image intact and under each change. Every change is set against the same intact pass."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from analysis.methods.reliance.attention import LimitedAttention, radius_masks
from analysis.methods.reliance.changes import ATTENTION, EVERY_BLOCK, PIXELS, SHUFFLE, Changes, OwnChange
from analysis.methods.reliance.places import EXPLANATIONS, NO_EFFECT, Examination, Outcome, Place, usual_layers
from cache_tool.errors import InputError, blaming, some_of
from cache_tool.models.anatomy import Layer
from cache_tool.models.loop import Batch, Measurer
from cache_tool.models.model import Model
from cache_tool.models.readouts import decisions
from cache_tool.networks.devices import computing, send
from cache_tool.networks.positions import permute
from cache_tool.tables import Row
from followup.permutations import fits, mirrored_tiles, tile_orders, tile_positions

Pass = Callable[[Batch], Outcome]


def _blurred(size: int, sigma: float, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A Gaussian blur with reflected edges, as two matrix products."""
    from scipy.ndimage import gaussian_filter1d

    weights = torch.from_numpy(gaussian_filter1d(np.eye(size, dtype=np.float32), sigma, axis=0)).to(device)
    return lambda images: weights @ images @ weights.T


def _grey(images: Tensor) -> Tensor:
    return (0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]).expand_as(images)


def _checked(change: OwnChange, layer: str, values: Tensor) -> Tensor:
    with blaming(f"The change {change} fails at {layer}, on a batch of shape {tuple(values.shape)}"):
        changed = torch.as_tensor(change.function(values.clone())).to(values)
    if changed.shape != values.shape:
        raise InputError(f"The change {change} turns the shape {tuple(values.shape)} into {tuple(changed.shape)}.")
    return changed


class _Passes:
    """The conditions of one model, and the forward passes that measure them. Pass 0 is the intact one."""

    def __init__(self, model: Model, changes: Changes, device: torch.device) -> None:
        self._model, self._changes, self._device, self._size = model, changes, device, model.preprocessing.size
        self._named = [name for name in changes.layers or () if name != PIXELS]
        attends = any(str(change).startswith(ATTENTION) for change in changes.changes)
        usual = changes.layers is None and bool(changes.grids or attends)
        self._layers = usual_layers(model.anatomy) if usual else model.anatomy.layers(self._named)
        frozen = model.freeze(model.scorer([layer.tap for layer in self._layers]))
        self._examination = Examination(model.anatomy, frozen, self._layers, device)
        self._rerun, self._scorer = self._examination.rerun, self._examination.scorer
        self._places = self._examination.cuts()
        self._deepest = max(layer.weighted for layer in (*model.anatomy.layers(), *self._layers)) if self._layers else 1
        self.passes: list[Pass] = [lambda batch: self._rerun.intact(batch.images)]
        self.conditions: list[Row] = []
        self.notes: list[str] = []
        self._row(None, "none", grid=1, passes=[0])
        for change in changes.changes:
            if change == SHUFFLE:
                self._add_shuffles()
            elif isinstance(change, OwnChange):
                self._add_own(change)
            elif change.startswith(ATTENTION):
                self._add_attention(change)
            else:
                self._row(None, change, passes=self._add([partial(self._at_pixels, self._pixel_change(change))]))
        for verdict, reason in EXPLANATIONS.items():
            if names := list(dict.fromkeys(row["layer"] for row in self.conditions if row["note"] == verdict)):
                self.notes.append(f"At {some_of(names)} of {model.name}, {reason}.")

    def _add(self, passes: Sequence[Pass]) -> list[int]:
        self.passes += passes
        return list(range(len(self.passes) - len(passes), len(self.passes)))

    def _row(self, layer: Layer | None, change: str | OwnChange, /, **more: object) -> Row:
        where = (
            {"layer": layer.name, "depth": layer.weighted / max(1, self._deepest)}
            if layer
            else {"layer": PIXELS, "depth": 0.0}
        )
        empty: Row = {"grid": None, "change": str(change), "method": None, "note": None, "passes": [], "control": []}
        self.conditions.append(where | empty | more)
        return self.conditions[-1]

    def _at_pixels(self, change: Callable[[Tensor], Tensor], batch: Batch) -> Outcome:
        return self._scorer(change(batch.images))

    def _pixel_change(self, change: str) -> Callable[[Tensor], Tensor]:
        if change.startswith("blur"):
            return _blurred(self._size, float(change.partition(":")[2]), self._device)
        return _grey if change == "grey" else lambda images: images.flip(3)

    def _add_own(self, change: OwnChange) -> None:
        """At the pixels, and at the layers that the caller has named."""

        def inside(place: Place, batch: Batch) -> Outcome:
            return self._rerun.changed(place.layer.tap, place.on_map(partial(_checked, change, place.layer.name)))

        self._row(None, change, passes=self._add([partial(self._at_pixels, partial(_checked, change, PIXELS))]))
        for place in {place.layer.origin: place for place in self._places if self._named}.values():
            passes = [] if place.verdict else self._add([partial(inside, place)])
            self._row(place.layer, change, note=place.verdict or None, passes=passes)

    def _shuffled(self, place: Place | None, grid: int, repeat: int, control: bool, batch: Batch) -> Outcome:
        pictures, seed = np.abs(batch.pictures).tolist(), self._changes.seed
        orders = send(tile_orders(pictures, grid, repeat, seed), self._device)
        if place is None:
            return self._scorer(permute(batch.images, tile_positions(orders, self._size, grid)))
        channels = None
        if control:  # With one order for all images, its luck would be in no interval.
            streams = (np.random.default_rng([seed, repeat, picture]) for picture in pictures)
            channels = send(np.stack([rng.permutation(place.layer.map_shape[0]) for rng in streams]), self._device)
        change = place.shuffle(tile_positions(orders, place.layer.tap.side, grid), channels)
        return self._rerun.changed(place.layer.tap, change)

    def _add_shuffles(self) -> None:
        repeats, rows, unfit = range(self._changes.repeats), dict[tuple[str, int], Row](), []

        def shuffles(place: Place | None, grid: int, control: bool = False) -> list[int]:
            return self._add([partial(self._shuffled, place, grid, repeat, control) for repeat in repeats])

        def mirrored(positions: Tensor, images: Tensor) -> Tensor:
            return permute(images, positions.expand(len(images), -1))

        for place in (None, *self._examination.for_shuffles(self._places if self._changes.grids else ())):
            layer = place.layer if place else None
            name, side = (layer.name, layer.tap.side) if layer else (PIXELS, self._size)
            for grid in self._changes.grids:
                add = partial(self._row, layer, SHUFFLE, grid=grid, method="tiles")
                twin = rows.get((place.twin, grid)) if place and (place.twin != PIXELS or side % grid == 0) else None
                if side and not fits(side, grid):
                    unfit.append(f"{grid} at {name} ({side} across)")
                elif place is None:
                    control = partial(mirrored, send(mirrored_tiles(side, grid), self._device))
                    rows[name, grid] = add(
                        passes=shuffles(None, grid), control=self._add([partial(self._at_pixels, control)])
                    )
                elif place.verdict:
                    add(method=None, note=place.verdict, passes=[0] * (place.verdict == NO_EFFECT))
                elif twin and name in self._named:
                    add(note=f"same as {place.twin}", **{key: twin[key] for key in ("method", "passes", "control")})
                elif place.codes is not None and not twin:
                    passes = {"passes": shuffles(place, grid), "control": shuffles(place, grid, True)}
                    rows[name, grid] = add(method="position codes", **passes)
                elif not twin:
                    rows[name, grid] = add(passes=shuffles(place, grid))
        self.notes += [f"These grids do not fit in {self._model.name}: {some_of(unfit)}."] * bool(unfit)

    def _add_attention(self, change: str) -> None:
        """In each chosen block that has attention, and in all at once. The network must have none out of reach."""
        masks = radius_masks(self._model.anatomy.layers(), int(change.partition(":")[2]), self._device)

        def limited(layer: Layer | None, images: Tensor) -> tuple[Outcome, LimitedAttention]:
            mode, model = LimitedAttention(masks, len(images)), self._scorer.network.model
            with mode, mode.inside(model.get_submodule(layer.tap.layer), layer.tap.step) if layer else nullcontext():
                return self._rerun.through(layer.tap) if layer else self._scorer(images), mode

        def measure(layer: Layer | None, batch: Batch) -> Outcome:
            return limited(layer, batch.images)[0]

        whole, name = limited(None, self._examination.images)[1], self._model.name
        if whole.missed or not whole.reached:
            cause = "some of its attention is within windows, or among tokens that are not the map's" * bool(
                whole.missed
            )
            raise InputError(
                f"--change {change} cannot be made in {name}: {cause or 'it has no attention that can be reached'}."
            )
        for layer in self._layers:
            reached = limited(layer, self._examination.images)[1].reached
            if not reached and layer.name in self._named:
                raise InputError(f"--change {change} cannot be made at --layer {layer.name}, which has no attention.")
            if reached and (reached < whole.reached or layer.name in self._named or whole.reached == 1):
                self._row(layer, change, passes=self._add([partial(measure, layer)]))
        self._row(None, change, layer=EVERY_BLOCK, depth=None, passes=self._add([partial(measure, None)]))


def measure_changes(model: Model, changes: Changes, embeddings: bool = True) -> Measurer:
    """What measures each image's (passes, D) ``embeddings`` and, with a read-out, its (passes,) ``decisions``.

    Its facts have the ``conditions``, each of which lists its ``passes`` and those of its ``control``.
    """
    with computing(model.device) as device:
        planned = _Passes(model, changes, device)
    names = ["embeddings"] * embeddings + ["decisions"] * (model.readout is not None)

    def measure(batch: Batch) -> tuple[Tensor, ...]:
        wholes: list[Tensor] = []
        for number, run in enumerate(planned.passes):
            embedding, logits = run(batch)
            parts = [embedding if name == "embeddings" else decisions(logits) for name in names]
            wholes = wholes or [part.new_empty((len(part), len(planned.passes), *part.shape[1:])) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[:, number] = part
        return tuple(wholes)

    facts = model.facts | {"conditions": planned.conditions, "notes": planned.notes}
    return Measurer(model, names, measure, facts, len(planned.passes))
