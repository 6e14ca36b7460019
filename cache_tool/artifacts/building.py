"""The one place where artifacts are locked, built and published."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.job import STEP, Job, forget_kept
from cache_tool.artifacts.planning import Plan, build_groups, missing
from cache_tool.artifacts.publishing import publish
from cache_tool.artifacts.records import to_record
from cache_tool.artifacts.runner import DEFAULT, Compute, Runner
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError, InputError, NoRoomError, is_full
from cache_tool.system import hardware, process
from cache_tool.system.files import require_disk, shared_like, writable, write_json


def build(
    workspace: Workspace,
    targets: Sequence[Step],
    compute: Compute = DEFAULT,
    *,
    preamble: str = "",
    drop_caches: bool | None = False,
    quiet: bool = False,
    planned: Callable[[Plan], None] = lambda plan: None,
) -> list[Artifact]:
    """Return the targets' artifacts, after announcing and building whatever they lack. ``planned`` gets the plan."""
    if lacking := missing(workspace, targets):
        if not writable(workspace.path):
            raise CachetoolError(
                f"{workspace.path} is read-only, and lacks {lacking[-1].kind}/{lacking[-1].title}. "
                "Work in a copy of it, with --workspace."
            )
        workspace.path.mkdir(parents=True, exist_ok=True)
        keep, too_large = {target.id for target in targets}, set[str]()
        with process.many_files(), shared_like(workspace.path), open_runner(compute, workspace.path) as runner:
            plan = _plan(workspace, targets, compute, runner, drop_caches)
            planned(plan)
            if not quiet:
                progress.listener.note(f"{preamble}\n{plan.describe()}".strip())
            if not any(workspace.draft(step.id).exists() for step in plan.steps):
                for disk, size in plan.disks.items():
                    # The estimate may be twice too high. Extraction checks again, with a measured size.
                    require_disk(disk, size / 2, "Even at best, this")
            # A network that is trained again makes its old descendants stale, so look again afterwards.
            while plan.steps:
                too_large |= _schedule(workspace, plan, keep, compute.device, runner, quiet)
                plan = Plan.of(workspace, targets, plan.processor, plan.workers, plan.drop_caches, too_large)
        process.return_freed_memory()
    return [workspace.get(target) for target in targets]


@contextmanager
def open_runner(compute: Compute, workspace: Path) -> Iterator[Runner]:
    if compute.workers is None and compute.scheduler is None:
        yield Runner()
        return
    from cache_tool.artifacts.cluster import dask_runner

    with dask_runner(compute, workspace) as runner:
        yield runner


def _plan(
    workspace: Workspace, targets: Sequence[Step], compute: Compute, runner: Runner, drop_caches: bool | None
) -> Plan:
    """The process that will do the work is asked what it has. One whose GPU is unusable refuses here."""
    if any(step.on_device for step in missing(workspace, targets)):
        processor = runner.run(partial(hardware.processor, compute.device))
    else:
        processor = hardware.processor("cpu")
    return Plan.of(workspace, targets, processor, runner.slots, drop_caches)


def preview(workspace: Workspace, targets: Sequence[Step], compute: Compute, drop_caches: bool | None) -> Plan:
    """The plan that ``build`` would make."""
    with open_runner(compute if missing(workspace, targets) else DEFAULT, workspace.path) as runner:
        return _plan(workspace, targets, compute, runner, drop_caches)


def _schedule(workspace: Workspace, plan: Plan, keep: set[str], device: str, runner: Runner, quiet: bool) -> set[str]:
    """Build each step once its inputs are built. Returns the optional steps for which there was no room."""
    spare = [step for step in plan.steps if step.optional and step.id not in keep]
    spent = list(spare) if plan.drop_caches else []  # Each is deleted once its children are built.
    waiting, too_large = build_groups(plan.steps, runner.slots, plan.drop_caches), set[str]()

    def build_group(group: list[Step]) -> None:
        try:
            _build_group(workspace, group, plan, device, runner, quiet)
        except (NoRoomError, OSError) as error:
            if any(step not in spare for step in group) or not is_full(error):
                raise
            for step in group:
                with workspace.lock(step.id):
                    shutil.rmtree(workspace.draft(step.id), ignore_errors=True)
                too_large.add(step.id)
                progress.listener.warn(f"The cache of {step.title} does not fit the disk, so its maps are recomputed.")

    if runner.remote and not spent:  # Longest first, so that no worker is left with a long task at the end.
        waiting.sort(key=lambda group: -sum(step.cost.work for step in group))
    unbuilt = {step.id: {parent.id for parent in step.inputs} for step in plan.steps}
    running: dict[Future[None], list[Step]] = {}
    pool = ThreadPoolExecutor(1024)
    try:
        while waiting or running:
            ready = [group for group in waiting if all(unbuilt[step.id].isdisjoint(unbuilt) for step in group)]
            for group in ready[: max(0, runner.slots - len(running))]:
                waiting.remove(group)
                task = partial(build_group, group)
                if runner.remote:
                    running[pool.submit(task)] = group
                else:  # On the main thread, where Ctrl-C arrives.
                    done: Future[None] = Future()
                    done.set_result(task())
                    running[done] = group
            for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                future.result()
                for step in running.pop(future):
                    del unbuilt[step.id]
            for step in [s for s in spent if s.id not in unbuilt and not any(s.id in p for p in unbuilt.values())]:
                spent.remove(step)
                if folder := workspace.locate(step.id):
                    with suppress(CachetoolError):  # Another program is reading it, so it stays.
                        workspace.discard(folder)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return too_large


def _build_group(workspace: Workspace, group: list[Step], plan: Plan, device: str, runner: Runner, quiet: bool) -> None:
    with ExitStack() as stack:
        stack.callback(forget_kept)
        for step in sorted(group, key=lambda step: step.id):  # One order for all, so that none deadlock.
            stack.enter_context(workspace.lock(step.id, step.title))
        steps = [step for step in group if workspace.find(step) is None]
        lineages = []
        for step in steps:
            lineage: dict[str, str] = {}
            for parent in _inputs(workspace, step):
                if parent is None:
                    return  # It went stale or was removed since the plan was made. The next plan has it.
                stack.enter_context(parent.hold())
                lineage |= parent.manifest["lineage"]
                if parent.manifest["weights"]:
                    lineage[parent.id] = parent.manifest["weights"]
            lineages.append(lineage)
        if not steps:
            return
        resumed = any(workspace.draft(step.id).exists() for step in steps)
        jobs = [
            Job.resume(workspace, workspace.draft(step.id), lineage, device, runner)
            for step, lineage in zip(steps, lineages, strict=True)
        ]
        for step, job in zip(steps, jobs, strict=True):
            write_json(job.scratch / STEP, to_record(step))
        stack.enter_context(_leaving_no_idle_drafts(jobs, resumed))
        start = time.perf_counter()
        summaries = steps[0].build_together(steps, jobs) if steps[0].group else [steps[0].build(jobs[0])]
        run = {
            "processor": "dask" if runner.remote else plan.processor.kind,
            "device": plan.processor.device if steps[0].on_device else "cpu",
            "resumed": resumed,
            "together": len(steps),
            "seconds": round(time.perf_counter() - start, 3),
            "estimate": sum(plan.estimates[step.id] for step in steps),
        }
        for step, job, lineage, summary in zip(steps, jobs, lineages, summaries, strict=True):
            if isinstance(summary, CachetoolError):
                continue
            publish(job, step, lineage, summary, run)
            if not quiet:
                score = f", accuracy {summary['accuracy']:.1%}" if "accuracy" in summary else ""
                progress.listener.note(f"Built {step.kind}: {step.title}{score}")
        if failures := [str(summary) for summary in summaries if isinstance(summary, CachetoolError)]:
            raise CachetoolError("\n".join(failures))


@contextmanager
def _leaving_no_idle_drafts(jobs: Sequence[Job], resumed: bool) -> Iterator[None]:
    """After an error, delete the drafts that hold no work, and new ones whose input would be refused again."""
    try:
        yield
    except Exception as error:
        for job in jobs:
            if (isinstance(error, InputError) and not resumed) or not job.holds_work():
                shutil.rmtree(job.folder, ignore_errors=True)
        raise


def _inputs(workspace: Workspace, step: Step) -> list[Artifact | None]:
    """What a step will read, with None for what it lacks. An optional parent's own parents can stand in for it."""
    found: list[Artifact | None] = []
    for parent in step.parents:
        artifact, stand_ins = workspace.find(parent), map(workspace.find, parent.parents if parent.optional else ())
        found += stand_ins if parent.optional and not artifact else [artifact, *filter(None, stand_ins)]
    return found
