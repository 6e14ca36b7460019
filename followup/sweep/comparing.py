"""The table and figure of a sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit, Result
from cache_tool.results.style import short, source_style
from cache_tool.tables import Row, Rows, distinct
from followup.fit import UNFITTED
from followup.statistics import describe_runs, independent_runs, interval_caption

SETTINGS = ("optimizer", "learning_rate", "weight_decay")
COMPARED = ("source", "scramble", *SETTINGS)  # Members that agree in these differ only in their seeds.
_CONDITIONS = {"none": "spatial", "global": "scrambled", "random": "orderless"}  # For their colours.


def compare_followups(rows: Rows, right: Sequence[np.ndarray], shared: str, cautions: Sequence[str] = ()) -> Result:
    """The mean accuracy of each source, scramble and setting, over its seeds.

    Each follow-up has a row, and in ``right`` a mask of the test images. ``shared`` says what all have in common.
    """
    groups: dict[tuple[Any, ...], list[int]] = {}
    for place, row in enumerate(rows):
        groups.setdefault(tuple(row[name] for name in COMPARED), []).append(place)
    means: list[Row] = []
    accuracies = []
    for key, places in groups.items():
        members = [rows[place] for place in places]
        runs = independent_runs([right[place] for place in places], [row["seed"] for row in members])
        scores = {name: _mean(members, name) for name in ("balanced_accuracy", "validation_accuracy", "train_accuracy")}
        fitted = all(row["fitted"] for row in members)
        means.append(dict(zip(COMPARED, key, strict=True)) | describe_runs(runs) | scores | {"fitted": fitted})
        accuracies.append([row["accuracy"] for row in members])
    notes = [*_choose(means), *cautions]
    low, high = (pick(row["accuracy"] for row in means) for pick in (min, max))
    span = f"is {low:.1%}" if low == high else f"runs from {low:.1%} to {high:.1%}"
    caption = " ".join([f"Mean test accuracy {span}. A dot is one follow-up.", interval_caption(means), *notes])
    title = f"{short(rows[0]['source'], 40)}, {shared}" if len(distinct(rows, "source")) == 1 else shared
    exhibit = Exhibit("sweep", caption, means, by_setting(means, accuracies, title))
    return Result({"rows": list(rows), "means": means, "notes": notes}, [exhibit], {"results.csv": rows})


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
    for settings in rivals.values():
        best = max(settings, key=lambda row: row["validation_accuracy"])
        for row in settings:
            row["chosen"] = row is best
    return ["For each source and scramble, the chosen settings are those with the best validation accuracy."]


@drawing
def by_setting(canvas: Canvas, means: Rows, accuracies: list[list[float]], title: str) -> None:
    varied = [name for name in COMPARED if len(distinct(means, name)) > 1] or ["scramble"]
    words = {"scramble": "scramble {}", "learning_rate": "rate {:g}", "weight_decay": "decay {:g}"}
    ((axes,),) = canvas.panels(1, 1, 5.8, min(60, 1.2 + 0.3 * len(means)))
    labels = []
    for place, (row, by_seed) in enumerate(zip(means, accuracies, strict=True)):
        style = source_style(_CONDITIONS.get(row["scramble"], "test-local"))
        ends = 100 * np.abs([[row["accuracy"] - row["low"]], [row["high"] - row["accuracy"]]])
        axes.errorbar(100 * row["accuracy"], place, xerr=ends, capsize=2, linewidth=1.2, **style)
        axes.plot(100 * np.array(by_seed), [place + 0.25] * len(by_seed), ".", color=style["color"], alpha=0.6)
        label = ", ".join(short(words.get(name, "{}").format(row[name])) for name in varied)
        labels.append(label + " (chosen)" * row.get("chosen", False) + f" {UNFITTED}" * (not row["fitted"]))
    axes.set_yticks(range(len(means)), labels)
    flagged = f"\n{UNFITTED} not fitted" * (not all(row["fitted"] for row in means))
    axes.set(title=title, ylim=(len(means) - 0.4, -0.6), xlabel=f"Test accuracy (%){flagged}")
