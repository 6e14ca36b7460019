"""Several datasets in shared panels, as in the paper's Figure 1, with an interval on each difference."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from cache_tool.artifacts.artifact import Summary
from cache_tool.exhibits import exhibiting, label_sources, panels, plot_intervals, short, styles_apart
from cache_tool.tables import Row, Rows, distinct, write_csv

MEASURES = {  # By condition.
    "base": "Accuracy of the base (%)",
    "spatial": "Gain from a follow-up (points)",
    "test-global": "Change by scrambling (points)",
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


def _sentence(differences: Rows, condition: str, what: str) -> str:
    own = [row for row in differences if row["condition"] == condition]
    return " ".join(
        f"At {row['source']}, {what} on {row['first']} less that on {row['second']} is "
        f"{100 * row['difference']:+.1f} points ({100 * row['low']:+.1f} to {100 * row['high']:+.1f})."
        for row in [row for row in own if row["source"] == own[0]["source"]][:3]
    )


def compare_datasets(ablations: Mapping[str, Summary], chances: Sequence[float], folder: Path) -> Summary:
    measures = [row for name, summary in ablations.items() for row in _measures(name, summary)]
    pairs = combinations(measures, 2)
    differences = [difference(a, b) for a, b in pairs if (a["source"], a["condition"]) == (b["source"], b["condition"])]
    rows = [{"dataset": name} | row for name, summary in ablations.items() for row in summary["rows"]]
    write_csv(folder / "results.csv", rows)
    write_csv(folder / "differences.csv", differences)
    conditions, sources = (
        [name for name in MEASURES if name in distinct(measures, "condition")],
        distinct(measures, "source"),
    )
    sentences = [
        _sentence(differences, *pair) for pair in (("spatial", "the gain"), ("test-global", "the change by scrambling"))
    ]
    with exhibiting(folder) as exhibits:
        figure, (line,) = panels(1, max(1, len(conditions)), 0.6 + 2.5 * max(2, len(conditions)), 3.2)
        for axes, condition in zip(line, conditions, strict=False):
            for place, ((name, style), chance) in enumerate(
                zip(styles_apart(list(ablations)).items(), chances, strict=True)
            ):
                own = [row for row in measures if (row["dataset"], row["condition"]) == (name, condition)]
                x = [sources.index(row["source"]) + 0.06 * (place - (len(ablations) - 1) / 2) for row in own]
                plot_intervals(axes, x, own, "value", label=short(name) if axes is line[0] else None, **style)
                level, colour = (100 * chance, style["color"]) if condition == "base" else (0, "#999999")
                axes.axhline(level, color=colour, linewidth=0.8, linestyle=":")
            axes.set(ylabel=MEASURES[condition], ylim=(0, 102) if condition == "base" else (None, None))
            label_sources(axes, sources)
        figure.legend(loc="outside lower center", ncols=4)
        caption = " ".join(
            [*filter(None, sentences), "Bars are 95% intervals, and dotted lines are chance or no change."]
        )
        exhibits.add("datasets", caption, measures, figure)
    notes = [f"{name}: {note}" for name, summary in ablations.items() for note in summary["notes"]]
    return {"rows": rows, "datasets": dict(ablations), "between": differences, "notes": notes}
