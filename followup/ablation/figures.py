"""The figures of an ablation (the paper's 1c, 1e, 1f, A.1 and A.2), and the scramble-size curve."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import label_sources, mark_chance, plot_intervals, source_style
from cache_tool.tables import Rows, distinct
from followup.statistics import interval_caption

# The least that an axis of changes from each condition spans, in points. Figures of different datasets then have
# one scale unless a result is extreme, and noise does not fill a panel.
SPANS = {"base": (-15, 40), "spatial": (-70, 10)}


class SourceFacts(NamedTuple):
    """What the figures say of a source, besides its accuracy."""

    is_control: bool = False  # A wide base.
    parameters: int | None = None
    caveat: str = ""


def span_changes(axes: Axes, against: str) -> None:
    (low, high), (bottom, top) = SPANS[against], axes.get_ylim()
    axes.set_ylim(min(low, bottom), max(high, top))
    axes.axhline(0, color="#999999", linewidth=0.8, zorder=0)


@drawing
def by_source(canvas: Canvas, rows: Rows, key: str, label: str, chance: float = 0) -> None:
    """A line for each condition, across the sources."""
    ((axes,),) = canvas.panels(1, 1, 5.4, 3.1)
    sources, conditions = distinct(rows, "source"), distinct(rows, "condition")
    for place, condition in enumerate(conditions):
        line = [row for row in rows if row["condition"] == condition]
        shift = 0.06 * (place - (len(conditions) - 1) / 2)
        x = [sources.index(row["source"]) + shift for row in line]
        style = source_style(condition)
        plot_intervals(axes, x, line, key, label=condition, **style)
        if unfitted := [(place, 100 * row[key]) for place, row in zip(x, line, strict=True) if not row["fitted"]]:
            axes.plot(*zip(*unfitted, strict=True), linestyle="none", markerfacecolor="white", zorder=3, **style)
    if not all(row["fitted"] for row in rows):
        axes.plot([], [], "o", color="#555555", markerfacecolor="white", label="not fitted")
    if key == "difference":
        span_changes(axes, rows[0]["minus"])
    else:
        mark_chance(axes, chance)
    label_sources(axes, sources)
    axes.set_ylabel(label)
    canvas.legend(below=False)


@drawing
def by_parameters(canvas: Canvas, rows: Rows) -> None:
    ((axes,),) = canvas.panels(1, 1, 5.4, 3.1)
    for row in rows:
        style: dict[str, Any] = source_style(row["source"]) | {"linestyle": "none", "markersize": 7}
        plot_intervals(axes, [row["parameters"] / 1e6], [row], "accuracy", label=row["source"], **style)
    axes.set(xlabel="Parameters (millions)", ylabel="Accuracy (%)")
    canvas.legend(below=False)


@drawing
def by_tile_size(canvas: Canvas, rows: Rows, chance: float) -> None:
    (pair,) = canvas.panels(1, 2, 6.4, 3.3, sharey=True)
    titles = {"local": "Positions shuffled inside tiles", "tiles": "Whole tiles shuffled"}
    for axes, (family, title) in zip(pair, titles.items(), strict=True):
        for source in distinct(rows, "source"):
            line = [row for row in rows if (row["source"], row["family"]) == (source, family)]
            sides = [row["pixels"] for row in line]
            plot_intervals(axes, sides, line, "accuracy", label=source, **source_style(source))
        axes.set(xscale="log", title=title, xlabel="Tile side (image pixels)")
        ticks = sorted({row["pixels"] for row in rows if row["family"] == family})
        ticks = [tick for tick, after in zip(ticks, [*ticks[1:], 1e9], strict=True) if after / tick > 1.25]
        axes.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
        axes.minorticks_off()
        mark_chance(axes, chance)
    pair[0].set_ylabel("Accuracy (%)")
    canvas.legend()


def exhibits_of(summary: dict[str, Any], sources: Mapping[str, SourceFacts]) -> list[Exhibit]:
    """The figure of every condition comes first, and alone carries the notes."""
    means = [row for row in summary["means"] if not sources[row["source"]].is_control] or summary["means"]
    bases, chance = [row for row in means if row["condition"] == "base"], summary["chance"]
    exhibits = []
    for name, rows, notes in (("conditions", means, summary["notes"]), ("accuracy", bases, [])):
        if rows:
            caption = " ".join([_span(rows), interval_caption(rows), *notes])
            exhibits.append(Exhibit(name, caption, rows, by_source(rows, "accuracy", "Accuracy (%)", chance)))
    for name, against, label, remark in (
        ("gains", "base", "Change from the base (points)", "A fixed permutation removes adjacency but not position."),
        (
            "costs",
            "spatial",
            "Change from intact maps (points)",
            "A scramble at test time also shifts the distribution of inputs; the orderless network was trained "
            "under it.",
        ),
    ):
        if rows := [row for row in summary["differences"] if row["minus"] == against]:
            caption = f"{_extreme(rows)} {interval_caption(rows)} {remark}"
            exhibits.append(Exhibit(name, caption, rows, by_source(rows, "difference", label)))
    return exhibits + _wide(summary["means"], sources) + _curve(summary["curve"], chance)


def _extreme(rows: Rows) -> str:
    sentences = []
    for condition in distinct(rows, "condition"):
        row = max((row for row in rows if row["condition"] == condition), key=lambda row: abs(row["difference"]))
        interval = f"{100 * row['low']:+.1f} to {100 * row['high']:+.1f}"
        sentences.append(f"{condition} {100 * row['difference']:+.1f} points at {row['source']} ({interval})")
    return f"The largest changes: {'; '.join(sentences)}."


def _span(rows: Rows) -> str:
    low, high = (pick(rows, key=lambda row: row["accuracy"]) for pick in (min, max))
    ends = [f"{row['accuracy']:.1%} ({row['source']}, {row['condition']})" for row in (low, high)]
    return f"Test accuracy is {ends[0]}." if low is high else f"Test accuracy runs from {ends[0]} to {ends[1]}."


def _wide(means: Rows, sources: Mapping[str, SourceFacts]) -> list[Exhibit]:
    rows: list[dict[str, Any]] = [
        row | {"parameters": parameters}
        for row in means
        if row["condition"] == "base" and (parameters := sources[row["source"]].parameters)
    ]
    wide = [row["source"] for row in rows if sources[row["source"]].is_control]
    named = {"erf227", *wide, *(source.removesuffix("-wide") for source in wide)}
    scores = "; ".join(
        f"{row['source']} {row['accuracy']:.1%} with {row['parameters'] / 1e6:.2f} M"
        for row in rows
        if row["source"] in named
    )
    caption = f"A wide base has about as many parameters as ERF227: {scores}. {interval_caption(rows)}"
    return [Exhibit("wide", caption, rows, by_parameters(rows))] if wide else []


def _curve(rows: Rows, chance: float) -> list[Exhibit]:
    sentences = []
    for source in distinct(rows, "source"):
        loss, pixels = scale_of(rows, source)
        sentences.append(f"{source} {-100 * loss:+.1f} points" + f", half of it by {pixels:.0f} px" * (loss > 0.02))
    caption = f"The spatial follow-up, tested on scrambled maps. Shuffling the whole map: {'; '.join(sentences)}."
    exhibit = Exhibit("scramble-size", f"{caption} {interval_caption(rows)}", rows, by_tile_size(rows, chance))
    return [exhibit] if rows else []


def scale_of(curve: Rows, source: str) -> tuple[float, float]:
    """What shuffling the whole map costs, and the side in pixels of the smallest tiles that cost half of that."""
    line = [row for row in curve if (row["source"], row["family"]) == (source, "local")]
    loss = line[0]["accuracy"] - line[-1]["accuracy"]
    return loss, next(row for row in line if line[0]["accuracy"] - row["accuracy"] >= loss / 2)["pixels"]
