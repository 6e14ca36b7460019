"""The recipe: how a dataset's images are prepared, and how its networks are trained and cached."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from cache_tool.errors import in_range, one_of


@dataclass(frozen=True)
class Preprocessing:
    """Images are stored as ``resize`` px squares, and networks see ``size`` px crops of those."""

    resize: int
    size: int
    interpolation: str = "bilinear"
    square_first: bool = True  # The paper's order. Pretrained networks resize the whole picture first.
    squash: bool = False  # Some of those make it square, whatever its proportions.
    pad: bool = False  # Or it is made square by padding.
    transformers: bool = False  # That library resizes tensors, not pictures, and rounds a crop's start down.

    def at_size(self, size: int) -> "Preprocessing":
        return replace(self, size=size, resize=max(size, round(size * self.resize / self.size)))

    def __str__(self) -> str:
        fit = "padded" if self.pad else "squashed" if self.squash else "cropped"
        return f"{fit} to a square of {self.resize} px ({self.interpolation}), then a crop of {self.size} px"

    @property
    def uncropped(self) -> "Preprocessing":
        """The same with no margin that the crop would lose."""
        return replace(self, resize=self.size)

    @property
    def slack(self) -> int:
        """The largest top or left that a crop can have."""
        return self.resize - self.size

    @property
    def margin(self) -> int:
        return self.start(self.resize)

    def start(self, length: int) -> int:
        """Where the centre crop starts along a side of that length."""
        return (length - self.size) // 2 if self.transformers else round((length - self.size) / 2)


@dataclass(frozen=True)
class Schedule:
    """The rate holds, then decays; both are fractions of the run, so epochs stretch it."""

    epochs: int
    learning_rate: float
    batch: int
    flip: bool
    planned_epochs: int
    hold: int
    decay: float

    def rate(self, epoch: int) -> float:
        decayed = epoch * self.planned_epochs / self.epochs - self.hold + 1
        return self.learning_rate * math.exp(-self.decay * max(0.0, decayed))


@dataclass(frozen=True)
class Recipe:
    resize: int
    size: int
    width: float
    schedule: Schedule
    views: int = 4
    bits: int = 8
    fit: str = "crop"  # How an image becomes square.

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.resize, self.size, squash=self.fit == "squash", pad=self.fit == "pad")

    @property
    def preset(self) -> str:
        """The one that it was made from."""
        shape = self.schedule.planned_epochs, self.schedule.decay
        return next(name for name, one in PRESETS.items() if (one.schedule.planned_epochs, one.schedule.decay) == shape)

    def settings(self) -> dict[str, Any]:
        """The values of the keys that a user can set."""
        values = asdict(self) | asdict(self.schedule)
        return {key: values[key] for key in KEYS}

    def __str__(self) -> str:
        return describe(self.settings())


def describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {str(value).lower()}" for key, value in settings.items())


PRESETS = {
    "paper": Recipe(256, 224, 1.0, Schedule(75, 0.01, 64, True, planned_epochs=75, hold=10, decay=0.1), views=8),
    "imagenet": Recipe(256, 224, 1.0, Schedule(50, 0.01, 64, True, planned_epochs=50, hold=10, decay=0.1)),
    "small": Recipe(112, 96, 0.25, Schedule(15, 0.05, 64, True, planned_epochs=15, hold=5, decay=0.35)),
}
RANGES = {
    "size": (16, 1024),
    "resize": (16, 2048),
    "width": (0.05, 8.0),
    "epochs": (1, 10_000),
    "learning_rate": (1e-6, 100.0),
    "batch": (2, 8192),
    "views": (1, 128),
}
KEYS = (*RANGES, "flip", "bits", "fit")


def make_recipe(preset: str = "paper", **settings: Any) -> Recipe:
    """A preset with the user's settings laid over it."""
    one_of("The preset", preset, list(PRESETS))
    for key, value in settings.items():
        one_of("The key", key, KEYS)
        if key in RANGES:
            fractional = isinstance(RANGES[key][0], float)
            in_range(key, value, *RANGES[key], whole=not fractional)
            settings[key] = float(value) if fractional else value
    recipe = PRESETS[preset]
    size = settings.get("size", recipe.size)
    in_range("resize", settings.setdefault("resize", round(size * recipe.resize / recipe.size)), size, 2048)
    settings["flip"] = settings.get("flip", True)
    one_of("The flip setting", settings["flip"], (True, False))
    one_of("The fit", settings.get("fit", "crop"), ("crop", "pad", "squash"))
    one_of("The number of bits", settings.get("bits", 8), (4, 5, 6, 7, 8, 16, 32))
    settings.update(flip=bool(settings["flip"]), bits=int(settings.get("bits", 8)))
    timing = {key: settings.pop(key) for key in asdict(recipe.schedule) if key in settings}
    return replace(recipe, schedule=replace(recipe.schedule, **timing), **settings)
