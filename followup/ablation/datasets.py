"""Several datasets in shared panels, as in the paper's Figure 1, with an interval on each difference."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from cache_tool.artifacts.artifact import Summary
from cache_tool.exhibits import exhibiting, label_sources, panels, plot_intervals, short, styles_apart
from cache_tool.tables import Row, Rows, distinct, write_csv
from followup.ablation.figures import span_changes
from followup.ablation.summary import AGAINST


class Measure(NamedTuple):
    axis: str
    phrase: str


MEASURES = {  # By condition.
    "base": Measure("Accuracy of the base (%)", ""),
    "spatial": Measure("Gain from a follow-up (points)", "the gain from a follow-up"),
    "test-global": Measure("Change by scrambling (points)", "the change by scrambling"),
    "orderless": Measure("Change with no order (points)", "the change with no order"),
}


def _measures(name: str, summary: Summary) -> list[Row]:
    bases = [row | {"value": row["accuracy"]} for row in summary["means"] if row["condition"] == "base"]
    changes = [row | {"value": row["difference"]} for row in summary["differences"] if row["condition"] in MEASURES]
    return [
        {"dataset": name} | {key: row[key] for key in ("source", "condition", "value", "low", "high")}
        for row in bases + changes
        if not row["source"].endswith("-wide")
    ]


def difference(first: Row, second: Row) -> Row:
    """Of two independent estimates, whose intervals' arms add as squares."""
    value = first["value"] - second["value"]
    down = math.hypot(first["value"] - first["low"], second["high"] - second["value"])
    up = math.hypot(first["high"] - first["value"], second["value"] - second["low"])
    about = {"source": first["source"], "condition": first["condition"], "first": first["dataset"]}
    return about | {"second": second["dataset"], "difference": value, "low": value - down, "high": value + up}


def _sentence(differences: Rows, condition: str) -> str:
    own, what = [row for row in differences if row["condition"] == condition], MEASURES[condition].phrase
    return " ".join(
        f"At {row['source']}, {what} on {row['first']} minus that on {row['second']} is "
        f"{100 * row['difference']:+.1f} points ({100 * row['low']:+.1f} to {100 * row['high']:+.1f})."
        for row in [row for row in own if row["source"] == own[0]["source"]][:3]
    )


def _figure(measures: Rows, chances: Mapping[str, float]) -> Figure:
    conditions = [name for name in MEASURES if name in distinct(measures, "condition")]
    sources, styles = distinct(measures, "source"), styles_apart(list(chances))
    columns = 2 if len(conditions) == 4 else max(1, len(conditions))
    lines = max(1, len(conditions) // columns)
    figure, grid = panels(lines, columns, 0.6 + 2.8 * max(2, columns), 0.5 + 2.6 * lines)
    for axes, condition in zip(grid.flat, conditions, strict=False):
        for place, (name, style) in enumerate(styles.items()):
            own = [row for row in measures if (row["dataset"], row["condition"]) == (name, condition)]
            x = [sources.index(row["source"]) + 0.06 * (place - (len(styles) - 1) / 2) for row in own]
            plot_intervals(axes, x, own, "value", label=short(name) if axes is grid[0, 0] else None, **style)
            if condition == "base":
                axes.axhline(100 * chances[name], color=style["color"], linewidth=0.8, linestyle=":")
        if condition == "base":
            axes.set_ylim(0, 102)
        else:
            span_changes(axes, AGAINST[condition])
        axes.set_ylabel(MEASURES[condition].axis)
        label_sources(axes, sources)
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def compare_datasets(ablations: Mapping[str, Summary], chances: Sequence[float], folder: Path) -> Summary:
    measures = [row for name, summary in ablations.items() for row in _measures(name, summary)]
    pairs = combinations(measures, 2)
    differences = [difference(a, b) for a, b in pairs if (a["source"], a["condition"]) == (b["source"], b["condition"])]
    rows = [{"dataset": name} | row for name, summary in ablations.items() for row in summary["rows"]]
    write_csv(folder / "results.csv", rows)
    write_csv(folder / "differences.csv", differences)
    sentences = [_sentence(differences, condition) for condition, measure in MEASURES.items() if measure.phrase]
    caption = " ".join([*filter(None, sentences), "Bars are 95% intervals, and dotted lines are chance."])
    with exhibiting(folder) as exhibits:
        exhibits.add("datasets", caption, measures, _figure(measures, dict(zip(ablations, chances, strict=True))))
    notes = [f"{name}: {note}" for name, summary in ablations.items() for note in summary["notes"]]
    return {"rows": rows, "datasets": dict(ablations), "between": differences, "notes": notes}
