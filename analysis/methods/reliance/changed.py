"""The artifact of one network's embeddings and decisions under each change."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from analysis.methods.reliance.changes import ATTENTION, Changes, OwnChange
from cache_tool.artifacts.step import Cost
from cache_tool.errors import InputError
from cache_tool.experiments.per_image import PerImage

if TYPE_CHECKING:
    from cache_tool.models.loop import Measurer
    from cache_tool.models.model import Model


@dataclass(frozen=True)
class Changed(PerImage):
    kind = "decisions"
    by_column = True

    changes: Changes
    embeddings: bool = True

    def __post_init__(self) -> None:
        if any(isinstance(change, OwnChange) for change in self.changes.changes):
            raise InputError(
                "A workspace stores no code, so --change takes no function. Use analysis.measure_reliance."
            )

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"changes": asdict(self.changes), "embeddings": self.embeddings}

    @property
    def cost(self) -> Cost:
        """A change inside the network costs about half a pass."""
        changes = self.changes
        inside = (4 if changes.layers is None else len(changes.layers)) / 2
        others = sum(1 + inside * str(change).startswith(ATTENTION) for change in changes.changes)
        passes = others + changes.repeats * len(changes.grids) * (2 + inside)
        return Cost(5 + self.images.count * (passes * self.network.seconds + 3e-3), 6e3 * passes * self.images.count)

    def measurer(self, model: "Model") -> "Measurer":
        from analysis.methods.reliance.measuring import measure_changes

        return measure_changes(model, self.changes, self.embeddings)
