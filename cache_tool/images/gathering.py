"""From whatever a caller passes as images to ``Images``."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cache_tool.errors import InputError, blaming
from cache_tool.images import depth, pictures
from cache_tool.images.folders import list_images
from cache_tool.images.images import File, Images
from cache_tool.recipe import Preprocessing
from cache_tool.system.threads import in_parallel

KINDS = "a folder, a CSV file, a list of paths or PIL images, an array or tensor, or a torch Dataset"
_CHANNELS = (1, 3, 4)
Undo = Callable[[torch.Tensor], torch.Tensor]  # From a network's normalised input back to RGB in [0, 1].


def gather(images: Any, undo: Undo | None = None, name: str = "images") -> Images:
    """Take any of ``KINDS``, or one image. With ``undo``, arrays are what a network gets after its preprocessing."""
    if isinstance(images, Images):
        return images
    convert = partial(_item, checked=undo is None)
    if isinstance(images, str | os.PathLike):
        if not os.fspath(images):
            raise InputError("The path of the images is empty.")
        gathered = _listed(Path(images).expanduser().absolute())
    elif isinstance(images, np.ndarray | torch.Tensor | Image.Image):
        stack = _as_stack(images)
        gathered = Images(name, _numbers(stack), [""] * len(stack), _Lazy(stack, convert))
    elif isinstance(images, torch.utils.data.Dataset | list | tuple) or hasattr(images, "column_names"):
        gathered = _examples(images, convert, name)
    elif type(images).__name__ == "Series":
        gathered = _examples(list(images), convert, name)
    else:
        raise InputError(f"The images must be {KINDS}, not a {type(images).__name__}.")
    if not len(gathered):
        raise InputError(f"{gathered.name if gathered.name != 'images' else 'What was given'} has no images.")
    if undo:
        return replace(gathered, read=partial(_undone, undo))
    if isinstance(gathered.items, list):
        return replace(gathered, value_range=depth.value_range(in_parallel(_extent, gathered.items)))
    return gathered


def gather_one(image: Any, undo: Undo | None = None) -> Images:
    """Exactly one image: a path, a PIL image, or an array with or without a first axis of length 1."""
    gathered = gather([image] if getattr(image, "ndim", 0) in (2, 3) else image, undo, "the image")
    if len(gathered) > 1:
        raise InputError(f"This takes one image, and {gathered.name} has {len(gathered):,}.")
    return gathered


def _listed(path: Path) -> Images:
    if not os.path.exists(path):
        raise InputError(f"{str(path)[:200]} is no folder or file.")
    path = path.resolve() if path.is_dir() else path
    listing = list_images(path)
    paths, labels = [entry.path for entry in listing.entries], [entry.label for entry in listing.entries]
    return Images.of_files(path.name, str(listing.root), paths, labels=labels)


def _numbers(items: Any) -> list[str]:
    return [str(row) for row in range(len(items))]


def _as_stack(images: Any) -> Any:
    """An array of images as it is, and one image in a list."""
    if isinstance(images, Image.Image):
        return [images]
    if images.ndim == 1 and getattr(images.dtype, "kind", "") in ("U", "O"):
        return images.tolist()
    if images.ndim == 3 and len(images) == 3 and images.shape[-1] not in _CHANNELS:
        raise InputError(
            f"An array of shape {tuple(images.shape)} may be one colour image or three grey ones. "
            "Give the shape (N, C, H, W)."
        )
    if images.ndim not in (3, 4):
        raise InputError(f"An array of images has the shape (N, C, H, W) or (N, H, W, C), not {tuple(images.shape)}.")
    return [images] if images.ndim == 3 and images.shape[-1] in _CHANNELS else images


class _Lazy(Sequence[Any]):
    """``function`` of each of some items, computed when it is asked for."""

    def __init__(self, items: Any, function: Callable[[Any], Any]) -> None:
        self._items, self._function = items, function

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, row: Any) -> Any:
        rows = range(len(self))[row]
        return [self[inner] for inner in rows] if isinstance(rows, range) else self._function(self._items[rows])


def _examples(examples: Any, convert: Callable[[Any], Any], name: str) -> Images:
    """A list or a Dataset, of images or of (image, label) pairs. A Dataset is read once, as its images are needed."""
    if not hasattr(examples, "__len__") or isinstance(examples, torch.utils.data.IterableDataset):
        raise InputError(f"A {type(examples).__name__} cannot be indexed. Give its examples as a list.")
    inner = examples
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    # A transform of the labels would break their tie to the names.
    names = None if getattr(inner, "target_transform", None) else getattr(inner, "classes", None)
    rows, labels = range(len(examples)), dict[int, Any]()

    def image_at(row: int) -> Any:
        image, labels[row] = _image_and_label(examples[row])
        return convert(image)

    def label_at(row: int) -> str:
        label = labels[row] if row in labels else _image_and_label(examples[row])[1]
        return "" if label is None else str(names[label] if names and isinstance(label, Integral) else label)

    items: Any = _Lazy(rows, image_at)
    paths = _numbers(rows)
    if isinstance(examples, list | tuple) and rows and not hasattr(_image_and_label(examples[0])[0], "ndim"):
        items = list(items)
        paths = [item.path if isinstance(item, File) else str(row) for row, item in enumerate(items)]
    integers = bool(rows) and not names and isinstance(_image_and_label(examples[0])[1], Integral)
    return Images(name, paths, _Lazy(rows, label_at), items, integer_labels=integers)


def _image_and_label(example: Any) -> tuple[Any, str | int | None]:
    if isinstance(example, Mapping):
        example = [next((example[key] for key in ("image", "img") if key in example), example), example.get("label")]
    image, label = [*example, None, None][:2] if isinstance(example, tuple | list) else (example, None)
    label = label.item() if getattr(label, "ndim", None) == 0 else label  # type: ignore[union-attr]
    return image, label if isinstance(label, str | int) else None


def _item(image: Any, checked: bool) -> File | Image.Image | np.ndarray:
    """What ``Images`` holds for one image. An array becomes (H, W, C)."""
    if isinstance(image, str | os.PathLike):
        if not os.path.isfile(path := os.path.expanduser(image)):
            raise InputError(f"The image {path[:200]} is not a file.")
        return File("", path)
    if isinstance(image, Image.Image):
        image.load()  # Here, because the threads that resize may get the same image twice.
        return image
    if isinstance(image, torch.Tensor):
        with blaming("The tensor of an image cannot be read"):
            image = (image.detach().float() if image.is_floating_point() else image).cpu().numpy()
    if not isinstance(image, np.ndarray):
        raise InputError(f"An image must be a path, a PIL image, an array or a tensor, not a {type(image).__name__}.")
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim != 3 or (image.shape[0] in _CHANNELS) == (image.shape[2] in _CHANNELS):
        raise InputError(f"An image has the shape (C, H, W) or (H, W, C), with 1, 3 or 4 channels, not {image.shape}.")
    elif image.shape[0] in _CHANNELS:
        image = image.transpose(1, 2, 0)
    if not image.size or (image.dtype != np.uint8 and image.dtype.kind != "f"):
        raise InputError(f"An image must hold uint8, or floats from 0 to 1, not {image.size:,} of {image.dtype}.")
    if checked and image.dtype.kind == "f" and not -1e-4 <= image.min() <= image.max() <= 1 + 1e-4:
        raise InputError(
            f"An image has floats from {image.min():.3g} to {image.max():.3g}. Give uint8 or floats from 0 to 1, "
            "or pass preprocessed=True if they are normalised as the network takes them."
        )
    return image


def _extent(item: Any) -> tuple[float, ...]:
    """The range of a deep image's values. Of other files only the header is read, and of a JPEG nothing."""
    if isinstance(item, Image.Image):
        return depth.extent(np.asarray(item)) if depth.is_deep_grey(item) else ()
    if isinstance(item, File) and not item.path.lower().endswith((".jpg", ".jpeg")):
        path = os.path.join(item.root, item.path)
        with suppress(*pictures.UNREADABLE), pictures.lenient(), Image.open(path) as image:
            return pictures.inspect(path).extent if depth.is_deep(image) else ()
    return ()


def _undone(undo: Undo, items: list[Any], preprocessing: Preprocessing, value_range: Sequence[float]) -> np.ndarray:
    size = preprocessing.size
    for item in items:
        if not isinstance(item, np.ndarray) or item.dtype.kind != "f" or item.shape[2] == 4:
            raise InputError("With preprocessed=True, the images must be arrays or tensors of floats, with no alpha.")
        if item.shape[:2] != (size, size):
            raise InputError(
                f"With preprocessed=True, the images must be of the model's size, {size} x {size}, and one is "
                f"{item.shape[0]} x {item.shape[1]}. Open the model with another size=."
            )
    colour = np.stack([np.broadcast_to(item, (size, size, 3)) for item in items])
    normalised = torch.from_numpy(colour).float().permute(0, 3, 1, 2)
    return undo(normalised).permute(0, 2, 3, 1).contiguous().numpy()
