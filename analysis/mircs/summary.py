"""The results of the MIRC analysis: histograms over the test images, galleries, and single pictures."""

import shutil
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from analysis.mircs import figures
from analysis.mircs.levels import LEVELS_FILE, Loader
from analysis.mircs.search import LEVELS, Leaves
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.exhibits import exhibiting
from cache_tool.networks.devices import computing
from cache_tool.tables import Row, distinct, write_csv

GALLERY_IMAGES = 6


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


def _cell(shown: Shown, about: Row, pixels: np.ndarray, leaves: Leaves) -> Row:
    best = figures.leaf_row(leaves[0]) if leaves else {"level": None}
    return {
        "source": shown.source,
        "model": shown.model,
        **about,
        **best,
        "truncated": leaves.truncated,
        "pixels": pixels,
    }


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
            figures.gallery(exhibits, [cell for cell in cells if cell["model"] == model], "image", model)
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


def explain(
    shown: list[Shown], names: list[str], label: int | None, max_boxes: int, cautions: list[str], job: Job
) -> Summary:
    cells, every = [], []
    with computing(job.device) as device:
        for one in shown:
            model, pixels = one.load(job, device), one.crops([0])
            labels = model.predict(pixels) if label is None else [label]
            (leaves,) = model.leaves(pixels, labels, bound=max_boxes)
            about = {"class": names[labels[0]], "fallback": model.fallback(pixels) == labels, "mircs": len(leaves)}
            cells.append(_cell(one, about, pixels[0], leaves))
            every += [{"source": one.source, "model": one.model} | figures.leaf_row(leaf) for leaf in leaves]
    write_csv(job.folder / "mircs.csv", every)
    with exhibiting(job.folder, cautions) as exhibits:
        figures.gallery(exhibits, cells, "model", "")
    return {"rows": figures.without_pixels(cells), "notes": cautions}
