"""Where a pretrained network comes from, and what the user has stated about its input. No torch."""

import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.errors import InputError, in_range, one_of
from cache_tool.recipe import RANGES, Preprocessing
from cache_tool.system.files import checksum, existing_file, fingerprint

if TYPE_CHECKING:
    from torch import nn

ALL = "all"  # As a layer, it stands for those that `cachetool layers` lists.
ADAPTER = "adapter_config.json"
# Parts of an hf: model that its image layers do without. Whatever needs one of them says so.
OPTIONAL_PARTS = re.compile(r"pooler\.|\w*classifier\.|text_|logit_")
_FORMS = "timm:NAME, torchvision:NAME, hf:NAME or MODULE:FACTORY"
# What loading finds out, as JSON: mean, std, preprocessing (None where the dataset's applies), unloaded and so on.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Pixels:
    """The input that the user has stated, or that was measured for their module. What is empty is the default."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    size: int = 0
    preprocessing: Preprocessing | None = None


UNSTATED = Pixels()


@dataclass(frozen=True)
class Origin:
    """All that it takes to make one pretrained network."""

    library: str  # timm, torchvision, hf, or "own" for the user's module.
    name: str
    identity: str = ""  # Of the user's checkpoint, folder or module.
    file: str = ""
    module: "nn.Module | None" = field(default=None, compare=False)
    weights_key: str = ""
    pixels: Pixels = UNSTATED
    unloaded: tuple[str, ...] = ()  # The classifiers of the user's module that ``file`` has no weights for.
    colours: str = "rgb"  # What the user's module takes: that, or "grey".
    commit: str = ""  # Of a model on the hub.

    @property
    def label(self) -> str:
        return self.name.rstrip("/").rpartition("/")[2] + (f"@{self.identity[:4]}" if self.identity else "")

    @property
    def in_folder(self) -> bool:
        """Whether its name is a folder that its library saved."""
        return self.library in ("hf", "timm") and bool(self.identity) and not self.file

    @property
    def repository(self) -> tuple[str, str | None]:
        """Its name without the ``@REVISION``, and the revision to fetch."""
        name, _, revision = (self.name, "", "") if self.in_folder else self.name.partition("@")
        return name, self.commit or revision or None

    def require_unchanged(self) -> None:
        """Refuse a checkpoint or a folder whose content is no longer what ``identity`` stands for."""
        if self.library != "own" and self.identity:
            path = Path(self.file or self.name)
            if (checksum(path)[:16] if self.file else _folder_identity(path)) != self.identity:
                raise InputError(f"{path} has changed. Repeat the command.")


def _numbers(option: str, given: Any, low: float) -> tuple[float, ...]:
    """One number for each colour."""
    try:
        values = [float(value) for value in (given.split(",") if isinstance(given, str) else given)]
    except (TypeError, ValueError):
        values = [given]
    for value in values:
        in_range(option, value, low, 1000, whole=False)
    if len(values) not in (1, 3):
        raise InputError(f"{option} takes one number, or three for red, green and blue.")
    return tuple(map(float, values * (3 // len(values))))


def _stated_pixels(options: Mapping[str, Any]) -> Pixels:
    mean, std, size, fit = (options.get(name) for name in ("mean", "std", "size", "fit"))
    in_range("--size", 16 if size is None else size, *RANGES["size"])
    one_of("--fit", "crop" if fit is None else fit, ("crop", "pad", "squash"))
    if (mean is None) != (std is None):
        raise InputError("Give --mean and --std together.")
    if mean is None:
        return Pixels(size=size or 0)
    mean, std = _numbers("--mean", mean, -1000), _numbers("--std", std, 1e-6)
    if max(map(abs, mean)) > 1 or max(std) > 10:
        mean, std = (",".join(f"{value / 255:.6g}" for value in values) for values in (mean, std))
        raise InputError(
            "--mean and --std apply to RGB in [0, 1], and these look like values for 0 to 255. "
            f"If they are, give --mean {mean} --std {std}. A network that takes BGR must reorder the colours itself."
        )
    return Pixels(mean, std, size or 0)


def refuse_adapter(name: str) -> None:
    raise InputError(
        f"{name} has an adapter ({ADAPTER}), which cachetool does not apply. Merge it into its base with peft's "
        "merge_and_unload(), save that and its processor in a new folder, and give hf:FOLDER."
    )


def _folder_identity(folder: Path) -> str:
    if (folder / ADAPTER).exists():
        refuse_adapter(str(folder))
    files = sorted(filter(Path.is_file, folder.glob("*")))
    read = [file for file in files if file.suffix in (".json", ".safetensors") or "model" in file.name]
    if all(file.suffix == ".json" for file in read):  # timm then loads weights of any name.
        read += [file for file in files if file.suffix in (".pth", ".pt", ".bin")]
    if not read:
        raise InputError(f"--backbone names {folder}, and no model is there.")
    return fingerprint([checksum(file) for file in read])


def parse_origin(backbone: Any, options: Mapping[str, Any]) -> Origin:
    """From ``--backbone`` and the options that describe it. A module of the user's is not yet made or measured."""
    file = existing_file("--weights", options["weights"]) if options.get("weights") not in (None, "") else None
    if options.get("weights_key") and not file:
        raise InputError("--weights-key needs --weights.")
    if not isinstance(backbone, str) and not callable(backbone):
        kind = type(backbone).__name__
        raise InputError(f"--backbone must be {_FORMS}, a module or a function that makes one, not a {kind}.")
    library, _, name = backbone.partition(":") if isinstance(backbone, str) else ("", "", "own")
    if not name:
        raise InputError(f"--backbone {reprlib.repr(backbone) if len(backbone) > 200 else backbone} must be {_FORMS}.")
    origin = Origin("own", name, "", str(file or ""), None, options.get("weights_key") or "", _stated_pixels(options))
    if library not in ("timm", "torchvision", "hf"):
        return origin
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    # A bare word after timm: is an architecture, also beside a folder of that name.
    saved = library == "timm" and ("/" in name or ":" in name)
    saved |= library == "hf" and (folder.is_dir() or name.startswith(("/", ".", "~")))
    if file and (saved or library == "hf"):
        raise InputError(
            f"--weights does not go with {backbone}. Save your model with its library, and give {library}:FOLDER."
        )
    if saved and not folder.is_dir():
        raise InputError(f"--backbone {backbone} names no folder. For a model on the hub, give hf:OWNER/NAME.")
    if saved:
        name = os.path.expanduser(name.removeprefix("local-dir:"))
        return replace(origin, library=library, name=name, identity=_folder_identity(folder))
    return replace(origin, library=library, identity=checksum(file)[:16] if file else "")


def choose_preprocessing(origin: Origin, settings: Settings, default: Preprocessing, fit: str | None) -> Preprocessing:
    """The library's preprocessing, or else ``default``, with the user's size and fit."""
    steps = Preprocessing(**settings["preprocessing"]) if settings["preprocessing"] else default
    if fit:  # Whoever pads or squashes wants the whole picture, so no margin is cropped from it.
        resize = steps.resize if fit == "crop" else steps.size
        steps = replace(steps, resize=resize, pad=fit == "pad", squash=fit == "squash")
    elif default.pad or default.squash:  # The dataset's owner knows what a crop would lose.
        steps = replace(steps, pad=default.pad, squash=default.squash)
    elif settings.get("needs_fit") or steps.pad:  # The libraries pad with other colours than ours.
        raise InputError(
            f"The library of {origin.label} treats an oblong picture in a way that cachetool cannot repeat. "
            "Say how pictures become square, with --fit crop, pad or squash."
        )
    return steps.at_size(origin.pixels.size or steps.size)
