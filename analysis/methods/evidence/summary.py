"""The heat maps of one image, as a table and a figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from cache_tool.data.centres import file_crops
from cache_tool.models.heads import Classes, Logits
from torch import Tensor, nn

from analysis.methods.evidence.evidence import exact_evidence, scrambling_costs
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.exhibits import exhibiting, panels, short, show_picture
from cache_tool.experiments.networks import Network
from cache_tool.images.listing import Files
from cache_tool.loading.origin import ALL
from cache_tool.networks.devices import Shrinking, computing, inference_batch, to_images
from cache_tool.networks.freezing import freeze
from cache_tool.recipe import Preprocessing
from cache_tool.tables import Row, write_csv

EXACT, PIXELS, POSITIONS = "exact", "scrambled pixels", "scrambled positions"
_MEANINGS = {
    EXACT: "An exact map gives each position's own logit, and its mean is the network's.",
    PIXELS: "Where the head is no pooled linear one, the map is the logit lost by shuffling each region's pixels.",
    POSITIONS: "For a follow-up, the map is the logit lost by shuffling each region's positions.",
}


class Heat(NamedTuple):
    row: Row
    pixels: np.ndarray
    values: np.ndarray


def _about(source: str, logits: Tensor, classes: Classes, class_: str | None) -> tuple[int, Row]:
    logits = logits[0].float().cpu()
    label = int(logits.argmax()) if class_ is None else classes.label(class_)
    row = {"source": source, "class": classes.names[label], "probability": float(logits.softmax(0)[label])}
    return label, row | {"logit": float(logits[label]), "predicted": classes.names[int(logits.argmax())]}


@torch.no_grad()
def network_heat(network: Network, image: Files, class_: str | None, job: Job) -> Heat:
    pixels = file_crops(image, [0], network.preprocessing)
    with computing(job.device) as device:
        loaded = network.load(job.workspace).requires_grad_(False)
        classes, layers = network.classes(job.workspace, loaded), network.find_layers(job.workspace, loaded, [ALL])
        whole, images = Logits(loaded).to(device), to_images(pixels, device)
        label, row = _about(network.label, whole(images), classes, class_)
        if layers and (heat := exact_evidence(whole, images, layers[-1].tap, label)) is not None:
            return Heat(row | {"method": EXACT, "layer": layers[-1].name}, pixels[0], heat)
        batch = inference_batch(device, network.preprocessing.size)
        heat = scrambling_costs(Shrinking(freeze(whole, images)), images, label, 2, batch)
    return Heat(row | {"method": PIXELS, "layer": "pixels"}, pixels[0], heat)


@torch.no_grad()
def followup_heat(
    source: str, parts: tuple[nn.Module, nn.Module], preprocessing: Preprocessing, names: list[str],
    image: Files, class_: str | None, job: Job,
) -> Heat:  # fmt: skip
    """``parts`` are the source's network and the follow-up."""
    pixels = file_crops(image, [0], preprocessing)
    with computing(job.device) as device:
        features, head = (part.to(device) for part in parts)
        maps = features(to_images(pixels, device))
        label, row = _about(source, head(maps), Classes(names, []), class_)
        heat = scrambling_costs(Shrinking(head), maps, label, 8, 32)
    return Heat(row | {"method": POSITIONS, "layer": "map"}, pixels[0], heat)


def summarise(heats: Sequence[Heat], name: str, cautions: list[str], folder: Path) -> Summary:
    rows: list[Row] = []
    cells: list[Row] = []
    for row, pixels, values in heats:
        middles = (np.arange(len(values)) + 0.5) * len(pixels) / len(values)
        own: list[Row] = [
            {"x": middles[x], "y": middles[y], "evidence": float(value)} for (y, x), value in np.ndenumerate(values)
        ]
        peak = max(own, key=lambda cell: cell["evidence"])
        rows.append(row | {"peak_x": peak["x"], "peak_y": peak["y"]})
        cells += [{"source": row["source"]} | cell for cell in own]
    arrays: dict[str, Any] = {heat.row["source"]: heat.values for heat in heats}
    np.savez(folder / "evidence.npz", **arrays)
    write_csv(folder / "results.csv", rows)
    with exhibiting(folder, cautions) as exhibits:
        figure, grid = panels(len(heats), 2, 5.8, 0.2 + 2.6 * len(heats))
        for (plain, axes), (row, pixels, values) in zip(grid, heats, strict=True):
            show_picture(plain, pixels, side=224)
            show_picture(axes, pixels.mean(2, keepdims=True).repeat(3, 2).astype(np.uint8), side=224)
            reach, extent = np.abs(values).max() or 1, axes.images[0].get_extent()
            heat = axes.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, alpha=0.7, extent=extent)
            figure.colorbar(heat, shrink=0.8, label="Logit" if row["method"] == EXACT else "Logit lost")
            plain.set_title(f"{short(row['class'])} ({row['probability']:.0%})")
            axes.set_title(f"{short(row['source'], 30)}\n{row['method']}")
        meanings = dict.fromkeys(_MEANINGS[row["method"]] for row in rows)
        exhibits.add("evidence", " ".join([f"Red is evidence for the class in {name}.", *meanings]), cells, figure)
    return {"rows": rows, "notes": [*meanings, *cautions]}
