"""The results of the MIRC analysis: histograms over the test images, galleries, and single pictures."""

import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from cache_tool.data.centres import file_crops
from cache_tool.models.heads import Logits
from torch import nn

from analysis.methods.mirc import figures
from analysis.methods.mirc.levels import LEVELS_FILE, Loader, Model
from analysis.methods.mirc.search import LEVELS, Leaves
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.exhibits import exhibiting
from cache_tool.experiments.networks import Network
from cache_tool.images.listing import Files
from cache_tool.networks.devices import computing
from cache_tool.tables import Row, distinct, write_csv

GALLERY_IMAGES = 6
BLANK = 8  # A patch whose values span no more than this, of 255, shows nothing.


class Searched(NamedTuple):
    source: str
    seed: int
    model: str
    depths: Artifact


class Shown(NamedTuple):
    """One model of a gallery."""

    source: str
    model: str
    load: Loader
    crops: Callable[[list[int]], np.ndarray]  # From rows of the images to its input.


def _findings(pixels: np.ndarray, leaves: Leaves, fallback: bool) -> list[Row]:
    """The MIRCs that show something. A network gives its fall-back class to anything faint, so that has none."""
    rows = []
    for leaf in () if fallback else leaves:
        left, top, right, bottom = leaf.box
        if np.ptp(pixels[top:bottom, left:right], axis=(0, 1)).max() > BLANK:
            child = leaves.failing.get(leaf)
            failing = {f"child_{key}": value for key, value in figures.leaf_row(child).items()} if child else {}
            rows.append(figures.leaf_row(leaf) | failing | {"gap": child and leaf.probability - child.probability})
    return rows


def _cell(shown: Shown, about: Row, pixels: np.ndarray, leaves: Leaves) -> Row:
    found = _findings(pixels, leaves, about["fallback"])
    best = {key: value for key, value in found[0].items() if not key.startswith("child")} if found else {"level": None}
    why = "cut short" if leaves.truncated else "only blank patches" if leaves else "misclassified"
    outcome = {
        "truncated": leaves.truncated,
        "note": None if found else "fall-back class" if about["fallback"] else why,
    }
    return {"source": shown.source, "model": shown.model} | about | best | outcome | {"pixels": pixels}


def _image_rows(artifact: Artifact, index: Row) -> list[Row]:
    """Each searched image's deepest level, which is None if the image is misclassified."""
    paths = index["splits"]["test"]["paths"]
    return [
        {"image": paths[found["row"]], "row": found["row"], "class": index["classes"][found["label"]]}
        | {"level": found["level"], "fallback": found["label"] == artifact.summary["fallback"]}
        for found in artifact.read_json(LEVELS_FILE)
    ]


def _model_row(right: list[Row]) -> Row:
    def mean(rows: list[Row]) -> float | None:
        return float(np.mean([row["level"] for row in rows])) if rows else None

    counts, last = Counter(r["class"] for r in right), Counter(r["class"] for r in right if r["level"] == LEVELS)
    bottomless = [name for name, count in last.most_common(5) if 2 * count > counts[name]]
    means = {"mean_level": mean(right), "mean_without_fallback": mean([r for r in right if not r["fallback"]])}
    return {"images": len(right), **means, "mostly_at_last_level": ", ".join(bottomless) or None}


def _histogram(by_seed: list[list[Row]]) -> list[Row]:
    """Each level's share of the correctly classified images: its mean and spread over seeds."""
    rows = []
    for level in range(LEVELS + 1):
        at_level = [[row for row in right if row["level"] == level] for right in by_seed]
        totals = [max(1, len(right)) for right in by_seed]
        shares = np.divide([len(some) for some in at_level], totals)
        fallback = np.divide([sum(row["fallback"] for row in some) for some in at_level], totals)
        sd = shares.std(ddof=1) if len(shares) > 1 else None
        rows.append({"level": level, "share": shares.mean(), "sd": sd, "fallback_share": fallback.mean()})
    return rows


def _gallery(
    shown: list[Shown],
    classes: list[str],
    right: dict[tuple[str, str], list[list[Row]]],
    fallbacks: list[str],
    max_boxes: int,
    job: Job,
) -> list[Row]:
    """One image for each of a few classes, chosen among those that most models get right."""
    votes = Counter(
        (row["class"], row["row"], row["image"]) for seeds in right.values() for row in seeds[0] if not row["fallback"]
    )
    best: dict[str, tuple[int, str]] = {}
    for (name, row, image), _ in votes.most_common():
        if len(best) < GALLERY_IMAGES:
            best.setdefault(name, (row, image))
    cells, rows, labels = [], [row for row, _ in best.values()], [classes.index(name) for name in best]
    with computing(job.device) as device:
        for one, fallback in zip(shown, fallbacks, strict=True) if best else ():
            pixels = one.crops(rows)
            found = one.load(job, device).leaves(pixels, labels, bound=max_boxes)
            for (name, (_, image)), picture, leaves in zip(best.items(), pixels, found, strict=True):
                about = {"image": image, "class": name, "fallback": name == fallback}
                cells.append(_cell(one, about, picture, leaves))
    return cells


def summarise(
    searches: list[Searched], shown: list[Shown], clusterings: list[Artifact],
    index: Row, max_boxes: int, cautions: list[str], job: Job,
) -> Summary:  # fmt: skip
    images, rows = [], []
    right: dict[tuple[str, str], list[list[Row]]] = {}
    for source, seed, model, depths in searches:
        key: Row = {"source": source, "seed": seed, "model": model}
        searched = _image_rows(depths, index)
        images += [key | row for row in searched]
        own = [row for row in searched if row["level"] is not None]
        right.setdefault((source, model), []).append(own)
        rows.append(key | {"fallback_class": index["classes"][depths.summary["fallback"]]} | _model_row(own))
    histogram = [{"source": s, "model": m} | row for (s, m), by_seed in right.items() for row in _histogram(by_seed)]
    write_csv(job.folder / "levels.csv", images)
    write_csv(job.folder / "models.csv", rows)
    first = {(row["source"], row["model"]): row["fallback_class"] for row in reversed(rows)}
    cells = _gallery(shown, index["classes"], right, [first[one[:2]] for one in shown], max_boxes, job)
    with exhibiting(job.folder, cautions) as exhibits:
        figures.histograms(exhibits, histogram, rows)
        for model in distinct(cells, "model"):
            figures.gallery(exhibits, [cell for cell in cells if cell["model"] == model], model)
        for clusters in clusterings:
            names = [name for name in clusters.checksums["files"] if name.startswith("clusters-")]
            faults = [fault for name in names if (fault := clusters.fault(name))]
            changed = f" Since it was made, {' and '.join(faults)}." if faults else ""
            exhibits.listed += [
                one | {"caption": one["caption"] + changed} for one in clusters.read_json("exhibits.json")
            ]
            for name in (name for name in names if (clusters.path / name).is_file()):
                shutil.copyfile(clusters.path / name, job.folder / name)
    notes = [clusters.summary["caption"] for clusters in clusterings]
    return {"rows": rows, "histogram": histogram, "notes": notes + cautions}


Subject = tuple[Shown, list[str], int | None]  # A model, its classes, and the label to explain if not its own choice.


def whole_network(network: Network, image: Files, class_: str | None, job: Job) -> Subject:
    loaded = network.load(job.workspace)
    classes = network.classes(job.workspace, loaded)
    crops = partial(file_crops, image, preprocessing=network.preprocessing)
    shown = Shown(
        network.label,
        "own head",
        lambda _, device: Model(Logits(loaded), nn.Identity(), network.preprocessing.size, device),
        crops,
    )
    return shown, classes.names, None if class_ is None else classes.label(class_)


def explain(subjects: list[Subject], name: str, max_boxes: int, cautions: list[str], job: Job) -> Summary:
    cells, every = [], []
    with computing(job.device) as device:
        for one, names, label in subjects:
            model, pixels = one.load(job, device), one.crops([0])
            labels = model.predict(pixels) if label is None else [label]
            fallback = model.fallback(pixels) == labels
            (leaves,) = [Leaves()] if fallback else model.leaves(pixels, labels, bound=max_boxes)
            found = _findings(pixels[0], leaves, fallback)
            gaps = [row["gap"] for row in found if row["gap"] is not None]
            about = {"class": names[labels[0]], "fallback": fallback, "mircs": len(found)}
            cells.append(_cell(one, about | {"mean_gap": float(np.mean(gaps)) if gaps else None}, pixels[0], leaves))
            every.append([{"source": one.source, "model": one.model} | row for row in found])
    write_csv(job.folder / "mircs.csv", [row for rows in every for row in rows])
    with exhibiting(job.folder, cautions) as exhibits:
        figures.pairs(exhibits, cells, every, name)
    return {"rows": figures.without_pixels(cells), "notes": cautions}
