"""The table and figure of a sweep."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.exhibits import exhibiting, panels, short, source_style
from cache_tool.tables import Row, Rows, distinct, write_csv
from cache_tool.training.predictions import load_predictions
from followup.fit import UNFITTED
from followup.statistics import describe_runs, independent_runs, interval_caption

SETTINGS = ("optimizer", "learning_rate", "weight_decay")
COMPARED = ("source", "scramble", *SETTINGS)  # Members that agree in these differ only in their seeds.
_CONDITIONS = {"none": "spatial", "global": "scrambled", "random": "orderless"}  # For their colours.


def summarise(rows: Rows, artifacts: list[Artifact], shared: str, cautions: list[str], folder: Path) -> Summary:
    """From each member's row and artifact. ``shared`` says what they have in common."""
    rows = [row | {"folder": artifact.path.name} for row, artifact in zip(rows, artifacts, strict=True)]
    title = f"{short(rows[0]['source'], 40)}, {shared}" if len(distinct(rows, "source")) == 1 else shared
    groups: dict[tuple[Any, ...], list[int]] = {}
    for place, row in enumerate(rows):
        groups.setdefault(tuple(row[name] for name in COMPARED), []).append(place)
    means: list[Row] = []
    runs = []
    for key, places in groups.items():
        own, right = [rows[n] for n in places], [np.equal(*load_predictions(artifacts[n]))[0] for n in places]
        scores = {name: _mean(own, name) for name in ("balanced_accuracy", "validation_accuracy", "train_accuracy")}
        about = dict(zip(COMPARED, key, strict=True))
        described = describe_runs(independent_runs(right, [one["seed"] for one in own]))
        means.append(about | described | scores | {"fitted": all(one["fitted"] for one in own)})
        runs.append([row["accuracy"] for row in own])
    notes = _choose(means) + cautions
    write_csv(folder / "results.csv", rows)
    with exhibiting(folder) as exhibits:
        low, high = (pick(row["accuracy"] for row in means) for pick in (min, max))
        span = f"is {low:.1%}" if low == high else f"runs from {low:.1%} to {high:.1%}"
        caption = f"Mean test accuracy {span}. A dot is one follow-up."
        exhibits.add("sweep", " ".join([caption, interval_caption(means), *notes]), means, _draw(means, runs, title))
    return {"means": means, "notes": notes}


def _mean(rows: Rows, name: str) -> float | None:
    return None if rows[0][name] is None else float(np.mean([row[name] for row in rows]))


def _choose(means: list[Row]) -> list[str]:
    """Mark each source and scramble's best settings, if there is a validation split to choose them on."""
    rivals: dict[tuple[str, str], list[Row]] = {}
    for row in means:
        rivals.setdefault((row["source"], row["scramble"]), []).append(row)
    if len(rivals) == len(means):
        return []
    if means[0]["validation_accuracy"] is None:
        return ["Choosing a setting by its test accuracy flatters it. Add --validation to choose on held-out images."]
    for own in rivals.values():
        best = max(own, key=lambda row: row["validation_accuracy"])
        for row in own:
            row["chosen"] = row is best
    return ["For each source and scramble, the chosen settings are those with the best validation accuracy."]


def _draw(means: Rows, runs: list[list[float]], title: str) -> Figure:
    varied = [name for name in COMPARED if len(distinct(means, name)) > 1] or ["scramble"]
    words = {"scramble": "scramble {}", "learning_rate": "rate {:g}", "weight_decay": "decay {:g}"}
    figure, ((axes,),) = panels(1, 1, 5.8, min(60, 1.2 + 0.3 * len(means)))
    labels = []
    for place, (row, own) in enumerate(zip(means, runs, strict=True)):
        style = source_style(_CONDITIONS.get(row["scramble"], "test-local"))
        ends = 100 * np.abs([[row["accuracy"] - row["low"]], [row["high"] - row["accuracy"]]])
        axes.errorbar(100 * row["accuracy"], place, xerr=ends, capsize=2, linewidth=1.2, **style)
        axes.plot(100 * np.array(own), [place + 0.25] * len(own), ".", color=style["color"], alpha=0.6)
        label = ", ".join(short(words.get(name, "{}").format(row[name])) for name in varied)
        labels.append(label + " (chosen)" * row.get("chosen", False) + f" {UNFITTED}" * (not row["fitted"]))
    axes.set_yticks(range(len(means)), labels)
    flagged = f"\n{UNFITTED} has not fitted its training images" * (not all(row["fitted"] for row in means))
    axes.set(title=title, ylim=(len(means) - 0.4, -0.6), xlabel=f"Test accuracy (%){flagged}")
    return figure
