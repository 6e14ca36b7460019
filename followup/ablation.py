"""The tables of an ablation, from stored predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Summary
from cache_tool.data.steps import INDEX
from cache_tool.exhibits import exhibiting
from cache_tool.files import write_json
from cache_tool.networks.predictions import load_predictions
from cache_tool.tables import Row, write_csv
from followup import figures
from followup.statistics import bootstrap, learned_nothing
from followup.steps import Ablation

AGAINST = {
    "spatial": "base",
    "pointwise": "base",
    "scrambled": "base",
    "test-global": "spatial",
    "test-local": "spatial",
}


def _described(keys: Sequence[Row], values: Sequence[Any], name: str) -> list[Row]:
    """Mean, spread over seeds and interval of each (seeds, images) array."""
    if not keys:
        return []
    stacked = np.array(values)
    by_seed = stacked.mean(2)
    return [
        key | {name: float(seeds.mean()), "sd": float(seeds.std(ddof=1)) if len(seeds) > 1 else None}
        | {"low": float(low), "high": float(high), "seeds": len(seeds)}
        for key, seeds, (low, high) in zip(keys, by_seed, bootstrap(stacked), strict=True)
    ]  # fmt: skip


def summarise(step: Ablation, job: Job) -> Summary:
    rows: list[Row] = []
    kept: dict[str, Any] = {}
    right: dict[tuple[str, str], list[np.ndarray]] = {}
    for trial, condition, cell in step.cells:
        predicted, labels = load_predictions(job.parent(cell))
        hits = predicted == labels
        right.setdefault((trial.source.label, condition), []).append(hits.mean(0))
        kept[f"{trial.source.label} seed{trial.seed} {condition}"] = predicted
        accuracy = float(hits.mean())
        rows.append(
            {"source": trial.source.label, "seed": trial.seed, "condition": condition, "accuracy": accuracy}
            | {"repeats": len(hits), "worst_repeat": hits.mean(1).min(), "best_repeat": hits.mean(1).max()}
            | {"learned_nothing": not condition.startswith("test-") and learned_nothing(accuracy, labels)}
        )
    index = job.parent(step.trials[0].dataset).read_json(INDEX)
    names = {"paths": index["splits"]["test"]["paths"], "classes": index["classes"]}
    np.savez_compressed(job.folder / "predictions.npz", labels=labels, **names, **kept)

    means = _described([{"source": s, "condition": c} for s, c in right], list(right.values()), "accuracy")
    pairs = [(source, name) for source, name in right if (source, AGAINST.get(name)) in right]
    differences = _described(
        [{"source": source, "condition": name, "minus": AGAINST[name]} for source, name in pairs],
        [np.subtract(right[source, name], right[source, AGAINST[name]]) for source, name in pairs],
        "difference",
    )
    sources = {trial.source.label: trial.source for trial in step.trials}
    notes = [source.caveat for source in sources.values() if source.caveat]
    notes += [
        f"{row['source']} seed {row['seed']} learned nothing as {row['condition']}: it is no better than guessing."
        for row in rows
        if row["learned_nothing"]
    ]
    summary = {"rows": rows, "means": means, "differences": differences, "curve": _curve(step, job), "notes": notes}
    write_csv(job.folder / "results.csv", rows)
    write_csv(job.folder / "differences.csv", differences)
    write_json(job.folder / "results.json", summary, indent=1)
    with exhibiting(job.folder) as exhibits:
        figures.draw_all(exhibits, summary, sources)
    return summary


def _curve(step: Ablation, job: Job) -> list[Row]:
    right: dict[tuple[str, str, int, float], list[np.ndarray]] = {}
    for trial, family, size, point in step.points:
        predicted, labels = load_predictions(job.parent(point))
        pixels = size * trial.source.preprocessing.size / trial.source.map_shape[1]
        right.setdefault((trial.source.label, family, size, pixels), []).append((predicted == labels).mean(0))
    keys = [dict(zip(("source", "family", "tile", "pixels"), key, strict=True)) for key in right]
    return _described(keys, list(right.values()), "accuracy")
