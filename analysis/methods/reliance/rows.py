"""The rows of ``reliance``: the measures of one network on one set of images, under each change."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from analysis.methods.reliance.measures import agreement, kappa, similarity
from cache_tool.images.images import Images
from cache_tool.models.classes import Classes
from cache_tool.models.measured import Measured
from cache_tool.results.answers import one_answer_note
from cache_tool.results.intervals import Estimate, columns, share
from cache_tool.tables import Row

MARGIN = 0.1  # Of similarity. A smaller loss does not count as use.
SOUND_CONTROL = 0.8
CONTROL_COSTS = "control costs"
RULE = (
    f"Arrangement counts as used where the whole interval of a shuffle's similarity is over {MARGIN} below its "
    "control, or below 1 if it has none."
)
CONTROL_RULE = (
    f'A row with the note "{CONTROL_COSTS}" is no finding. Its control has a similarity under {SOUND_CONTROL} and, '
    "if that is the mirrored tiles, may explain the loss."
)


class Scored(NamedTuple):
    """A row, with the estimates behind it and the passes that they come from."""

    row: Row
    estimates: dict[str, Estimate | None]
    passes: Sequence[int]

    @property
    def ran(self) -> bool:
        """Whether the network ran for this row, which it does not where a change cannot matter."""
        return any(self.passes) or self.row["change"] == "none"


@dataclass(frozen=True)
class Run:
    """What one network gave for one set of images. Only the images in the rows ``kept`` are scored."""

    source: str
    images: Images
    measured: Measured
    kept: np.ndarray

    def read(self, array: str, passes: Sequence[int]) -> np.ndarray:
        """(passes, images, ...) embeddings or decisions."""
        values = np.stack([self.measured.arrays[array][:, column][self.kept] for column in passes])
        return values.astype(int) if array == "decisions" else values

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.read("embeddings", [0])[0]

    @cached_property
    def decisions(self) -> np.ndarray | None:
        """On the intact images, if there is a read-out."""
        return self.read("decisions", [0])[0] if self.measured.facts["readout"] else None

    @cached_property
    def labels(self) -> list[str]:
        return [self.images.labels[row] for row in self.kept]

    @cached_property
    def truth(self) -> tuple[np.ndarray, list[str]]:
        """Each image's right output or -1, and notes on the labels."""
        if self.decisions is None:
            return np.full(len(self.kept), -1), []
        return Classes(*self.measured.facts["classes"]).truth(self.labels, self.source, self.images.integer_labels)

    @cached_property
    def one_answer(self) -> str | None:
        if self.decisions is None:
            return None
        names = self.measured.facts["classes"][0]
        return one_answer_note(self.decisions, self.truth[0], names, self.source, self.images.name)

    @cached_property
    def scored(self) -> list[Scored]:
        return [self._score(condition) for condition in self.measured.facts["conditions"]]

    @property
    def rows(self) -> list[Row]:
        return [scored.row for scored in self.scored]

    def _score(self, condition: Row) -> Scored:
        passes, (truth, _) = condition["passes"], self.truth
        known = truth >= 0
        estimates: dict[str, Estimate | None] = {
            name: similarity(self.embeddings, self.read("embeddings", chosen)) if chosen else None
            for name, chosen in (("similarity", passes), ("control", condition["control"]))
        }
        estimates |= dict.fromkeys(["agreement", "kappa"] + ["accuracy"] * bool(known.any()))
        if passes and self.decisions is not None:
            changed = self.read("decisions", passes)
            estimates |= {"agreement": agreement(self.decisions, changed), "kappa": kappa(self.decisions, changed)}
            if known.any():
                estimates["accuracy"] = share((changed == truth).mean(0)[known])
        row: Row = {"source": self.source, "images": self.images.name}
        row |= {name: condition[name] for name in ("layer", "grid", "change", "method", "depth")}
        row |= {"readout": self.measured.facts["readout"], "count": len(self.kept)}
        for name, estimate in estimates.items():
            row |= columns(estimate, name)
        row |= {"one_answer": bool(self.one_answer), "note": condition["note"] or _control_note(row)}
        return Scored(row, estimates, passes)


def is_used(row: Row) -> bool:
    """Whether a shuffle clearly costs more than its control."""
    return row["similarity_high"] < (1 if row["control"] is None else row["control"]) - MARGIN


def _control_note(row: Row) -> str | None:
    """Mirroring also changes what is in a tile, so a loss clearly beyond that control's is still a finding."""
    if row["control"] is None or row["control"] >= SOUND_CONTROL:
        return None
    return None if row["method"] == "tiles" and is_used(row) else CONTROL_COSTS


def is_finding(row: Row) -> bool:
    """Whether a row is a measured change from which something may be concluded."""
    return row["change"] != "none" and row["similarity"] is not None and not row["note"] and not row["one_answer"]
