"""``followup`` and ``ablate``. Each builds what it lacks, and returns at once if nothing is lacking."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Unpack

from cache_tool.artifacts.artifact import Artifact, with_rows
from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.experiments.options import AblationOptions, SweepOptions, datasets_of, listed
from cache_tool.experiments.request import Request, preamble_of
from cache_tool.experiments.trials import without_controls
from cache_tool.networks.architecture import KERNELS
from cache_tool.public import public, refuse_options
from followup.ablation.steps import Ablation, DatasetComparison
from followup.design import KINDS, Custom
from followup.scrambles import Scramble, is_indices
from followup.steps import CONDITIONS, REPEATS, FollowUp, chosen_conditions, fit_notes_of, refuse_unused_settings
from followup.sweep.steps import Sweep


def _network(workspace: Workspace, network: Any, kind: str, trial: Trial) -> str | Custom:
    if network is None:
        one_of("--kind", kind, KINDS)
        return kind
    refuse_options({"kind": kind != "spatial"}, "cannot apply to your own network")
    from followup.custom import identify_network

    return identify_network(workspace, network, trial)


@public
def train_followup(
    workspace: Workspace,
    dataset: str | Path,
    *,
    kind: str = "spatial",
    scramble: str | Path | Sequence[str | Path] = "none",
    cache: bool = True,
    network: Any = None,
    **options: Unpack[SweepOptions],
) -> Artifact:
    """Train a follow-up, or a sweep of them: one for each combination of the scrambles, settings and seeds.

    The scramble, the optimiser, the rate and the decay take several values, as a list or with commas.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        kind: spatial, pointwise or linear.
        scramble: none, global, random, local:K, tiles:K or FILE.npy. Python also takes a permutation's indices.
        cache: Without it, the source runs on fresh random crops at every step.
        network: Your own nn.Module in place of ``kind``, or a function of (channels, classes) that makes one.

    Returns:
        The follow-up, with its ``accuracy`` and ``path``. A sweep gives its own folder of tables and figures, with a
        row for each member. Several sources or seeds give ``Artifacts``.

    Example:
        >>> sweep = followup.train_followup(workspace, "animals", erf=11, scramble=["none", "global"])
        >>> sweep.table["scramble"].tolist()
        ['none', 'global']
    """
    scrambles: list[Any] = [scramble] if is_indices(scramble) else listed(scramble) or [""]
    request = Request.of(workspace, dataset, [11], SweepOptions, **options)
    members: dict[str, FollowUp] = {}
    for _, same in groupby(request.trials, lambda trial: (trial.source.key, trial.seed)):
        trials = list(same)
        own = _network(workspace, network, kind, trials[0])
        for parsed in (Scramble.parse(name, trials[0].source.map_shape[1:]) for name in scrambles):
            for member in (FollowUp(trial, own, parsed, cache) for trial in trials):
                members.setdefault(member.key, member)
    steps = tuple(members.values())
    refuse_unused_settings(options, steps)
    swept = len(steps) > len({(trial.source.key, trial.seed) for trial in request.trials})
    built = request.build([*steps, Sweep(steps)] if swept else steps)
    rows = [step.row(one) | {"path": str(one.path)} for step, one in zip(steps, built, strict=False)]
    if swept:
        return built[-1].summarised(rows=rows)
    return with_rows(built, rows, fit_notes_of(steps, workspace))


@public
def ablate(
    workspace: Workspace,
    dataset: str | Path | Sequence[str | Path],
    *,
    conditions: str | Sequence[str] = CONDITIONS,
    repeats: int = REPEATS,
    curve: bool | None = None,
    network: Any = None,
    **options: Unpack[AblationOptions],
) -> Artifact:
    """Compare the seven conditions for each source and seed, by default for all five ERFs.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file. Several are also compared.
        conditions: Those to run.
        repeats: The random scrambles of each test image.
        curve: Whether to draw the scramble-size curve. By default it comes with a test- condition.
        network: Your own nn.Module in place of the spatial follow-up, or a function that makes one.

    Returns:
        The folder of tables and figures, with a row for each source, seed and condition.

    Example:
        >>> result = followup.ablate(workspace, "animals", erf=11, conditions=["base", "spatial"])
        >>> result.table["condition"].tolist(), result.summary["differences"][0]["minus"]
        (['base', 'spatial'], 'base')
    """
    chosen = chosen_conditions(conditions)
    in_range("--repeats", repeats, 1, 1000)
    curve = any(name.startswith("test-") for name in chosen) if curve is None else curve
    requests = [Request.of(workspace, name, list(KERNELS), AblationOptions, **options) for name in datasets_of(dataset)]
    steps = []
    for trials in (request.trials for request in requests):
        if network is not None and len({trial.source.map_shape for trial in without_controls(trials)}) > 1:
            raise InputError("With network=, all sources must have maps of one shape. Call ablate once for each shape.")
        steps.append(Ablation(trials, chosen, repeats, curve, _network(workspace, network, "spatial", trials[0])))
    refuse_unused_settings(options, [parent for step in steps for parent in step.parents])
    if not curve and not any(name.startswith("test-") for name in chosen):
        refuse_options({"repeats": repeats != REPEATS}, "needs a test- condition or --curve")
    if not curve and set(chosen) <= {"base", "pointwise"}:
        refuse_options({"network": network is not None}, "replaces the spatial follow-up, which no condition uses")
    step = DatasetComparison(tuple(steps)) if len(steps) > 1 else steps[0]
    return build(workspace, [step], requests[0].compute, preamble=preamble_of(requests))[0]
