"""Knowing a dataset's training images again by their pixels, whatever file they come in."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import DecodedImages
from cache_tool.errors import CachetoolError
from cache_tool.images.images import Images

PICTURES = "pictures.npy"
IMAGES_PER_PART, IMAGES_PER_READ = 8192, 256


@dataclass(frozen=True)
class TrainingPictures(Step):
    """The ``picture_ids`` of a training split, as one preprocessing shows it."""

    kind = "pictures"

    images: DecodedImages

    @property
    def title(self) -> str:
        return self.images.title

    @property
    def parents(self) -> Sequence[Step]:
        return (self.images.dataset, self.images)

    @property
    def spec(self) -> dict[str, Any]:
        return asdict(self.images.preprocessing)

    @property
    def cost(self) -> Cost:
        return Cost(self.images.cost.work / 2, 16 * self.images.dataset.train)

    def build(self, job: Job) -> Summary:
        import numpy as np

        dataset = self.images.dataset
        if not (scan := Scan.load(job.workspace, dataset.name)):
            raise CachetoolError(f"The dataset {dataset.name} is no longer in cachetool.toml. Add it again.")
        files = {seen.digest: os.path.join(scan.root, path) for path, seen in scan.files.items()}
        paths = [files.get(digest, "") for digest in dataset.digests(job.workspace)["train"]]
        parts = {
            str(start): partial(self._part, some, paths[start : start + len(some)])
            for start, some in self.images.open(job.workspace, "train").pieces(IMAGES_PER_PART)
        }
        done = job.spread(f"Listing the training pictures of {dataset.name}", parts)
        np.save(job.folder / PICTURES, np.concatenate([part["pictures"] for part in done]))
        return {}

    def _part(self, stored: Images, paths: Sequence[str], job: Job) -> Summary:
        from cache_tool.images.images import centre
        from cache_tool.images.pictures import decode_unreduced
        from cache_tool.models.measured import picture_ids
        from cache_tool.system.threads import in_parallel

        steps = self.images.preprocessing

        def of_copy(path: str) -> list[int]:
            pixels = decode_unreduced(path, steps)
            return [] if pixels is None else picture_ids(centre(pixels[None], steps)).tolist()

        pictures = [picture_ids(some.crops(steps)).tolist() for _, some in stored.pieces(IMAGES_PER_READ)]
        pictures += in_parallel(of_copy, list(filter(None, paths)))
        return {"pictures": [picture for some in pictures for picture in some]}
