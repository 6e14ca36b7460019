"""A step describes one artifact. Steps import no torch, so a whole plan is known before anything is built."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job, run_together
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError
from cache_tool.system.files import fingerprint
from cache_tool.system.hardware import Processor


@dataclass(frozen=True)
class Cost:
    """An estimate: seconds on one recent CPU core, and bytes on disk."""

    work: float = 1.0
    disk: float = 1e6
    shared: float = 0.0  # Of the work. In a group, only the largest such part is done.


@dataclass(frozen=True)
class Route:
    """One way for steps to get what an optional parent holds."""

    name: str
    seconds: float  # That it adds to their own work.
    stored: bool  # Whether it needs that parent's artifact.


@dataclass(frozen=True)
class Step:
    """One artifact, described by frozen fields. ``records`` must list a subclass and its ``kind``."""

    kind: ClassVar[str]  # The workspace's folder for such artifacts.
    revision: ClassVar[int] = 1  # Raise it when a fix changes what the step computes.
    # It only saves time. Its children can make do with its parents, and it is of no use once they exist.
    optional: ClassVar[bool] = False
    on_device: ClassVar[bool] = False  # Whether it runs a network, on --device.
    listed_anew: ClassVar[bool] = False  # Whether only a command has what it holds, so that a repair removes it.
    spreads: ClassVar[bool] = False  # Whether its group uses all workers by itself, and so is never divided.

    @property
    def title(self) -> str:
        """Words for plans and folder names. Not part of the key."""
        raise NotImplementedError

    @property
    def parents(self) -> Sequence["Step"]:
        return ()

    @property
    def inputs(self) -> Sequence["Step"]:
        """What it may read: its parents, and those of an optional parent."""
        return [*self.parents, *(step for parent in self.parents if parent.optional for step in parent.parents)]

    @property
    def remark(self) -> str:
        """What a plan that builds it should say."""
        return ""

    @property
    def spec(self) -> dict[str, Any]:
        """All that decides the result, apart from the parents."""
        return {}

    @property
    def cost(self) -> Cost:
        return Cost()

    @property
    def demand(self) -> Any:
        """What it asks of an optional parent."""
        raise NotImplementedError

    @property
    def group(self) -> str | None:
        """Steps that give the same value are built by one call of ``build_together``."""
        return None

    @cached_property
    def dataset_key(self) -> str:
        """The key of the dataset that it comes from, if there is one."""
        return next(filter(None, (parent.dataset_key for parent in self.parents)), "")

    def lost_input(self, workspace: Workspace) -> str:
        """What it is made from outside the workspace, and is gone."""
        return ""

    @cached_property
    def key(self) -> str:
        return fingerprint([self.kind, self.revision, self.spec, [parent.key for parent in self.parents]])

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.key}"

    def routes(self, workspace: Workspace, demands: Sequence[Any], processor: Processor) -> Sequence[Route]:
        """Of an optional step: the routes for the demands of children that are built together, soonest first."""
        raise NotImplementedError

    def build(self, job: Job) -> Summary:
        """Fill the job's folder. This runs in the client; override it to spread parts over workers."""
        return job.run(self.compute)

    def compute(self, job: Job) -> Summary:
        raise NotImplementedError

    @classmethod
    def build_together(cls, steps: Sequence[Any], jobs: Sequence[Job]) -> Sequence[Summary | CachetoolError]:
        """The same for the steps of a ``group``."""
        return run_together(partial(cls.compute_together, steps), jobs)

    @staticmethod
    def compute_together(steps: Sequence[Any], jobs: Sequence[Job]) -> Sequence[Summary | CachetoolError]:
        """An error in place of a summary fails that step alone."""
        raise NotImplementedError
