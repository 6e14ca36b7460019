"""``map_evidence``: the heat maps of one image, as a table and a figure."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from analysis.methods.evidence.heat import cell_edges, exact_evidence, shuffling_costs
from analysis.methods.single_image import glance_at, has_source
from cache_tool.errors import CachetoolError
from cache_tool.images.images import Images
from cache_tool.models.changing import run_changed
from cache_tool.models.model import Model
from cache_tool.models.opening import as_model
from cache_tool.models.taps import Tapped
from cache_tool.networks.devices import Shrinking, computing, to_images
from cache_tool.networks.weights import clone
from cache_tool.public import public
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit, Result
from cache_tool.results.style import short, show_picture, thumbnail
from cache_tool.tables import Row

EXACT, PIXELS, POSITIONS = "exact", "scrambled pixels", "scrambled positions"
_MEANINGS = {
    EXACT: "An exact map gives each position's own logit, and its mean is the network's.",
    PIXELS: "Where the read-out is no pooled linear one, the map is the logit lost by shuffling each region's pixels.",
    POSITIONS: "For a follow-up, the map is the logit lost by shuffling each region's positions.",
}


class HeatMap(NamedTuple):
    row: Row
    picture: np.ndarray  # A thumbnail of the model's input.
    values: np.ndarray
    edges: np.ndarray  # Of its cells, down and across, in the input's pixels.
    size: int  # Of the input.


def _heat_map(model: Model, image: Images, class_: str | int | None) -> tuple[HeatMap, list[str]]:
    readout, layers, size = model.classifier, model.anatomy.layers(), model.preprocessing.size
    with computing(model.device) as device:
        scorer: Any = clone(model.scorer()).to(device)
        glance = glance_at(image, model, lambda images: scorer(images)[1], class_)
        images = to_images(glance.pixels.repeat(1 + model.paired, 0), device)
        # A single logit stands beside a constant 0. The first class's evidence is then what speaks against the second.
        against = len(glance.logits) == 2 and glance.label == 0 and glance.logits[0] == 0

        def logit(logits: Tensor) -> Tensor:
            return -logits[..., 1] if against else logits[..., glance.label]

        def with_last_map(output: Tensor) -> Tensor:
            return logit(run_changed(scorer, images, layers[-1].tap, lambda _: output.clone())[1])[0]

        values, method = None, EXACT
        if layers and has_source(model):
            source, head = scorer.network.model.children()
            values, lines = shuffling_costs(Shrinking(lambda maps: logit(head(maps))), source(images[:1]), 8, 32)
            method = POSITIONS
        elif layers:
            (output,) = Tapped(scorer.network, [layers[-1].tap])(images)
            values, lines = exact_evidence(with_last_map, output, layers[-1].tap), np.arange(layers[-1].tap.side + 1)
        if values is None:
            frozen, method = model.freeze(scorer), PIXELS
            values, lines = shuffling_costs(lambda batch: logit(frozen(batch)[1]), images[:1], 2, frozen.batch)
    if not np.isfinite(values).all():
        raise CachetoolError(f"The output of {model.name} is not finite when {image.name} is shuffled.")
    edges, measured = (np.indices((2, size + 1))[1], True) if method == PIXELS else cell_edges(model.anatomy, layers)
    row: Row = {"source": model.name, "readout": readout.kind, "class": readout.classes[glance.label]}
    row |= {"probability": glance.probability, "logit": float(logit(glance.logits)), "predicted": glance.predicted}
    row |= {"method": method, "layer": "pixels" if method == PIXELS else layers[-1].name}
    unplaced = [f"Each cell of {model.name} may see the whole image, so its place is approximate."] * (not measured)
    return HeatMap(row, thumbnail(glance.picture, 224), values, edges[:, lines], size), glance.notes + unplaced


@drawing
def heat_maps(canvas: Canvas, maps: Sequence[HeatMap]) -> None:
    grid = canvas.panels(len(maps), 2, 5.8, 0.2 + 2.6 * len(maps))
    for (plain, axes), (row, picture, values, edges, size) in zip(grid, maps, strict=True):
        show_picture(plain, picture, side=224)
        show_picture(axes, (80 + 2 / 3 * picture.mean(2, keepdims=True)).repeat(3, 2).astype(np.uint8), side=224)
        axes.set_autoscale_on(False)  # Under padding, the outer cells reach beyond the picture.
        (y, x), reach = edges * len(picture) / size - 0.5, np.abs(values).max() or 1
        mesh = axes.pcolormesh(x, y, values, cmap="RdBu_r", vmin=-reach, vmax=reach, alpha=0.7, rasterized=True)
        canvas.figure.colorbar(mesh, ax=axes, shrink=0.8, label="Logit" if row["method"] == EXACT else "Logit lost")
        plain.set_title(f"{short(row['source'], 34)}\n{short(row['class'])}: {row['probability']:.0%}")
        axes.set_title(f"Read-out: {row['readout']}\nMap: {row['method']}")


def compare_evidence(
    models: Iterable[Model], image: Images, class_: str | int | None, cautions: Sequence[str] = ()
) -> Result:
    """``map_evidence`` with a row for each of several models, which may be opened one by one."""
    maps, remarks = zip(*(_heat_map(model, image, class_) for model in models), strict=True)
    rows, cells = [], []
    for row, _, values, edges, _ in maps:
        down, across = ((edges[:, :-1] + edges[:, 1:]) / 2).tolist()
        for (y, x), value in np.ndenumerate(values):
            cells.append({"source": row["source"], "x": across[x], "y": down[y], "evidence": float(value)})
        y, x = divmod(int(values.argmax()), len(values))
        rows.append(row | {"peak_x": across[x], "peak_y": down[y]})
    meanings = [_MEANINGS[row["method"]] for row in rows]
    notes = list(dict.fromkeys([*meanings, *(note for notes in remarks for note in notes), *cautions]))
    caption = f"Red is evidence for the class in {image.name}. Cells lie where their fields are. {' '.join(notes)}"
    files = {"results.csv": rows, "evidence.npz": {heat.row["source"]: heat.values for heat in maps}}
    return Result({"rows": rows, "notes": notes}, [Exhibit("evidence", caption, cells, heat_maps(maps))], files)


@public
def map_evidence(model: Any, image: Any, *, class_: str | int | None = None, preprocessed: bool = False) -> Result:
    """Make a heat map of where in one image the evidence for a class lies. It needs no workspace.

    Args:
        model: A ``Model`` from ``open_model``, or a module or a backbone's name.
        image: A file, a PIL image, an array or a tensor.
        class_: The class, by name or number. The default is the predicted one.
        preprocessed: Whether the image is already normalised and sized as the network takes it.

    Returns:
        A ``Result`` with one row. The map is ``files["evidence.npz"]``, under the model's name.

    Example:
        >>> model = cache_tool.open_model(cache_tool.BaseNet(11, 3, 0.125), size=32)
        >>> result = analysis.map_evidence(model, torch.rand(3, 32, 32), class_=1)
        >>> heat = result.files["evidence.npz"][model.name]
        >>> result.rows[0]["method"], bool(abs(heat.mean() - result.rows[0]["logit"]) < 1e-3)
        ('exact', True)
    """
    model = as_model(model)
    return compare_evidence([model], model.gather_one(image, preprocessed), class_)
