"""Every command, and the public functions that no other suite times."""

import shutil
import statistics

from benchmarks.harness import COMMAND, Timing, command, measure, watch
from benchmarks.inputs import RESNET, clear
from cache_tool.artifacts.records import KINDS


def commands(inputs):
    """Each command on 1,500 images at small size, start-up included: first, and when repeated."""
    path = inputs.small()
    clear(path, *KINDS[KINDS.index("caches") :])

    def again(run):
        timings = [run() for _ in range(5)]
        return Timing(statistics.median(timing.seconds for timing in timings), timings[0].peak)

    yield "`--help`", again(lambda: watch([COMMAND, "--help"])), {}, ""
    one, picture = ("--dataset", "d", "--erf", 11), min(inputs.images("sketches", 1500, 15).glob("*/*"))
    for words in (
        ("extract", *one), ("followup", *one), ("ablate", *one), ("classes", *one), ("rsa", *one), ("mirc", *one),
        ("study", *one), ("report",), ("layers", "--backbone", RESNET["backbone"]), ("list",), ("data", "list"),
        ("features", "d", *one, "--layer", "gap"), ("evaluate", *one, "--on", "d"), ("reliance", "d", *one),
        ("evidence", picture, *one), ("prune",), ("verify",),
    ):  # fmt: skip
        first = command(path, *words)
        name = " ".join(words[: 1 + (words[0] == "data")])
        yield f"`{name}`", first, {}, f"{again(lambda words=words: command(path, *words)).seconds:.2f} s when repeated"
    timing = measure("ours.quick_functions", repeats=1, warm=False, workspace=path)
    name, seconds = max(timing.extra.items(), key=lambda item: item[1])
    yield (
        f"Python: {len(timing.extra)} functions that look up, load or construct",
        timing,
        {},
        f"in all, with nothing to build; the slowest is {name}, {seconds:.2f} s",
    )
    yield "`remove`", command(path, "remove", next((path / "caches").iterdir()), "--yes"), {}, ""
    shutil.rmtree(inputs.folder / "workspace-demo", ignore_errors=True)
    yield "`demo`", command(inputs.folder / "workspace-demo", "demo"), {}, ""
