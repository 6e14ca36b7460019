"""The answer for one dataset: a few sentences that its results allow, and one figure."""

from typing import Any

import numpy as np

from cache_tool.errors import some_of
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit, Result
from cache_tool.results.style import COLOURS, mark_chance, short, show_picture, thumbnail
from cache_tool.tables import Row, Rows
from followup.ablation.figures import scale_of

_BARS = {
    "base": "base",
    "spatial": "follow-up",
    "test-global": "on scrambled\nmaps",
    "orderless": "trained with\nno order",
}


def _points(row: Row, sign: int = 1) -> str:
    low, high = sorted(100 * sign * row[end] for end in ("low", "high"))
    return f"{100 * sign * row['difference']:.1f} points ({low:.1f} to {high:.1f})"


def _verdict(changes: dict[str, Row]) -> str:
    """The orderless control decides where there is one, because a scramble at test time also shifts the inputs."""
    control = changes.get("orderless") or changes.get("test-global")
    if control is None:
        return "Without the orderless or test-global condition, these results cannot tell whether positions are used."
    if control["high"] >= 0:
        most = 100 * abs(min(0, control["low"]))
        return f"There is no evidence that positions help: they are worth at most {most:.1f} points."
    if "orderless" in changes:
        return f"Positions are used: they are worth {_points(control, -1)} over the same network with no order."
    return "Positions are used."


def sentences(
    ablation: dict[str, Any], ranking: dict[str, Any] | None, source: str, caveat: str, images: int
) -> list[str]:
    """What the summaries of an ablation and of a ranking of classes say about one source, and then their limits."""
    means = {row["condition"]: row for row in ablation["means"] if row["source"] == source}
    changes = {row["condition"]: row for row in ablation["differences"] if row["source"] == source}
    said = [_verdict(changes)]
    if gain := changes.get("spatial"):
        scores = f"{means['base']['accuracy']:.1%} by itself and {means['spatial']['accuracy']:.1%} with a follow-up"
        said.append(f"{source} scores {scores}, a change of {_points(gain)}.")
    if cost := changes.get("test-global"):
        said.append(f"Scrambling the follow-up's input at test time costs {_points(cost, -1)}.")
        if cost["high"] < 0 and any(row["source"] == source for row in ablation["curve"]):
            said.append(
                f"Shuffling inside tiles of {scale_of(ablation['curve'], source)[1]:.0f} px costs half of that or more."
            )
        last = [row for row in ablation["differences"] if row["condition"] == "test-global"][-1]
        said += [f"At {last['source']}, the cost is {_points(last, -1)}."] * (last is not cost)
    if ranked := [row for row in (ranking or {}).get("rows", ()) if row["source"] == source]:
        if sensitive := [f"{row['class']} ({row['ratio']:.0%})" for row in ranked if row["group"] == "sensitive"]:
            said.append(f"The classes that keep least of their F1 under scrambling are {some_of(sensitive, 3)}.")
        else:
            said.append("No single class that is reliably recognised loses significantly by scrambling.")
    seeds = max(row["seeds"] for row in means.values())
    covered = f"{seeds} seeds" if seeds > 1 else "one seed, so they leave out the variation between trainings"
    limits = [f"The intervals (95%) are over {images:,} test images and {covered}.", caveat]
    if "test-global" in changes and "orderless" not in changes:
        limits.append("Part of that cost may come from the unfamiliar inputs, which the orderless condition rules out.")
    if not means.get("spatial", {}).get("fitted", True):
        limits.append("The follow-up was still learning, so more epochs may change this.")
    return [*said, " ".join(filter(None, limits))]


def as_colours(maps: np.ndarray) -> np.ndarray:
    """A (C, H, W) map as (H, W, 3) uint8, from its first three principal components."""
    vectors = maps.reshape(len(maps), -1).T
    components = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)[0][:, :3]
    components = np.pad(components - np.median(components, 0), [(0, 0), (0, 3 - components.shape[1])])
    usual = np.quantile(np.abs(components), 0.85) + 1e-3 * np.abs(components).max()  # A few huge vectors set no scale.
    return (127.5 * (1 + np.tanh(components / (usual or 1)))).astype(np.uint8).reshape(*maps.shape[1:], 3)


def state_answer(
    ablation: dict[str, Any], ranking: dict[str, Any] | None, source: str, caveat: str, images: int, chance: float,
    example: tuple[np.ndarray, np.ndarray] | None,
) -> Result:  # fmt: skip
    """The ``sentences`` and the figure for one source. ``example`` is a test image and its map."""
    rows = [row for name in _BARS for row in ablation["means"] if (row["source"], row["condition"]) == (source, name)]
    caption, pictures = "The bars are test accuracy with 95% intervals, and the dotted line is chance.", {}
    if example:
        colours = as_colours(example[1])
        shuffled = np.random.default_rng(0).permutation(colours.reshape(-1, 3)).reshape(colours.shape)
        pictures = {
            "A test image": thumbnail(example[0], 224),
            f"Its map at {short(source.rpartition('/')[2], 12)}": colours,
            "The map, scrambled": shuffled,
        }
        caption = f"In the map, similar feature vectors have similar colours. Scrambling only moves them. {caption}"
    exhibit = Exhibit("answer", caption, rows, pictures_and_bars(pictures, rows, chance))
    return Result({"sentences": sentences(ablation, ranking, source, caveat, images)}, [exhibit])


@drawing
def pictures_and_bars(canvas: Canvas, pictures: dict[str, np.ndarray], rows: Rows, chance: float) -> None:
    widths = [1] * len(pictures) + [2.3]
    ((*frames, bars),) = canvas.panels(1, len(widths), 8.2 if pictures else 4, 2.4, width_ratios=widths)
    for axes, (title, picture) in zip(frames, pictures.items(), strict=True):
        show_picture(axes, picture, side=224)
        axes.set_title(title)
    for place, row in enumerate(rows):
        arms = 100 * np.abs([[row["accuracy"] - row["low"]], [row["high"] - row["accuracy"]]])
        bars.bar(place, 100 * row["accuracy"], 0.65, yerr=arms, color=COLOURS[row["condition"]], capsize=2)
    mark_chance(bars, chance)
    bars.set_xticks(range(len(rows)), [_BARS[row["condition"]] for row in rows], size=8)
    bars.set_ylabel("Accuracy (%)")
