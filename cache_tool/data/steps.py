"""The first two artifacts: a dataset's index, and its decoded images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.scanning import INDEX, Scan
from cache_tool.errors import CachetoolError
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import fingerprint, write_json


@dataclass(frozen=True)
class Dataset(Step):
    """Classes, and each split's paths, labels and file hashes."""

    kind = "datasets"
    stage = 0
    name: str
    content: str
    classes: int
    train: int
    test: int
    density: float  # Compressed over raw size of its pixels.
    file_bytes: int
    value_range: Sequence[float] = field(default=(), hash=False)  # Black and white in its deep images.

    @property
    def remark(self) -> str:
        if not self.value_range:
            return ""
        return (
            f"The deep images of {self.name} hold values from {self.value_range[0]:g} to {self.value_range[1]:g}, and "
            "are decoded with that range. Results that were decoded with another do not apply."
        )

    @property
    def title(self) -> str:
        return self.name

    @property
    def spec(self) -> dict[str, Any]:
        return {"content": self.content}

    @property
    def dataset_key(self) -> str:
        return self.key

    @property
    def cost(self) -> Cost:
        return Cost(0.1, 80 * (self.train + self.test))

    def build(self, job: Job) -> Summary:
        scan = Scan.load(job.workspace, self.name)
        index = scan.index() if scan else None
        if fingerprint(index) != self.content:
            raise CachetoolError(f"The images of {self.name} have changed since. Repeat the command.")
        write_json(job.folder / INDEX, index)
        return {}


@dataclass(frozen=True)
class Images(Step):
    kind = "images"
    stage = 1
    dataset: Dataset
    preprocessing: Preprocessing

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.preprocessing.resize}px"

    @property
    def remark(self) -> str:
        return self.dataset.remark

    @property
    def parents(self) -> Sequence[Step]:
        return (self.dataset,)

    @property
    def spec(self) -> dict[str, Any]:
        spec = asdict(self.preprocessing)
        if self.preprocessing.square_first:  # Then the size has no effect on what is stored.
            spec["size"] = None
        unused = {"pad", "squash"} if self.preprocessing.square_first else {"pad"}
        return {name: value for name, value in spec.items() if value or name not in unused}

    @property
    def cost(self) -> Cost:
        count, pixels = self.dataset.train + self.dataset.test, self.preprocessing.resize**2
        seconds = 4e-4 + 1.5e-8 * pixels + 8e-9 * self.dataset.file_bytes
        return Cost(count * seconds, count * 3 * pixels * min(1, 1.1 * self.dataset.density))

    def build(self, job: Job) -> Summary:
        from cache_tool.data.decoding import decode_dataset

        index = job.parent(self.dataset).read_json(INDEX)
        return decode_dataset(self.dataset.name, index, self.preprocessing, job)
