"""The differences between networks or sets of images, and the sentence that sums up ``reliance``."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from analysis.methods.reliance.measures import LEAST_IMAGES
from analysis.methods.reliance.rows import Run, is_finding, is_used
from cache_tool.results.intervals import columns, difference
from cache_tool.tables import Row, Rows, distinct

MOST_PAIRED = 8  # Of more networks or sets, each is compared only with the first and with the one before it.
MOST_CLAUSES = 6
DIFFERENCE_RULE = (
    "A difference is claimed where its interval of similarity, widened for the number of comparisons (Bonferroni), "
    "leaves out 0, and kappa, if there is one, points the same way."
)


def _pairs(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """The sets under each network, and then the networks on each set. The later of a pair comes first."""
    groups = defaultdict[tuple[int, str], list[Run]](list)
    for run in runs:
        groups[0, run.source].append(run)
        groups[1, run.images.name].append(run)
    for _, group in sorted(groups.items(), key=lambda item: item[0][0]):
        for earlier, later in combinations(range(len(group)), 2):
            if len(group) <= MOST_PAIRED or earlier in (0, later - 1):
                yield group[later], group[earlier]


def _experiment(row: Row) -> Row:
    return {name: row[name] for name in ("layer", "grid", "change", "method")}


def _compare(run: Run, other: Run) -> Iterator[tuple[Row, bool]]:
    """A row for each experiment that both have, and whether both are findings there."""
    pictures = [side.measured.pictures[side.kept] for side in (run, other)]
    paired = run.images.name == other.images.name or np.array_equal(*pictures)
    same_labelled = paired and np.array_equal(run.truth[0] >= 0, other.truth[0] >= 0)
    theirs = {tuple(_experiment(scored.row).values()): scored for scored in other.scored[1:]}
    for ours in run.scored:
        match = theirs.get(tuple(_experiment(ours.row).values()))
        if not (match and ours.passes and match.passes and (ours.ran or match.ran)):
            continue
        row: Row = {"source": run.source, "images": run.images.name}
        row |= {"minus_source": other.source, "minus_images": other.images.name} | _experiment(ours.row)
        row |= {"readout": ours.row["readout"], "minus_readout": match.row["readout"], "paired": bool(paired)}
        for name in ("similarity", "kappa", "agreement", "accuracy"):
            first, second = ours.estimates.get(name), match.estimates.get(name)
            pairing = same_labelled if name == "accuracy" else paired
            row |= columns(first and second and difference(first, second, pairing), name)
        yield row, is_finding(ours.row) and is_finding(match.row)


def differences(runs: Sequence[Run]) -> list[Row]:
    """One run minus another. ``differs`` follows ``DIFFERENCE_RULE``, and is null where either side is no finding."""
    compared = [pair for runs_of_pair in _pairs(runs) for pair in _compare(*runs_of_pair)]
    tests = np.bincount([row["source"] == row["minus_source"] for row, sound in compared if sound], minlength=2)
    for row, sound in compared:
        row["differs"] = None
        if sound:
            value, widening = row["similarity"], ndtri(0.025 / tests[int(row["source"] == row["minus_source"])])
            arm = abs(value - row["similarity_low" if value > 0 else "similarity_high"]) * widening / ndtri(0.025)
            row["differs"] = bool(abs(value) > max(arm, 1e-4) and (row["kappa"] is None or row["kappa"] * value > 0))
    return [row for row, _ in compared]


def listing(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def square(grid: int) -> str:
    return f"{grid}\N{MULTIPLICATION SIGN}{grid}"


def _place(row: Row) -> str:
    """An experiment in words."""
    where = {"pixels": "the pixels", "all": "all blocks"}.get(row["layer"], row["layer"])
    return f"{square(row['grid'])} tiles at {where}" if row["change"] == "shuffle" else f"{row['change']} at {where}"


def _use(rows: Rows) -> str:
    """What the rows of one network on one set show."""
    if rows[0]["one_answer"]:
        return "gives nearly one answer (no finding)"
    if rows[0]["similarity"] is None:
        return f"has under {LEAST_IMAGES} distinct images to go by (no finding)"
    if not (findings := list(filter(is_finding, rows))):
        return "gives no finding"
    if not (shuffles := [row for row in findings if row["change"] == "shuffle"]):
        worst = min(findings, key=lambda row: (row["layer"] == "all", row["similarity"]))
        return f"loses most to {_place(worst)} (similarity {worst['similarity']:.2f})"
    if not (used := list(filter(is_used, shuffles))):
        return "shows no clear use of arrangement"
    layer = max(used, key=lambda row: row["depth"])["layer"]
    grids = listing([square(row["grid"]) for row in used if row["layer"] == layer])
    return f"uses arrangement {'at the pixels' if layer == 'pixels' else f'as deep as {layer}'} ({grids} tiles)"


def _uses(rows: Rows) -> list[str]:
    """A clause for each network and finding, with the sets that it holds on. Networks that are alike share one."""
    sets, lines = distinct(rows, "images"), defaultdict[tuple[str, str], list[Row]](list)
    for row in rows:
        lines[row["source"], row["images"]].append(row)
    sets_of = defaultdict[tuple[str, str], list[str]](list)
    for (source, images), line in lines.items():
        sets_of[source, _use(line)].append(images)
    sources_of = defaultdict[str, list[str]](list)
    for (source, use), names in sets_of.items():
        sources_of[f"{use} on {listing(names)}" if len(sets) > 1 else use].append(source)
    clauses = [f"{'each of ' * (len(names) > 1)}{listing(names)} {use}" for use, names in sources_of.items()]
    if len(clauses) > MOST_CLAUSES:
        clauses[MOST_CLAUSES - 1 : -1] = [f"{len(clauses) - MOST_CLAUSES} more findings are in the table"]
    if len(sets) == 1 and sets != ["images"]:  # That is the name of a set that has none.
        clauses[0] = f"On {sets[0]}, {clauses[0]}"
    return clauses


def _contrast(rows: Rows, compared: Rows) -> str:
    """Whether the sets differ or, if there is one set, the networks."""
    column, things = ("images", "sets") if len(distinct(rows, "images")) > 1 else ("source", "networks")
    tested = [row for row in compared if row["differs"] is not None and row[column] != row[f"minus_{column}"]]
    if not tested:
        return ""
    if not (claimed := [row for row in tested if row["differs"]]):
        return f"the {things} do not clearly differ"
    largest = max(claimed, key=lambda row: abs(row["similarity"]))
    sign = 1 if largest["similarity"] > 0 else -1
    more, less = (largest[column], largest[f"minus_{column}"])[::sign]
    low, high = sorted(sign * largest[f"similarity_{end}"] for end in ("low", "high"))
    under = f" in {largest['source']}" * (things == "sets" and len(distinct(rows, "source")) > 1)
    return (
        f"the {things} differ in {len(claimed)} of {len(tested)} comparisons, most with {_place(largest)}{under}, "
        f"where similarity is {abs(largest['similarity']):.2f} lower for {less} than for {more} "
        f"(95% interval {low:.2f} to {high:.2f})"
    )


def sentence(rows: Rows, compared: Rows) -> str:
    """At what depth and scale arrangement is used, and whether the sets differ."""
    return "; ".join(filter(None, [*_uses(rows), _contrast(rows, compared)])) + "."
