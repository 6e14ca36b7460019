"""From the options that name a pretrained network to its artifact."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.pretrained import Pixels, Pretrained
from cache_tool.errors import InputError, in_range
from cache_tool.recipe import RANGES, Preprocessing
from cache_tool.system.files import checksum, fingerprint


class InputOptions(TypedDict, total=False):
    weights_key: Annotated[str | None, "Which network of the checkpoint to load, such as teacher."]
    mean: Annotated[float | str | Sequence[float] | None, "What is subtracted from RGB in [0, 1]: 1 or 3 numbers."]
    std: Annotated[float | str | Sequence[float] | None, "What the backbone's input is then divided by."]
    size: Annotated[int | None, "The side of the images that the backbone expects."]


OPTIONS = ("weights", *InputOptions.__annotations__)  # Each describes one backbone.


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


def _stated(options: Mapping[str, Any]) -> Pixels:
    mean, std, size = (options.get(name) for name in ("mean", "std", "size"))
    in_range("--size", 16 if size is None else size, *RANGES["size"])
    if (mean is None) != (std is None):
        raise InputError("Give --mean and --std together.")
    if mean is None:
        return Pixels(size=size or 0)
    return Pixels(_numbers("--mean", mean, -1000), _numbers("--std", std, 1e-6), size or 0)


def open_pretrained(
    workspace: Workspace, backbone: Any, options: Mapping[str, Any], default: Preprocessing
) -> tuple[Pretrained, Preprocessing]:
    """Weights are downloaded here, in the client, and only the first time."""
    file = Path(options["weights"]).expanduser().resolve() if options.get("weights") else None
    if file and not file.is_file():
        raise InputError(f"--weights {file} is not a file.")
    if options.get("weights_key") and not file:
        raise InputError("--weights-key needs --weights.")
    library, _, name = backbone.partition(":") if isinstance(backbone, str) else ("", "", "own")
    if not name:
        raise InputError(f"--backbone {backbone} must be timm:NAME, torchvision:NAME, hf:NAME or MODULE:FACTORY.")
    step = Pretrained("own", name, "", str(file or ""), None, options.get("weights_key") or "", _stated(options))
    if library in ("timm", "torchvision"):
        step = replace(step, library=library, identity=checksum(file)[:16] if file else "")
    elif library == "hf":
        if file:
            raise InputError(
                "--weights does not go with hf:. Save your model with save_pretrained, and give hf:FOLDER."
            )
        files = sorted(filter(Path.is_file, Path(name).glob("*"))) if Path(name).is_dir() else []
        read = [checksum(file) for file in files if file.suffix in (".json", ".safetensors") or "model" in file.name]
        step = replace(step, library=library, identity=fingerprint(read) if read else "")
    else:
        from cache_tool.loading.own import own_model

        step = own_model(workspace, backbone, step, default)
    (artifact,) = build(workspace, [step], quiet=True)
    own = artifact.summary["preprocessing"]
    preprocessing = Preprocessing(**own) if own else default
    if default.pad or default.squash:  # The dataset's owner knows what a crop would lose.
        preprocessing = replace(preprocessing, pad=default.pad, squash=default.squash)
    return step, preprocessing.at_size(step.pixels.size or preprocessing.size)


def open_all(
    workspace: Workspace, backbones: Sequence[Any], options: Mapping[str, Any], default: Preprocessing
) -> list[tuple[Pretrained, Preprocessing]]:
    if len(backbones) > 1 and any(options.get(name) is not None for name in OPTIONS):
        raise InputError("--weights, --mean, --std and --size belong to one --backbone, and several are given.")
    opened = [open_pretrained(workspace, backbone, options, default) for backbone in backbones]
    if len({step.label for step, _ in opened}) < len({step.key for step, _ in opened}):
        raise InputError("Two of the backbones have the same name. Run them apart.")
    return opened
