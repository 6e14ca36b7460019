"""The places at which a network is changed, and what a shuffle at each can tell. All of it is found by experiment."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from analysis.methods.reliance.changes import PIXELS
from cache_tool.models.anatomy import Anatomy, Layer
from cache_tool.models.changing import Change, Rerun
from cache_tool.models.frozen import Frozen
from cache_tool.models.readouts import Scorer
from cache_tool.models.survey import embeds_positions
from cache_tool.models.taps import Cuts, as_map, with_map
from cache_tool.networks.freezing import probe
from cache_tool.networks.positions import permute
from followup.permutations import tile_positions

NO_EFFECT, NO_CUT, NO_MAP = "cannot matter", "no cut", "no map"
EXPLANATIONS = {
    NO_EFFECT: "the rest of the network cannot see where the vectors lie, so a scramble changes nothing",
    NO_CUT: "part of the signal passes the layer by, so a change would only misalign two branches",
    NO_MAP: "the output has no positions that can be placed in the image",
}
ROUNDING = 2e-5  # Of an output. Adding the same numbers in another order changes it by a tenth of this.
SPACED_BLOCKS = 6  # So many span a network whose maps all have one size.
NOISE_PAIRS = 15
NOISE_SCALES = {4: 1.0, 12: 0.75, 40: 0.5, 112: 0.25}  # The strength of the noise, by its cells across the picture.
HUGE = 10  # Times the usual distance of a code from the middle. Real codes reach 4, and huge vectors about 50.
Outcome = tuple[Tensor, Tensor]  # Embeddings and logits.


class Place(NamedTuple):
    layer: Layer
    verdict: str = ""  # Why a shuffle tells nothing here.
    twin: str = ""  # An earlier place at which a shuffle is the same experiment.
    codes: Tensor | None = None  # (1, C, H, H), where the vectors carry their positions.

    def on_map(self, function: Change) -> Change:
        """A change of the layer's output, from one of its (N, C, H, W) map."""
        tap = self.layer.tap
        return lambda output: with_map(output, tap, function(as_map(output, tap)))

    def shuffle(self, positions: Tensor, channels: Tensor | None = None) -> Change:
        """The change that gives position ``i`` the vector of ``positions[i]``, or tells that vector that it lies there.

        With each image's order of the ``channels`` it is the control, which adds as much and says nothing of place.
        """
        if self.codes is None:
            return self.on_map(lambda maps: permute(maps, positions))
        moves = permute(self.codes.expand(len(positions), -1, -1, -1), positions.argsort(1)) - self.codes
        if channels is not None:
            moves = moves.take_along_dim(channels[:, :, None, None], 1)
        return self.on_map(lambda maps: maps + moves)


def _is_branch(layer: Layer, outer: Layer) -> bool:
    """Whether a layer's map is smaller than that of a stage around it, as GCViT's global queries are."""
    return layer.name.startswith(f"{outer.name}.") and layer.tap.side < outer.tap.side


def usual_layers(anatomy: Anatomy) -> list[Layer]:
    """The last layer of each of the last four sizes of map. A size that holds most of the depth gets spaced blocks."""
    layers = [layer for layer in anatomy.layers() if not re.search("downsample|transition", layer.name)]
    layers = [layer for layer in layers if not any(_is_branch(layer, outer) for outer in layers)]
    chosen, reached = list[list[Layer]](), 0

    def module(layer: Layer) -> nn.Module:
        return anatomy.network.model.get_submodule(layer.name)

    def family(layer: Layer) -> tuple[str, type]:
        return layer.name.rpartition(".")[0], type(module(layer))

    for alike in (list(group) for _, group in groupby(layers, lambda layer: layer.tap.side)):
        span, reached = (alike[-1].weighted - reached) / max(1, layers[-1].weighted), alike[-1].weighted
        weighted = [layer for layer in alike if list(module(layer).parameters())] or alike[-1:]  # Dropout is no block.
        ((commonest, _),) = Counter(map(family, weighted[::-1])).most_common(1)
        blocks = [layer for layer in weighted if family(layer) == commonest]
        count, wanted = len(blocks), min(len(blocks), round(SPACED_BLOCKS * span))
        spaced = span > 0.6 and count > 1
        chosen.append([blocks[count * n // wanted - 1] for n in range(1, wanted + 1)] if spaced else alike[-1:])
    return [layer for group in chosen[-4:] for layer in group]


def noise_pictures(size: int) -> Tensor:
    """A grey picture, pictures of fixed noise at several scales, and their negatives, which cancel most of the noise.

    Like a photo's, the noise is strongest at coarse scales. Independent pixels are so unlike a photo that they give
    DINOv2 codes whose control falls to a similarity of 0.1.
    """
    generator, noise = torch.Generator().manual_seed(0), torch.zeros(NOISE_PAIRS, 3, size, size)
    for cells, strength in NOISE_SCALES.items():
        colours, lightness = (torch.rand((NOISE_PAIRS, n, cells, cells), generator=generator) for n in (3, 1))
        noise += strength * interpolate((colours + lightness - 1) / 2, size, mode="bicubic")
    return (0.5 + torch.cat([0 * noise[:1], noise, -noise])).clamp(0, 1)


def position_codes(maps: Tensor) -> Tensor:
    """The (1, C, H, H) median of an odd number of maps. A few vectors of huge norm would spoil a mean.

    Some networks keep such vectors at the same places in every picture, as SigLIP does. Those places get no code.
    """
    codes = maps.sort(0).values[len(maps) // 2, None]
    middle = codes.flatten(2).sort(2).values[..., codes[0, 0].numel() // 2, None, None]
    distances = (codes - middle).norm(dim=1, keepdim=True)
    return torch.where(distances > HUGE * distances.median(), middle, codes)


class Examination:
    """Experiments on a frozen ``Scorer``, with two unlike pictures. ``rerun`` then serves the real images too."""

    def __init__(self, anatomy: Anatomy, frozen: Frozen, layers: Sequence[Layer], device: torch.device) -> None:
        self._anatomy, self._frozen, self.scorer = anatomy, frozen, cast(Scorer, frozen.exact)
        pictures = [interpolate(probe((1, 3, n, n)), anatomy.size, mode="bilinear") for n in (5, 23)]
        self.images = torch.cat(pictures).to(device)
        self.rerun = Rerun(self.scorer, [layer.tap for layer in layers], self.images)
        self._intact = self.rerun.intact(self.images)
        self._layers = layers

    def same(self, first: Outcome, second: Outcome) -> bool:
        """Whether two outcomes differ by no more than rounding, which in deep networks grows with the signal."""
        limits = (max(ROUNDING * part.norm(), 10 * ROUNDING * (part[0] - part[1]).norm()) for part in self._intact)
        return all(not (a - b).norm() > limit for a, b, limit in zip(first, second, limits, strict=True))

    def _is_cut(self, layer: Layer) -> bool:
        """Whether all of the signal passes the layer: exchanging two pictures there exchanges their outcomes."""
        swapped = (self._intact[0].flip(0), self._intact[1].flip(0))
        with suppress(Exception):  # A module may keep a state, which skipping it would leave unset.
            if self.same(self.rerun.changed(layer.tap, lambda output: output.flip(0)), swapped):
                return True
        self.rerun.never_skip_to(layer.tap)
        return self.same(self.rerun.changed(layer.tap, lambda output: output.flip(0)), swapped)

    def _order(self, side: int) -> Tensor:
        """One fixed order of a map's positions for each picture."""
        return probe((2, side * side)).argsort(1).to(self.images.device)

    def _shuffled(self, place: Place) -> Outcome:
        return self.rerun.changed(place.layer.tap, place.shuffle(self._order(place.layer.tap.side)))

    def _codes(self, layers: Sequence[Layer]) -> dict[str, Tensor]:
        if not layers:
            return {}
        noise = noise_pictures(self._anatomy.size).to(self.images.device)
        maps = self._frozen.run(Cuts(self.scorer.network, [layer.tap for layer in layers]), noise)
        return {layer.name: position_codes(stack) for layer, stack in zip(layers, maps, strict=True)}

    def cuts(self) -> list[Place]:
        """A place for each layer, with the verdict that it is no map or no cut, if it is not."""
        return [
            Place(layer, NO_MAP if not layer.map_shape else "" if self._is_cut(layer) else NO_CUT)
            for layer in self._layers
        ]

    def for_shuffles(self, places: Sequence[Place]) -> list[Place]:
        """The same places, with how each is shuffled. Where moving the vectors does nothing, their codes are moved."""
        places = list(places)
        outcomes = {n: self._shuffled(place) for n, place in enumerate(places) if not place.verdict}
        idle = [n for n, outcome in outcomes.items() if self.same(outcome, self._intact)]
        embedding = embeds_positions(self._anatomy, [places[n].layer for n in idle])
        coded = [n for n, embeds in zip(idle, embedding, strict=True) if embeds]
        codes = self._codes([places[n].layer for n in coded])
        for n in coded:
            places[n] = places[n]._replace(codes=codes[places[n].layer.name])
            outcomes[n] = self._shuffled(places[n])
        earlier: dict[int, list[tuple[str, Outcome]]] = {}
        for n, outcome in outcomes.items():
            side, size = places[n].layer.tap.side, self._anatomy.size
            if self.same(outcome, self._intact):
                places[n] = Place(places[n].layer, NO_EFFECT)
                continue
            if side not in earlier and size % side == 0:
                patches = self.scorer(permute(self.images, tile_positions(self._order(side), size, side)))
                earlier[side] = [(PIXELS, patches)]
            known = earlier.setdefault(side, [])
            places[n] = places[n]._replace(twin=next((name for name, seen in known if self.same(outcome, seen)), ""))
            known.append((places[n].layer.name, outcome))
        return places
