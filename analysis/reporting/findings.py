"""Finding what a workspace holds about each dataset, and about pretrained networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from analysis.methods.classes.steps import Sensitivity
from analysis.reporting.reproducing import command_line
from analysis.reporting.steps import Answer, Curves
from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.records import from_record, step_types
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.data.config import DatasetEntry, make_entry, read_entries
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError, one_of
from cache_tool.recipe import Recipe
from cache_tool.sources.source import joined_arguments
from cache_tool.system.files import CURVE, writable
from followup.ablation.steps import Ablation, DatasetComparison

Made = tuple[Artifact, Any]  # With its step.


class Result(NamedTuple):
    artifact: Artifact
    remark: str = ""  # It ends each caption.
    label: str = ""  # It says so if the result is an earlier one.
    folded: bool = False  # Whether a fuller result shows most of it.


@dataclass
class Findings:
    name: str
    dataset: Dataset | None = None  # None for results that belong to no one dataset.
    recipe: Recipe | None = None
    results: list[Result] = field(default_factory=list)
    answer: Result | None = None
    ablation: Ablation | None = None  # The current one that the answer is from.
    commands: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # Also commands.
    seeds: list[int] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)


def _covers(wider: Made, other: Made) -> bool:
    """Whether one result shows all that another does, so that the report can leave the other out."""
    (first, step), (second, smaller) = wider, other
    if step.kind != smaller.kind or smaller.topic not in ("", step.topic):
        return False
    ours, theirs = set(first.manifest["parents"]), set(second.manifest["parents"])
    ages = [(bool(own.topic), artifact.manifest["created"]) for artifact, own in (wider, other)]
    return ours > theirs or (ours == theirs and ages[0] > ages[1])


def _widest(results: list[Made]) -> list[Made]:
    return [pair for pair in results if not any(_covers(other, pair) for other in results)]


def _mostly_in(results: list[Made], made: Made) -> bool:
    """Whether a fuller result of the same kind is made from over half of what this one is made from."""
    artifact, step = made
    own = set(artifact.manifest["parents"])
    alike = (
        set(one.manifest["parents"]) for one, other in results if (other.kind, other.topic) == (step.kind, step.topic)
    )
    return any(len(parents) > len(own) and 2 * len(parents & own) > len(own) for parents in alike)


def _versions(made: list[Made]) -> list[str]:
    return sorted({" ".join(pair) for artifact, _ in made for pair in artifact.manifest["versions"].items()})


def _as_known(workspace: Workspace, name: str) -> tuple[Dataset | None, str]:
    """A dataset as it is now or, if its files are amiss, as it was last seen, with the reason."""
    try:
        return open_dataset(workspace, name)[0], ""
    except (CachetoolError, OSError) as error:
        progress.listener.warn(f"{name} is reported as it was last seen. {error}")
        scan = Scan.load(workspace, name)
        return Dataset(name, **scan.facts) if scan else None, "Its files have changed since these results were made."


def _drawn(workspace: Workspace, step: Step) -> Artifact | None:
    """A step that only draws what is there. A workspace that is read-only may lack it."""
    return build(workspace, [step], quiet=True)[0] if writable(workspace.path) else workspace.find(step)


def _curves(workspace: Workspace, name: str, networks: Sequence[Made]) -> list[Result]:
    sound = [pair for pair in networks if not pair[0].fault(CURVE)]
    left_out = len(networks) - len(sound)
    remark = f"Left out, because their {CURVE} was edited or deleted: {left_out}." if left_out else ""
    curves = _drawn(workspace, Curves(name, _described(sound))) if sound else None
    return [Result(curves, remark)] if curves else []


def _fullest(results: Sequence[Made], kind: type[Step]) -> Any:
    """Of those that their steps still describe, the one with most parents."""
    own = [(artifact, step) for artifact, step in results if isinstance(step, kind) and step.id == artifact.id]
    return (
        max(own, key=lambda made: (len(made[0].manifest["parents"]), made[0].manifest["created"]))[1] if own else None
    )


def _earlier_label(step: Any, dataset: Dataset) -> str:
    return "From an earlier recipe." if step.dataset_key == dataset.key else "From an earlier set of images."


def _not_run(name: str, results: Sequence[Made], networks: Sequence[Made]) -> list[str]:
    """The study's analyses that have no result, for the sources that the dataset already has."""
    sources = {step.curve_label[0].label: step.curve_label[0] for _, step in networks}
    ordered = sorted(sources.values(), key=lambda source: source.field)
    named = joined_arguments([one.arguments for one in ordered if not one.is_control]) or {"erf": 11}
    made = {Curves.kind, *(step.kind for _, step in results)}
    usual = [step for step in step_types() if step.kind not in made and not all(one.optional for one in step.sections)]
    usual = sorted(usual, key=lambda step: step.sections)
    return [command_line(step.command, {"dataset": name} | named | {"dataset": name, "seed": ""}) for step in usual]


def _of_dataset(workspace: Workspace, name: str, entry: DatasetEntry, dataset: Dataset, made: list[Made]) -> Findings:
    current = [pair for pair in made if pair[1].dataset_key == dataset.key and pair[1].follows(entry.recipe)]
    results, networks = ([pair for pair in current if bool(pair[1].sections) == shown] for shown in (True, False))
    named = [
        pair for pair in made if pair[1].sections and pair[1].dataset_key and pair[1].arguments.get("dataset") == name
    ]
    results, earlier = _widest(results), _widest([pair for pair in named if pair not in current])
    found = Findings(name, dataset, entry.recipe, ablation=_fullest(results, Ablation), versions=_versions(current))
    found.results = [Result(one, step.caution, folded=_mostly_in(results, (one, step))) for one, step in results]
    found.results += [Result(artifact, step.caution, _earlier_label(step, dataset)) for artifact, step in earlier]
    found.results += _curves(workspace, name, networks)
    if ablation := found.ablation or _fullest(earlier, Ablation):
        step = Answer(ablation, _fullest(results, Sensitivity) if found.ablation else None)
        label, answer = "" if found.ablation else _earlier_label(ablation, dataset), _drawn(workspace, step)
        found.answer = Result(answer, ablation.caution, label) if answer else None
    settings = {key: value for key, value in entry.settings.items() if value is not False or key == "flip"}
    used = {name for artifact, _ in current for name in artifact.manifest["lineage"]}
    listed = [step for artifact, step in (*results, *networks) if artifact.id not in used]
    found.commands = [command_line("data add", {"": [name, Path(entry.path).name]} | settings)]
    found.commands += [command_line(step.command, step.arguments | {"dataset": name}) for step in listed]
    found.not_run = _not_run(name, results, networks)
    found.seeds = sorted({step.curve_label[1] for _, step in networks})
    return found


def gather(workspace: Workspace, ran: Sequence[Trial] = (), chosen: Sequence[str] = ()) -> list[Findings]:
    """The datasets and recipes of the trials that ``ran`` stand, whatever has been changed since."""
    drawn = (Curves, DatasetComparison)
    kinds = dict.fromkeys(step.kind for step in step_types() if step.command and step not in drawn)
    artifacts = [Artifact.open(folder) for kind in kinds for folder in workspace.folders(kind)]
    made = [(one, from_record(one.manifest["step"])) for one in artifacts if not workspace.is_stale(one)]
    entries, known, findings = read_entries(workspace), {trial.dataset.name: trial for trial in ran}, []
    for name, trial in known.items():
        if name not in entries or entries[name].recipe != trial.recipe:
            path = entries[name].path if name in entries else Path("PATH")
            entries[name] = make_entry(path, {"preset": trial.recipe.preset} | trial.recipe.settings())
    for name in chosen:
        one_of("--dataset", name, list(entries))
    for name in chosen or entries:
        dataset, caution = (known[name].dataset, "") if name in known else _as_known(workspace, name)
        if dataset is not None:
            findings.append(found := _of_dataset(workspace, name, entries[name], dataset, made))
            found.results = [one._replace(remark=f"{one.remark} {caution}".strip()) for one in found.results]
    ablations = tuple(found.ablation for found in findings if found.ablation)
    if len(ablations) > 1 and (comparison := _drawn(workspace, DatasetComparison(ablations))):
        findings.append(Findings("All datasets", results=[Result(comparison)]))
    if not chosen and (alone := _widest([pair for pair in made if not pair[1].dataset_key])):
        results, commands = [Result(one) for one, _ in alone], [command_line(s.command, s.arguments) for _, s in alone]
        findings.append(Findings("Pretrained networks", results=results, commands=commands, versions=_versions(alone)))
    return findings


def _described(networks: Sequence[Made]) -> tuple[tuple[str, str, str, str], ...]:
    rows = []
    for artifact, step in networks:
        source, _, kind = step.curve_label
        folder = f"{artifact.path.parent.name}/{artifact.path.name}"
        rows.append((kind != "base", source.field, (folder, artifact.manifest["weights"], source.label, kind)))
    return tuple(row for *_, row in sorted(rows))
