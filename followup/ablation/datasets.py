"""Several datasets in shared panels, as in the paper's Figure 1, with an interval on each difference."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.intervals import Estimate, difference
from cache_tool.results.result import Exhibit, Result
from cache_tool.results.style import label_sources, plot_intervals, short, styles_apart
from cache_tool.tables import Row, Rows, distinct
from followup.ablation.conditions import AGAINST
from followup.ablation.figures import span_changes


class Measure(NamedTuple):
    axis: str
    phrase: str


MEASURES = {  # By condition.
    "base": Measure("Accuracy of the base (%)", ""),
    "spatial": Measure("Gain from a follow-up (points)", "the gain from a follow-up"),
    "test-global": Measure("Change by scrambling (points)", "the change by scrambling"),
    "orderless": Measure("Change with no order (points)", "the change with no order"),
}


def _measures(name: str, summary: dict[str, Any]) -> list[Row]:
    bases = [row | {"value": row["accuracy"]} for row in summary["means"] if row["condition"] == "base"]
    changes = [row | {"value": row["difference"]} for row in summary["differences"] if row["condition"] in MEASURES]
    return [
        {"dataset": name} | {key: row[key] for key in ("source", "condition", "value", "low", "high")}
        for row in bases + changes
        if not row["source"].endswith("-wide")
    ]


def _between(first: Row, second: Row) -> Row:
    a, b = (Estimate(row["value"], row["low"], row["high"]) for row in (first, second))
    about = {"source": first["source"], "condition": first["condition"], "first": first["dataset"]}
    return about | {"second": second["dataset"]} | difference(a, b).columns("difference", bare=True)


def _sentence(differences: Rows, condition: str) -> str:
    changes, what = [row for row in differences if row["condition"] == condition], MEASURES[condition].phrase
    return " ".join(
        f"At {row['source']}, {what} on {row['first']} minus that on {row['second']} is "
        f"{100 * row['difference']:+.1f} points ({100 * row['low']:+.1f} to {100 * row['high']:+.1f})."
        for row in [row for row in changes if row["source"] == changes[0]["source"]][:3]
    )


@drawing
def side_by_side(canvas: Canvas, measures: Rows, chances: Mapping[str, float]) -> None:
    conditions = [name for name in MEASURES if name in distinct(measures, "condition")]
    sources, styles = distinct(measures, "source"), styles_apart(list(chances))
    columns = 2 if len(conditions) == 4 else max(1, len(conditions))
    lines = max(1, len(conditions) // columns)
    grid = canvas.panels(lines, columns, 0.6 + 2.8 * max(2, columns), 0.5 + 2.6 * lines)
    for axes, condition in zip(grid.flat, conditions, strict=False):
        for place, (name, style) in enumerate(styles.items()):
            line = [row for row in measures if (row["dataset"], row["condition"]) == (name, condition)]
            x = [sources.index(row["source"]) + 0.06 * (place - (len(styles) - 1) / 2) for row in line]
            plot_intervals(axes, x, line, "value", label=short(name), **style)
            if condition == "base":
                axes.axhline(100 * chances[name], color=style["color"], linewidth=0.8, linestyle=":")
        if condition == "base":
            axes.set_ylim(0, 102)
        else:
            span_changes(axes, AGAINST[condition])
        axes.set_ylabel(MEASURES[condition].axis)
        label_sources(axes, sources)
    canvas.legend(columns=4)


def compare_datasets(ablations: Mapping[str, dict[str, Any]], chances: Sequence[float]) -> Result:
    """From each dataset's name and the summary of its ablation, and the accuracy of guessing on each."""
    measures = [row for name, summary in ablations.items() for row in _measures(name, summary)]
    pairs = combinations(measures, 2)
    differences = [_between(a, b) for a, b in pairs if (a["source"], a["condition"]) == (b["source"], b["condition"])]
    rows = [{"dataset": name} | row for name, summary in ablations.items() for row in summary["rows"]]
    sentences = [_sentence(differences, condition) for condition, measure in MEASURES.items() if measure.phrase]
    caption = " ".join([*filter(None, sentences), "Bars are 95% intervals, and dotted lines are chance."])
    exhibit = Exhibit("datasets", caption, measures, side_by_side(measures, dict(zip(ablations, chances, strict=True))))
    notes = [f"{name}: {note}" for name, summary in ablations.items() for note in summary["notes"]]
    summary = {"rows": rows, "datasets": dict(ablations), "between": differences, "notes": notes}
    return Result(summary, [exhibit], {"results.csv": rows, "differences.csv": differences})
