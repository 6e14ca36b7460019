"""From answers to the tables of an evaluation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import PurePath

import numpy as np

from cache_tool.results.answers import one_answer_note
from cache_tool.results.intervals import difference, over_seeds, share
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Row
from cache_tool.training.predictions import accuracies
from followup.evaluation import figures
from followup.evaluation.answers import Answers
from followup.statistics import describe_runs

Seeds = list[Answers]  # Those of one network and condition for one set of images.


def summarise(answers: Sequence[Answers], cautions: Sequence[str] = ()) -> Result:
    """The accuracies, by class too, the confusions, and the differences between the sets of images."""
    groups: dict[tuple[str, ...], Seeds] = {}
    for run in answers:
        groups.setdefault(tuple(_key(run).values()), []).append(run)
    notes, flagged = [note for run in answers for note in run.notes + _label_notes(run)], set()
    for key, (first, *_) in groups.items():
        decided = np.concatenate([run.predicted[0, first.scored] for run in groups[key]])
        truth, name = np.resize(first.truth[first.scored], len(decided)), figures.network_name(first.about, " ")
        if note := one_answer_note(decided, truth, first.classes, name, first.images.name):
            notes.append(note)
            flagged.add(key)
    notes = list(dict.fromkeys([*notes, *cautions]))
    rows = [_row(run) for run in answers]
    means = [_key(seeds[0]) | _accuracies(seeds) | {"one_answer": key in flagged} for key, seeds in groups.items()]
    by_class = [row for seeds in groups.values() for row in _by_class(seeds)]
    pairs = [
        (groups[later], groups[earlier]) for earlier, later in combinations(groups, 2) if earlier[:-1] == later[:-1]
    ]
    differences = [
        _key(first[0]) | {"minus": second[0].images.name} | _difference(first, second) for first, second in pairs
    ]
    readouts = "; ".join(dict.fromkeys(f"{run.about['source']}, {run.readout}" for run in answers if run.readout))
    readouts = readouts and f" Read-outs: {readouts}."
    chances = [1 / len(seeds[0].classes) for seeds in groups.values()]
    exhibits = [
        figures.transfer(means, chances, differences, readouts, [note for note in notes if "read-out of" not in note]),
        figures.by_class(by_class, readouts),
        figures.confusions([row for seeds in groups.values() for row in _confusions(seeds)], readouts),
    ]
    if differences:
        caption = "Differences in accuracy, with 95% intervals. The column paired counts the file names that both have."
        exhibits.append(Exhibit("transfer-differences", caption + readouts, differences, None))
    summary = {"rows": rows, "means": means, "categories": by_class, "differences": differences}
    predictions = [row for run in answers for row in _predictions(run)]
    unmatched = sorted({label for run in answers for label in _unmatched(run)})
    files = {"results.csv": rows, "predictions.csv": predictions}
    return Result(summary | {"unmatched": unmatched, "notes": notes}, exhibits, files)


def _key(run: Answers) -> Row:
    return {name: value for name, value in run.about.items() if name != "seed"} | {"images": run.images.name}


def _unmatched(run: Answers) -> set[str]:
    """The labels of which no image is scored."""
    labels = list(run.images.labels)
    return set(labels) - {"", *(labels[row] for row in np.flatnonzero(run.scored))}


def _label_notes(run: Answers) -> list[str]:
    bare, name = list(run.images.labels).count(""), run.images.name
    notes = [f"{bare:,} images of {name} have no class, and are in no accuracy."] * bool(bare)
    if run.seen is not None and (seen := run.seen[run.scored].sum()):
        notes.append(f"The networks were trained on {seen:,} images of {name}. The column unseen omits them.")
    return notes


def _accuracies(seeds: Seeds) -> Row:
    """The accuracy over seeds, and that on the dataset's own test split if there is one."""
    row = describe_runs(np.array([run.hits for run in seeds])) | {"count": len(seeds[0].hits)}
    if originals := [np.equal(*run.original).mean(0) for run in seeds if run.original]:
        before = describe_runs(np.array(originals))
        row |= {"original": before["accuracy"], "original_low": before["low"], "original_high": before["high"]}
    return row


def _row(run: Answers) -> Row:
    truth = run.truth[run.scored]
    row = run.about | {"images": run.images.name} | _accuracies([run]) | accuracies(run.predicted[:, run.scored], truth)
    if run.original and len(set(truth)) < len(run.classes):
        shared = np.equal(*run.original)[:, np.isin(run.original[1], truth)]
        row["original_same_classes"] = float(shared.mean()) if shared.size else None
    if run.seen is not None and (seen := run.seen[run.scored]).any():
        row["unseen"] = None if seen.all() else float(run.hits[~seen].mean())
    return {name: value for name, value in row.items() if name not in ("sd", "seeds")}


def _by_class(seeds: Seeds) -> list[Row]:
    first, hits = seeds[0], np.array([run.hits for run in seeds])
    truth, rows = first.truth[first.scored], []
    for label in np.unique(truth):
        values = hits[:, truth == label]
        estimate = over_seeds(share(values.mean(0)), values).clipped(0, 1)
        about = {"category": first.classes[label], "count": values.shape[1]}
        rows.append(_key(first) | about | estimate.columns("accuracy", bare=True))
    return rows


def _confusions(seeds: Seeds) -> list[Row]:
    first = seeds[0]
    predicted = np.vstack([run.predicted[:, first.scored] for run in seeds])
    truth = np.broadcast_to(first.truth[first.scored], predicted.shape).ravel()
    (pairs, counts), totals = np.unique([truth, predicted.ravel()], axis=1, return_counts=True), np.bincount(truth)
    return [
        _key(first)
        | {"class": first.classes[true], "predicted": first.classes[given], "share": count / totals[true].item()}
        for (true, given), count in zip(pairs.T, counts.tolist(), strict=True)
    ]


def _file_names(run: Answers) -> list[tuple[int, str, int]]:
    """What pairs a scored image with one of another set: its class, its bare file name, and any repeat's number."""
    earlier, names = Counter[tuple[int, str]](), []
    for row in np.flatnonzero(run.scored).tolist():
        name = int(run.truth[row]), PurePath(run.images.paths[row]).stem
        names.append((*name, earlier[name]))
        earlier[name] += 1
    return names


def _difference(first: Seeds, second: Seeds) -> Row:
    """The first set's accuracy minus the second's. What images of one name have in common cancels in its interval."""
    names = [_file_names(seeds[0]) for seeds in (first, second)]
    places = {name: place for place, name in enumerate(dict.fromkeys(names[0] + names[1]))}
    estimates, values = [], []
    for seeds, present in zip((first, second), names, strict=True):
        hits, influence = np.array([run.hits for run in seeds]), np.zeros((len(seeds), len(places)))
        by_seed = hits.mean(1, keepdims=True)
        influence[:, [places[name] for name in present]] = (hits - by_seed) / len(present)
        estimates.append(replace(share(hits.mean(0)), influence=influence.mean(0)))
        values.append(by_seed + len(places) * influence)
    estimate = over_seeds(difference(estimates[0], estimates[1], paired=True), values[0] - values[1]).clipped(-1, 1)
    return estimate.columns("difference", bare=True) | {"paired": len(names[0]) + len(names[1]) - len(places)}


def _predictions(run: Answers) -> list[Row]:
    images = list(zip(run.images.paths, run.images.labels, run.truth.tolist(), strict=True))
    return [
        run.about
        | {"images": run.images.name, "repeat": repeat, "path": path, "class": label, "predicted": run.classes[given]}
        | {"right": given == true if true >= 0 else None}
        for repeat, predicted in enumerate(run.predicted.tolist())
        for (path, label, true), given in zip(images, predicted, strict=True)
    ]
