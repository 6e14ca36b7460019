"""The figures of an ablation (the paper's 1c, 1e, 1f, A.1 and A.2), and the scramble-size curve."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cache_tool.exhibits import Exhibits, label_sources, legend_below, mark_chance, panels, plot_intervals, source_style
from cache_tool.sources.source import Source
from cache_tool.tables import Rows, distinct
from followup.fit import UNFITTED
from followup.statistics import interval_caption

# The least that an axis of changes from each condition spans, in points. Figures of different datasets then have
# one scale unless a result is extreme, and noise does not fill a panel.
SPANS = {"base": (-15, 40), "spatial": (-70, 10)}


def span_changes(axes: Axes, against: str) -> None:
    (low, high), (bottom, top) = SPANS[against], axes.get_ylim()
    axes.set_ylim(min(low, bottom), max(high, top))
    axes.axhline(0, color="#999999", linewidth=0.8, zorder=0)


def _by_source(rows: Rows, key: str, label: str, chance: float = 0) -> Figure:
    figure, ((axes,),) = panels(1, 1, 5.4, 3.1)
    sources = distinct(rows, "source")
    conditions = distinct(rows, "condition")
    for place, condition in enumerate(conditions):
        own = [row for row in rows if row["condition"] == condition]
        shift = 0.06 * (place - (len(conditions) - 1) / 2)
        x = [sources.index(row["source"]) + shift for row in own]
        style = source_style(condition)
        plot_intervals(axes, x, own, key, label=condition, **style)
        if unfitted := [(place, 100 * row[key]) for place, row in zip(x, own, strict=True) if not row["fitted"]]:
            axes.plot(*zip(*unfitted, strict=True), linestyle="none", markerfacecolor="white", zorder=3, **style)
    if not all(row["fitted"] for row in rows):
        axes.set_title("Hollow: a follow-up has not fitted its training images", loc="left", color="#555555")
    if key == "difference":
        span_changes(axes, rows[0]["minus"])
    else:
        mark_chance(axes, chance)
    label_sources(axes, sources)
    axes.set_ylabel(label)
    figure.legend(loc="outside right center")
    return figure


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


def draw_all(exhibits: Exhibits, summary: dict[str, Any], sources: dict[str, Source], unfitted: bool) -> None:
    chance = summary["chance"]
    # The figure of every condition has the whole note, which names each follow-up.
    cautions = [f"{UNFITTED} Not fitted: more training may change some of these follow-ups."] if unfitted else []
    means = [row for row in summary["means"] if not sources[row["source"]].is_control] or summary["means"]
    if bases := [row for row in means if row["condition"] == "base"]:
        exhibits.add(
            "accuracy",
            f"{_span(bases)} {interval_caption(bases)}",
            bases,
            _by_source(bases, "accuracy", "Accuracy (%)", chance),
        )
    caption = " ".join([_span(means), interval_caption(means), *summary["notes"]])
    exhibits.add("conditions", caption, means, _by_source(means, "accuracy", "Accuracy (%)", chance))
    caveats = " ".join(source.caveat for source in sources.values() if source.caveat)
    for name, against, label, remark in (
        ("gains", "base", "Change from the base (points)", "A fixed permutation removes adjacency but not position."),
        (
            "costs",
            "spatial",
            "Change from intact maps (points)",
            "A scramble at test time also shifts the distribution of inputs; the orderless network was trained "
            f"under it. {caveats}",
        ),
    ):
        if rows := [row for row in summary["differences"] if row["minus"] == against]:
            caption = " ".join([_extreme(rows), interval_caption(rows), remark.strip(), *cautions])
            exhibits.add(name, caption, rows, _by_source(rows, "difference", label))
    _wide(exhibits, summary["means"], sources)
    if summary["curve"]:
        _curve(exhibits, summary["curve"], chance, cautions)


def _wide(exhibits: Exhibits, means: Rows, sources: dict[str, Source]) -> None:
    rows: list[dict[str, Any]] = [
        row | {"parameters": parameters}
        for row in means
        if row["condition"] == "base" and (parameters := sources[row["source"]].parameters)
    ]
    wide = [row for row in rows if sources[row["source"]].is_control]
    if not wide:
        return
    figure, ((axes,),) = panels(1, 1, 5.4, 3.1)
    for row in rows:
        style: dict[str, Any] = source_style(row["source"]) | {"linestyle": "none", "markersize": 7}
        plot_intervals(axes, [row["parameters"] / 1e6], [row], "accuracy", label=row["source"], **style)
    axes.set(xlabel="Parameters (millions)", ylabel="Accuracy (%)")
    figure.legend(loc="outside right center")
    shown = [
        row
        for row in rows
        if row in wide or row["source"] == "erf227" or any(w["source"] == f"{row['source']}-wide" for w in wide)
    ]
    scores = "; ".join(f"{r['source']} {r['accuracy']:.1%} with {r['parameters'] / 1e6:.2f} M" for r in shown)
    caption = f"A wide base has about as many parameters as ERF227: {scores}. {interval_caption(rows)}"
    exhibits.add("wide", caption, rows, figure)


def _curve(exhibits: Exhibits, rows: Rows, chance: float, cautions: list[str]) -> None:
    figure, (pair,) = panels(1, 2, 6.4, 3.3, sharey=True)
    sources = distinct(rows, "source")
    titles = {"local": "Positions shuffled inside tiles", "tiles": "Whole tiles shuffled"}
    for axes, (family, title) in zip(pair, titles.items(), strict=True):
        for source in sources:
            own = [row for row in rows if (row["source"], row["family"]) == (source, family)]
            label = source if family == "local" else None
            plot_intervals(axes, [row["pixels"] for row in own], own, "accuracy", label=label, **source_style(source))
        axes.set(xscale="log", title=title, xlabel="Tile side (image pixels)")
        ticks = sorted({row["pixels"] for row in rows if row["family"] == family})
        ticks = [tick for tick, after in zip(ticks, [*ticks[1:], 1e9], strict=True) if after / tick > 1.25]
        axes.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
        axes.minorticks_off()
        mark_chance(axes, chance, family == "local")
    pair[0].set_ylabel("Accuracy (%)")
    legend_below(figure, sources)
    sentences = []
    for source in sources:
        loss, pixels = scale_of(rows, source)
        sentences.append(f"{source} {-100 * loss:+.1f} points" + f", half of it by {pixels:.0f} px" * (loss > 0.02))
    caption = f"The spatial follow-up, tested on scrambled maps. Shuffling the whole map: {'; '.join(sentences)}."
    exhibits.add("scramble-size", " ".join([caption, interval_caption(rows), *cautions]), rows, figure)


def scale_of(curve: Rows, source: str) -> tuple[float, float]:
    """What shuffling the whole map costs, and the side in pixels of the smallest tiles that cost half of that."""
    own = [row for row in curve if (row["source"], row["family"]) == (source, "local")]
    loss = own[0]["accuracy"] - own[-1]["accuracy"]
    return loss, next(row for row in own if own[0]["accuracy"] - row["accuracy"] >= loss / 2)["pixels"]
