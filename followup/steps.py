"""Follow-ups, and their scores under test-time scrambles."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.routes import Demand
from cache_tool.cache.steps import Trial
from cache_tool.errors import CachetoolError, one_of
from cache_tool.experiments.options import FOLLOWUP_OPTIONS, Names, listed
from cache_tool.networks.architecture import Load, units_load
from cache_tool.public import refuse_options
from cache_tool.sources.source import Source
from cache_tool.sources.steps import images_scored, training_work
from cache_tool.system.files import CURVE
from cache_tool.tables import Row, read_numbers
from followup.design import Custom, Design, followup_units
from followup.fit import fit_notes, levelled_off
from followup.scrambles import INTACT, ORDERLESS, Scramble

if TYPE_CHECKING:
    from torch import nn

CONDITIONS = ("base", "spatial", "pointwise", "scrambled", "orderless", "test-global", "test-local")
REPEATS = 5
_WORDS = {  # For each setting, how a follow-up's name shows a value that is not the default.
    "epochs": "epochs{}", "batch": "batch{}", "optimizer": "{}", "learning_rate": "lr{}", "weight_decay": "wd{}",
    "followup_seed": "followup{}", "permutation_seed": "permutation{}", "validation": "validation",
}  # fmt: skip


@dataclass(frozen=True)
class FollowUp(Step):
    kind = "followups"
    on_device = True
    trial: Trial
    network: str | Custom = "spatial"
    scramble: Scramble = INTACT
    cached: bool = True

    @property
    def variant(self) -> str:
        """Its condition, or else its network and scramble."""
        name = self.network if isinstance(self.network, str) else self.network.name
        name += f" {self.scramble}" * (self.scramble != INTACT)
        name = {"spatial global": "scrambled", "spatial random": "orderless"}.get(name, name)
        return name + " no-cache" * (not self.cached)

    @property
    def title(self) -> str:
        own = [_WORDS[name].format(value) for name, value in self.trial.own_options().items() if name in self.options]
        return " ".join([self.trial.title, self.variant, *own])

    @property
    def options(self) -> dict[str, Any]:
        """The settings that have an effect on it."""
        options = self.trial.training.options()
        if self.scramble.family in ("none", "file"):
            del options["permutation_seed"]
        return options

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trial.cache,) if self.cached else (self.trial.images, self.trial.source)

    @property
    def shape(self) -> tuple[int, int]:
        return self.trial.source.followup_shape(self.trial.recipe.width)

    @cached_property
    def design(self) -> Design:
        trial = self.trial
        sizes = trial.source.map_shape, trial.dataset.classes, *self.shape
        return Design(self.title, self.network, self.scramble, trial.training, *sizes)

    def row(self, artifact: Artifact) -> Row:
        about = {"source": self.trial.source.label, "seed": self.trial.seed, "scramble": str(self.scramble)}
        names = ("accuracy", "balanced_accuracy", "validation_accuracy", "train_accuracy")
        scores = {name: artifact.summary.get(name) for name in names}
        settings = {name: self.options.get(name) for name in self.trial.training.options() if name != "validation"}
        return about | settings | scores | {"fitted": fitted(artifact), "feed": artifact.summary["feed"]}

    @property
    def spec(self) -> dict[str, Any]:
        network = [self.network, *self.shape] if isinstance(self.network, str) else self.network.identity
        training = asdict(self.trial.training.schedule) | {"seed": self.trial.seed}
        return {"network": network, "scramble": asdict(self.scramble)} | training | self.options

    @property
    def group(self) -> str:
        batches = [self.trial.seed, *(self.options[name] for name in ("epochs", "batch", "validation"))]
        return f"{self.kind} {self.trial.cache.id} {self.cached} {batches}"

    @property
    def _reading(self) -> Demand:
        dataset, schedule, stride = self.trial.dataset, self.trial.training.schedule, self.design.stride
        regular = self.scramble in (INTACT, ORDERLESS) or stride == 1
        pattern = "" if regular else f"{self.scramble} {self.options.get('permutation_seed')}"
        return Demand(schedule.epochs * dataset.train + images_scored(dataset, schedule), stride**-2, pattern)

    @property
    def demand(self) -> Demand:
        return self._reading._replace(work=self.cost.work)

    @property
    def load(self) -> Load:
        channels, height, width = self.trial.source.map_shape
        kind = self.network if isinstance(self.network, str) else "pointwise"
        read = channels * height * width / (4 if kind == "spatial" else 1)
        return Load(0, read) + units_load(followup_units(kind, channels, *self.shape), height, width)

    @property
    def cost(self) -> Cost:
        dataset, schedule, demand = self.trial.dataset, self.trial.training.schedule, self._reading
        recompute = 0 if self.cached else demand.maps * self.trial.source.load_of(demand.share).inference
        weights = {"linear": 0, "pointwise": 9.5}.get(str(self.network), 26) * self.shape[0] ** 2
        density = self.trial.source.density(dataset) if self.network == "pointwise" else 1
        work = training_work(self.load, dataset, schedule, density) + recompute
        return Cost(work, weights + 4 * self.shape[0] * dataset.classes)

    @staticmethod
    def compute_together(steps: Sequence["FollowUp"], jobs: Sequence[Job]) -> list[Summary | CachetoolError]:
        from followup.training import train_together

        demands = [step.demand for step in steps] if steps[0].cached else None
        return train_together(steps[0].trial, [step.design for step in steps], demands, jobs)

    def head(self, artifact: Artifact) -> "nn.Module":
        """The trained permutation and follow-up: from the source's maps to logits."""
        from followup.classifiers import load_head

        return load_head(self.design, artifact)


def base_condition(trial: Trial) -> Source | FollowUp:
    """What classifies a source's maps with no follow-up: its own head, or else a linear classifier."""
    return trial.source if trial.source.has_head else FollowUp(trial, "linear")


@dataclass(frozen=True)
class ScrambleTest(Step):
    """A trained follow-up's predictions when each test image gets its own random scramble, several times."""

    kind = "scrambles"
    on_device = True
    followup: FollowUp
    scramble: Scramble
    repeats: int

    @property
    def title(self) -> str:
        seeded = f" permutation{self.seed}" if self.seed != self.followup.trial.seed else ""
        return f"{self.followup.title} tested {self.scramble}{seeded}"

    @property
    def seed(self) -> int:
        return self.followup.trial.training.permutation_seed

    @property
    def parents(self) -> Sequence[Step]:
        return (self.followup.trial.cache, self.followup)

    @property
    def spec(self) -> dict[str, Any]:
        return {"scramble": asdict(self.scramble), "repeats": self.repeats, "seed": self.seed}

    @property
    def demand(self) -> Demand:
        return Demand(self.followup.trial.dataset.test, work=self.cost.work)

    @property
    def group(self) -> str:
        return f"{self.kind} {self.followup.id}"

    @property
    def cost(self) -> Cost:
        passes = self.repeats * self.followup.trial.dataset.test
        values = math.prod(self.followup.trial.source.map_shape)
        return Cost(0.2 + passes * (1.5 * self.followup.load.inference + 2e-10 * values), 1e4 + passes)

    @staticmethod
    def compute_together(steps: Sequence["ScrambleTest"], jobs: Sequence[Job]) -> list[Summary]:
        from followup.permutations import Retest
        from followup.scoring import score_together

        followup, tests = steps[0].followup, [Retest(step.scramble, step.repeats, step.seed) for step in steps]
        demands = [step.demand for step in steps]
        return score_together(followup.trial, followup.design, jobs[0].parent(followup), tests, demands, jobs)


def tested(followup: FollowUp, scramble: str, repeats: int) -> Step:
    parsed = Scramble.parse(scramble, followup.trial.source.map_shape[1:])
    return followup if parsed == INTACT else ScrambleTest(followup, parsed, repeats)


def chosen_conditions(names: Names) -> tuple[str, ...]:
    """In their usual order."""
    chosen = [name.lower() for name in listed(names)]
    for name in chosen or [""]:
        one_of("The condition", name, CONDITIONS)
    return tuple(name for name in CONDITIONS if name in chosen)


def condition_step(trial: Trial, condition: str, repeats: int = REPEATS, network: str | Custom = "spatial") -> Step:
    """The artifact that holds a condition's predictions. ``network`` stands in for the spatial follow-up."""
    if condition == "base":
        return base_condition(trial)
    if condition == "pointwise":
        return FollowUp(trial, "pointwise")
    if condition in ("scrambled", "orderless"):
        return FollowUp(trial, network, ORDERLESS if condition == "orderless" else Scramble("global"))
    scramble = {"spatial": "none", "test-global": "global", "test-local": "local:2"}[condition]
    return tested(FollowUp(trial, network), scramble, repeats)


def followup_of(step: Step) -> FollowUp | None:
    """The follow-up whose predictions a step holds, if it is not a base's."""
    return step.followup if isinstance(step, ScrambleTest) else step if isinstance(step, FollowUp) else None


def refuse_unused_settings(options: Mapping[str, Any], steps: Sequence[Step]) -> None:
    """Refuse the follow-ups' settings that have no effect on any of the steps that a command scores."""
    followups = list(filter(None, map(followup_of, steps)))
    if not followups:
        refuse_options(options, "is a setting of follow-ups, and these conditions use none", FOLLOWUP_OPTIONS)
    scrambled = any(isinstance(step, ScrambleTest) for step in steps)
    if not scrambled and not any("permutation_seed" in followup.options for followup in followups):
        refuse_options(options, "needs a scramble that is drawn at random", ("permutation_seed", "permutation_seeds"))


def fitted(followup: Artifact) -> bool:
    """Whether a stored follow-up had levelled off. One whose learning curve was edited or lost is not flagged."""
    return bool(followup.fault(CURVE)) or levelled_off(read_numbers(followup.path / CURVE))


def fit_notes_of(steps: Iterable[Step], workspace: Workspace) -> list[str]:
    """``fit_notes`` for whichever of the steps are follow-ups or tests of one."""
    followups = {own.id: own for own in map(followup_of, steps) if own}.values()
    found = ((f"{step.trial.source.label} {step.variant}", workspace.find(step)) for step in followups)
    return fit_notes(name for name, artifact in found if artifact and not fitted(artifact))
