"""The artifacts of images: a dataset's index, its decoded images, and a set that is only looked at."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.config import read_entries
from cache_tool.data.reuse import Digests, find_earlier
from cache_tool.data.scanning import INDEX, Scan, Seen, still_on_disk
from cache_tool.errors import CachetoolError
from cache_tool.images.images import Images
from cache_tool.recipe import Preprocessing, Recipe
from cache_tool.system.files import fingerprint, write_json


@dataclass(frozen=True)
class Dataset(Step):
    """Classes, and each split's paths, labels and file hashes."""

    kind = "datasets"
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

    def lost_input(self, workspace: Workspace) -> str:
        """Its images may have moved since, and may now be part of any dataset."""
        lacking = {digest for digests in self.digests(workspace).values() for digest in digests}
        for name in dict.fromkeys([self.name, *read_entries(workspace)]):
            if lacking and (scan := Scan.load(workspace, name)):
                files = {path: seen for path, seen in scan.files.items() if seen.digest in lacking}
                lacking -= still_on_disk(scan.root, files)
        return f"images of {self.name} are gone or changed" * bool(lacking)

    def digests(self, workspace: Workspace) -> Digests:
        return {name: split["digests"] for name, split in workspace.get(self).read_json(INDEX)["splits"].items()}

    def build(self, job: Job) -> Summary:
        scan = Scan.load(job.workspace, self.name)
        index = scan.index() if scan else None
        if fingerprint(index) != self.content:
            raise CachetoolError(f"The images of {self.name} have changed since. Repeat the command.")
        write_json(job.folder / INDEX, index)
        return {}


@dataclass(frozen=True)
class DecodedImages(Step):
    kind = "images"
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
        unused = {"pad", "transformers", *(["squash"] if self.preprocessing.square_first else [])}
        return {name: value for name, value in spec.items() if value or name not in unused}

    def decodes_like(self, other: "DecodedImages") -> bool:
        return (self.spec, tuple(self.dataset.value_range)) == (other.spec, tuple(other.dataset.value_range))

    def follows(self, recipe: Recipe) -> bool:
        if self.preprocessing.square_first:
            return self.spec == DecodedImages(self.dataset, recipe.preprocessing).spec
        return self.preprocessing.pad == recipe.preprocessing.pad  # A backbone decides the rest.

    @property
    def cost(self) -> Cost:
        count, pixels = self.dataset.train + self.dataset.test, self.preprocessing.resize**2
        seconds = 4e-4 + 1.5e-8 * pixels + 8e-9 * self.dataset.file_bytes
        return Cost(count * seconds, count * 3 * pixels * min(1, 1.1 * self.dataset.density))

    def build(self, job: Job) -> Summary:
        from cache_tool.data.decoding import decode_dataset

        def digests(other: DecodedImages) -> Digests | None:
            return other.dataset.digests(job.workspace) if self.decodes_like(other) else None

        index, earlier = job.parent(self.dataset).read_json(INDEX), find_earlier(job.workspace, self, digests)
        return decode_dataset(self.dataset.name, index, self.preprocessing, earlier, job)

    def open(self, workspace: Workspace, split: str = "test") -> Images:
        """The stored images of one split."""
        from cache_tool.data.decoding import stored_images

        return stored_images(workspace.get(self).path, split, workspace.get(self.dataset).read_json(INDEX))


@dataclass(frozen=True)
class ImageSet(Step):
    """Images that are only looked at, in one order, with whatever labels they have. It needs no split or classes."""

    kind = "imagesets"
    listed_anew = True

    name: str  # As commands take it.
    root: str
    content: str
    count: int
    index: dict[str, Any] | None = field(default=None, compare=False)

    @property
    def title(self) -> str:
        return self.name

    @property
    def spec(self) -> dict[str, Any]:
        return {"content": self.content}

    def open(self, workspace: Workspace) -> Images:
        """Its images, none of which is read yet."""
        index = workspace.get(self).read_json(INDEX)
        root = self.root or str(workspace.path)  # The workspace holds the images that were given in memory.
        files = index.get("files", index["paths"])
        images = Images.of_files(self.name, root, files, index["digests"], index["labels"], index["range"])
        return replace(images, paths=index["paths"], integer_labels=index.get("integer_labels", False))

    def lost_input(self, workspace: Workspace) -> str:
        files = self.open(workspace).items
        present = still_on_disk(files[0].root, {file.path: Seen("", file.digest, "", "") for file in files})
        return f"images of {self.name} are gone or changed" * (present != {file.digest for file in files})

    def labels(self, workspace: Workspace) -> list[str]:
        """Each image's class, or empty text."""
        return workspace.get(self).read_json(INDEX)["labels"]

    def build(self, job: Job) -> Summary:
        if self.index is None:
            raise CachetoolError(f"Only the command that listed the images of {self.name} can list them again.")
        write_json(job.folder / INDEX, self.index)
        return {}
