"""The figures of an evaluation."""

from collections import Counter

import numpy as np

from cache_tool.exhibits import Exhibits, mark_chance, panels, plot_intervals, short, source_style
from cache_tool.tables import Rows, distinct
from followup.statistics import interval_caption

MOST_NAMED = 25  # Classes along an axis.
MOST_PANELS = 12


def transfer(exhibits: Exhibits, rows: Rows, name: str, images: int, classes: int) -> None:
    figure, ((axes,),) = panels(1, 1, min(12, max(5.4, 0.7 * len(rows) + 1.5)), 3.4)
    for place, row in enumerate(rows):
        style, first = source_style(row["condition"]), place == 0
        before = {"accuracy": row["original"], "low": row["original_low"], "high": row["original_high"]}
        label = "the dataset's test images" if first else None
        plot_intervals(axes, [place - 0.12], [before], "accuracy", markerfacecolor="white", label=label, **style)
        plot_intervals(axes, [place + 0.12], [row], "accuracy", label=short(name) if first else None, **style)
    mark_chance(axes, 1 / classes)
    several = len(distinct(rows, "source")) > 1
    names = [f"{short(row['source'])}\n" * several + row["condition"] for row in rows]
    axes.set_xticks(range(len(rows)), names, rotation=30, ha="right")
    axes.set(ylabel="Accuracy (%)", xlim=(-0.5, len(rows) - 0.5))
    figure.legend(loc="outside upper center", ncols=3)
    best = max(rows, key=lambda row: row["accuracy"])
    caption = (
        f"On {images:,} images of {name}, the highest accuracy is {best['accuracy']:.1%} ({best['source']}, "
        f"{best['condition']}), where the dataset's own test images give {best['original']:.1%}."
    )
    exhibits.add("transfer", f"{caption} {interval_caption(rows)}", rows, figure)


def confusions(
    exhibits: Exhibits, counts: dict[tuple[str, str], Counter[tuple[int, int]]], classes: list[str], name: str
) -> None:
    true = sorted({label for own in counts.values() for label, _ in own})
    given = sorted({label for own in counts.values() for pair in own for label in pair})
    given = list(range(len(classes))) if len(classes) <= MOST_NAMED else given
    line, column = ({label: place for place, label in enumerate(labels)} for labels in (true, given))
    shown = min(len(counts), MOST_PANELS)
    across = min(3, shown)
    down = -(-shown // across)
    figure, grid = panels(down, across, 2.3 * across + 1.8, 2.2 * down + 1.0, sharex=True, sharey=True)
    rows, pictures = [], []
    for place, ((source, condition), own) in enumerate(counts.items()):
        totals = Counter[int]()
        for (label, _), count in own.items():
            totals[label] += count
        shares = {pair: count / totals[pair[0]] for pair, count in sorted(own.items())}
        about = {"source": source, "condition": condition}
        rows += [about | {"class": classes[a], "predicted": classes[b], "share": s} for (a, b), s in shares.items()]
        if place < shown:
            matrix = np.zeros((len(true), len(given)), np.float32)
            for (a, b), share in shares.items():
                matrix[line[a], column[b]] = 100 * share
            pictures.append(grid.flat[place].imshow(matrix, cmap="Blues", vmin=0, vmax=100, aspect="auto"))
            grid.flat[place].set_title(f"{short(source)}, {condition}")
    for place, axes in enumerate(grid.flat):
        axes.set(visible=place < shown, xticks=[], yticks=[])
        if len(given) <= MOST_NAMED:
            axes.set_xticks(range(len(given)), [short(classes[label], 14) for label in given], rotation=90, size=7)
            axes.set_yticks(range(len(true)), [short(classes[label], 14) for label in true], size=7)
            axes.tick_params(labelbottom=place + across >= shown)
    figure.supxlabel("Predicted class", size=9)
    figure.supylabel("True class", size=9)
    figure.colorbar(pictures[0], ax=grid, shrink=0.7, label="Share of the class (%)")
    caption = f"What each class of {name} is taken for, over all seeds and repeats."
    exhibits.add("confusions", caption + f" The figure shows the first {shown}." * (shown < len(counts)), rows, figure)
