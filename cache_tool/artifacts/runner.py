"""Where tasks run: in this process, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from cache_tool.errors import InputError, in_range, one_of

Task = Callable[[], Any]


class ComputeOptions(TypedDict, total=False):
    device: Annotated[str | None, "auto (the default), cpu, cuda or mps."]
    workers: Annotated[int | None, "Runs on a local Dask cluster of so many workers, one to a GPU."]
    scheduler: Annotated[str | None, "Runs on the Dask cluster at this address."]


@dataclass(frozen=True)
class Compute:
    """The hardware options of a command. None of them changes an artifact's key."""

    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Compute":
        return cls(options.get("device") or "auto", options.get("workers"), options.get("scheduler"))

    def __post_init__(self) -> None:
        one_of("--device", self.device, ("auto", "cpu", "cuda", "mps"))
        if self.workers is not None:
            in_range("--workers", self.workers, 1, 1024)
            if self.scheduler:
                raise InputError("Give --workers for a cluster on this machine or --scheduler, not both.")


DEFAULT = Compute()


class Runner:
    """Runs tasks one after another in this process."""

    remote = False

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return 1

    def run(self, task: Task) -> Any:
        return task()

    def map(self, tasks: Sequence[Task]) -> Iterator[Any]:
        """Yield each task's result as it finishes, in any order."""
        return (self.run(task) for task in tasks)
