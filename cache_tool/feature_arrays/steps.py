"""The artifact of ``features``."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.step import Cost
from cache_tool.experiments.per_image import PerImage

if TYPE_CHECKING:
    from cache_tool.models.loop import Measurer
    from cache_tool.models.model import Model


@dataclass(frozen=True)
class Features(PerImage):
    kind = "features"
    revision = 2

    layers: tuple[str, ...]
    pool: str

    @property
    def title(self) -> str:
        return f"{super().title} {self.pool}"

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"layers": self.layers, "pool": self.pool}

    @property
    def cost(self) -> Cost:
        each = len(self.layers) * (1e6 if self.pool == "none" else 2e3) * (20 if "all" in self.layers else 1)
        return replace(super().cost, disk=self.images.count * each)

    def measurer(self, model: "Model") -> "Measurer":
        return model.pooling(self.layers, self.pool)
