"""The one place where artifacts are locked, built and published."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial

from cache_tool import machine, progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.planning import Plan, missing, processor
from cache_tool.artifacts.runner import DEFAULT, Compute, Runner, open_runner
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError
from cache_tool.files import require_disk


def build(
    workspace: Workspace,
    targets: Sequence[Step],
    compute: Compute = DEFAULT,
    *,
    preamble: str = "",
    drop_caches: bool = False,
    quiet: bool = False,
) -> list[Artifact]:
    """Return the targets' artifacts, after announcing and building whatever they lack."""
    steps = missing(workspace, targets)
    if steps:
        workspace.path.mkdir(parents=True, exist_ok=True)
        machine.allow_many_files()
        plan = Plan.of(workspace, steps, compute)
        if not quiet:
            progress.listener.note(f"{preamble}\n{plan.describe(drop_caches)}".strip())
        if not any(workspace.draft(step.id).exists() for step in steps):
            # The estimate may be twice too high. Extraction checks again, with a measured size.
            require_disk(workspace.path, (plan.least_disk if drop_caches else plan.disk) / 2, "Even at best, this")
        keep = {target.id for target in targets}
        with open_runner(compute, workspace.path) as runner:
            # A network that is trained again makes its old descendants stale, so look again afterwards.
            while steps:
                spent = [step for step in steps if drop_caches and step.droppable and step.id not in keep]
                _schedule(workspace, steps, compute.device, runner, spent, quiet)
                steps = missing(workspace, targets)
        machine.return_freed_memory()
    return [workspace.get(target) for target in targets]


def _schedule(
    workspace: Workspace, steps: list[Step], device: str, runner: Runner, spent: list[Step], quiet: bool
) -> None:
    """Build each step once its parents are built, and delete each of ``spent`` once its children are."""
    companies: dict[str, list[Step]] = {}
    for step in steps:
        companies.setdefault(step.company or step.id, []).append(step)
    waiting = list(companies.values())
    if runner.remote and not spent:  # Longest first, so that no worker is left with a long task at the end.
        waiting.sort(key=lambda group: -sum(step.cost.work for step in group))
    unbuilt = {step.id: {parent.id for parent in step.parents} for step in steps}
    running: dict[Future[None], list[Step]] = {}
    pool = ThreadPoolExecutor(1024)
    try:
        while waiting or running:
            ready = [group for group in waiting if all(unbuilt[step.id].isdisjoint(unbuilt) for step in group)]
            for group in ready[: max(0, runner.slots - len(running))]:
                waiting.remove(group)
                task = partial(_build_group, workspace, group, device, runner, quiet)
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


def _build_group(workspace: Workspace, group: list[Step], device: str, runner: Runner, quiet: bool) -> None:
    with ExitStack() as stack:
        for step in sorted(group, key=lambda step: step.id):  # One order for all, so that none deadlock.
            stack.enter_context(workspace.lock(step.id, step.title))
        steps = [step for step in group if workspace.find(step) is None]
        lineages = []
        for step in steps:
            lineage: dict[str, str] = {}
            for parent in map(workspace.find, step.parents):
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
        start = time.perf_counter()
        if steps[0].company:
            summaries = runner.run(partial(steps[0].compute_together, steps, [job.for_worker() for job in jobs]))
        else:
            summaries = [steps[0].build(jobs[0])]
        name, speed = processor(device)
        run = {
            "processor": "dask" if runner.remote else name,
            "resumed": resumed,
            "together": len(steps),
            "seconds": round(time.perf_counter() - start, 3),
            "estimate": sum(step.cost.work for step in steps) / speed,
        }
        for step, job, lineage, summary in zip(steps, jobs, lineages, summaries, strict=True):
            job.publish(step, lineage, summary, run)
            if not quiet:
                score = f", accuracy {summary['accuracy']:.1%}" if "accuracy" in summary else ""
                progress.listener.note(f"Built {step.kind}: {step.title}{score}")
