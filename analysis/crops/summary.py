"""The results of the MIRC analysis: histograms over the test images, galleries, and single pictures."""

import json
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from analysis.crops import figures
from analysis.crops.levels import LEVELS_FILE, Model
from analysis.crops.search import LEVELS, Leaves
from analysis.crops.steps import GALLERY_IMAGES, Explanation, Mircs
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Summary
from cache_tool.cache.steps import Trial
from cache_tool.data.centres import centre, centre_crops
from cache_tool.data.decoding import read_unchanged
from cache_tool.data.steps import INDEX
from cache_tool.exhibits import exhibiting
from cache_tool.networks.devices import computing
from cache_tool.tables import write_csv

Row = dict[str, Any]


def _cell(trial: Trial, model: str, about: Row, pixels: np.ndarray, leaves: Leaves) -> Row:
    best = figures.leaf_row(leaves[0]) if leaves else {"level": None}
    return {
        "source": trial.source.label,
        "model": model,
        **about,
        **best,
        "truncated": leaves.truncated,
        "pixels": pixels,
    }


def summarise(step: Mircs, job: Job) -> Summary:
    index = job.parent(step.trials[0].dataset).read_json(INDEX)
    names, paths = index["classes"], index["splits"]["test"]["paths"]
    images, rows, shares = [], [], dict[tuple[str, str], list[np.ndarray]]()
    showable: Counter[tuple[int, int]] = Counter()
    for depths in step.depths:
        artifact = job.parent(depths)
        fallback, found = artifact.summary["fallback"], artifact.read_json(LEVELS_FILE)
        key: Row = {"source": depths.trial.source.label, "seed": depths.trial.seed, "model": depths.model}
        right = [row for row in found if row["level"] is not None]
        telling = [row for row in right if row["label"] != fallback]
        images += [
            key
            | {
                "image": paths[r["row"]],
                "class": names[r["label"]],
                "level": r["level"],
                "fallback": r["label"] == fallback,
            }
            for r in found
        ]
        means = [float(np.mean([row["level"] for row in some])) if some else None for some in (right, telling)]
        rows.append(
            key
            | {
                "images": len(right),
                "mean_level": means[0],
                "mean_without_fallback": means[1],
                "fallback_class": names[fallback],
            }
        )
        counts = [
            np.bincount(np.array([r["level"] for r in some], int), minlength=LEVELS + 1) for some in (right, telling)
        ]
        shares.setdefault((key["source"], depths.model), []).append(np.stack(counts) / max(1, len(right)))
        if (depths.trial, depths.model) in step.shown:
            showable.update((row["row"], row["label"]) for row in telling)
    histogram = [
        {
            "source": source,
            "model": model,
            "level": level,
            "share": every.mean(),
            "sd": every.std(ddof=1) if len(every) > 1 else None,
        }
        | {"fallback_share": (every - telling).mean()}
        for (source, model), by_seed in shares.items()
        for level, (every, telling) in enumerate(np.transpose(by_seed))
    ]
    write_csv(job.folder / "levels.csv", images)
    write_csv(job.folder / "models.csv", rows)
    with exhibiting(job.folder) as exhibits:
        figures.histograms(exhibits, histogram, rows)
        # One image for each of a few classes, chosen among those that most models get right.
        best = {label: row for (row, label), _ in reversed(showable.most_common())}
        chosen = sorted(best, key=lambda label: -showable[best[label], label])[:GALLERY_IMAGES]
        cells = []
        with computing(job.device) as device:
            for trial, model in step.shown if chosen else ():
                pixels = centre_crops(
                    job.parent(trial.images).path,
                    [best[label] for label in chosen],
                    trial.source.preprocessing,
                )
                found = Model(trial, model, job, device).leaves(pixels, chosen, bound=step.max_boxes)
                (fallback,) = (
                    r["fallback_class"]
                    for r in rows
                    if (r["source"], r["seed"], r["model"]) == (trial.source.label, trial.seed, model)
                )
                for label, picture, leaves in zip(chosen, pixels, found, strict=True):
                    about = {
                        "image": paths[best[label]],
                        "class": names[label],
                        "fallback": names[label] == fallback,
                    }
                    cells.append(_cell(trial, model, about, picture, leaves))
        for model in step.models if cells else ():
            figures.gallery(exhibits, [cell for cell in cells if cell["model"] == model], "image", model)
        for clusters in map(job.parent, step.clusters):
            exhibits.listed += json.loads(clusters.file("exhibits.json").read_bytes())
            for name in (name for name in clusters.checksums["files"] if name.startswith("clusters-")):
                shutil.copyfile(clusters.file(name), job.folder / name)
    notes = [job.parent(clusters).summary["caption"] for clusters in step.clusters]
    return {"rows": rows, "histogram": histogram, "notes": notes}


def explain(step: Explanation, job: Job) -> Summary:
    names = job.parent(step.trials[0].dataset).read_json(INDEX)["classes"]
    cells, every = [], []
    with computing(job.device) as device:
        for trial, name in step.shown:
            preprocessing, model = trial.source.preprocessing, Model(trial, name, job, device)
            pixels = centre(read_unchanged(Path(step.file), step.digest, preprocessing), preprocessing)[None]
            labels = model.predict(pixels) if step.label is None else [step.label]
            (leaves,) = model.leaves(pixels, labels, bound=step.max_boxes)
            about = {
                "class": names[labels[0]],
                "fallback": model.fallback(pixels) == labels,
                "mircs": len(leaves),
            }
            cells.append(_cell(trial, name, about, pixels[0], leaves))
            every += [{"source": trial.source.label, "model": name} | figures.leaf_row(leaf) for leaf in leaves]
    write_csv(job.folder / "mircs.csv", every)
    with exhibiting(job.folder) as exhibits:
        figures.gallery(exhibits, cells, "model", "")
    return {"rows": figures.without_pixels(cells)}
