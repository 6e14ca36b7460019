"""The command line that makes a stored result again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cache_tool.cache.steps import Trial
from cache_tool.request import by_source
from cache_tool.sources import Base
from followup.steps import CONDITIONS, REPEATS

COMMANDS = {"ablations": "ablate", "classes": "classes", "rsa": "rsa", "mircs": "mirc"}


def flags(settings: dict[str, Any]) -> list[str]:
    """Empty text stands for an option that is left out."""
    words = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value != "":
            words += [f"--{flag}", str(value)]
    return words


def _erfs(sources: Sequence[Any]) -> str:
    return ",".join(source.label.removeprefix("erf") for source in sources if isinstance(source, Base))


def _networks(trials: Sequence[Trial]) -> dict[str, Any]:
    sources: list[Any] = [own[0].source for own in by_source(trials).values()]
    settings: dict[str, Any] = {"erf": _erfs(sources)}
    if backbones := [source for source in sources if not isinstance(source, Base)]:
        names = [f"{s.pretrained.library}:{s.pretrained.name}".removeprefix("own:") for s in backbones]
        settings["backbone"] = ",".join(names if len(set(names)) > 1 else names[:1])
        settings |= {"layer": ",".join(s.layer for s in backbones), "weights": Path(backbones[0].pretrained.file).name}
    seeds = sorted({trial.seed for trial in trials})
    return settings | ({"seed": seeds[0]} if len(seeds) == 1 else {"seeds": len(seeds)})


def training_command(dataset: str, step: Any) -> list[str]:
    if isinstance(step, Base):
        return ["train", *flags({"dataset": dataset, "erf": _erfs([step]), "seed": step.seed})]
    kind = step.network if isinstance(step.network, str) else f"{step.network.name} (from Python)"
    scramble = "FILE.npy" if step.scramble.indices else step.scramble
    settings = {"kind": kind, "scramble": scramble, "cache": step.cached and ""}
    return ["followup", *flags({"dataset": dataset} | _networks([step.trial]) | settings)]


def result_command(dataset: str, step: Any) -> list[str]:
    settings = {"dataset": dataset} | _networks(step.trials)
    if step.kind == "ablations":
        settings["conditions"] = "" if step.conditions == CONDITIONS else ",".join(step.conditions)
        settings |= {"repeats": "" if step.repeats == REPEATS else step.repeats, "curve": step.curve}
    elif step.kind == "classes":
        settings |= {"min_f1": step.min_f1, "count": step.count}
    elif step.kind == "rsa":
        sample = {"classes": step.stimuli.classes, "per_class": step.stimuli.per_class, "min_f1": step.min_f1}
        settings |= {"stimuli": Path(step.stimuli.folder).name} if step.stimuli.files else sample
        settings |= {"followups": step.followups and "", "method": step.method if step.references else ""}
    else:
        settings |= {"models": ",".join(step.models), "limit": step.images, "max_boxes": step.max_boxes}
        settings["class"] = step.clusters[0].name if step.clusters else ""
    references = [word for file in getattr(step, "references", ()) for word in ("--reference", Path(file.path).name)]
    return [COMMANDS[step.kind], *flags(settings), *references]
