"""The registry of what a workspace stores, and steps as the JSON records in manifests."""

from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cache_tool import progress
from cache_tool.errors import CachetoolError

PACKAGES = ("cache_tool", "followup", "analysis")

# The workspace's folders of artifacts, parents first. A kind stays here for good, since workspaces still hold it.
KINDS = (
    "datasets", "imagesets", "pretrained", "images", "pictures", "surveys", "backbones", "bases", "caches", "followups",
    "readouts", "features", "scrambles", "ablations", "comparisons", "predictions", "evaluations", "sweeps", "classes",
    "evidence", "depths", "clusters", "mircs", "explanations", "decisions", "reliance", "stimuli", "rdms", "rsa",
    "shape", "analyses", "curves", "answers",
)  # fmt: skip
BULKY = ("images", "caches", "features")  # These are large, and can be made again without training.

# The name in manifests of every step, and of every dataclass in a step's fields. A manifest can make nothing else be
# imported. A class may move or be renamed, while its stored name and the names of its fields stay.
TYPES = {
    "Pixels": "cache_tool.loading.origin:Pixels",
    "Pretrained": "cache_tool.backbones.pretrained:Pretrained",
    "Survey": "cache_tool.backbones.steps:Survey",
    "Backbone": "cache_tool.backbones.steps:Backbone",
    "TokenOrder": "cache_tool.backbones.steps:TokenOrder",
    "Trial": "cache_tool.cache.steps:Trial",
    "Cache": "cache_tool.cache.steps:Cache",
    "Dataset": "cache_tool.data.steps:Dataset",
    "Images": "cache_tool.data.steps:DecodedImages",
    "ImageSet": "cache_tool.data.steps:ImageSet",
    "Network": "cache_tool.experiments.networks:Network",
    "FittedReadout": "cache_tool.experiments.networks:FittedReadout",
    "Features": "cache_tool.feature_arrays.steps:Features",
    "Preprocessing": "cache_tool.recipe:Preprocessing",
    "Schedule": "cache_tool.recipe:Schedule",
    "Recipe": "cache_tool.recipe:Recipe",
    "Base": "cache_tool.sources.steps:Base",
    "Training": "cache_tool.training.settings:Training",
    "Ablation": "followup.ablation.steps:Ablation",
    "Comparison": "followup.ablation.steps:DatasetComparison",
    "Custom": "followup.design:Custom",
    "Predictions": "followup.evaluation.steps:Predictions",
    "ConditionPredictions": "followup.evaluation.steps:ConditionPredictions",
    "TrainingPictures": "followup.evaluation.training_pictures:TrainingPictures",
    "NetworkEvaluation": "followup.evaluation.steps:NetworkEvaluation",
    "Evaluation": "followup.evaluation.steps:Evaluation",
    "Scramble": "followup.scrambles:Scramble",
    "FollowUp": "followup.steps:FollowUp",
    "ScrambleTest": "followup.steps:ScrambleTest",
    "Sweep": "followup.sweep.steps:Sweep",
    "Sensitivity": "analysis.methods.classes.steps:Sensitivity",
    "Evidence": "analysis.methods.evidence.steps:Evidence",
    "Depths": "analysis.methods.mirc.steps:Depths",
    "Clusters": "analysis.methods.mirc.steps:Clusters",
    "Mircs": "analysis.methods.mirc.steps:Mircs",
    "ImageMircs": "analysis.methods.mirc.steps:ImageMircs",
    "Changes": "analysis.methods.reliance.changes:Changes",
    "Changed": "analysis.methods.reliance.changed:Changed",
    "Reliance": "analysis.methods.reliance.steps:Reliance",
    "Stimuli": "analysis.methods.rsa.steps:Stimuli",
    "Rdms": "analysis.methods.rsa.steps:Rdms",
    "Reference": "analysis.methods.rsa.steps:Reference",
    "Similarity": "analysis.methods.rsa.steps:Similarity",
    "ShapePredictions": "analysis.methods.shape.steps:ShapePredictions",
    "ShapeChanged": "analysis.methods.shape.steps:ShapeChanged",
    "ShapeTests": "analysis.methods.shape.steps:ShapeTests",
    "CachedCall": "analysis.cached:CachedCall",
    "Curves": "analysis.reporting.steps:Curves",
    "Answer": "analysis.reporting.steps:Answer",
}


class RecordError(CachetoolError):
    """A record that fits none of today's classes. Its artifact still opens, but cannot be built again."""


def refuse_shadowed(package: str) -> None:
    """Refuse if importing one of our packages would give a user's module of that name. Nothing is imported."""
    try:
        origin = getattr(find_spec(package), "origin", None)
    except ValueError:  # It has been imported, and has no spec.
        origin = None
    ours = Path(__file__).resolve().parents[2] / package
    if origin is None or Path(origin).resolve().parent != ours:
        raise CachetoolError(f"{origin or 'Another module'} shadows cachetool's package {ours}. Rename your module.")


def warn_of_shadows() -> None:
    """For upkeep, which sees every artifact all the same, but cannot rebuild those of a shadowed package."""
    for package in PACKAGES:
        try:
            refuse_shadowed(package)
        except CachetoolError as error:
            progress.listener.warn(str(error))


def stored_type(name: str) -> Any:
    """The class that manifests call by this name."""
    module, _, attribute = TYPES[name].partition(":")
    refuse_shadowed(module.partition(".")[0])
    return getattr(import_module(module), attribute)


def to_record(value: Any) -> Any:
    """A step as JSON. Fields that take no part in comparisons are live objects, and are left out."""
    if not is_dataclass(value):
        return [to_record(item) for item in value] if isinstance(value, tuple | list) else value
    place = f"{type(value).__module__}:{type(value).__name__}"
    if (name := next((name for name in TYPES if TYPES[name] == place), None)) is None:
        raise TypeError(f"{place} cannot be stored until it has a line in {__name__}.TYPES.")
    return {"type": name} | {f.name: to_record(getattr(value, f.name)) for f in fields(value) if f.compare}


def from_record(record: Any) -> Any:
    """The step, or the field of a step, that ``to_record`` described."""
    if not isinstance(record, dict):
        return tuple(from_record(item) for item in record) if isinstance(record, list) else record
    values = {name: from_record(value) for name, value in record.items()}
    name = values.pop("type")
    if name == "Cache":  # Version 0.2.0 stored this to tell its keys from earlier ones.
        values.pop("spread", None)
    if name == "Trial" and not values.get("followups"):  # Version 0.1.0 trained follow-ups like bases.
        values["followups"] = stored_type("Training")(values["recipe"].schedule, values["seed"], values["seed"])
    try:
        value = stored_type(name)(**values)
        if hasattr(value, "kind"):
            value.key  # noqa: B018  A field that has changed its meaning fails here.
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RecordError(f"An artifact has a {name!r} that another version of cachetool stored.") from error
    return value
