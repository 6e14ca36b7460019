"""The figures of ``shape``."""

from collections.abc import Sequence
from typing import Any

from analysis.methods.reliance.figures import depth_by_scale
from analysis.methods.shape.categories import HUMANS
from cache_tool.exhibits import Exhibits, panels, plot_intervals, short, styles_apart
from cache_tool.tables import Rows, distinct

CREDIT = "The stimuli and the people's trials are from Geirhos et al. (2019)."
_PEOPLE = {"color": "#B2182B", "marker": "o"}


def _styles(sources: Sequence[str]) -> dict[str, dict[str, Any]]:
    return styles_apart([source for source in sources if source != HUMANS]) | {HUMANS: _PEOPLE}


def bias(exhibits: Exhibits, categories: Rows, rows: Rows) -> None:
    people = sorted((row for row in categories if row["source"] == HUMANS), key=lambda row: row["shape_bias"])
    names = [*(row["category"] for row in people if row["category"] != "all"), "all"]
    names = list(dict.fromkeys(names + distinct(categories, "category")))
    figure, ((axes,),) = panels(1, 1, 5.8, 5.0)
    styles = _styles(distinct(rows, "source"))
    for source in distinct(categories, "source"):
        own = [row for row in categories if row["source"] == source]
        points = [100 * row["shape_bias"] for row in own], [names.index(row["category"]) for row in own]
        if source in styles:
            axes.plot(*points, linestyle="none", markersize=6, label=short(source, 30), clip_on=False, **styles[source])
            axes.axvline(points[0][0], color=styles[source]["color"], linewidth=1, zorder=0)
        else:
            label = "each person" if source == "person 1" else None
            axes.plot(*points, "|", color=_PEOPLE["color"], alpha=0.4, markersize=8, label=label, zorder=1)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(101, -1), xlabel="Shape decisions (%), among those for the shape or the texture", ylabel="Shape")
    axes.secondary_xaxis("top", (lambda x: 100 - x, lambda x: 100 - x)).set_xlabel("Texture decisions (%)")
    axes.grid(axis="y", color="#EEEEEE")
    figure.legend(loc="outside lower center", ncols=2)
    biases = [
        f"{row['source']} {row['shape_bias']:.1%} ({row['shape_bias_low']:.1%} to {row['shape_bias_high']:.1%})"
        for row in rows
        if row["shape_bias"] is not None
    ]
    caption = f"Shape bias, with 95% intervals over images: {'; '.join(biases)}. Lines mark those values. {CREDIT}"
    exhibits.add("shape-bias", caption, categories, figure)


def tests(exhibits: Exhibits, rows: Rows) -> None:
    figure, (pair,) = panels(1, 2, 6.4, 3.4)
    names, styles = distinct(rows, "test"), _styles(distinct(rows, "source"))
    measures = (("accuracy", 100, "Shape named rightly (%)"), ("error_consistency", 1, "Error consistency with people"))
    for axes, (key, factor, title) in zip(pair, measures, strict=True):
        for place, (source, style) in enumerate(styles.items()):
            own = [
                row | {"low": row[f"{key}_low"], "high": row[f"{key}_high"]} for row in rows if row["source"] == source
            ]
            x = [n + 0.5 * ((place + 0.5) / len(styles) - 0.5) for n in range(len(names))]
            label = short(source, 30) if key == "accuracy" else None
            plot_intervals(axes, x, own, key, factor, linestyle="none", label=label, **style)
        axes.axhline(100 / 16 if key == "accuracy" else 0, color="#999999", linewidth=0.8, linestyle=":")
        axes.set_xticks(range(len(names)), names)
        axes.set(ylabel=title, xlim=(-0.5, len(names) - 0.5))
    pair[0].set_ylim(0, 100)
    figure.legend(loc="outside lower center", ncols=2)
    scores = [
        f"{source} " + " and ".join(f"{row['accuracy']:.0%}" for row in [r for r in rows if r["source"] == source][1:])
        for source in styles
    ]
    caption = (
        f"Accuracy on edges and on silhouettes: {'; '.join(scores)}. Error consistency is Cohen's kappa with each "
        "person, and for people with each other. Dotted lines are chance, and bars are 95% intervals over images."
    )
    exhibits.add("shape-tests", caption, rows, figure)


def scrambled(exhibits: Exhibits, rows: Rows, notes: Sequence[str]) -> None:
    caption = "The shape bias when tiles are shuffled at a layer. It falls where later layers need their arrangement."
    figure = depth_by_scale(rows, "shape_bias", "Shape bias (%)")
    exhibits.add("shape-scrambled", " ".join([caption, *notes]), rows, figure)
