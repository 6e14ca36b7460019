"""Each class's F1 before and after scrambling, with the two extreme groups and their tests."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from analysis.methods.classes.figures import exhibits_of
from analysis.methods.classes.groups import FEWEST_PAIRS, GROUPS, choose_groups, group_test, held_out_f1
from cache_tool.results.result import Result
from cache_tool.results.style import thumbnail
from cache_tool.tables import Row
from followup.statistics import f1_scores


def rank_classes(
    predicted: Mapping[str, Sequence[Sequence[np.ndarray]]], test_labels: Sequence[int], names: Sequence[str],
    pictures: Callable[[list[int]], np.ndarray], reference: str, min_f1: float, count: int,
    cautions: Sequence[str] = (),
) -> Result:  # fmt: skip
    """Rank the classes by the share of their F1 that scrambling leaves, and test the groups at the two ends.

    For each source and seed, ``predicted`` has the (repeats, images) predictions of the base, and of the follow-up
    before and after. ``pictures`` gives the test images at some places. ``reference`` is the source that others are
    compared with. A group has up to ``count`` classes, each with an F1 above ``min_f1``.
    """
    labels, classes = np.array(test_labels), len(names)
    pooled = {source: list(map(np.concatenate, zip(*seeds, strict=True))) for source, seeds in predicted.items()}
    reference_base = pooled[reference][0]
    rows: list[Row] = []
    tests, groups, notes = [], {}, []
    for source, (base, intact, scrambled) in pooled.items():
        groups[source] = choose_groups(intact, scrambled, labels, classes, min_f1, count)
        member = {label: group for group, members in groups[source].items() for label in members}
        before, after = f1_scores(intact, labels, classes), f1_scores(scrambled, labels, classes)
        ratio = [float(after[c] / before[c]) if before[c] > min_f1 or c in member else None for c in range(classes)]
        networks = {"base": base, "followup": intact, "reference": reference_base}
        scores = {f"f1_{name}": f1_scores(networks[name], labels, classes) for name in ("base", "reference")}
        scores |= {f"held_out_{name}": held_out_f1(answers, labels, classes) for name, answers in networks.items()}
        rows += [
            {"source": source, "class": names[c], "label": c, "f1_before": before[c], "f1_after": after[c]}
            | {"ratio": ratio[c], "group": member.get(c)}
            | {column: values[c] for column, values in scores.items()}
            for c in sorted(range(classes), key=lambda c: (ratio[c] is None, ratio[c] or 0))
        ]
        if len(groups[source]["sensitive"]) < FEWEST_PAIRS:
            sizes = " and ".join(f"{len(members)} {group}" for group, members in groups[source].items())
            notes.append(
                f"{source}: {int((before > min_f1).sum())} of {classes} classes have an F1 above "
                f"{min_f1:g}. The groups have {sizes} classes, and a test needs {FEWEST_PAIRS}. A sensitive "
                "class must lose significantly by scrambling. --min-f1 moves the threshold."
            )
        rivals = {"follow-up": intact} | ({reference: reference_base} if source != reference else {})
        tests += [
            {"source": source, "group": group, "against_base": rival}
            | group_test(better, base, labels, classes, members)
            for rival, better in rivals.items()
            for group, members in groups[source].items()
        ]
    overlaps = [
        {"group": group, "first": a, "second": b, "shared": len({*groups[a][group]} & {*groups[b][group]})}
        for group in GROUPS
        for a, b in [*((source, source) for source in groups), *combinations(groups, 2)]
    ]
    summary: dict[str, Any] = {"rows": rows, "tests": tests, "overlaps": overlaps, "groups": groups}
    summary |= {"reference": reference, "notes": [*notes, *cautions]}
    shown = sorted({row["label"] for row in rows if row["group"]})
    examples = map(thumbnail, pictures([int(np.argmax(labels == label)) for label in shown]))
    exhibits = exhibits_of(summary, dict(zip(shown, examples, strict=True)), cautions)
    return Result(summary, exhibits, {"classes.csv": rows, "tests.csv": tests})
