"""Each class's F1 before and after scrambling, as tables and figures with the two extreme groups and their tests."""

from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from analysis.methods.classes import figures
from analysis.methods.classes.groups import FEWEST_PAIRS, GROUPS, choose_groups, group_test, held_out_f1
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.exhibits import exhibiting
from cache_tool.tables import write_csv
from cache_tool.training.predictions import load_predictions
from followup.statistics import f1_scores


def summarise(
    scored: dict[str, list[list[Artifact]]], reference: str, min_f1: float, count: int, index: dict[str, Any],
    test_crops: Callable[[list[int]], np.ndarray], cautions: list[str], folder: Path,
) -> Summary:  # fmt: skip
    """For each source and seed, ``scored`` has the predictions of the base, and of the follow-up before and after."""
    names, labels = index["classes"], np.array(index["splits"]["test"]["labels"])
    by_seed = {name: [[load_predictions(one)[0] for one in own] for own in seeds] for name, seeds in scored.items()}
    predicted = {source: [np.concatenate(own) for own in zip(*seeds, strict=True)] for source, seeds in by_seed.items()}
    f1 = {source: [f1_scores(one, labels, len(names)) for one in own] for source, own in predicted.items()}
    held = {source: [held_out_f1(one, labels, len(names)) for one in own[:2]] for source, own in predicted.items()}
    rows: list[dict[str, Any]] = []
    tests, groups, notes = [], {}, []
    for source, (base, before, after) in f1.items():
        plain, intact, scrambled = predicted[source]
        groups[source] = choose_groups(intact, scrambled, labels, len(names), min_f1, count)
        member = {label: group for group, members in groups[source].items() for label in members}
        ratio = [float(after[c] / before[c]) if before[c] > min_f1 or c in member else None for c in range(len(names))]
        tested = {"base": held[source][0], "followup": held[source][1], "reference": held[reference][0]}
        rows += [
            {"source": source, "class": names[c], "label": c, "f1_before": before[c], "f1_after": after[c]}
            | {"ratio": ratio[c], "group": member.get(c), "f1_base": base[c], "f1_reference": f1[reference][0][c]}
            | {f"held_out_{name}": scores[c] for name, scores in tested.items()}
            for c in sorted(range(len(names)), key=lambda c: (ratio[c] is None, ratio[c] or 0))
        ]
        if len(groups[source]["sensitive"]) < FEWEST_PAIRS:
            sizes = " and ".join(f"{len(members)} {group}" for group, members in groups[source].items())
            notes.append(
                f"{source}: {int((before > min_f1).sum())} of {len(names)} classes have an F1 above "
                f"{min_f1:g}. The groups have {sizes} classes, and a test needs {FEWEST_PAIRS}. A sensitive "
                "class must lose significantly by scrambling. --min-f1 moves the threshold."
            )
        rivals = {"follow-up": intact} | ({reference: predicted[reference][0]} if source != reference else {})
        tests += [
            {"source": source, "group": group, "against_base": rival}
            | group_test(better, plain, labels, len(names), own)
            for rival, better in rivals.items()
            for group, own in groups[source].items()
        ]
    overlaps = [
        {"group": group, "first": a, "second": b, "shared": len({*groups[a][group]} & {*groups[b][group]})}
        for group in GROUPS
        for a, b in [*((source, source) for source in groups), *combinations(groups, 2)]
    ]
    summary = {
        "rows": rows,
        "tests": tests,
        "overlaps": overlaps,
        "groups": groups,
        "reference": reference,
        "notes": notes,
    }
    write_csv(folder / "classes.csv", rows)
    write_csv(folder / "tests.csv", tests)
    first = {label: row for row, label in reversed(list(enumerate(index["splits"]["test"]["labels"])))}
    shown = sorted({row["label"] for row in rows if row["group"]})
    pictures = test_crops([first[label] for label in shown])
    with exhibiting(folder, cautions) as exhibits:
        figures.draw_all(exhibits, summary, dict(zip(shown, pictures, strict=True)))
    return summary | {"notes": notes + cautions}
