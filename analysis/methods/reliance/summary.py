"""From what networks gave for sets of images to the result of ``reliance``: its tables, figures and notes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from analysis.methods.reliance import figures
from analysis.methods.reliance.changes import Changes, saved_tiles
from analysis.methods.reliance.classes import class_rows
from analysis.methods.reliance.findings import DIFFERENCE_RULE, differences, listing, sentence, square
from analysis.methods.reliance.rows import CONTROL_COSTS, CONTROL_RULE, RULE, Run
from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.measured import Measured, picture_notes
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Rows, distinct

LEAST_IN_A_CLASS = 10  # For the figure.
_MEANINGS = {
    "similarity": "Similarity is the mean cosine between an image's changed and intact embeddings, both less the mean "
    "of its set: 1 for no change, and about 0 for an unrelated image.",
    "kappa": "Cohen's kappa between the answers for changed and intact images: 1 for no change, and 0 for chance.",
    "agreement": "The share of answers that stay the same. It has no chance level, so do not compare sets by it.",
}
_CONTROLS = {
    "tiles": "At the pixels, the control mirrors every second tile in its place, which makes the same edges.",
    "position codes": "Tokens that carry their positions are shuffled by exchanging their position codes, which gives "
    "a lower bound on the use of position; the control adds the same vectors with their channels permuted.",
}


def _runs(sets: Sequence[Images], measured: Mapping[tuple[str, str], Measured]) -> tuple[list[Run], list[str]]:
    """No network is scored on any read-out's examples, so that all are scored on the same images."""
    kept, notes = {}, []
    for images in sets:
        ours = [values for (_, name), values in measured.items() if name == images.name]
        examples = np.any([np.isin(values.pictures, values.facts["examples"]) for values in ours], axis=0)
        if examples.all():
            raise InputError(f"All images of {images.name} are among the --examples, which are never scored.")
        if examples.any():
            notes.append(f"Images of {images.name} that are left out as a read-out's examples: {examples.sum():,}.")
        kept[images.name] = images, np.flatnonzero(~examples)
    return [Run(source, kept[name][0], values, kept[name][1]) for (source, name), values in measured.items()], notes


def _readouts(runs: Sequence[Run]) -> str:
    sources: dict[str, dict[str, None]] = {}
    for run in runs:
        sources.setdefault(run.measured.facts["about"] or "none", {})[run.source] = None
    kinds = [about + f" for {listing(list(names))}" * (len(sources) > 1) for about, names in sources.items()]
    return f"Read-out: {'; '.join(kinds)}."


def _shared_notes(runs: Sequence[Run]) -> list[str]:
    """The notes on each network's layers and classes. One that holds for several networks stands once."""
    sources: dict[tuple[str, ...], dict[str, None]] = {}
    for run in runs:
        for note in (*run.measured.facts["notes"], *run.truth[1]):
            around = re.split(rf"(?:^|(?<= of )|(?<= in )){re.escape(run.source)}(?=[ ,:.])", note, maxsplit=1)
            sources.setdefault(tuple(around), {})[run.source] = None
    return [
        (("each of " if around[0] else "Each of ") * (len(names) > 1) + listing(list(names))).join(around)
        for around, names in sources.items()
    ]


def _rules(rows: Rows, compared: Rows) -> list[str]:
    """Those that the sentence and the notes in the rows have followed."""
    applies = {
        RULE: any(row["change"] == "shuffle" and row["similarity"] is not None for row in rows),
        CONTROL_RULE: any(row["note"] == CONTROL_COSTS for row in rows),
        DIFFERENCE_RULE: any(row["differs"] is not None for row in compared),
    }
    return [rule for rule, used in applies.items() if used]


def _curves(runs: Sequence[Run], rows: Rows, finding: str, caveats: Sequence[str]) -> list[Exhibit]:
    """The main figure shows similarity, and a second one kappa. Too few images for the first leave agreement."""
    measured = [name for name in _MEANINGS if any(row[name] is not None for row in rows if row["change"] != "none")]
    counts = listing(list(dict.fromkeys(f"{len(run.kept):,} images of {run.images.name}" for run in runs)))
    about = f"Bars are 95% intervals over {counts}. {_readouts(runs)}"
    if any(row["change"] == "shuffle" for row in rows):
        about += " A grid has no point where it does not fit a layer's map."
    main = "similarity" if "similarity" in measured else "agreement"
    methods = {row["method"] for row in rows if row["control"] is not None}
    controls = [text for method, text in _CONTROLS.items() if method in methods]
    caption = " ".join([finding, _MEANINGS[main], about, *controls, *caveats])
    exhibits = [Exhibit("reliance", caption, rows, figures.curves(rows, main) if main in measured else None)]
    if "kappa" in measured:
        exhibits.append(
            Exhibit("reliance", f"{_MEANINGS['kappa']} {about}", rows, figures.curves(rows, "kappa"), "kappa")
        )
    return exhibits


def _by_class(run: Run, rows: Rows, part: str) -> Exhibit:
    """Its figure shows the middle one of the grids that fit most layers, or else the other changes."""
    changed = [row for row in rows if row["change"] != "none" and not row["note"] and row["images"] >= LEAST_IN_A_CLASS]
    reach = Counter(row["grid"] for row in changed if row["change"] == "shuffle")
    grids = sorted(grid for grid in reach if reach[grid] == max(reach.values()))
    grid = grids[len(grids) // 2] if grids else None
    shown = [row for row in changed if row["similarity"] is not None and (not grids or row["grid"] == grid)]
    caption = f"{run.source} on each class of {run.images.name}. {_readouts([run])}"
    if run.one_answer or len(distinct(shown, "class")) < 2:
        reason = run.one_answer or f"A figure needs two classes of {LEAST_IN_A_CLASS} images or more, and a change."
        return Exhibit("reliance-classes", f"{caption} {reason}", rows, None, part)
    caption += f" The figure has 95% intervals, and only classes of {LEAST_IN_A_CLASS} images or more"
    caption += f", under a shuffle of {square(grid)} tiles." if grid else "."
    if any(row["fallback"] for row in shown):
        caption += " Other images fall back on the answer of a grey class, so that keeping it is no finding."
    return Exhibit("reliance-classes", caption, rows, figures.classes(shown), part)


def _save_predictions(runs: Sequence[Run], changes: Changes, path: Path) -> None:
    """With several sets, each name starts with its set's. A network that sees other pixels has tiles of its own."""
    arrays: dict[str, Any] = {}
    first_pictures: dict[str, np.ndarray] = {}
    several = len({run.images.name for run in runs}) > 1
    for run in runs:
        prefix, pictures = f"{run.images.name}: " * several, run.measured.pictures[run.kept]
        first = first_pictures.setdefault(run.images.name, pictures)
        if first is pictures or not np.array_equal(first, pictures):
            owner = "" if first is pictures else f"{run.source} "
            arrays |= {prefix + owner + name: tiles for name, tiles in saved_tiles(changes, pictures).items()}
        arrays[f"{prefix}paths"] = np.array(run.images.paths)[run.kept]
        for row, _, passes in (scored for scored in run.scored if scored.ran and run.decisions is not None):
            name = f"{prefix}{run.source} {row['layer']} {row['grid'] or row['change']}"
            arrays[name] = run.read("decisions", passes)
    np.savez_compressed(path, **arrays)


def summarise(
    sets: Mapping[str, Images], measured: Mapping[tuple[str, str], Measured], changes: Changes,
    remarks: Sequence[str] = (),
) -> Result:  # fmt: skip
    """``measured`` is by the names of the network and the set. ``remarks`` say how the images were chosen."""
    runs, left_out = _runs([replace(images, name=name) for name, images in sets.items()], measured)
    rows, compared = [row for run in runs for row in run.rows], differences(runs)
    finding, by_class = sentence(rows, compared), list(map(class_rows, runs))
    caveats = [*filter(None, (run.one_answer for run in runs)), *_rules(rows, compared), *remarks, *left_out]
    notes = [finding, *caveats, _readouts(runs)]
    notes += _shared_notes(runs) + [note for run in runs for note in picture_notes(run.images, run.measured.pictures)]
    exhibits = _curves(runs, rows, finding, caveats)
    if compared:
        caption = f"Each network or set minus another, paired where the images are the same. {_readouts(runs)}"
        exhibits.append(Exhibit("reliance-differences", caption, compared, None))
    exhibits += [
        _by_class(run, table, str(part))
        for part, (run, table) in enumerate(zip(runs, by_class, strict=True), 1)
        if table
    ]
    summary = {"rows": rows, "differences": compared, "classes": [row for table in by_class for row in table]}
    files = {"results.csv": rows, "predictions.npz": partial(_save_predictions, runs, changes)}
    files |= {"differences.csv": compared} if compared else {}
    return Result(summary | {"notes": list(dict.fromkeys(notes))}, exhibits, files)
