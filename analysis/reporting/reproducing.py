"""The command line that makes a stored result again, read from the record in its manifest.

A field of a step, at any depth, is the option of its name, if the command has one and the value is not its default.
"""

import inspect
import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from analysis.methods.classes.steps import MIN_F1
from analysis.reporting.layout import COMMANDS, Command
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.manifests import parts_of
from cache_tool.artifacts.records import RecordError, from_record
from cache_tool.errors import as_typed
from cache_tool.experiments.options import listed
from cache_tool.models.choices import PROMPT
from cache_tool.public import flag, is_positional

# The fields that are not named after their option, as TYPE.FIELD or for every type. None is no option at all.
_OPTION_OF = {
    "layers": "layer", "grids": "grid", "preprocessing": None, "recipe": None, "schedule": None,
    "Backbone.values": None, "Clusters.name": "class_", "Dataset.classes": None, "Dataset.name": "dataset",
    "Evaluation.images": "on", "Evaluation.table": "class_map", "Explanation.file": "image", "FollowUp.cached": "cache",
    "FollowUp.network": "kind", "Mircs.images": "limit", "Pretrained.file": "weights", "Reference.path": "reference",
    "Reliance.seed": "permutation_seed", "ShapeTests.seed": "permutation_seed", "Stimuli.classes": "sample_classes",
    "Stimuli.folder": "stimuli", "Stimuli.images": "stimuli", "Trial.followups": None,
    "NetworkEvaluation.images": "on", "NetworkEvaluation.table": "categories", "NetworkEvaluation.categories": None,
    "Changes.changes": "change", "Changes.seed": "permutation_seed", "Reliance.runs": None,
}  # fmt: skip


def command_line(command: str, options: dict[str, Any], *arguments: str) -> str:
    """A line for the shell, from options under their keywords."""
    words = ["cachetool", *command.split(), *arguments]
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name) if value else f"--no-{flag(name)[2:]}")
        else:
            words += [as_typed(flag(name)), str(value)]
    return shlex.join(words)


def _step(record: dict[str, Any]) -> Any:
    """A record's step, or None if it fits no class."""
    with suppress(RecordError):
        return from_record(record)


def _typed_network(record: dict[str, Any]) -> dict[str, Any]:
    """A text read-out is the default, and naming it would be refused for a network beside it that has none."""
    typed: dict[str, Any] = {"classes": record.get("classes_file")}
    typed |= {name: None for name, default in (("readout", "text"), ("prompt", PROMPT)) if record.get(name) == default}
    if record.get("name") and (weights := record["weights"])["type"] == "Pretrained":
        option = "weights" if weights["file"] else "backbone"
        prefix = f"{record['name']}=" * (record["name"] != Path(weights["file"]).stem)
        value = prefix + (Path(weights["file"]).name or _fields(weights)["backbone"])
        typed["weights"] = weights | {"file": "", option: value}
    return typed


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    """A record's fields, with those that are not stored as users type them put that way."""
    match record["type"]:
        case "Pretrained":
            return {"backbone": f"{record['library']}:{record['name']}".removeprefix("own:")} | record
        case "Network":
            return record | _typed_network(record)
        case "Reliance" | "Evaluation" | "NetworkEvaluation" if "names" in record:
            pairs = zip(record["names"], record["images"], strict=True)
            sets = [images | {"name": f"{name}=" * (name != images["name"]) + images["name"]} for name, images in pairs]
            return record | {"images": sets}
        case "CachedCall":
            return record | json.loads(record["arguments"])
        case "Pixels":
            return record | {"size": record["size"] or None}
        case "Base":
            return record | {"erf": f"{record['erf']}{'-wide' * record['wide']}"}
        case "FollowUp":
            return record | {"condition": getattr(_step(record), "variant", None)}
        case "Stimuli" if record.get("files"):  # Here and below, the command refuses what has no effect.
            return {"folder": record.get("folder")}
        case "Stimuli" if record.get("images", {}).get("type") == "ImageSet":
            return {"images": record["images"]}
        case "Similarity":
            contrasted = getattr(_step(record), "contrasted", record.get("min_f1") != MIN_F1)
            unused = ["method"] * (not record.get("references")) + ["min_f1"] * (not contrasted)
            return record | dict.fromkeys(unused)
    return record


def _values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The options that a field's value gives. A record gives those of its own fields, unless one word names it."""
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        yield name, ",".join(map(str, value))
    elif isinstance(value, list):
        for item in value:
            yield from _values(name, item)
    elif not isinstance(value, dict):
        yield name, value
    elif value["type"] in ("ImageSet", "Custom"):
        yield name, value["name"] + " (from Python)" * (value["type"] == "Custom")
    elif value["type"] == "Scramble":
        yield name, "FILE.npy" if value["indices"] else str(from_record(value))
    else:
        for field, item in _fields(value).items():
            if option := _OPTION_OF.get(f"{value['type']}.{field}", _OPTION_OF.get(field, field)):
                is_path = field in ("file", "folder", "path") and isinstance(item, str)
                yield from _values(option, Path(item).name if is_path else item)


def stored_options(*artifacts: Artifact) -> dict[str, list[Any]]:
    """Each option's values in some artifacts. Of the follow-ups' settings, only those that are not the default."""
    pairs = [pair for artifact in artifacts for pair in _values("", artifact.manifest["step"])]
    trials = [trial for artifact in artifacts for trial in parts_of(artifact, "Trial")]
    changed = dict.fromkeys(name for trial in trials for name in trial.own_options())
    pairs += [(name, trial.training.options()[name]) for name in changed for trial in trials]
    given: dict[str, list[Any]] = {}
    for name, value in pairs:
        if value not in (None, ""):
            given.setdefault(name, []).append(value)
    options = {name: list(dict.fromkeys(values)) for name, values in given.items()}
    backbones, layers = given.get("backbone", []), given.get("layer", [])
    if len(backbones) == len(layers) and len(set(backbones)) > 1 < len(set(layers)):  # They are given in pairs.
        options["backbone"], options["layer"] = map(
            list, zip(*dict.fromkeys(zip(backbones, layers, strict=True)), strict=True)
        )
    several = [name for name, values in options.items() if name.endswith("seed") and len(values) > 1]
    return options | {f"{name}s": [len(options[name])] for name in several} | {name: [] for name in several}


def joined(values: list[Any]) -> Any:
    """One value as it is, or several with commas."""
    return values[0] if len(values) == 1 else ",".join(map(str, values))


def command_for(artifact: Artifact, dataset: str = "") -> str:
    """The command that gives an artifact. ``dataset`` is the name that its dataset has now."""
    command = COMMANDS[artifact.manifest["kind"]]
    if own := artifact.manifest["step"].get("command"):
        command = Command(own.replace("_", "-"), f"analysis:{own}")
    try:
        parameters = inspect.signature(resolve_name(command.function)).parameters
    except AttributeError:
        return f"# This cachetool has no command {command.name}."
    arguments: list[Any] = []
    options = {}
    for name, values in (stored_options(artifact) | ({"dataset": [dataset]} if dataset else {})).items():
        if name not in parameters or name == "network" or not values:  # Only Python takes a network.
            continue
        if is_positional(parameters[name]):
            arguments += values
        elif joined(values) not in (parameters[name].default, joined(listed(parameters[name].default))):
            options[name] = joined(values)
    return command_line(command.name, options, *map(str, arguments))
