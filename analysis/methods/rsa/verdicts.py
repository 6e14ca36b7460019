"""The sentences on one reference. Each is read from its rows of the tables of scores and of tests."""

import math

from analysis.methods.rsa.inference import LEVEL
from analysis.methods.rsa.matching import LAYER_FAMILIES
from analysis.methods.rsa.pooling import full_name
from cache_tool.tables import Row, Rows


def position_effects(scores: Rows, tests: Rows) -> list[tuple[Row, float]]:
    """The maps and grids that match differently from their pooled forms, with the differences."""
    clear = {test["first"]: test["difference"] for test in tests if test["family"] == "positions" and test["differs"]}
    return [(row, clear[full_name(row)]) for row in scores if full_name(row) in clear]


def _best(scores: Rows) -> Row:
    return max(scores, key=lambda row: -math.inf if math.isnan(row["score"]) else row["score"])


def _on_the_best(best: Row) -> list[str]:
    words = [f"{full_name(best)} has the highest score ({best['score']:.2f}, {best['low']:.2f} to {best['high']:.2f})."]
    may_be_zero = best["p_above_zero"] is not None and best["p_above_zero"] >= LEVEL
    if best["p_above_zero"] is not None:
        words.append("It is not significantly above zero." if may_be_zero else "It is above zero.")
    if best["ceiling_low"] is None:
        return words
    words.append(f"The noise ceiling is {best['ceiling_low']:.2f} to {best['ceiling_high']:.2f}.")
    if best["p_subjects_agree"] >= LEVEL:
        return [*words, "The subjects do not agree significantly, so the ceiling cannot show that a layer is good."]
    if best["p_below_ceiling"] is None:
        return words
    if best["p_below_ceiling"] < LEVEL:
        return [*words, "The score is below that."]
    if may_be_zero:
        return [*words, "The data are too few to tell the score from either zero or the ceiling."]
    return [*words, "The score is not significantly below that."]


def _on_the_layers(scores: Rows, tests: Rows) -> list[str]:
    words = []
    for family, pooling in LAYER_FAMILIES.items():
        if pairs := [test for test in tests if test["family"] == family]:
            leader = full_name(_best([row for row in scores if row["pooling"] in (pooling, None)]))
            told = [test["differs"] for test in pairs if leader in (test["first"], test["second"])]
            words.append(
                f"Among {family}, {leader} leads, and the tests tell it from {sum(told)} of {len(told)} other layers."
            )
    return words


def _on_positions(scores: Rows, tests: Rows) -> list[str]:
    words, effects = [], position_effects(scores, tests)
    for verb, sign in (("raise", 1), ("lower", -1)):
        poolings: dict[str, list[str]] = {}
        for row in (row for row, change in effects if sign * change > 0):
            poolings.setdefault(f"{row['network']} {row['depth']}", []).append(row["pooling"])
        if layers := [f"{layer} ({', '.join(names)})" for layer, names in poolings.items()]:
            words.append(f"Positions {verb} the match at {', '.join(layers)}.")
    if not effects and any(test["family"] == "positions" for test in tests):
        words.append("No map or grid matches significantly differently from its pooled form.")
    return words


def verdict(name: str, subjects: object, scores: Rows, tests: Rows) -> str:
    """What the tables say of the reference called ``name``, which is made of those ``subjects``."""
    unique = [row for row in scores if not row["same_as"]]
    words = [f"{name} is {subjects}.", *_on_the_best(_best(unique))]
    words += _on_the_layers(unique, tests) + _on_positions(unique, tests)
    if repeats := len(scores) - len(unique):
        words.append(f"RDMs that repeat an earlier layer's ({repeats}) are counted once.")
    return " ".join(words)
