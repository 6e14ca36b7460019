"""``followup`` and ``ablate``. Each builds what it lacks, and returns at once if nothing is lacking."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.networks.architecture import KERNELS
from cache_tool.request import Options, Request, listed, without_controls
from followup.scrambles import Scramble
from followup.shapes import KINDS
from followup.steps import CONDITIONS, REPEATS, Ablation, Custom, FollowUp


def _network(workspace: Workspace, network: Any, kind: str, trial: Trial) -> str | Custom:
    if network is None:
        one_of("--kind", kind, KINDS)
        return kind
    from followup.custom import identify_network

    return identify_network(workspace, network, trial)


def train_followup(
    workspace: Workspace,
    dataset: str | Path,
    *,
    kind: str = "spatial",
    scramble: str | Path = "none",
    cache: bool = True,
    network: Any = None,
    **options: Unpack[Options],
) -> Artifact:
    """Train a follow-up under one fixed permutation. ``cache=False`` recomputes the source at every step.

    ``network`` replaces ``kind`` with your own nn.Module, or a function of (channels, classes) that makes one.
    """

    def step(trial: Trial) -> FollowUp:
        fixed = Scramble.parse(scramble, trial.source.map_shape[1:])
        return FollowUp(trial, _network(workspace, network, kind, trial), fixed, cache)

    return Request.of(workspace, dataset, [11], **options).build_each(step)


def ablate(
    workspace: Workspace,
    dataset: str | Path,
    *,
    conditions: str | Sequence[str] = CONDITIONS,
    repeats: int = REPEATS,
    curve: bool | None = None,
    network: Any = None,
    **options: Unpack[Options],
) -> Artifact:
    """Every condition for every source and seed, as tables and figures.

    The scramble-size ``curve`` is drawn by default when a test-time scramble is among the conditions.
    ``network`` stands in for the spatial follow-up.
    """
    chosen = [name.lower() for name in listed(conditions)]
    for name in chosen or [""]:
        one_of("The condition", name, CONDITIONS)
    in_range("--repeats", repeats, 1, 1000)
    request = Request.of(workspace, dataset, list(KERNELS), **options)
    if network is not None and len({trial.source.map_shape for trial in without_controls(request.trials)}) > 1:
        raise InputError("With network=, all sources must have maps of one shape. Call ablate once for each shape.")
    step = Ablation(
        request.trials,
        tuple(name for name in CONDITIONS if name in chosen),
        repeats,
        any(name.startswith("test-") for name in chosen) if curve is None else curve,
        _network(workspace, network, "spatial", request.trials[0]),
    )
    return request.build([step])[0]
