"""Every layer's score against each of the user's references, with the tests between them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from analysis.methods.rsa import GAP, MAP
from analysis.methods.rsa.comparing import noise_ceiling
from analysis.methods.rsa.exchange import Layers
from analysis.methods.rsa.inference import LEVEL, corrected, differences, estimate, subject_scores
from analysis.methods.rsa.pooling import full_name, parts_of
from analysis.methods.rsa.references.reading import Subjects
from cache_tool.tables import Row

LAYER_FAMILIES = {"whole maps": MAP, "pooled maps": GAP}  # A layer that has no positions is in both.
SAME = 1e-4  # Of an RDM's range. Two that differ by less differ by rounding.


def repeated_layers(layers: Layers) -> dict[int, int]:
    """The places of the RDMs that repeat an earlier layer's, as a stage does its last block's, with that layer's."""
    about, rdms, repeats = [parts_of(*key) for key in layers], list(layers.values()), dict[int, int]()
    tolerances = [SAME * np.ptp(rdm[np.triu_indices(len(rdm), 1)]) for rdm in rdms]
    for earlier, later in combinations(range(len(rdms)), 2):
        first, second = about[earlier], about[later]
        comparable = first["network"] == second["network"] and second["pooling"] in (first["pooling"], None)
        if comparable and earlier not in repeats and later not in repeats:
            # The first row alone rules out most pairs.
            gaps = (np.abs(rdms[earlier][rows] - rdms[later][rows]).max() for rows in (0, ...))
            if all(gap <= tolerances[earlier] for gap in gaps):
                repeats[later] = earlier
    return repeats


def _families(about: Sequence[Row]) -> dict[str, list[tuple[int, int]]]:
    """The pairs that are tested. Each family is corrected by itself."""
    unique = {place: row for place, row in enumerate(about) if not row["same_as"]}
    pooled = {(row["network"], row["depth"]): place for place, row in enumerate(about) if row["pooling"] == GAP}
    families = {
        family: list(combinations([place for place, row in unique.items() if row["pooling"] in (pooling, None)], 2))
        for family, pooling in LAYER_FAMILIES.items()
        if pooling == MAP or pooled
    }
    families["positions"] = [
        (place, pooled[row["network"], row["depth"]])
        for place, row in unique.items()
        if (row["network"], row["depth"]) in pooled and row["pooling"] != GAP
    ]
    return {family: pairs for family, pairs in families.items() if pairs}


def _ceiling(reference: Subjects, method: str, sampled: np.ndarray) -> Row:
    """The noise ceiling's ends, and the test of whether the subjects agree at all."""
    if len(reference.names) < 2:
        return dict.fromkeys(("ceiling_low", "ceiling_high", "p_subjects_agree"))
    if method == "cka":  # Unrelated subjects have a CKA above zero too.
        (sampled,) = subject_scores(reference.rdms[:1], [reference.rdms], "pearson")
    low, high = noise_ceiling(reference.rdms, method)
    agree = np.nan_to_num(estimate(sampled[:, -1:], reference.rdms.shape[1]).p(1)[0], nan=1)
    return {"ceiling_low": low, "ceiling_high": high, "p_subjects_agree": float(agree)}


def match_references(layers: Layers, references: Mapping[str, Subjects], method: str) -> tuple[list[Row], list[Row]]:
    """The scores and the paired tests. A layer that repeats another has that one's p values, and is in no pair."""
    about = [{"source": source, "layer": layer} | parts_of(source, layer) for source, layer in layers]
    names, repeats = list(map(full_name, about)), repeated_layers(layers)
    about = [row | {"same_as": names[repeats[n]] if n in repeats else None} for n, row in enumerate(about)]
    unique, originals = np.unique([repeats.get(place, place) for place in range(len(about))], return_inverse=True)
    stack, families = np.stack(list(layers.values())), _families(about)
    count, scores, tests = stack.shape[1], [], []
    sampled = subject_scores(stack, [reference.rdms for reference in references.values()], method)
    for (name, reference), values in zip(references.items(), sampled, strict=True):
        match, ceiling = estimate(values[:, unique], count), _ceiling(reference, method, values)
        columns = dict(zip(("score", "low", "high"), (match.value, *match.interval.clip(-1, 1)), strict=True))
        columns["p_above_zero"] = columns["p_below_ceiling"] = np.full(len(unique), None)
        if method != "cka":  # CKA is above zero for unrelated RDMs too.
            columns["p_above_zero"] = corrected(match.p(1))
        if len(reference.names) > 2:
            shortfall = estimate(values[:, -1:] - values[:, unique], count)
            columns["p_below_ceiling"] = corrected(np.minimum(1, 2 * shortfall.p(1)))
        for row, place in zip(about, originals, strict=True):
            measured = {column: numbers.item(place) for column, numbers in columns.items()}
            scores.append({"reference": name, **row, "method": method, **measured, "subjects": len(reference.names)})
            scores[-1] |= ceiling
        for family, pairs in families.items():
            gap = differences(values, pairs, count)
            results = zip(pairs, gap.value.tolist(), *gap.interval.tolist(), corrected(gap.p(2)).tolist(), strict=True)
            tests += [
                {"reference": name, "family": family, "first": names[a], "second": names[b], "difference": value}
                | {"low": low, "high": high, "p": p, "differs": p < LEVEL}
                for (a, b), value, low, high, p in results
            ]
    return scores, tests
