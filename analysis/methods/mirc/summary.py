"""The result of the paper's MIRC analysis: histograms over the test images, galleries and clusters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from analysis.methods.mirc import figures
from analysis.methods.mirc.findings import findings, remarks
from analysis.methods.mirc.search import LEVELS, Searcher
from cache_tool.images.images import Images
from cache_tool.models.measured import picture_ids, picture_notes
from cache_tool.models.model import Model
from cache_tool.recipe import Preprocessing
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Row, Rows, distinct

GALLERY_IMAGES = 6


def _model_row(right: list[Row]) -> Row:
    def mean(rows: list[Row]) -> float | None:
        return float(np.mean([row["level"] for row in rows])) if rows else None

    counts, last = Counter(r["class"] for r in right), Counter(r["class"] for r in right if r["level"] == LEVELS)
    bottomless = [name for name, count in last.most_common(5) if 2 * count > counts[name]]
    means = {"mean_level": mean(right), "mean_without_fallback": mean([r for r in right if not r["fallback"]])}
    return {"images": len(right), **means, "mostly_at_last_level": ", ".join(bottomless) or None}


def _histogram(by_seed: list[list[Row]]) -> list[Row]:
    """Each level's share of the correctly classified images: its mean and spread over seeds."""
    shares = np.zeros((2, len(by_seed), LEVELS + 1))  # Of all classes, and of the fall-back class.
    for seed, right in enumerate(by_seed):
        for row in right:
            shares[: 1 + row["fallback"], seed, row["level"]] += 1
        shares[:, seed] /= max(1, len(right))
    sds = shares[0].std(0, ddof=1).tolist() if len(by_seed) > 1 else [None] * (LEVELS + 1)
    means, fallbacks = shares.mean(1).tolist()
    return [{"level": n, "share": means[n], "sd": sds[n], "fallback_share": fallbacks[n]} for n in range(LEVELS + 1)]


def _caption(rows: Rows) -> str:
    sentences = []
    for model in distinct(rows, "model"):
        means = []
        for source in distinct(rows, "source"):
            levels = [row["mean_without_fallback"] for row in rows if (row["source"], row["model"]) == (source, model)]
            if known := [level for level in levels if level is not None]:
                means.append(f"{np.mean(known):.1f} at {source}")
        sentences.append(f"{model} {', '.join(means) or 'none'}")
    caption = f"A deeper level is a smaller patch. Mean level: {'; '.join(sentences)}."
    if bottomless := dict.fromkeys(n for row in rows for n in (row["mostly_at_last_level"] or "").split(", ") if n):
        caption += f" In some networks, most images of {', '.join(bottomless)} reach the last level, and show little."
    return caption + " Bands are the SD over seeds." * (len(distinct(rows, "seed")) > 1)


def _galleries(
    shown: Iterable[tuple[str, Model, Images]], right: Rows, fallbacks: Mapping[tuple[str, str], str], max_boxes: int
) -> Iterator[Exhibit]:
    """One image for each of a few classes, chosen among those that most models get right."""
    chosen: dict[str, int] = {}
    for (name, row), _ in Counter((row["class"], row["row"]) for row in right if not row["fallback"]).most_common():
        if len(chosen) < GALLERY_IMAGES:
            chosen.setdefault(name, row)
    galleries: dict[str, list[tuple[Row, np.ndarray]]] = {}
    for condition, model, test in shown if chosen else ():
        images = test.take(list(chosen.values()))
        pixels, searches = Searcher(model).leaves(images, bound=max_boxes)
        for name, path, picture, leaves in zip(chosen, images.paths, pixels, searches, strict=True):
            _, best = findings(picture, leaves, name == fallbacks[model.name, condition])
            cell = {"source": model.name, "model": condition, "image": path, "class": name} | best
            galleries.setdefault(condition, []).append((cell, picture))
    for condition, pictured in galleries.items():
        cells = [cell for cell, _ in pictured]
        caption = "Each box is the most confident of the deepest MIRCs, with the class's probability on it."
        if levels := [cell["level"] for cell in cells if cell["level"] is not None]:
            caption += f" Their levels run from {min(levels)} to {max(levels)}."
        yield Exhibit("mirc-gallery", " ".join([caption, *remarks(cells)]), cells, figures.gallery(pictured), condition)


def cluster_exhibit(clusters: Row, test: Images, preprocessing: Preprocessing, part: str) -> Exhibit:
    """The figure of what ``cluster_class`` gave."""
    rows = clusters["rows"]
    pictures = (test.crops(preprocessing, [test.paths.index(row["image"])])[0] for row in rows)
    return Exhibit("clusters", clusters["caption"], rows, figures.clusters(rows, pictures) if rows else None, part)


def searched_notes(images: Images, preprocessing: Preprocessing) -> list[str]:
    """Sentences that name the blank and the identical pictures."""
    pictures = [picture_ids(piece.crops(preprocessing)) for _, piece in images.pieces(256)]
    return picture_notes(images, np.concatenate(pictures))


def summarise(
    searches: Iterable[tuple[Row, str, list[Row]]], shown: Iterable[tuple[str, Model, Images]], max_boxes: int,
    clusters: Sequence[Exhibit], cautions: Sequence[str],
) -> Result:  # fmt: skip
    """Each search has its source, seed and model, its fall-back class, and a row for each image.

    The galleries show the first seed of each: its condition, its model and its test split.
    """
    images, rows = list[Row](), list[Row]()
    right: dict[tuple[str, str], list[list[Row]]] = {}
    for about, fallback, searched in searches:
        images += (flagged := [about | row | {"fallback": row["class"] == fallback} for row in searched])
        recognised = [row for row in flagged if row["level"] is not None]
        right.setdefault((about["source"], about["model"]), []).append(recognised)
        rows.append(about | {"fallback_class": fallback} | _model_row(recognised))
    histogram = [{"source": s, "model": m} | row for (s, m), by_seed in right.items() for row in _histogram(by_seed)]
    if meaningless := distinct([row for row in images if row["fallback"] and row["level"] is not None], "class"):
        warning = f"Networks fall back on {', '.join(meaningless)} when they see nothing, so those MIRCs mean nothing."
        cautions = [f"{warning} The caption's means and mean_without_fallback leave them out.", *cautions]
    fallbacks = {(row["source"], row["model"]): row["fallback_class"] for row in reversed(rows)}
    exhibits = [
        Exhibit("mirc-levels", " ".join([_caption(rows), *cautions]), histogram, figures.histograms(histogram)),
        *_galleries(shown, [row for by_seed in right.values() for row in by_seed[0]], fallbacks, max_boxes),
        *clusters,
    ]
    summary = {"rows": rows, "histogram": histogram, "notes": [*(exhibit.caption for exhibit in clusters), *cautions]}
    return Result(summary, exhibits, {"levels.csv": images, "models.csv": rows})
