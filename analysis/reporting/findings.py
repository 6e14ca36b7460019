"""Finding what a workspace holds about each dataset, as its images and recipe are now."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.reporting.reproducing import command_line
from analysis.reporting.steps import Curves
from cache_tool import progress
from cache_tool.artifacts.artifact import CURVE, Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.records import from_record, step_types
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.data.config import make_entry, read_entries
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError
from cache_tool.recipe import Recipe
from cache_tool.system.files import writable


@dataclass(frozen=True)
class Findings:
    name: str
    dataset: Dataset | None  # None for the results of pretrained networks on other images.
    recipe: Recipe | None
    results: list[tuple[Artifact, str]]  # Each with any words that end its captions.
    commands: list[str]
    seeds: list[int]
    versions: list[str]


def _covers(wider: tuple[Artifact, Step], other: tuple[Artifact, Step]) -> bool:
    """Whether one result shows all that another does, so that the report can leave the other out."""
    (first, step), (second, smaller) = wider, other
    if step.kind != smaller.kind or smaller.topic not in ("", step.topic):
        return False
    ours, theirs = set(first.manifest["parents"]), set(second.manifest["parents"])
    ages = [(bool(own.topic), artifact.manifest["created"]) for artifact, own in (wider, other)]
    return ours > theirs or (ours == theirs and ages[0] > ages[1])


def _widest(results: list[tuple[Artifact, Any]]) -> list[tuple[Artifact, Any]]:
    return [pair for pair in results if not any(_covers(other, pair) for other in results)]


def _versions(made: list[tuple[Artifact, Any]]) -> list[str]:
    return sorted({" ".join(pair) for artifact, _ in made for pair in artifact.manifest["versions"].items()})


def _as_known(workspace: Workspace, name: str) -> tuple[Dataset | None, str]:
    """A dataset as it is now or, if its files are amiss, as it was last seen, with the reason."""
    try:
        return open_dataset(workspace, name)[0], ""
    except (CachetoolError, OSError) as error:
        progress.listener.warn(f"{name} is reported as it was last seen. {error}")
        scan = Scan.load(workspace, name)
        return Dataset(name, **scan.facts) if scan else None, "Its files have changed since these results were made."


def _curves(workspace: Workspace, name: str, networks: Sequence[tuple[Artifact, Any]]) -> list[tuple[Artifact, str]]:
    sound = [pair for pair in networks if not pair[0].fault(CURVE)]
    step, left_out = Curves(name, _described(sound)), len(networks) - len(sound)
    if not sound or not (writable(workspace.path) or workspace.find(step)):
        return []
    remark = f"Left out, because their {CURVE} was edited or deleted: {left_out}." if left_out else ""
    return [(build(workspace, [step], quiet=True)[0], remark)]


def gather(workspace: Workspace, ran: Trial | None = None) -> list[Findings]:
    """``ran`` is a trial whose dataset and recipe stand, whatever has been changed since."""
    made = dict.fromkeys(step.kind for step in step_types() if step.command and step is not Curves)
    artifacts = [Artifact.open(folder) for kind in made for folder in workspace.folders(kind)]
    steps = [
        (artifact, from_record(artifact.manifest["step"])) for artifact in artifacts if not workspace.is_stale(artifact)
    ]
    findings = []
    entries = read_entries(workspace)
    if ran and (ran.dataset.name not in entries or entries[ran.dataset.name].recipe != ran.recipe):
        path = entries[ran.dataset.name].path if ran.dataset.name in entries else Path("PATH")
        entries[ran.dataset.name] = make_entry(path, {"preset": ran.recipe.preset} | ran.recipe.settings())
    for name, entry in entries.items():
        dataset, caution = (ran.dataset, "") if ran and name == ran.dataset.name else _as_known(workspace, name)
        if dataset is None:
            continue
        recipe = entry.recipe
        own = [pair for pair in steps if pair[1].dataset_key == dataset.key and pair[1].follows(recipe)]
        results, networks = ([pair for pair in own if bool(pair[1].sections) == shown] for shown in (True, False))
        results = _widest(results)
        shown = [(artifact, f"{step.caution} {caution}".strip()) for artifact, step in results]
        shown += _curves(workspace, name, networks)
        settings = {key: value for key, value in entry.settings.items() if value is not False or key == "flip"}
        used = {name for artifact, _ in own for name in artifact.manifest["lineage"]}
        listed = [step for artifact, step in (*results, *networks) if artifact.id not in used]
        commands = [command_line("data add", {"": [name, Path(entry.path).name]} | settings)]
        commands += [command_line(step.command, step.arguments | {"dataset": name}) for step in listed]
        seeds = sorted({step.curve_label[1] for _, step in networks})
        findings.append(Findings(name, dataset, recipe, shown, commands, seeds, _versions(own)))
    if alone := _widest([pair for pair in steps if not pair[1].dataset_key]):
        commands = [command_line(step.command, step.arguments) for _, step in alone]
        findings.append(
            Findings("Pretrained networks", None, None, [(one, "") for one, _ in alone], commands, [], _versions(alone))
        )
    return findings


def _described(networks: Sequence[tuple[Artifact, Any]]) -> tuple[tuple[str, str, str, str], ...]:
    rows = []
    for artifact, step in networks:
        source, _, kind = step.curve_label
        folder = f"{artifact.path.parent.name}/{artifact.path.name}"
        rows.append((kind != "base", source.field, (folder, artifact.manifest["weights"], source.label, kind)))
    return tuple(row for *_, row in sorted(rows))
