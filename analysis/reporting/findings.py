"""Finding what a workspace holds about each dataset, and about pretrained networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from analysis.reporting.layout import COMMANDS, NETWORKS, STUDY
from analysis.reporting.reproducing import command_for, command_line, joined, stored_options
from analysis.reporting.steps import Answer, Curves
from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.manifests import current_step, dataset_of, follows, is_of_first_release, stored_step
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace, name_of
from cache_tool.cache.steps import Trial
from cache_tool.data.config import DatasetEntry, make_entry, read_entries
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError, one_of
from cache_tool.recipe import Recipe
from cache_tool.sources.source import Source
from cache_tool.sources.steps import Base
from cache_tool.system.files import CURVE, writable
from followup.ablation.steps import Ablation, DatasetComparison

UNSHIFTED = "These follow-ups were trained by version 0.1.0, on views that were not shifted."
REMOVED = "From a dataset that was removed."


class Finding(NamedTuple):
    """One artifact as the report shows it."""

    artifact: Artifact
    remark: str = ""  # It ends each caption.
    label: str = ""  # It says so if the result is an earlier one.
    folded: bool = False  # Whether a fuller result shows most of it.


@dataclass
class Findings:
    """The report's part on one dataset, or on results that belong to no one dataset."""

    name: str
    dataset: Dataset | None = None
    recipe: Recipe | None = None
    results: list[Finding] = field(default_factory=list)
    answer: Finding | None = None
    ablation: Ablation | None = None  # The current one that the answer is from.
    commands: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # Also commands.
    seeds: list[int] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)


class _Network(NamedTuple):
    """A trained network, for the learning curves."""

    artifact: Artifact
    source: Source
    seed: int
    variant: str


def _kind(artifact: Artifact) -> str:
    return artifact.manifest["kind"]


def _topic(artifact: Artifact) -> list[Any]:
    """What a result is about. RSA without references has no topic of its own, and gives way to any."""
    record = artifact.manifest["step"]
    if _kind(artifact) == "rsa" and not record.get("references"):
        return []
    return [record.get(name) for name in COMMANDS[_kind(artifact)].topic]


def _deciders(artifact: Artifact) -> set[str]:
    """A result's whole networks, each with its input and its read-out, of which its parents do not tell."""
    record, unimportant = artifact.manifest["step"], ("name", "seconds", "fit", "classes_file")
    networks = [record["network"]] if _kind(artifact) == "analyses" else record.get("networks", ())
    return {str([item for item in network.items() if item[1] and item[0] not in unimportant]) for network in networks}


def _covers(wider: Artifact, other: Artifact) -> bool:
    """Whether one result shows all that another does, so that the report can leave the other out."""
    if _kind(wider) != _kind(other) or _topic(other) not in ([], _topic(wider)):
        return False
    if not _deciders(other) <= _deciders(wider):
        return False
    ours, theirs = set(wider.manifest["parents"]), set(other.manifest["parents"])
    ages = [(bool(_topic(artifact)), artifact.manifest["created"]) for artifact in (wider, other)]
    return ours > theirs or (ours == theirs and ages[0] > ages[1])


def _widest(artifacts: Sequence[Artifact]) -> list[Artifact]:
    """The results among some artifacts that no other covers, less those of earlier versions that were made again."""
    results = [artifact for artifact in artifacts if _kind(artifact) not in NETWORKS]
    repeated = {command_for(result) for result in results if current_step(result)}
    results = [result for result in results if current_step(result) or command_for(result) not in repeated]
    return [result for result in results if not any(_covers(other, result) for other in results)]


def _mostly_in(results: Sequence[Artifact], result: Artifact) -> bool:
    """Whether a fuller result of the same kind is made from over half of what this one is made from."""
    parents = set(result.manifest["parents"])
    alike = (other for other in results if (_kind(other), _topic(other)) == (_kind(result), _topic(result)))
    if deciders := _deciders(result):
        alike = (other for other in alike if deciders & _deciders(other))
    wider = (theirs for other in alike if len(theirs := set(other.manifest["parents"])) > len(parents))
    return any(2 * len(theirs & parents) > len(parents) for theirs in wider)


def _caution(artifact: Artifact) -> str:
    has_followups = any(name.startswith("followups/") for name in artifact.manifest["lineage"])
    return UNSHIFTED * (has_followups and is_of_first_release(artifact))


def _versions(artifacts: Sequence[Artifact]) -> list[str]:
    return sorted({" ".join(pair) for artifact in artifacts for pair in artifact.manifest["versions"].items()})


def _as_known(workspace: Workspace, name: str) -> tuple[Dataset | None, str]:
    """A dataset as it is now or, if its files are amiss, as it was last seen, with the reason."""
    try:
        return open_dataset(workspace, name)[0], ""
    except (CachetoolError, OSError) as error:
        progress.listener.warn(f"{name} is reported as it was last seen. {error}")
        scan = Scan.load(workspace, name)
        return Dataset(name, **scan.facts) if scan else None, "Its files have changed since these results were made."


def _drawn(workspace: Workspace, step: Step) -> Artifact | None:
    """The artifact of a step that only draws what is there. A workspace that is read-only may lack it."""
    return build(workspace, [step], quiet=True)[0] if writable(workspace.path) else workspace.find(step)


def _networks(artifacts: Sequence[Artifact]) -> list[_Network]:
    """The bases and then the follow-ups among some artifacts, each from the narrowest source to the widest."""
    networks = []
    for artifact in artifacts:
        step = stored_step(artifact) if _kind(artifact) in NETWORKS else None
        if isinstance(step, Base):
            networks.append(_Network(artifact, step, step.seed, "base"))
        elif step:
            variant = step.variant + " unshifted" * (step.cached and is_of_first_release(artifact))
            networks.append(_Network(artifact, step.trial.source, step.trial.seed, variant))
    return sorted(networks, key=lambda network: (network.variant != "base", network.source.field))


def _curves(workspace: Workspace, name: str, networks: Sequence[_Network]) -> list[Finding]:
    sound = tuple(
        (name_of(artifact.path), artifact.manifest["weights"], source.label, variant)
        for artifact, source, _, variant in networks
        if not artifact.fault(CURVE)
    )
    left_out = len(networks) - len(sound)
    remark = f"Left out, because their {CURVE} was edited or deleted: {left_out}." if left_out else ""
    curves = _drawn(workspace, Curves(name, sound)) if sound else None
    return [Finding(curves, remark)] if curves else []


def _fullest(results: Sequence[Finding], kind: str) -> Finding | None:
    """Of the results of a kind whose records still fit their class, the one with most parents."""
    return max(
        (result for result in results if _kind(result.artifact) == kind and stored_step(result.artifact)),
        key=lambda result: (len(result.artifact.manifest["parents"]), result.artifact.manifest["created"]),
        default=None,
    )


def _not_run(name: str, results: Sequence[Artifact], networks: Sequence[_Network]) -> list[str]:
    """The commands of the study's analyses that have no result, for the sources that the dataset already has."""
    stored = stored_options(*(network.artifact for network in networks if not network.source.is_control))
    names = ("erf", "backbone", "layer", "weights", "weights_key", "mean", "std", "size")
    sources = {option: joined(stored[option]) for option in names if option in stored} or {"erf": 11}
    lacking = [kind for kind in STUDY if kind not in map(_kind, results)]
    return [command_line(COMMANDS[kind].name, {"dataset": name} | sources) for kind in lacking]


def _of_dataset(
    workspace: Workspace, dataset: Dataset, entry: DatasetEntry | None, made: Sequence[tuple[Artifact, Dataset]]
) -> Findings:
    """What there is on a dataset, among artifacts with their datasets. One that was removed has no ``entry``."""
    name, current, earlier, labels = dataset.name, [], [], {}
    for artifact, origin in made:
        if origin.key == dataset.key and (entry is None or follows(artifact, entry.recipe)):
            current.append(artifact)
        elif origin.name == name:
            earlier.append(artifact)
            labels[artifact.id] = f"From an earlier {'recipe' if origin.key == dataset.key else 'set of images'}."
    results, networks = _widest(current), _networks(current)
    shown = [Finding(result, _caution(result), folded=_mostly_in(results, result)) for result in results]
    marked = [Finding(result, _caution(result), labels[result.id]) for result in _widest(earlier)]
    findings = Findings(name, dataset, entry.recipe if entry else None, versions=_versions(current))
    findings.results = shown + marked + _curves(workspace, name, networks)
    if ablation := _fullest(shown, "ablations") or _fullest(marked, "ablations"):
        ranking = None if ablation.label else _fullest(shown, "classes")
        step = Answer(stored_step(ablation.artifact), stored_step(ranking.artifact) if ranking else None)
        findings.ablation = step.ablation if entry and not ablation.label else None
        if answer := _drawn(workspace, step):
            findings.answer = Finding(answer, ablation.remark, ablation.label if entry else REMOVED)
    if entry:
        settings = {key: value for key, value in entry.settings.items() if value is not False or key == "flip"}
        findings.commands = [command_line("data add", settings, name, Path(entry.path).name)]
        findings.not_run = _not_run(name, results, networks)
    else:
        findings.results = [result._replace(label=REMOVED) for result in findings.results]
    used = {network for artifact in current for network in artifact.manifest["lineage"]}
    ends = [artifact for artifact in (*results, *(network.artifact for network in networks)) if artifact.id not in used]
    findings.commands += dict.fromkeys(command_for(artifact, name) for artifact in ends)
    findings.seeds = sorted({network.seed for network in networks})
    return findings


def gather(workspace: Workspace, ran: Sequence[Trial] = (), chosen: Sequence[str] = ()) -> list[Findings]:
    """The report's parts, for the ``chosen`` datasets or else for everything.

    The datasets and recipes of the trials that ``ran`` stand, whatever has been changed since.
    """
    artifacts = [Artifact.open(folder) for kind in COMMANDS for folder in workspace.folders(kind)]
    origins = [(artifact, dataset_of(artifact)) for artifact in artifacts if not workspace.is_stale(artifact)]
    made = [(artifact, dataset) for artifact, dataset in origins if dataset]
    entries, known = read_entries(workspace), {trial.dataset.name: trial for trial in ran}
    parts: list[Findings] = []
    for name, trial in known.items():
        if name not in entries or entries[name].recipe != trial.recipe:
            path = entries[name].path if name in entries else Path("PATH")
            entries[name] = make_entry(path, {"preset": trial.recipe.preset} | trial.recipe.settings())
    newest = {dataset.name: dataset for _, dataset in sorted(made, key=lambda pair: pair[0].manifest["created"])}
    names = list(entries | newest)
    for name in chosen:
        one_of("--dataset", name, names)
    for name in dict.fromkeys(chosen or names):
        if name in entries:
            dataset, caution = (known[name].dataset, "") if name in known else _as_known(workspace, name)
            dataset = dataset or newest.get(name)
        elif not chosen and newest[name].key in [part.dataset.key for part in parts if part.dataset]:
            continue  # Its images were added again under another name, which has its results.
        else:
            dataset, caution = newest[name], ""
            progress.listener.warn(f"The dataset {name} was removed. Its results are reported, and marked so.")
        if dataset:
            parts.append(part := _of_dataset(workspace, dataset, entries.get(name), made))
            part.results = [result._replace(remark=f"{result.remark} {caution}".strip()) for result in part.results]
    ablations = tuple(part.ablation for part in parts if part.ablation)
    if len(ablations) > 1 and (comparison := _drawn(workspace, DatasetComparison(ablations))):
        parts.append(Findings("All datasets", results=[Finding(comparison)]))
    if not chosen and (alone := _widest([artifact for artifact, dataset in origins if not dataset])):
        results, commands = list(map(Finding, alone)), list(map(command_for, alone))
        parts.append(Findings("Pretrained networks", results=results, commands=commands, versions=_versions(alone)))
    return parts
