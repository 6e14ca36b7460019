"""The figures of class sensitivity (the paper's Figure 2)."""

from typing import Any

import numpy as np

from analysis.methods.classes.groups import GROUPS
from cache_tool.exhibits import COLOURS, Exhibits, label_sources, panels, short, show_picture, source_style, wrapped
from cache_tool.tables import Rows, distinct


def draw_all(exhibits: Exhibits, summary: dict[str, Any], pictures: dict[int, np.ndarray]) -> None:
    rows, sources = summary["rows"], list(summary["groups"])
    for place, source in enumerate(sources):
        note = " ".join(note for note in summary["notes"] if note.startswith(f"{source}:"))
        _examples(exhibits, [row for row in rows if row["source"] == source], pictures, note, str(place + 1))
    if grouped := [row for row in rows if row["group"]]:
        _ratios(exhibits, grouped, sources)
        if len(sources) > 1:
            _overlaps(exhibits, summary["overlaps"], sources)
    reference = summary["reference"]
    if others := [row for row in rows if row["source"] != reference]:
        tests = [test for test in summary["tests"] if test["against_base"] == reference]
        _against_base(
            exhibits, "f1-reference", others, "held_out_reference", f"F1 of the {short(reference)} base", tests
        )
    tests = [test for test in summary["tests"] if test["against_base"] == "follow-up"]
    _against_base(exhibits, "f1-followup", rows, "held_out_followup", "F1 with the follow-up", tests)


def _examples(exhibits: Exhibits, rows: Rows, pictures: dict[int, np.ndarray], note: str, part: str) -> None:
    groups = {group: [row for row in rows if row["group"] == group] for group in GROUPS}
    groups["insensitive"].reverse()
    count = max(map(len, groups.values()))
    if not count:
        exhibits.add("classes", note, rows, None, part)
        return
    columns = min(count, 7)
    lines = -(-count // columns)
    figure, grid = panels(2 * lines, columns, max(columns, 6) * 0.95, 2.6 * lines + 0.3)
    for axes in grid.flat:
        show_picture(axes, None)
    for half, (group, members) in enumerate(groups.items()):
        grid[half * lines, 0].set_ylabel(group if members else f"none {group}", color=COLOURS[group], weight="bold")
        for place, row in enumerate(members):
            axes = grid[half * lines + place // columns, place % columns]
            show_picture(axes, pictures[row["label"]], COLOURS[group])
            axes.set_title(f"{wrapped(row['class'])}\n{row['ratio']:.2f}", size=7.5)
    figure.suptitle(f"{rows[0]['source']}: F1 after scrambling / before", size=9)
    ends = " and ".join(f"{own[0]['class']} {own[0]['ratio']:.0%}" for own in groups.values() if own)
    caption = f"The share of F1 that scrambling leaves at {rows[0]['source']}: {ends}. {note}"
    exhibits.add("classes", caption.strip(), rows, figure, part)


def _ratios(exhibits: Exhibits, rows: Rows, sources: list[str]) -> None:
    figure, ((axes,),) = panels(1, 1, 5.4, 3.1)
    sentences = []
    for shift, group in zip((-0.12, 0.12), GROUPS, strict=True):
        own = [row for row in rows if row["group"] == group]
        x = [sources.index(row["source"]) + shift for row in own]
        axes.scatter(x, [row["ratio"] for row in own], s=16, alpha=0.75, label=group, **source_style(group))
        medians = {
            s: np.median([r["ratio"] for r in own if r["source"] == s])
            for s in sources
            if any(r["source"] == s for r in own)
        }
        listed = ", ".join(f"{ratio:.2f} at {source}" for source, ratio in medians.items())
        sentences.append(f"{group} {listed}" if listed else f"no class is {group}")
    label_sources(axes, sources)
    axes.set(ylabel="F1 after scrambling / before", ylim=(-0.03, None))
    figure.legend(loc="outside right center")
    exhibits.add(
        "ratios", f"One point for each class in a source's own groups. Medians: {'; '.join(sentences)}.", rows, figure
    )


def _overlaps(exhibits: Exhibits, rows: Rows, sources: list[str]) -> None:
    figure, (pair,) = panels(1, 2, 6.0, 3.0)
    sentences = []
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
        sentences.append(f"{shared[np.triu_indices(len(sources), 1)].mean():.1f} {group} classes")
    caption = f"Two sources share {' and '.join(sentences)} on average. The diagonal has each group's size."
    exhibits.add("overlaps", caption, rows, figure)


def _against_base(exhibits: Exhibits, name: str, rows: Rows, key: str, label: str, tests: Rows) -> None:
    sources = distinct(rows, "source")
    columns = len(sources) if len(sources) < 4 else -(-len(sources) // -(-len(sources) // 3))
    lines = -(-len(sources) // columns)
    figure, grid = panels(lines, columns, max(4.6, 2 * columns), 0.9 + 2 * lines, sharex=True, sharey=True)
    for axes in grid.flat[len(sources) :]:
        axes.set_visible(False)
    for axes, source in zip(grid.flat, sources, strict=False):
        axes.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=0.8, zorder=0)
        for group in (None, *GROUPS):
            own = [row for row in rows if (row["source"], row["group"]) == (source, group)]
            style = source_style(group) if group else {"color": "#BBBBBB"}
            legend = (group or "other classes") if source == sources[0] else None
            axes.scatter([row["held_out_base"] for row in own], [row[key] for row in own], s=12, label=legend, **style)
        axes.set(title=short(source), aspect="equal", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    figure.supxlabel("F1 of the base", size=9)
    figure.supylabel(label, size=9)
    figure.legend(loc="outside upper center", ncols=3)
    gains = {group: [row[key] - row["held_out_base"] for row in rows if row["group"] == group] for group in GROUPS}
    sentences = [
        f"{group.capitalize()} classes gain {np.mean(gain):+.2f} F1 on average."
        for group, gain in gains.items()
        if gain
    ]
    done = [f"{test['source']} {test['group']} p = {test['p']:.2g}" for test in tests if test["p"] is not None]
    sentences += [f"Paired tests: {'; '.join(done)}."] if done else []
    sentences += (
        [f"{len(tests) - len(done)} of {len(tests)} groups are not testable."] if len(done) < len(tests) else []
    )
    sentences.append("These scores are from the half of the test images that did not choose the groups.")
    exhibits.add(name, " ".join(sentences), rows, figure)
