"""The figures of class sensitivity (the paper's Figure 2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from analysis.methods.classes.groups import GROUPS
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import COLOURS, label_sources, short, show_picture, source_style, wrapped
from cache_tool.tables import Row, Rows, distinct


def exhibits_of(summary: dict[str, Any], pictures: dict[int, np.ndarray], cautions: Sequence[str]) -> list[Exhibit]:
    """``pictures`` has an example of each class in a group, by label. The ``cautions`` stand in the first caption."""
    rows, sources, reference = summary["rows"], list(summary["groups"]), summary["reference"]
    exhibits = []
    for place, source in enumerate(sources):
        notes = [note for note in summary["notes"] if note.startswith(f"{source}:")] + ([] if place else [*cautions])
        exhibits.append(_examples([row for row in rows if row["source"] == source], pictures, notes, str(place + 1)))
    if grouped := [row for row in rows if row["group"]]:
        exhibits.append(_ratios(grouped, sources))
        if len(sources) > 1:
            exhibits.append(_overlaps(summary["overlaps"], sources))
    others = [row for row in rows if row["source"] != reference]
    for name, compared, rival, label in (
        ("reference", others, reference, f"F1 of the {short(reference)} base"),
        ("followup", rows, "follow-up", "F1 with the follow-up"),
    ):
        if compared:
            tests = [test for test in summary["tests"] if test["against_base"] == rival]
            exhibits.append(_gains(name, compared, label, tests))
    return exhibits


def _examples(rows: Rows, pictures: dict[int, np.ndarray], notes: list[str], part: str) -> Exhibit:
    groups = {group: [row for row in rows if row["group"] == group] for group in GROUPS}
    groups["insensitive"].reverse()
    if not any(groups.values()):
        return Exhibit("classes", " ".join(notes), rows, None, part)
    source = rows[0]["source"]
    ends = " and ".join(f"{members[0]['class']} {members[0]['ratio']:.0%}" for members in groups.values() if members)
    caption = " ".join([f"The share of F1 that scrambling leaves at {source}: {ends}.", *notes])
    return Exhibit("classes", caption, rows, group_examples(groups, pictures, source), part)


@drawing
def group_examples(canvas: Canvas, groups: dict[str, list[Row]], pictures: dict[int, np.ndarray], source: str) -> None:
    count = max(map(len, groups.values()))
    columns = min(count, 7)
    lines = -(-count // columns)
    grid = canvas.panels(2 * lines, columns, max(columns, 6) * 0.95, 2.6 * lines + 0.3)
    for axes in grid.flat:
        show_picture(axes, None)
    for half, (group, members) in enumerate(groups.items()):
        grid[half * lines, 0].set_ylabel(group if members else f"none {group}", color=COLOURS[group], weight="bold")
        for place, row in enumerate(members):
            axes = grid[half * lines + place // columns, place % columns]
            show_picture(axes, pictures[row["label"]], COLOURS[group])
            axes.set_title(f"{wrapped(row['class'])}\n{row['ratio']:.2f}", size=7.5)
    canvas.title(f"{source}: F1 after scrambling / before")


def _ratios(rows: Rows, sources: list[str]) -> Exhibit:
    sentences = []
    for group in GROUPS:
        members = [row for row in rows if row["group"] == group]
        medians = ", ".join(
            f"{np.median([row['ratio'] for row in members if row['source'] == source]):.2f} at {source}"
            for source in distinct(members, "source")
        )
        sentences.append(f"{group} {medians}" if medians else f"no class is {group}")
    caption = f"One point for each class in a source's own groups. Medians: {'; '.join(sentences)}."
    return Exhibit("ratios", caption, rows, ratios_by_source(rows, sources))


@drawing
def ratios_by_source(canvas: Canvas, rows: Rows, sources: list[str]) -> None:
    ((axes,),) = canvas.panels(1, 1, 5.4, 3.1)
    for shift, group in zip((-0.12, 0.12), GROUPS, strict=True):
        members = [row for row in rows if row["group"] == group]
        x = [sources.index(row["source"]) + shift for row in members]
        axes.scatter(x, [row["ratio"] for row in members], s=16, alpha=0.75, label=group, **source_style(group))
    label_sources(axes, sources)
    axes.set(ylabel="F1 after scrambling / before", ylim=(-0.03, None))
    canvas.legend(below=False)


def _overlaps(rows: Rows, sources: list[str]) -> Exhibit:
    pairs = [row for row in rows if row["first"] != row["second"]]
    means = [
        f"{np.mean([row['shared'] for row in pairs if row['group'] == name]):.1f} {name} classes" for name in GROUPS
    ]
    caption = f"Two sources share {' and '.join(means)} on average. The diagonal has each group's size."
    return Exhibit("overlaps", caption, rows, shared_classes(rows, sources))


@drawing
def shared_classes(canvas: Canvas, rows: Rows, sources: list[str]) -> None:
    (pair,) = canvas.panels(1, 2, 6.0, 3.0)
    for axes, group in zip(pair, GROUPS, strict=True):
        shared = np.zeros((len(sources), len(sources)), int)
        for row in (row for row in rows if row["group"] == group):
            a, b = sources.index(row["first"]), sources.index(row["second"])
            shared[a, b] = shared[b, a] = row["shared"]
        axes.imshow(shared, cmap="Blues", vmin=0, vmax=1.8 * max(1, shared.max()))
        for (y, x), count in np.ndenumerate(shared):
            axes.text(x, y, str(count), ha="center", va="center")
        label_sources(axes, sources)
        axes.set_yticks(range(len(sources)), [label.get_text() for label in axes.get_xticklabels()])
        axes.set_title(group)


def _gains(name: str, rows: Rows, label: str, tests: Rows) -> Exhibit:
    key = f"held_out_{name}"
    sentences = [
        f"{group.capitalize()} classes gain {np.mean(gains):+.2f} F1 on average."
        for group in GROUPS
        if (gains := [row[key] - row["held_out_base"] for row in rows if row["group"] == group])
    ]
    if done := [f"{test['source']} {test['group']} p = {test['p']:.2g}" for test in tests if test["p"] is not None]:
        sentences.append(f"Paired tests: {'; '.join(done)}.")
    if len(done) < len(tests):
        sentences.append(f"{len(tests) - len(done)} of {len(tests)} groups are not testable.")
    sentences.append("These scores are from the half of the test images that did not choose the groups.")
    return Exhibit(f"f1-{name}", " ".join(sentences), rows, against_base(rows, key, label))


@drawing
def against_base(canvas: Canvas, rows: Rows, key: str, label: str) -> None:
    """A panel for each source, with a point for each class."""
    sources = distinct(rows, "source")
    lines = -(-len(sources) // 3)
    columns = -(-len(sources) // lines)
    grid = canvas.panels(lines, columns, max(4.6, 2 * columns), 0.9 + 2 * lines, sharex=True, sharey=True)
    for axes in grid.flat[len(sources) :]:
        axes.set_visible(False)
    for place, (axes, source) in enumerate(zip(grid.flat, sources, strict=False)):
        axes.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=0.8, zorder=0)
        for group in (None, *GROUPS):
            members = [row for row in rows if (row["source"], row["group"]) == (source, group)]
            style = source_style(group) if group else {"color": "#BBBBBB"}
            x, y = ([row[name] for row in members] for name in ("held_out_base", key))
            axes.scatter(x, y, s=12, label=group or "other", **style)
        axes.set(title=short(source), aspect="equal", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set_ylabel("" if place % columns else label)
        if place + columns >= len(sources):
            axes.set_xlabel("F1 of the base")
            axes.tick_params(labelbottom=True)
    canvas.legend()
