"""How one network is trained, and the settings that a follow-up has by default. No torch."""

import math
from dataclasses import dataclass, replace
from typing import Any

from cache_tool.errors import in_range, one_of
from cache_tool.public import flag
from cache_tool.recipe import RANGES, Schedule

# Each optimiser's learning rate (None is the recipe's) and weight decay.
OPTIMIZERS = {"sgd": (None, 0.0), "adamw": (0.001, 0.01)}
WARM_UP = 0.05  # The share of AdamW's steps over which its rate rises from zero.

# A recipe's epochs give a small dataset too few steps. The batch shrinks first, because that costs nothing.
ENOUGH_STEPS = 400
SMALLEST_BATCH = 16
MOST_EPOCHS = 20  # That a shortage of steps leads to.


@dataclass(frozen=True)
class Training:
    schedule: Schedule
    seed: int  # Of the initial weights, and of any dropout.
    permutation_seed: int = 0
    optimizer: str = "sgd"
    weight_decay: float = 0.0
    validation: bool = False  # Whether a fifth of the training images is held out.

    def rate(self, step: int, per_epoch: int) -> float:
        warming = WARM_UP * self.schedule.epochs * per_epoch if self.optimizer == "adamw" else 1
        return self.schedule.rate(step // per_epoch) * min(1.0, (step + 1) / warming)

    def options(self) -> dict[str, Any]:
        """The values, under the names of the options that set them."""
        return {
            "epochs": self.schedule.epochs,
            "batch": self.schedule.batch,
            "optimizer": self.optimizer,
            "learning_rate": self.schedule.learning_rate,
            "weight_decay": self.weight_decay,
            "followup_seed": self.seed,
            "permutation_seed": self.permutation_seed,
            "validation": self.validation,
        }


def checked_setting(name: str, value: Any) -> Any:
    """A follow-up's optimizer, epochs, batch, learning_rate or weight_decay, in the form that keys use."""
    if name == "optimizer":
        one_of(flag(name), optimizer := f"{value!s:.40}".lower(), list(OPTIMIZERS))
        return optimizer
    whole = name in ("epochs", "batch")
    in_range(flag(name), value, *(RANGES | {"weight_decay": (0, 10)})[name], whole=whole)
    return int(value) if whole else float(value)


def followup_training(recipe: Schedule, images: int, seed: int, **given: Any) -> Training:
    """A follow-up's settings: those ``given``, by the names of ``Training.options``, and else the defaults.

    The defaults follow from the recipe and the number of training images, so setting one option moves no other.
    Only the optimiser brings its own rate and decay.
    """
    batch = recipe.batch
    while batch >= 2 * SMALLEST_BATCH and recipe.epochs * math.ceil(images / batch) < ENOUGH_STEPS:
        batch //= 2
    epochs = max(recipe.epochs, min(MOST_EPOCHS, math.ceil(ENOUGH_STEPS / math.ceil(images / batch))))
    optimizer = given.get("optimizer", "sgd")
    rate, decay = OPTIMIZERS[optimizer]
    schedule = replace(
        recipe,
        epochs=given.get("epochs", epochs),
        batch=given.get("batch", batch),
        learning_rate=given.get("learning_rate", rate or recipe.learning_rate * batch / recipe.batch),
    )
    seeds = given.get("followup_seed", seed), given.get("permutation_seed", seed)
    return Training(schedule, *seeds, optimizer, given.get("weight_decay", decay), given.get("validation", False))
