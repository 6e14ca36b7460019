"""The figures of ``shape``, and their captions."""

from collections.abc import Mapping, Sequence
from typing import Any

from analysis.methods.reliance.figures import curves
from analysis.methods.shape.categories import CATEGORIES, CONFLICT, HUMANS
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import plot_intervals, short, styles_apart
from cache_tool.tables import Rows, distinct

CREDIT = "The stimuli and the people's trials are from Geirhos et al. (2019)."
_PEOPLE = {"color": "#B2182B", "marker": "o"}
_CHANCE: Any = {"color": "#999999", "linewidth": 0.8, "linestyle": ":"}


def _told(rows: Rows, key: str) -> str:
    """The rows' values in words, leaving out networks that give nearly one answer."""
    sound = [row for row in rows if row[key] is not None and (key == "triplet_bias" or not row.get("one_answer"))]
    values = [f"{row['source']} {row[key]:.1%} ({row[f'{key}_low']:.1%} to {row[f'{key}_high']:.1%})" for row in sound]
    return "; ".join(values) or "none"


def exhibits(
    rows: Rows, categories: Rows, scrambled: Rows, readouts: Mapping[str, str | None], notes: Sequence[str]
) -> list[Exhibit]:
    """The shape bias comes first, unless no network has one."""
    conflict, edges, silhouettes = ([row for row in rows if row["test"] == test] for test in distinct(rows, "test"))
    named = "Read-outs: " + "; ".join(f"{source}, {about or 'none'}" for source, about in readouts.items()) + "."
    caveats = "".join(f" {note}" for note in notes if not note.startswith("The read-out of"))
    bias = Exhibit(
        "shape-bias",
        f"Shape bias, with 95% intervals over images: {_told(conflict, 'shape_bias')}. Lines mark those values. "
        f"{named} {CREDIT}{caveats}",
        categories, _biases(categories, conflict),
    )  # fmt: skip
    networks = [row for row in conflict if row["triplet_bias"] is not None]
    triplets = Exhibit(
        "shape-triplets",
        "The triplet bias is how often an image's embedding is nearer to another with its shape picture than to one "
        f"with its texture picture. It uses no read-out. With 95% intervals: {_told(networks, 'triplet_bias')}.",
        networks, _triplets(conflict) if networks else None,
    )  # fmt: skip
    tests = Exhibit(
        "shape-tests",
        f"Accuracy on edges: {_told(edges, 'accuracy')}. On silhouettes: {_told(silhouettes, 'accuracy')}. Error "
        "consistency is Cohen's kappa with each person, and for people with each other. Dotted lines are chance, and "
        f"bars are 95% intervals over images. {named}",
        rows, _tests(rows),
    )  # fmt: skip
    shown = [bias, triplets, tests] if any(readouts.values()) else [triplets, bias, tests]
    for key, part in (("shape_bias", ""), ("triplet_bias", "triplets")):
        if members := [row for row in scrambled if bool(row["readout"]) != bool(part)]:
            caption = (
                f"The {key.replace('_', ' ')} when tiles are shuffled at a layer. It moves from the dashed line where "
                "later layers use their arrangement. "
                f"Intact: {_told([row for row in members if row['change'] == 'none'], key)}. {named}"
            )
            drawable = any(row["change"] != "none" and row[key] is not None for row in members)
            lines = curves([row | {"images": CONFLICT} for row in members], key) if drawable else None
            shown.append(Exhibit("shape-scrambled", caption, members, lines, part))
    return shown


def _styles(rows: Rows) -> dict[str, dict[str, Any]]:
    """Each source's colour, marker and label, which names its read-out."""
    looks = styles_apart([source for source in distinct(rows, "source") if source != HUMANS]) | {HUMANS: _PEOPLE}
    labels = {row["source"]: short(row["source"], 30) + f" ({row['readout']})" * bool(row["readout"]) for row in rows}
    return {source: look | {"label": labels[source], "linestyle": "none"} for source, look in looks.items()}


@drawing
def _biases(canvas: Canvas, categories: Rows, conflict: Rows) -> None:
    people = sorted((row for row in categories if row["source"] == HUMANS), key=lambda row: row["shape_bias"])
    names = list(dict.fromkeys(distinct(people, "category") + distinct(categories, "category")))
    names, styles = sorted(names, key=lambda name: name == "all"), _styles(conflict)
    ((axes,),) = canvas.panels(1, 1, 5.8, 5.0)
    for source in distinct(categories, "source"):
        rows = [row for row in categories if row["source"] == source]
        points = [100 * row["shape_bias"] for row in rows], [names.index(row["category"]) for row in rows]
        if source in styles:
            axes.plot(*points, markersize=6, clip_on=False, **styles[source])
            axes.axvline(points[0][0], color=styles[source]["color"], linewidth=1, zorder=0)
        else:
            label = "each person" if source == "person 1" else None
            axes.plot(*points, "|", color=_PEOPLE["color"], alpha=0.4, markersize=8, label=label, zorder=1)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(101, -1), xlabel="Shape decisions (%), among those for the shape or the texture", ylabel="Shape")
    axes.secondary_xaxis("top", (lambda x: 100 - x, lambda x: 100 - x)).set_xlabel("Texture decisions (%)")
    axes.grid(axis="y", color="#EEEEEE")
    canvas.legend(columns=2)


@drawing
def _triplets(canvas: Canvas, conflict: Rows) -> None:
    styles, rows = _styles(conflict), [row for row in conflict if row["triplet_bias"] is not None]
    ((axes,),) = canvas.panels(1, 1, 5.8, 1.1 + 0.35 * len(rows))
    for place, row in enumerate(rows):
        value, low, high = (100 * row[f"triplet_bias{end}"] for end in ("", "_low", "_high"))
        axes.errorbar(value, place, xerr=[[value - low], [high - value]], capsize=3, **styles[row["source"]])
    axes.axvline(50, **_CHANCE)
    axes.set_yticks(range(len(rows)), [short(row["source"], 30) for row in rows])
    axes.set(xlim=(101, -1), ylim=(len(rows) - 0.5, -0.5), xlabel="Triplets nearer by shape than by texture (%)")


@drawing
def _tests(canvas: Canvas, rows: Rows) -> None:
    (pair,) = canvas.panels(1, 2, 6.4, 3.4)
    names, answered = distinct(rows, "test"), {row["source"] for row in rows if row["accuracy"] is not None}
    styles = {source: style for source, style in _styles(rows).items() if source in answered}
    measures = (("accuracy", 100, "Shape named rightly (%)"), ("error_consistency", 1, "Error consistency with people"))
    for axes, (key, factor, title) in zip(pair, measures, strict=True):
        for place, (source, style) in enumerate(styles.items()):
            x = [n + 0.5 * ((place + 0.5) / len(styles) - 0.5) for n in range(len(names))]
            plot_intervals(axes, x, [row for row in rows if row["source"] == source], key, factor, **style)
        axes.axhline(100 / len(CATEGORIES) if key == "accuracy" else 0, **_CHANCE)
        axes.set_xticks(range(len(names)), names)
        axes.set(ylabel=title, xlim=(-0.5, len(names) - 0.5))
    pair[0].set_ylim(0, 100)
    canvas.legend(columns=2)
