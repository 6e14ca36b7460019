"""Every layer's score against each of the user's references, with the tests between them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from analysis.methods.rsa.comparing import noise_ceiling
from analysis.methods.rsa.inference import LEVEL, corrected, differences, estimate, subject_scores
from analysis.methods.rsa.pooling import GAP, MAP, full_name, parts_of
from analysis.methods.rsa.references.reading import Subjects
from cache_tool.artifacts.artifact import Summary
from cache_tool.tables import Row


def _families(about: Sequence[Row]) -> dict[str, list[tuple[int, int]]]:
    """The pairs that are tested. Each family is corrected by itself."""
    having = {kind: [n for n, row in enumerate(about) if row["pooling"] in (kind, None)] for kind in (MAP, GAP)}
    pooled = {(about[n]["network"], about[n]["depth"]): n for n in having[GAP] if about[n]["pooling"]}
    return {
        "whole maps": list(combinations(having[MAP], 2)),
        "pooled maps": list(combinations(having[GAP], 2)) if pooled else [],
        "positions": [
            (n, pooled[row["network"], row["depth"]])
            for n, row in enumerate(about)
            if (row["network"], row["depth"]) in pooled and row["pooling"] != GAP
        ],
    }


def match_references(
    layers: Mapping[tuple[str, str], np.ndarray], references: Mapping[str, Subjects], method: str
) -> Summary:
    about = [{"source": source, "layer": layer} | parts_of(source, layer) for source, layer in layers]
    stack, families = np.stack(list(layers.values())), _families(about)
    names = list(map(full_name, about))
    count, scores, tests, ceilings = stack.shape[1], [], [], {}
    sampled = subject_scores(stack, [reference.rdms for reference in references.values()], method)
    for (name, reference), values in zip(references.items(), sampled, strict=True):
        found, unknown = estimate(values[:, :-1], count), [None] * len(about)
        # CKA is above zero for unrelated RDMs too.
        above = unknown if method == "cka" else corrected(found.p(1)).tolist()
        below = unknown
        if len(reference.names) > 1:
            ceilings[name] = list(noise_ceiling(reference.rdms, method))
        if len(reference.names) > 2:
            below = corrected(np.minimum(1, 2 * estimate(values[:, -1:] - values[:, :-1], count).p(1))).tolist()
        columns = zip(about, found.value.tolist(), *found.interval.clip(-1, 1).tolist(), above, below, strict=True)
        scores += [
            {"reference": name} | row | {"method": method, "score": score, "low": low, "high": high}
            | {"p_above_zero": zero, "p_below_ceiling": ceiling, "subjects": len(reference.names)}
            for row, score, low, high, zero, ceiling in columns
        ]  # fmt: skip
        for family, pairs in ((family, pairs) for family, pairs in families.items() if pairs):
            gap = differences(values, pairs, count)
            results = zip(pairs, gap.value.tolist(), *gap.interval.tolist(), corrected(gap.p(2)).tolist(), strict=True)
            tests += [
                {"reference": name, "family": family, "first": names[a], "second": names[b], "difference": value}
                | {"low": low, "high": high, "p": p, "differs": p < LEVEL}
                for (a, b), value, low, high, p in results
            ]
    return {"scores": scores, "tests": tests, "noise_ceilings": ceilings}
